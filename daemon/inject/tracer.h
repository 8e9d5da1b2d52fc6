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

/*
 * Runs @work in a short-lived process of its own, which carries on if we are killed or stopped, so
 * that neither leaves a job half changed or held. Only the @size_bytes of @context come back.
 * Returns 0, -ECANCELED if that process was killed, or the error that kept it from starting.
 */
int tracer_run_apart(void (*work)(void *context), void *context, size_t size_bytes);
