// SPDX-License-Identifier: Apache-2.0
#include "cli/command.h"

#include <getopt.h>
#include <stdio.h>

#include "daemon/base/alloc.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"

int command_help(const struct command *command)
{
	fputs(command->help, stdout);
	return 0;
}

int command_misuse(const struct command *command, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	AUTO_FREE char *message = xvasprintf(format, args);
	va_end(args);

	struct error err;
	error_say(&err, 0, "%s", message);
	error_hint(&err, 0, "see 'gpusampd %s --help'", command->name);
	error_print(&err);
	return EXIT_MISUSE;
}

int command_bad_option(const struct command *command, int option, char **argv)
{
	const char *word = argv[optind - 1];

	if (option == ':')
		return command_misuse(command, "%s needs a value", word);
	if (optopt && !text_starts_with(word, "--"))
		return command_misuse(command, "%s has no option -%c", command->name, optopt);
	return command_misuse(command, "%s has no option %s", command->name, word);
}

int command_fail(const struct error *err)
{
	error_print(err);
	return EXIT_FAILURE;
}
