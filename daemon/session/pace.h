/* SPDX-License-Identifier: Apache-2.0 */
/*
 * How fast a job goes, by how often each stack repeats a CUDA call. The same stack inside and
 * outside a traced window tells what tracing costs. No clock. A zeroed one is empty.
 */
#pragma once

#include <stdbool.h>

#include "daemon/base/map.h"
#include "daemon/base/vec.h"
#include "daemon/model/event.h"

struct pace {
	struct map numbers;   /* by function and stack: the index in @rhythms, plus 1 */
	struct map functions; /* how many calls each has had */
	VEC(struct rhythm) rhythms;
	uint64_t calls;
};

/* One stack's calls of one function. */
struct beat {
	uint32_t function; /* its name in the catalog */
	uint32_t stack;
	double interval_ns;
};

void pace_observe(struct pace *pace, const struct event *call);

/* Forgets every call, and keeps the memory. */
void pace_clear(struct pace *pace);
void pace_free(struct pace *pace);

/* The usual interval of @beat, or 0 unless such intervals fill most of the @span_ns observed. */
double pace_interval(const struct pace *pace, const struct beat *beat, int64_t span_ns);

/* Finds, of the beats that have an interval, one whose function is called least. */
bool pace_find_beat(const struct pace *pace, int64_t span_ns, struct beat *ret_beat);

/* Of at least one value. Sorts them. */
double pace_median(double *values, size_t count);
