// SPDX-License-Identifier: Apache-2.0
#include "cli/record/progress.h"

#include <stdio.h>
#include <sys/ioctl.h>

#include "daemon/base/alloc.h"
#include "daemon/base/clock.h"
#include "daemon/base/units.h"

#define REDRAW_PERIOD_NS (100 * MILLISECOND)

static bool can_redraw(void)
{
	const char *terminal = getenv("TERM");

	return isatty(STDERR_FILENO) && (!terminal || strcmp(terminal, "dumb") != 0);
}

static char *describe_recording(const struct session_status *status)
{
	return xasprintf("Recording %u %s at level %s", status->processes,
			 status->processes == 1 ? "process" : "processes",
			 level_name(status->level));
}

static char *describe(const struct session_status *status, int64_t now_ns)
{
	if (status->state == SESSION_DELAYED)
		return xstrdup("Waiting for the delay to pass");
	if (status->state == SESSION_STARTING)
		return xstrdup(status->processes ? "Attaching" : "Waiting for the job's processes");
	if (status->state != SESSION_RECORDING)
		return xstrdup("Collecting the last records");

	AUTO_FREE char *what = describe_recording(status);
	double elapsed_s = (double)(now_ns - status->start_ns) / SECOND;

	if (!status->end_ns)
		return xasprintf("%s: %.1f s. Ctrl-C gives the report.", what, elapsed_s);
	return xasprintf("%s: %.1f s of %s", what, elapsed_s,
			 units_time(status->end_ns - status->start_ns).text);
}

static void redraw(struct progress *progress, const struct session_status *status, int64_t now_ns)
{
	AUTO_FREE char *line = describe(status, now_ns);
	struct winsize size = {0};

	ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
	fprintf(stderr, "\r%.*s\033[K", size.ws_col ? size.ws_col - 1 : 79, line);
	progress->drawn = true;
	progress->next_ns = now_ns + REDRAW_PERIOD_NS;
}

void progress_show(struct progress *progress, const struct session_status *status)
{
	int64_t now_ns = monotonic_ns();

	if (progress->announced || now_ns < progress->next_ns)
		return;
	if (can_redraw()) {
		redraw(progress, status, now_ns);
	} else if (status->start_ns && status->level != LEVEL_NONE) {
		AUTO_FREE char *what = describe_recording(status);

		fprintf(stderr, "%s.\n", what);
		progress->announced = true;
	}
}

void progress_clear(struct progress *progress)
{
	if (progress->drawn)
		fputs("\r\033[K", stderr);
	progress->drawn = false;
}
