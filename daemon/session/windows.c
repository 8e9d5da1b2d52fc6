// SPDX-License-Identifier: Apache-2.0
/* Carries out the governor's decisions on a member's sampler, agent and probes. */
#include "daemon/session/member_state.h"

/* Uprobes can cost most of a job's time, so they have a budget even where none is given. */
#define PROBE_BUDGET 0.02
#define COST_PERIOD_NS (500 * MILLISECOND)

/* Returns whether the sampler is now as asked. */
static bool pause_sampling(struct member *member, bool paused)
{
	return !member->sampled ||
	       sampler_pause(member->stage->sampler, member->sampled, paused, NULL) == 0;
}

static struct governor_reading take_reading(const struct member *member)
{
	return (struct governor_reading){
		.now_ns = monotonic_ns(),
		.unix_ns = clock_ns(CLOCK_REALTIME),
		.counted_ns = member->stage->options.max_overhead
				      ? meter_cost_ns(&member->meter)
				      : meter_probe_cost_ns(&member->meter),
		.open_ns = member->level == LEVEL_NONE ? 0 : member->level_ns,
		.at_rest = member->phase != PHASE_AGENT || link_settled(member->link),
	};
}

static double budget_of(const struct member *member)
{
	double budget = member->stage->options.max_overhead;

	if (member->phase == PHASE_PROBES)
		return budget ?: PROBE_BUDGET;
	/* An agent that stands by begins to trace at a moment of the job's choosing. */
	if (member->phase == PHASE_NO_CUDA)
		return member->link ? 0 : budget;
	return member->phase == PHASE_AGENT || member->phase == PHASE_UNTRACED ? budget : 0;
}

void windows_begin(struct member *member)
{
	pause_sampling(member, false);

	struct governor_reading reading = take_reading(member);

	governor_begin(&member->governor, budget_of(member), member->phase == PHASE_AGENT,
		       &reading);
}

int windows_start_probes(struct member *member)
{
	int rc = sampler_probe_calls(member->stage->sampler, member->sampled, true,
				     &member->why_no_probes);

	if (rc == 0)
		edge_begin(&member->edge, monotonic_ns(), LEVEL_NO_INJECT);
	return rc;
}

static void close_window(struct member *member)
{
	if (member->phase == PHASE_PROBES)
		sampler_probe_calls(member->stage->sampler, member->sampled, false, NULL);
	coverage_pause(member, member->governor.close_ns);
	member->rationed = true;
	if (member->phase == PHASE_AGENT) {
		link_listen(member->link, member->governor.beat.function);
		link_request(member->link, LINK_PAUSE);
	}
	pause_sampling(member, true);
}

static enum windows_result open_window(struct member *member)
{
	if (!pause_sampling(member, false))
		return WINDOWS_NO_SAMPLER;
	if (member->phase == PHASE_AGENT)
		link_request(member->link, LINK_TRACE);
	else if (member->phase != PHASE_PROBES)
		coverage_set(member, LEVEL_CPU_ONLY, monotonic_ns());
	else if (windows_start_probes(member) < 0)
		return WINDOWS_NO_PROBES;
	return WINDOWS_FINE;
}

void windows_report_cost(struct member *member, int64_t until_ns)
{
	const struct governor *governor = &member->governor;

	meter_report(&member->meter, until_ns,
		     meter_cost_ns(&member->meter) + governor_correction_ns(governor),
		     governor_knows_cost(governor) ? COST_PACED : COST_COUNTED, member->process,
		     member->stage->options.sink);
}

enum windows_result windows_advance(struct member *member, int64_t now_ns)
{
	struct governor *governor = &member->governor;
	enum governor_phase before = governor->phase;
	bool was_open = governor_is_open(governor);

	if (member->sampled)
		meter_advance(&member->meter, now_ns, sampler_usage(member->sampled));
	if (now_ns - member->meter.reported_until_ns >= COST_PERIOD_NS)
		windows_report_cost(member, now_ns);

	struct governor_reading reading = take_reading(member);

	if (governor_update(governor, &reading) == before)
		return WINDOWS_FINE;
	if (was_open && !governor_is_open(governor))
		close_window(member);
	else if (before == GOVERNOR_BASELINE)
		link_listen(member->link, 0);
	return before == GOVERNOR_PAUSED ? open_window(member) : WINDOWS_FINE;
}
