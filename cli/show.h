/* SPDX-License-Identifier: Apache-2.0 */
/* Printing a report, with the options for that which attach, run and report have in common. */
#pragma once

#include <getopt.h>
#include <stdio.h>

#include "cli/command.h"
#include "daemon/analysis/origin.h"
#include "daemon/base/error.h"
#include "daemon/model/catalog.h"

struct tally;

/* A zeroed one holds the defaults. Release with show_options_free(). */
struct show_options {
	struct origin_rules rules;
	bool json;
	bool tree;
	int by;	 /* an enum grouping */
	int top; /* how many rows a table has */
};

/* A command numbers its own long options below these. */
enum {
	SHOW_OPTION_JSON = 1000,
	SHOW_OPTION_BY,
	SHOW_OPTION_TREE,
	SHOW_OPTION_TOP,
	SHOW_OPTION_USER_CODE,
	SHOW_OPTION_LIBRARY,
};

/* clang-format off */
#define SHOW_LONG_OPTIONS \
	{"json", no_argument, NULL, SHOW_OPTION_JSON}, \
	{"by", required_argument, NULL, SHOW_OPTION_BY}, \
	{"tree", no_argument, NULL, SHOW_OPTION_TREE}, \
	{"top", required_argument, NULL, SHOW_OPTION_TOP}, \
	{"user-code", required_argument, NULL, SHOW_OPTION_USER_CODE}, \
	{"library", required_argument, NULL, SHOW_OPTION_LIBRARY}

#define SHOW_HELP \
	"  --json             print the report as JSON\n" \
	"  --by WHAT          group by line (the default), function, operator, kernel or rank\n" \
	"  --tree             show the callers, with the time of all that they call\n" \
	"  --top N            rows in each table of the text report (default: 8)\n" \
	"  --user-code PATH   count this folder or package as your own code\n" \
	"  --library PATH     charge this folder or package to the lines that call it\n"
/* clang-format on */

/* Takes what getopt_long() returned. Returns 1 if it is one of these, 0 if not, or -EINVAL. */
int show_take_option(struct show_options *options, int option, const char *value,
		     struct error *err);

/*
 * Reads the options of a command that has only --help and some of these. Returns -1 to go on, or
 * else the exit status, once it has printed the help or the misuse.
 */
int show_parse_options(struct show_options *options, const struct command *command,
		       const struct option *long_options, int argc, char **argv);

void show_options_free(struct show_options *options);

void show_report(FILE *out, const struct catalog *catalog, const struct tally *tally,
		 const struct show_options *options);
