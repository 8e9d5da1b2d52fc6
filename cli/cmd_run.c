// SPDX-License-Identifier: Apache-2.0
/* gpusampd run: starts a command and records it. Nothing that fails here stops the command. */
#include <errno.h>

#include "cli/record/child.h"
#include "cli/record/record.h"
#include "daemon/link/launch.h"

extern const struct command run_command;

static void warn(const char *consequence, const struct error *cause)
{
	struct error warning;

	error_say(&warning, 0, "%s: %s", consequence, cause->message);
	error_hint(&warning, 0, "%s", cause->hint);
	error_print(&warning);
}

/* Takes over @launch, which must not outlive the recording: processes would wait for it. */
static void record_child(const struct record_options *options, pid_t pid, struct launch *launch)
{
	AUTO(launch_free) struct launch *held = launch;
	AUTO(record_free) struct record *record = NULL;
	struct error err = {0};

	if (record_start(options, &pid, 1, true, &record, &err) < 0) {
		warn("the command runs unprofiled", &err);
		return;
	}
	if (record_open_output(record, &err) < 0)
		warn("there will be a report, but no recording", &err);

	while (record_step(record))
		if (child_has_ended())
			record_stop(record);
	launch_free(MOVE(held));
	record_report(record, stderr);
}

static int launch_command(const struct record_options *options, char **argv)
{
	AUTO(launch_free) struct launch *launch = NULL;
	bool at_once = !options->standby && !options->delay_ns;
	struct error err = {0};

	if (!options->no_inject && launch_prepare(at_once, &launch, &err) < 0)
		warn("the command starts without the agent", &err);

	const struct child_options child = {
		.argv = argv,
		.environment = launch ? launch_environment(launch) : environ,
		.stdout_to_stderr = options->output && !strcmp(options->output, "-"),
	};
	pid_t pid = 0;
	int rc = options->standby ? child_become(&child, &err) : child_start(&child, &pid, &err);

	if (rc < 0) {
		error_print(&err);
		return child_failure_status(rc);
	}
	record_child(options, pid, MOVE(launch));
	return child_finish();
}

static int run(int argc, char **argv)
{
	AUTO(record_options_free) struct record_options options = {0};
	int status = record_options_parse(&options, &run_command, true, argc, argv);

	if (status != 0)
		return status;
	if (options.help)
		return command_help(&run_command);
	if (optind == argc)
		return command_misuse(
			&run_command,
			"run needs a command, as in 'gpusampd run -- python train.py'");
	if (options.standby &&
	    (options.output || options.duration_ns || options.delay_ns || options.max_overhead ||
	     options.no_inject || options.no_ebpf || options.show.json))
		return command_misuse(&run_command, "--standby records nothing, so give the other "
						    "options to the later 'gpusampd attach'");
	return launch_command(&options, argv + optind);
}

const struct command run_command = {
	.name = "run",
	.summary = "start a job and profile it; needs no privilege",
	.help = "Examples:\n"
		"  gpusampd run -- python train.py\n"
		"  gpusampd run --delay 1m --duration 10s --output job.gsp -- torchrun train.py\n"
		"  gpusampd run --standby -- python train.py\n"
		"\n"
		"Usage: gpusampd run [OPTION...] -- COMMAND...\n"
		"\n"
		"Starts COMMAND and profiles the Python processes at or below it. The command keeps its\n"
		"streams, gets the signals and gives the exit status. The report goes to standard error,\n"
		"and --duration ends only the recording.\n"
		"\n"
		"Options:\n"
		"  --standby          record nothing, but let a later attach work without privilege\n" RECORD_HELP,
	.run = run,
};
