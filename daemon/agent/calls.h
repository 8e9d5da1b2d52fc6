/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The subscription to CUPTI's callbacks, and the hot path: timing each thread's outermost CUDA
 * call. The callback runs on the job's threads. The functions here are for one thread at a time.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What the callback has seen. It only ever sets these. */
struct sightings {
	_Atomic bool work;	     /* a call that gives an activity record */
	_Atomic bool work_then_sync; /* and a wait that ended after it */
	_Atomic bool graphs;
	_Atomic bool fatal; /* CUPTI has shut itself down */
};

extern struct sightings calls_seen;

/* These return CUPTI's result, and do nothing that is already done. */
int calls_subscribe(void);
int calls_enable(void);
void calls_disable(void);
void calls_unsubscribe(void);
bool calls_subscribed(void);

/* While the callbacks are disabled: records the calls of one row, given plus 1, or with 0 none. */
void calls_listen(uint32_t beat);

/* Starts or stops recording the calls that are enabled. Returns the time at which it did. */
int64_t calls_record(bool on);

/* Whether a thread is still in a call that began while they were recorded. */
bool calls_open(void);

/* Frees the slots of threads that have ended. */
void calls_reap_threads(void);

/* cuptiFinalize() is only safe as a call returns, so one of the job's threads has to do it. */
enum finalise {
	FINALISE_OFF,
	FINALISE_AFTER_DEVICE_WAIT,
	FINALISE_AFTER_WAIT, /* as any synchronising call returns */
	FINALISE_AFTER_ANY,
	FINALISE_RUNNING,
	FINALISE_DONE, /* and the subscription has ended */
};

/* Asks for one of the first four, unless it is too late. Returns how things stand. */
enum finalise calls_finalise(enum finalise wanted);

/* In a forked child. Makes no call to CUPTI. */
void calls_forget(void);
