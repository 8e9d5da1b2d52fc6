/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A job's running totals for /metrics. Only its costliest lines have counters of their own, and
 * the others share one set. No counter ever goes down: a line that earns its own starts from zero,
 * and one that loses them takes its past with it. A zeroed one is empty. No I/O, no clock.
 */
#pragma once

#include "daemon/analysis/tally.h"
#include "daemon/model/event.h"

struct line_counters {
	uint32_t frame;
	int64_t waits, blocked_ns, device_ns, caused_blocked_ns, caused_idle_ns, cpu_ns, off_cpu_ns;
};

struct counters {
	enum level level; /* of the latest summary */
	uint32_t reason;  /* a string: why that is not full */
	int64_t covered_ns[LEVELS];
	int64_t blocked_ns, steps, step_ns;
	int64_t cost_ns,
		overhead_ns; /* the estimate, which can fall, and the most that it has been */
	int64_t idle_ns[GPUSAMPD__IDLE_TIME__CAUSE__PROMPT + 1];
	int64_t losses[LOSS_TYPES];
	VEC(Gpusampd__DeviceTime) devices; /* by id */
	VEC(struct line_counters) lines;
	struct line_counters other;
	VEC(double) weights; /* by frame: its recent cost */
};

void counters_add(struct counters *counters, const Gpusampd__Summary *summary, size_t top_lines);
void counters_free(struct counters *counters);
