// SPDX-License-Identifier: Apache-2.0
#include "daemon/inject/tracer.h"

#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "daemon/base/clock.h"

static void *run(void *argument)
{
	struct tracer *tracer = argument;

	tracer->tid = gettid();
	prctl(PR_SET_TIMERSLACK, MICROSECOND);
	tracer->work(tracer->context);
	return NULL;
}

int tracer_start(struct tracer *tracer, void (*work)(void *context), void *context)
{
	sigset_t all, before;

	*tracer = (struct tracer){.work = work, .context = context};
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int rc = pthread_create(&tracer->thread, NULL, run, tracer);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return -rc;
}

void tracer_finish(struct tracer *tracer)
{
	pthread_join(tracer->thread, NULL);

	/* A join returns before the kernel has detached. Under a debugger, the thread lingers. */
	int64_t deadline_ns = monotonic_ns() + SECOND;
	while (!tgkill(getpid(), tracer->tid, 0) && monotonic_ns() < deadline_ns)
		tracer_nap(10 * MICROSECOND);
}

void tracer_nap(long duration_ns)
{
	nanosleep(&(struct timespec){.tv_nsec = duration_ns}, NULL);
}
