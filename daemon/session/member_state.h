/* SPDX-License-Identifier: Apache-2.0 */
/* What the three files that make up a member share. Private to this directory. */
#pragma once

#include "daemon/link/link.h"
#include "daemon/session/edge.h"
#include "daemon/session/governor.h"
#include "daemon/session/listing.h"
#include "daemon/session/member.h"
#include "daemon/session/meter.h"

/* Where the process's CUDA calls come from. */
enum phase {
	PHASE_WATCHED,	/* it is not being recorded */
	PHASE_NO_CUDA,	/* there are none yet */
	PHASE_WAKING,	/* the agent has been asked, and has yet to answer */
	PHASE_AGENT,	/* full or no-ebpf */
	PHASE_PROBES,	/* no-inject */
	PHASE_UNTRACED, /* nowhere, although it makes them */
	PHASE_LEAVING,
	PHASE_DONE,
};

struct member {
	struct sink sink, beats;
	struct stage *stage;
	struct relative *relative;
	uint32_t process;
	enum phase phase;
	int64_t phase_ns; /* when that began */

	struct sampler_process *sampled;
	struct listing *listing;
	struct link *link;
	bool link_tried, released;
	int64_t active_ns;	/* when the agent began to trace, or 0 */
	bool agent_waited;	/* it was in place before CUDA started */
	char why_no_agent[768]; /* a clause with the remedy; empty while there is hope */
	struct error why_no_probes;

	int64_t in_driver_ns; /* sampled while no sign of CUDA showed from outside */

	struct edge edge;
	struct governor governor;
	struct meter meter;
	bool rationed; /* it was the governor that last ended its coverage */
	enum level level, last_level;
	enum level ready_level; /* what it would have, while a marked window is still shut */
	int64_t level_ns;
	int64_t end_ns;
};

static inline bool has_ebpf(const struct member *member)
{
	return member->stage->ebpf && member->sampled;
}

/* coverage.c */
void coverage_send(const struct member *member, enum level level, int64_t at_ns);
/* Changes the level at @at_ns, or as near to that as the stream allows. Returns the time taken. */
int64_t coverage_set(struct member *member, enum level level, int64_t at_ns);
enum level coverage_traced_level(const struct member *member);
/* Covers it from its edge, once that is known. INT64_MAX as @now_ns forces it. */
void coverage_open_edge(struct member *member, int64_t now_ns);
void coverage_pause(struct member *member, int64_t at_ns);

/* windows.c */
enum windows_result {
	WINDOWS_FINE,
	WINDOWS_NO_PROBES, /* they could not be switched on again */
	WINDOWS_NO_SAMPLER,
};

/* Each phase begins with a window. */
void windows_begin(struct member *member);
int windows_start_probes(struct member *member);
enum windows_result windows_advance(struct member *member, int64_t now_ns);
void windows_report_cost(struct member *member, int64_t until_ns);
