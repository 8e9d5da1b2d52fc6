// SPDX-License-Identifier: Apache-2.0
#include "daemon/inject/tracer.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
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
		nap(10 * MICROSECOND);
}

static _Noreturn void work_apart(void (*work)(void *context), void *context, size_t size_bytes,
				 char *shared)
{
	/* Out of reach of signals for our process group, or for our name. */
	setsid();
	prctl(PR_SET_NAME, "gsp-injector");
	work(context);
	memcpy(shared, context, size_bytes);
	atomic_thread_fence(memory_order_release);
	shared[size_bytes] = true;
	_exit(0);
}

int tracer_run_apart(void (*work)(void *context), void *context, size_t size_bytes)
{
	char *shared = mmap(NULL, size_bytes + 1, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		return -errno;

	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pid_t child = fork();
	if (child == 0)
		work_apart(work, context, size_bytes, shared);
	int rc = -errno;
	pthread_sigmask(SIG_SETMASK, &before, NULL);

	if (child > 0) {
		/* If another thread reaps it first, it has ended all the same. */
		TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
		rc = shared[size_bytes] ? 0 : -ECANCELED;
	}
	if (!rc)
		memcpy(context, shared, size_bytes);
	munmap(shared, size_bytes + 1);
	return rc;
}
