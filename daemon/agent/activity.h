/* SPDX-License-Identifier: Apache-2.0 */
/*
 * CUPTI's activity records: lends it buffers, and copies what comes back into the ring. CUPTI calls
 * in on any thread, perhaps under its own lock. The functions here are for one thread at a time.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct activity_status {
	_Atomic int64_t last_buffer_ns; /* when CUPTI last asked for a buffer or returned one */
	_Atomic int buffers_lent;
	_Atomic uint32_t context;      /* of the last operation, or 0 before the window's first */
	_Atomic bool several_contexts; /* have run operations */
	_Atomic bool unfinished;       /* an operation had not ended when it was delivered */
	_Atomic bool collectives;      /* a kernel of NCCL's has run */
	_Atomic bool exchanges;	       /* one that waits for a peer's reply has */
	_Atomic bool foreign_records;  /* of kinds that somebody else must have enabled */
};

extern struct activity_status activity;

/* Returns CUPTI's result. */
int activity_start(void);

/* Queued work is still recorded. With @shared, the kinds that torch.profiler uses are left on. */
void activity_stop(bool shared);

/* Delivers the buffers whose work has ended or, with @forced, all of them. Never waits for work. */
void activity_flush(bool forced);

/* Tells the daemon how CUPTI's clock stands to its own. */
void activity_calibrate(void);

/* Whether CUPTI's clock is the processor's counter, as torch.profiler makes it. */
bool activity_clock_replaced(void);

/* Tells the daemon the name and UUID of each device. Calls the driver, so not from a callback. */
bool activity_describe_devices(void);
