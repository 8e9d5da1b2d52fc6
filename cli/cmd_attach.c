// SPDX-License-Identifier: Apache-2.0
/* gpusampd attach: records jobs that are already running, and prints the report. */
#include <errno.h>
#include <signal.h>

#include "cli/live/follow.h"
#include "cli/record/progress.h"
#include "cli/record/record.h"
#include "daemon/base/clock.h"
#include "daemon/session/family.h"

/* How long the reader of a pipe can hold up the report once the user has asked for it. */
enum {
	PIPE_PATIENCE_S = 10
};

extern const struct command attach_command;

static volatile sig_atomic_t stop_wanted;
static volatile sig_atomic_t pipe_fd = -1;

/* Makes a write that is stuck on the pipe fail when it is tried again. */
static void abandon_pipe(UNUSED int number)
{
	int saved_errno = errno;
	int ends[2];

	if (pipe(ends) == 0) {
		dup2(ends[1], pipe_fd);
		close(ends[0]);
		close(ends[1]);
	}
	errno = saved_errno;
}

static void ask_to_stop(UNUSED int number)
{
	if (!stop_wanted && pipe_fd >= 0)
		alarm(PIPE_PATIENCE_S);
	stop_wanted = true;
}

/* Without SA_RESTART, so that the wait for the reader of a FIFO can be interrupted. */
static void catch_signals(void)
{
	const struct sigaction stop = {.sa_handler = ask_to_stop};
	struct sigaction hang_up;

	sigaction(SIGINT, &stop, NULL);
	sigaction(SIGTERM, &stop, NULL);
	/* Under nohup, the recording is meant to outlive the terminal. */
	if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN)
		sigaction(SIGHUP, &stop, NULL);
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = abandon_pipe}, NULL);
}

/* After `job &`, the process in `$!` is still a shell or a wrapper script for a moment. */
static void await_python(const pid_t *pids, size_t pid_count)
{
	for (size_t i = 0; i < pid_count; i++)
		while (!stop_wanted && family_is_premature(pids[i]))
			nap(10 * MILLISECOND);
}

static int attach(const struct record_options *options, const pid_t *pids, size_t pid_count)
{
	AUTO(record_free) struct record *record = NULL;
	struct progress progress = {0};
	struct follower follower = {.is_wanted = !options->duration_ns && !options->show.json};
	struct error err = {0};

	catch_signals();
	await_python(pids, pid_count);
	if (record_start(options, pids, pid_count, false, &record, &err) < 0 ||
	    record_open_output(record, &err) < 0)
		return command_fail(&err);

	pipe_fd = record_pipe(record);
	do {
		if (stop_wanted)
			record_stop(record);
		if (!follower_step(&follower, record, &options->show.rules))
			progress_show(&progress, record_status(record));
	} while (record_step(record));
	follower_close(&follower);
	progress_clear(&progress);

	bool stdout_taken = options->output && !strcmp(options->output, "-");
	return record_report(record, stdout_taken ? stderr : stdout);
}

static int run(int argc, char **argv)
{
	AUTO(record_options_free) struct record_options options = {0};
	int status = record_options_parse(&options, &attach_command, false, argc, argv);

	if (status != 0)
		return status;
	if (options.help)
		return command_help(&attach_command);
	if (optind == argc)
		return command_misuse(&attach_command,
				      "attach needs the PID of a job; 'gpusampd list' shows them");

	size_t pid_count = argc - optind;
	AUTO_FREE pid_t *pids = xcalloc(pid_count, sizeof(*pids));

	for (size_t i = 0; i < pid_count; i++)
		if (record_parse_pid(argv[optind + i], &pids[i]) < 0)
			return command_misuse(&attach_command,
					      "'%s' is not a PID; to start a command, use "
					      "'gpusampd run -- COMMAND'",
					      argv[optind + i]);
	return attach(&options, pids, pid_count);
}

const struct command attach_command = {
	.name = "attach",
	.summary = "profile a job that is running",
	.help = "Examples:\n"
		"  sudo gpusampd attach 4242 --duration 10s\n"
		"  sudo gpusampd attach $(pgrep -o torchrun) --output %h.gsp\n"
		"  sudo gpusampd attach 4242 --duration 5s --json | jq '.lines[0]'\n"
		"\n"
		"Usage: gpusampd attach PID... [OPTION...]\n"
		"\n"
		"Profiles the Python processes at or below each PID, without restarting them. The report\n"
		"comes on Ctrl-C, after --duration, or when the job exits. In a terminal, with no\n"
		"--duration, a live screen ranks the lines until then.\n"
		"\n"
		"Options:\n" RECORD_HELP,
	.run = run,
};
