/* SPDX-License-Identifier: Apache-2.0 */
/* A command of the CLI. Each is defined in its own cli/cmd_NAME.c and listed in cli/main.c. */
#pragma once

#include "daemon/base/error.h"

enum {
	EXIT_MISUSE = 2,
	EXIT_CHECK_HOLDS = 3,
};

struct command {
	const char *name;
	const char *summary; /* one line, for the list of commands */
	const char *help;    /* examples first, then the options with their defaults */
	/* @argv[0] is the command's name. Returns the exit status. */
	int (*run)(int argc, char **argv);
};

/* Prints the help to standard output, and returns 0. */
int command_help(const struct command *command);

/* Says what is wrong with the command line and where the help is. Returns EXIT_MISUSE. */
int command_misuse(const struct command *command, const char *format, ...) PRINTF_LIKE(2, 3);

/* The same for the '?' or ':' that getopt_long() returns when its short options begin with ':'. */
int command_bad_option(const struct command *command, int option, char **argv);

/* Prints @err, and returns EXIT_FAILURE. */
int command_fail(const struct error *err);
