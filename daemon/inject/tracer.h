/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A thread of ours to trace from. ptrace can detach only from a thread that has stopped, but when
 * a tracer ends the kernel lets go of all that it had, in whatever state, and loses no signal.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

struct tracer {
	pthread_t thread;
	pid_t tid;
	void (*work)(void *context);
	void *context;
};

/* Runs @work with all signals blocked. Returns 0 or negative errno. */
int tracer_start(struct tracer *tracer, void (*work)(void *context), void *context);

/* Waits until the work has returned and nothing is traced by it any more. */
void tracer_finish(struct tracer *tracer);

/* Sleeps for far less than the usual timer slack allows. For a tracer's own thread. */
void tracer_nap(long duration_ns);
