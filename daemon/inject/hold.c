// SPDX-License-Identifier: Apache-2.0
#include "daemon/inject/hold.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ptrace.h>

#include "daemon/target/procfs.h"

static void hold_threads(void *context)
{
	struct hold *hold = context;
	AUTO(procfs_close)
	DIR *list =
		procfs_list(target_open_proc(hold->scene->target, O_RDONLY | O_DIRECTORY, "task"));

	/* No need to wait for the stops: an interrupted thread runs no more of its own code. */
	for (pid_t tid; (tid = procfs_next_number(list)) >= 0;)
		if (tid != hold->except_tid && moment_allows_stop(hold->scene, tid, true) &&
		    !ptrace(PTRACE_SEIZE, tid, NULL, NULL))
			ptrace(PTRACE_INTERRUPT, tid, NULL, NULL);

	sem_post(&hold->begun);
	TEMP_FAILURE_RETRY(sem_wait(&hold->ended));
}

void hold_begin(struct hold *hold)
{
	if (hold->active)
		return;

	sem_init(&hold->begun, 0, 0);
	sem_init(&hold->ended, 0, 0);
	hold->active = !tracer_start(&hold->tracer, hold_threads, hold);
	if (hold->active)
		TEMP_FAILURE_RETRY(sem_wait(&hold->begun));
}

void hold_end(struct hold *hold)
{
	if (!hold->active)
		return;

	sem_post(&hold->ended);
	tracer_finish(&hold->tracer);
	hold->active = false;
}
