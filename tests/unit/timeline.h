/* SPDX-License-Identifier: Apache-2.0 */
/* Made-up timelines of one process, for testing the analysis. */
#pragma once

#include "daemon/analysis/analysis.h"
#include "daemon/base/clock.h"
#include "daemon/report/report.h"

#define TIMELINE_START_NS (1700000000 * SECOND)
#define TIMELINE_STREAMS 4

struct timeline {
	struct catalog *catalog;
	VEC(struct event) events;
	uint32_t process, device, main_thread, autograd_thread;
	uint32_t thread; /* the one that acts */
	uint32_t correlation;
	int64_t now_ns;
	int64_t ready_ns[TIMELINE_STREAMS];
	int64_t waits, blocked_ns; /* as the timeline itself knows them */
	unsigned int seed;
};

/* Opens a window at the full level. */
struct timeline *timeline_new(unsigned int seed);
void timeline_free(struct timeline *timeline);
DEFINE_AUTO(struct timeline, timeline_free)

/* A stack at this line of train.py. */
uint32_t timeline_line(struct timeline *timeline, uint32_t line);
/* @parent, calling a function of an installed package. */
uint32_t timeline_call(struct timeline *timeline, uint32_t parent, const char *module,
		       const char *function);

/* Each of these moves the time on. Streams count from 1. */
void timeline_compute(struct timeline *timeline, uint32_t stack, int64_t ns);
void timeline_sleep(struct timeline *timeline, uint32_t stack, enum host_state state, int64_t ns);
void timeline_launch(struct timeline *timeline, uint32_t stack, uint32_t stream, int64_t kernel_ns);
void timeline_sync(struct timeline *timeline, uint32_t stack, uint32_t stream);
void timeline_read(struct timeline *timeline, uint32_t stack, uint32_t stream, bool is_pageable);
void timeline_chain(struct timeline *timeline, uint32_t stack, uint32_t from_stream,
		    uint32_t to_stream);
/* backward() at @stack, during which the autograd thread launches @count kernels. */
void timeline_backward(struct timeline *timeline, uint32_t stack, size_t count, int64_t kernel_ns);
void timeline_set_level(struct timeline *timeline, enum level level);

/* Some seconds of all the above, at random. The window closes within the last wait. */
struct timeline *timeline_random(unsigned int seed);

/* Analyses the events in their order, adding each summary to @tally. */
void timeline_analyse(struct timeline *timeline, struct tally *tally);
Gpusampd__Report *timeline_report(struct timeline *timeline);

/* The row of this line of train.py. It must be there. */
const Gpusampd__Line *report_line(const Gpusampd__Report *report, int64_t line);
