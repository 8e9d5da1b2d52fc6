/* SPDX-License-Identifier: Apache-2.0 */
/* Counts what recording takes from one process's threads, and reports it. No clock. */
#pragma once

#include "daemon/base/clock.h"
#include "daemon/sampler/sampler.h"

/* eBPF times itself. These are what it cannot see, as they were on a virtual machine. */
#define METER_TICK_NS (15 * MICROSECOND)
#define METER_SWITCH_NS (2 * MICROSECOND)
#define METER_PROBE_NS (5 * MICROSECOND)
#define METER_CALL_NS 500
/* A whole tick at a deep stack, by which a rate is chosen before any has been timed. */
#define METER_DEEP_TICK_NS (40 * MICROSECOND)

/* A zeroed one has counted nothing. */
struct meter {
	uint64_t calls; /* that the agent has timed */
	struct sampler_usage usage;
	int64_t sampler_ns; /* what that usage, and any earlier one, has cost */
	int64_t updated_ns;
	int64_t reported_until_ns; /* 0 until it has begun */
	int64_t reported_ns;
};

/* Coverage opens at @at_ns. Reports run from the first time that it does. */
void meter_begin(struct meter *meter, int64_t at_ns);

/* Takes the sampler's totals. */
void meter_advance(struct meter *meter, int64_t now_ns, const struct sampler_usage *usage);

int64_t meter_cost_ns(const struct meter *meter);

/* The part of that which is the uprobes'. */
int64_t meter_probe_cost_ns(const struct meter *meter);

/* Sends the part of @cost_ns, which is the cost in all, that has yet to be sent. */
void meter_report(struct meter *meter, int64_t now_ns, int64_t cost_ns, enum cost_method method,
		  uint32_t process, struct sink *sink);

/* The sampling rate at which ticks take half of @budget at most, if that is below @rate_hz. */
uint32_t meter_limit_rate(uint32_t rate_hz, double budget);
