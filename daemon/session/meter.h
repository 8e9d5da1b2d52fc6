/* SPDX-License-Identifier: Apache-2.0 */
/* Counts what recording takes from one process's threads, and reports it. No clock. */
#pragma once

#include <stdbool.h>

#include "daemon/base/clock.h"
#include "daemon/model/event.h"

/* What each costs the job with 40 frames on a virtual machine. docs/performance.md has the method.
 */
#define METER_TICK_NS (15 * MICROSECOND)
#define METER_STATE_NS (2 * MICROSECOND)
#define METER_PROBE_NS (10 * MICROSECOND)
#define METER_CALL_NS 500

struct meter {
	int64_t tick_period_ns;
	uint64_t ticks, states, calls, probe_hits;
	int64_t sampled_ns; /* how long the sampler has run */
	int64_t updated_ns;
	int64_t reported_until_ns; /* 0 until it has begun */
	int64_t reported_ns;
};

/* Coverage opens at @at_ns. Reports run from the first time that it does. */
void meter_begin(struct meter *meter, int64_t at_ns);

/* Takes an event of the eBPF sampler, or a call of the agent. */
void meter_count(struct meter *meter, const struct event *event);

/* Notes whether the sampler has been running since the last call. */
void meter_advance(struct meter *meter, int64_t now_ns, bool sampling);

int64_t meter_cost_ns(const struct meter *meter);

/* Sends the part of @cost_ns, which is the cost in all, that has yet to be sent. */
void meter_report(struct meter *meter, int64_t now_ns, int64_t cost_ns, enum cost_method method,
		  uint32_t process, struct sink *sink);

/* The sampling rate at which ticks take a quarter of @budget, if that is below @rate_hz. */
uint32_t meter_limit_rate(uint32_t rate_hz, double budget);
