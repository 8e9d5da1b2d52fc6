/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The library that runs inside the job: its entry points and its one thread. It comes by injection,
 * by LD_PRELOAD or by CUDA_INJECTION64_PATH, does nothing in a process that is not Python, never
 * prints or exits, and is never unloaded. docs/agent.md tells how it works.
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "daemon/agent/channel.h"
#include "daemon/agent/libraries.h"
#include "daemon/agent/lock.h"
#include "daemon/agent/poll.h"
#include "daemon/agent/tracer.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/macros.h"

#define EXPORTED __attribute__((visibility("default")))
#define LINK_WAIT_NS (2 * SECOND)
#define LOCK_WAIT_NS (500 * MILLISECOND)

EXPORTED int gpusampd_agent_start(void);
EXPORTED int InitializeInjection(void);

static atomic_bool start_lock;
/* The process that the thread runs in, or 0. */
static _Atomic pid_t started_in;
/* Held for each use of the tracer, and for good once the process is exiting. */
static atomic_bool tracer_lock;
static atomic_bool exiting;

static void at_exit(void)
{
	if (started_in == getpid() && !atomic_exchange(&exiting, true) &&
	    lock_take(&tracer_lock, SECOND))
		tracer_finish();
}

/* With the lock held. */
static int64_t step(enum cuda_moment moment)
{
	uint32_t subscriptions = tracer_subscriptions();
	int64_t due_ns = tracer_step(moment);

	/* Handlers run in reverse order, so this one runs while CUPTI and the driver are whole. */
	if (tracer_subscriptions() != subscriptions)
		atexit(at_exit);
	return due_ns;
}

static void *serve(UNUSED void *argument)
{
	int64_t step_due_ns = 0;
	uint32_t served = 0;

	prctl(PR_SET_NAME, "gpusampd");
	while (!exiting) {
		uint32_t request = channel->request;

		if (!lock_take(&tracer_lock, LOCK_WAIT_NS))
			continue;
		/* Not sooner, when gpusampd may be opening it by its number. */
		if (request && !served)
			channel_move_aside();
		if (request != served || monotonic_ns() >= step_due_ns)
			step_due_ns = step(CUDA_ASK);
		served = request;

		int64_t poll_due_ns = poll_step(tracer_serving());

		lock_release(&tracer_lock);
		channel_wait(request, MIN(step_due_ns, poll_due_ns) - monotonic_ns());
	}
	return NULL;
}

static void in_forked_child(void)
{
	libraries_after_fork();
	tracer_forget();
	channel_forget();
	started_in = 0;
	start_lock = tracer_lock = false;
}

/* The thread inherits a mask that blocks every signal, so it never takes one of the job's. */
static int start_thread(void)
{
	sigset_t all, before;
	pthread_t thread;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	int rc = -pthread_create(&thread, NULL, serve, NULL);
	sigprocmask(SIG_SETMASK, &before, NULL);
	if (rc == 0)
		pthread_detach(thread);
	return rc;
}

static int start(bool is_injected)
{
	static bool watching_forks;

	if (!watching_forks)
		watching_forks = !pthread_atfork(libraries_before_fork, libraries_after_fork,
						 in_forked_child);

	int rc = channel_open();
	if (rc == 0 && !is_injected)
		channel_move_aside();
	if (rc == 0)
		rc = start_thread();
	if (rc == 0)
		started_in = getpid();
	else
		channel_forget();
	return rc;
}

static int start_once(bool is_injected)
{
	int saved_errno = errno;

	if (!lock_take(&start_lock, SECOND))
		return -EBUSY;

	int rc = started_in ? 0 : start(is_injected);

	lock_release(&start_lock);
	errno = saved_errno;
	return rc;
}

/* Returns 0 or a negative errno. */
int gpusampd_agent_start(void)
{
	return start_once(true);
}

static bool start_if_python(void)
{
	return libraries_python_symbol("Py_IsInitialized") && start_once(false) == 0;
}

static __attribute__((constructor)) void on_load(void)
{
	int saved_errno = errno;

	/* An injector calls the entry point itself, once the loader has let go of its lock. */
	if (getenv(AGENT_RECORD_VARIABLE))
		start_if_python();
	errno = saved_errno;
}

static bool recording_is_wanted(void)
{
	const char *path = getenv(AGENT_RECORD_VARIABLE);
	AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;

	return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

/* The driver calls this from cuInit(), which is the last moment to catch the job's first call. */
int InitializeInjection(void)
{
	int saved_errno = errno;
	int64_t deadline_ns = monotonic_ns() + LINK_WAIT_NS;

	if (start_if_python()) {
		while ((channel->request & MODE_MASK) == MODE_RELEASE &&
		       monotonic_ns() < deadline_ns && recording_is_wanted())
			nap(MILLISECOND);
		/* The agent's thread may hold the lock while it waits for this very cuInit(). */
		if ((channel->request & MODE_MASK) == MODE_TRACE &&
		    lock_take(&tracer_lock, LOCK_WAIT_NS)) {
			step(CUDA_INITIALISING);
			lock_release(&tracer_lock);
		}
	}
	errno = saved_errno;
	return 1;
}
