/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The life of a recording inside the job: taking CUPTI, opening and closing windows, noticing other
 * profilers, and leaving. No step waits for the job or the device. One thread at a time.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* How far the job has come, for tracer_step(). */
enum cuda_moment {
	CUDA_ASK,	  /* the driver will say */
	CUDA_INITIALISING /* this is the job's own thread, inside cuInit() */
};

/* Moves towards what the daemon has asked for. Returns when the next step is due. */
int64_t tracer_step(enum cuda_moment moment);

/* Whether a daemon was there at the last step, and has been greeted. */
bool tracer_serving(void);

/* As the process exits: delivers what CUPTI still holds. No step may follow. */
void tracer_finish(void);

/* In a forked child. Makes no call to CUPTI. */
void tracer_forget(void);

/* How often CUPTI has been taken. It registers exit handlers of its own each time. */
uint32_t tracer_subscriptions(void);
