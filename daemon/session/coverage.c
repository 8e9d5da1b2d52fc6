// SPDX-License-Identifier: Apache-2.0
/* Tells the stream at which level a member is recorded, from when, and why not at a better one. */
#include "daemon/session/member_state.h"

static char *reason_for(const struct member *member, enum level level)
{
	const char *why_no_ebpf = member->stage->ebpf ? "eBPF cannot read the process: run as root"
						      : member->stage->why_no_ebpf;

	if (level == LEVEL_NO_EBPF)
		return xasprintf("%s.", why_no_ebpf);
	if (level == LEVEL_NO_INJECT)
		return xasprintf("%s.", member->why_no_agent);
	if (level == LEVEL_CPU_ONLY && member->phase == PHASE_UNTRACED) {
		const struct error *probes = &member->why_no_probes;

		return xasprintf("CUDA calls are not traced, so waits for the GPU look like CPU "
				 "time, because %s. Nor can eBPF time the waits: %s%s%s.",
				 member->why_no_agent,
				 has_ebpf(member) ? probes->message : why_no_ebpf,
				 probes->hint[0] ? "; " : "", probes->hint);
	}
	if (level == LEVEL_CPU_ONLY)
		return xstrdup("the process has not started CUDA: record it once it uses the GPU.");
	return NULL;
}

void coverage_send(const struct member *member, enum level level, int64_t at_ns)
{
	const struct stage *stage = member->stage;
	AUTO_FREE char *reason = reason_for(member, level);

	sink_put(stage->options.sink,
		 &(struct event){.kind = EVENT_COVERAGE,
				 .type = level,
				 .owner = member->process,
				 .start_ns = at_ns,
				 .name = catalog_string(stage->options.catalog, reason)});
}

/* Has the window begin by @at_ns, unless it is too late to move it. Returns the time covered. */
static int64_t open_window(struct stage *stage, int64_t at_ns)
{
	int64_t duration_ns = stage->options.duration_ns;

	if (stage->start_ns && (at_ns >= stage->start_ns || stage->closed ||
				(duration_ns && at_ns + duration_ns < monotonic_ns())))
		return MAX(at_ns, stage->start_ns);
	if (stage->closed && at_ns >= stage->end_ns)
		return at_ns;

	stage->start_ns = at_ns;
	if (duration_ns)
		stage->end_ns = MIN(at_ns + duration_ns, stage->end_ns ?: INT64_MAX);
	return at_ns;
}

int64_t coverage_set(struct member *member, enum level level, int64_t at_ns)
{
	struct stage *stage = member->stage;

	if (stage->options.marked && !stage->start_ns) {
		member->ready_level = level;
		return at_ns;
	}
	at_ns = MAX(MAX(at_ns, member->level_ns), stage->horizon_ns);
	if (level != LEVEL_NONE)
		at_ns = open_window(stage, at_ns);
	if (stage->end_ns && at_ns >= stage->end_ns) {
		at_ns = stage->end_ns;
		level = LEVEL_NONE;
	}
	if (level == LEVEL_NONE && member->level == LEVEL_NONE)
		return at_ns;

	coverage_send(member, level, at_ns);
	member->level = level;
	member->level_ns = at_ns;
	if (level != LEVEL_NONE) {
		member->last_level = level;
		member->rationed = false;
		meter_begin(&member->meter, at_ns);
	}
	return at_ns;
}

enum level coverage_traced_level(const struct member *member)
{
	if (member->phase == PHASE_PROBES)
		return LEVEL_NO_INJECT;
	return has_ebpf(member) ? LEVEL_FULL : LEVEL_NO_EBPF;
}

void coverage_open_edge(struct member *member, int64_t now_ns)
{
	struct edge *edge = &member->edge;

	if (!edge->traced_ns || edge->open_ns)
		return;
	/* The agent tells of a call that is still open, too. */
	int64_t call_ns =
		member->phase == PHASE_AGENT ? link_status(member->link)->first_call_ns : 0;
	if (call_ns && (!edge->first_call_ns || call_ns < edge->first_call_ns))
		edge->first_call_ns = call_ns;

	int64_t at_ns = edge_opening(edge, now_ns);
	if (at_ns)
		edge->open_ns = coverage_set(member, coverage_traced_level(member), at_ns);
}

void coverage_pause(struct member *member, int64_t at_ns)
{
	coverage_open_edge(member, INT64_MAX);
	edge_finish(&member->edge, coverage_set(member, LEVEL_NONE, at_ns),
		    member->stage->options.sink);
}
