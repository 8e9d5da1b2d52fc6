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

void meter_count(struct meter *meter, const struct event *event)
{
	meter->states += event->kind == EVENT_STATE;
	meter->calls += event->kind == EVENT_CALL;
	if (event->kind == EVENT_SAMPLE) {
		meter->ticks++;
		meter->tick_period_ns = (int64_t)event->amount;
	}
}

void meter_advance(struct meter *meter, int64_t now_ns, bool sampling)
{
	if (meter->updated_ns && sampling)
		meter->sampled_ns += now_ns - meter->updated_ns;
	meter->updated_ns = now_ns;
}

int64_t meter_cost_ns(const struct meter *meter)
{
	/* Threads that run side by side are interrupted side by side. */
	uint64_t ticks =
		MIN(meter->ticks, (uint64_t)(meter->sampled_ns / MAX(meter->tick_period_ns, 1)));

	return (int64_t)(ticks * METER_TICK_NS + meter->states * METER_STATE_NS +
			 meter->calls * METER_CALL_NS + meter->probe_hits * METER_PROBE_NS);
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
	double affordable_hz = MAX(budget / 4 * SECOND / METER_TICK_NS, LOWEST_RATE_HZ);

	return budget && affordable_hz < rate_hz ? (uint32_t)affordable_hz : rate_hz;
}
