// SPDX-License-Identifier: Apache-2.0
/* Picks the command. */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"

#define COMMAND(name) extern const struct command name##_command;
#include "cli/commands.def"
#undef COMMAND

static const struct command *const commands[] = {
#define COMMAND(name) &name##_command,
#include "cli/commands.def" // NOLINT(readability-duplicate-include)
	NULL,
};

static void usage(FILE *out)
{
	fputs("gpusampd shows, for each Python line of a PyTorch job, how long it waited for the GPU.\n"
	      "\n"
	      "Examples:\n"
	      "  gpusampd attach 4242 --duration 10s     profile a job that is running\n"
	      "  gpusampd run -- python train.py         start a job and profile it\n"
	      "  gpusampd report trace.json.gz           explain a recording or a profiler trace\n"
	      "\n"
	      "Commands:\n",
	      out);
	for (const struct command *const *command = commands; *command; command++)
		fprintf(out, "  %-10s%s\n", (*command)->name, (*command)->summary);
	fputs("\n'gpusampd COMMAND --help' describes one, and 'gpusampd --version' gives the version.\n",
	      out);
}

static int dispatch(int argc, char **argv)
{
	bool wants_help =
		!strcmp(argv[1], "help") || !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h");

	if (wants_help && argc == 2) {
		usage(stdout);
		return 0;
	}
	if (!strcmp(argv[1], "--version")) {
		puts("gpusampd " GPUSAMPD_VERSION);
		return 0;
	}

	const char *name = argv[wants_help ? 2 : 1];
	for (const struct command *const *command = commands; *command; command++)
		if (!strcmp(name, (*command)->name))
			return wants_help ? command_help(*command)
					  : (*command)->run(argc - 1, argv + 1);

	struct error err;
	error_say(&err, 0, "there is no command '%s'", name);
	error_hint(&err, 0, "'gpusampd --help' lists the commands");
	error_print(&err);
	return EXIT_MISUSE;
}

int main(int argc, char **argv)
{
	if (argc < 2) {
		usage(stderr);
		return EXIT_MISUSE;
	}

	int status = dispatch(argc, argv);
	if ((fflush(stdout) != 0 || ferror(stdout)) && status == 0) {
		struct error err;

		error_set(&err, -errno, "cannot write to standard output");
		error_hint(&err, 0, "check the file or the pipe that it goes to");
		return command_fail(&err);
	}
	return status;
}
