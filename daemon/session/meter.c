// SPDX-License-Identifier: Apache-2.0
#include "daemon/session/meter.h"

#include "daemon/base/macros.h"

/* A window of the shortest length must still hold some samples. */
#define LOWEST_RATE_HZ 50

void meter_begin(struct meter *meter, int64_t at_ns)
{
	if (meter->reported_until_ns)
		return;
	meter->reported_until_ns = at_ns;
	meter->reported_ns = meter_cost_ns(meter);
}

static int64_t switches_ns(const struct sampler_usage *usage)
{
	return usage->switch_ns + (int64_t)usage->switches * METER_SWITCH_NS;
}

static int64_t probes_ns(const struct sampler_usage *usage)
{
	return usage->probe_ns + (int64_t)usage->probe_hits * METER_PROBE_NS;
}

void meter_advance(struct meter *meter, int64_t now_ns, const struct sampler_usage *usage)
{
	const struct sampler_usage *last = &meter->usage;
	uint64_t ticks = usage->ticks - last->ticks;
	double ticks_ns = usage->tick_ns - last->tick_ns + (int64_t)ticks * METER_TICK_NS;
	/* Threads that run side by side are interrupted side by side. */
	double threads = (double)ticks * usage->tick_period_ns /
			 (now_ns - meter->updated_ns + usage->tick_period_ns + 1);

	int64_t cost_ns = (int64_t)(ticks_ns / MAX(threads, 1)) + switches_ns(usage) -
			  switches_ns(last) + probes_ns(usage) - probes_ns(last);

	/* The prices are not every machine's, and a job cannot lose more time than it had. */
	meter->sampler_ns += MIN(cost_ns, (now_ns - meter->updated_ns) * 9 / 10);
	meter->usage = *usage;
	meter->updated_ns = now_ns;
}

int64_t meter_cost_ns(const struct meter *meter)
{
	return meter->sampler_ns + (int64_t)meter->calls * METER_CALL_NS;
}

int64_t meter_probe_cost_ns(const struct meter *meter)
{
	return MIN(probes_ns(&meter->usage), meter->sampler_ns);
}

void meter_report(struct meter *meter, int64_t now_ns, int64_t cost_ns, enum cost_method method,
		  uint32_t process, struct sink *sink)
{
	if (!meter->reported_until_ns || now_ns <= meter->reported_until_ns)
		return;
	sink_put(sink, &(struct event){.kind = EVENT_COST,
				       .type = method,
				       .owner = process,
				       .start_ns = meter->reported_until_ns,
				       .end_ns = now_ns,
				       .amount = (uint64_t)(cost_ns - meter->reported_ns)});
	meter->reported_until_ns = now_ns;
	meter->reported_ns = cost_ns;
}

uint32_t meter_limit_rate(uint32_t rate_hz, double budget)
{
	double affordable_hz = MAX(budget / 2 * SECOND / METER_DEEP_TICK_NS, LOWEST_RATE_HZ);

	return budget && affordable_hz < rate_hz ? (uint32_t)affordable_hz : rate_hz;
}
