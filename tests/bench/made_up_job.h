/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Stands in for a launch-bound training process and its agent, by filling a ring with the records
 * that they would. A step uploads a batch, makes 1,300 launches from 500 stacks that are 40 frames
 * deep and from the autograd thread, reduces its gradients on a second stream, and reads the loss.
 * Every time has random noise down to the nanosecond, from a seed, so that runs are alike.
 */
#pragma once

#include "daemon/base/vec.h"
#include "daemon/link/ring.h"
#include "daemon/model/event.h"

#define MADE_UP_OWNER 1

struct made_up_job;

struct made_up_output {
	uint8_t *ring; /* of RING_BYTES, which hold more than half a second */
	uint64_t head;
	/* What the eBPF sampler would give. The owners are thread ids. The caller empties it. */
	VEC(struct event) states;
	uint64_t events, operations; /* so far */
};

struct made_up_job *made_up_job_new(uint32_t pid, int64_t start_ns);
void made_up_job_free(struct made_up_job *job);

/* Makes every call that begins before @until_ns. CUPTI's records follow up to 50 ms later. */
struct made_up_output *made_up_job_run(struct made_up_job *job, int64_t until_ns);

/* Delivers what CUPTI still holds. Returns a time by which all work has ended. */
int64_t made_up_job_stop(struct made_up_job *job);
