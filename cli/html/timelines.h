/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Keeps what the host and the device did in a few steps, so that a typical and a slow one can be
 * drawn. Which those are is known only at the end, and the input may be a pipe. So the latest
 * events stay in a ring, and one step of each length is copied out of it. Memory is bounded.
 */
#pragma once

#include <report.pb-c.h>

#include "daemon/analysis/analysis.h"

struct step_timelines;

/* In the order in which they are painted over each other. */
enum slice_kind {
	SLICE_SAMPLE,
	SLICE_STATE,
	SLICE_CALL,
	SLICE_BLOCKED,
	SLICE_OPERATION,
};

/* One event, or a run of short ones, which then has the name and the stack of its longest. */
struct slice {
	int64_t start_ns, end_ns;
	int64_t filled_ns; /* the sum of their lengths */
	uint64_t lane;	   /* a thread, or map_key(device, stream) */
	uint32_t count, process, stack, name;
	uint8_t kind;
	uint8_t type; /* a host_state, a wait_kind or an operation_type */
};

struct timeline {
	struct step step; /* with no thread, it is the end of a recording that has no steps */
	uint32_t process;
	int64_t from_ns; /* after the step's start, if the step was too long to keep whole */
	VEC(struct slice) slices; /* by kind, lane and start */
};

/* Borrows both. @rules may be NULL. */
struct step_timelines *step_timelines_new(const struct catalog *catalog,
					  const struct origin_rules *rules);
void step_timelines_free(struct step_timelines *timelines);
DEFINE_AUTO(struct step_timelines, step_timelines_free)

/* It adds summaries to @tally. */
struct analysis_client *step_timelines_client(struct step_timelines *timelines,
					      struct tally *tally);

/* Picks the two, once all input has been read. */
void step_timelines_choose(struct step_timelines *timelines, const Gpusampd__Report *report);

/* Either may be NULL. */
const struct timeline *step_timelines_typical(const struct step_timelines *timelines);
const struct timeline *step_timelines_slow(const struct step_timelines *timelines);

/* The frame that the report charges @stack to. */
uint32_t step_timelines_line(const struct step_timelines *timelines, uint32_t stack);
