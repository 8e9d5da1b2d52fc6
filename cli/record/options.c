// SPDX-License-Identifier: Apache-2.0
#include "cli/record/options.h"

#include <errno.h>
#include <limits.h>

#include "cli/record/marks.h"
#include "cli/record/output.h"
#include "daemon/base/units.h"
#include "daemon/session/session.h"

enum {
	OPTION_DURATION = 'd',
	OPTION_HELP = 'h',
	OPTION_OUTPUT = 'o',
	OPTION_DELAY = 256,
	OPTION_MAX_OVERHEAD,
	OPTION_NO_INJECT,
	OPTION_NO_EBPF,
	OPTION_STANDBY,
	OPTION_MARKS_FD,
};

static const struct option long_options[] = {
	{"duration", required_argument, NULL, OPTION_DURATION},
	{"delay", required_argument, NULL, OPTION_DELAY},
	{"output", required_argument, NULL, OPTION_OUTPUT},
	{"max-overhead", required_argument, NULL, OPTION_MAX_OVERHEAD},
	{"no-inject", no_argument, NULL, OPTION_NO_INJECT},
	{"no-ebpf", no_argument, NULL, OPTION_NO_EBPF},
	{"standby", no_argument, NULL, OPTION_STANDBY},
	{"marks-fd", required_argument, NULL, OPTION_MARKS_FD},
	{"help", no_argument, NULL, OPTION_HELP},
	SHOW_LONG_OPTIONS,
	{0},
};

static int take_time(const char *name, const char *value, int64_t least_ns, int64_t *ret_ns,
		     struct error *err)
{
	if (units_parse_time(value, ret_ns) < 0 || *ret_ns < least_ns)
		return error_say(err, -EINVAL, "%s takes a time such as 500ms, 10s or 2m, not '%s'",
				 name, value);
	return 1;
}

/* Returns 1 if @option is known, 0 if not, or -EINVAL. */
static int take_option(struct record_options *options, int option, struct error *err)
{
	switch (option) {
	case OPTION_DURATION:
		return take_time("--duration", optarg, 1, &options->duration_ns, err);
	case OPTION_DELAY:
		return take_time("--delay", optarg, 0, &options->delay_ns, err);
	case OPTION_OUTPUT:
		options->output = optarg;
		return output_check_pattern(optarg, err) < 0 ? -EINVAL : 1;
	case OPTION_MAX_OVERHEAD:
		if (session_parse_overhead(optarg, &options->max_overhead) < 0)
			return error_say(err, -EINVAL, "--max-overhead takes %s, not '%s'",
					 SESSION_OVERHEAD_SYNTAX, optarg);
		return 1;
	case OPTION_NO_INJECT:
		options->no_inject = true;
		return 1;
	case OPTION_NO_EBPF:
		options->no_ebpf = true;
		return 1;
	case OPTION_STANDBY:
		options->standby = true;
		return 1;
	case OPTION_MARKS_FD:
		return marks_parse_fd(optarg, &options->marks_fd, err) < 0 ? -EINVAL : 1;
	case OPTION_HELP:
		options->help = true;
		return 1;
	default:
		return show_take_option(&options->show, option, optarg, err);
	}
}

int record_options_parse(struct record_options *options, const struct command *command,
			 bool takes_command, int argc, char **argv)
{
	const char *short_options = takes_command ? "+:d:ho:" : ":d:ho:";
	int option;

	while ((option = getopt_long(argc, argv, short_options, long_options, NULL)) != -1) {
		struct error err;
		int rc = take_option(options, option, &err);

		if (rc < 0)
			return command_misuse(command, "%s", err.message);
		if (rc == 0)
			return command_bad_option(command, option, argv);
	}
	if (options->standby && !takes_command)
		return command_misuse(command, "--standby is an option of run, not of %s",
				      command->name);
	if (options->marks_fd && (takes_command || options->duration_ns || options->delay_ns))
		return command_misuse(command, "--marks-fd is an option of attach, and takes the "
					       "place of --duration and --delay");
	if (options->marks_fd && options->max_overhead)
		return command_misuse(command, "--marks-fd records all that the job marks, so "
					       "leave out --max-overhead");
	return 0;
}

int record_parse_pid(const char *text, pid_t *ret_pid)
{
	char *end;
	long long pid = strtoll(text, &end, 10);

	if (*end || pid <= 0 || pid > INT_MAX)
		return -EINVAL;
	*ret_pid = pid;
	return 0;
}

void record_options_free(struct record_options *options)
{
	show_options_free(&options->show);
}
