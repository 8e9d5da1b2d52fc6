/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One Python process in a session: its sampler, its agent or uprobes, and the coverage that follows
 * from them. It takes the best level that it can, and changes level as the process does.
 */
#pragma once

#include "daemon/sampler/sampler.h"
#include "daemon/session/family.h"
#include "daemon/session/session.h"

/* What the members of a session have in common. The session owns it. */
struct stage {
	struct session_options options;
	struct sampler *sampler; /* NULL if none could be opened */
	bool ebpf;
	char why_no_ebpf[512]; /* a clause with the remedy, unless @ebpf */
	/* The window, which the first member to be covered opens. Each is 0 until it is known. */
	int64_t start_ns, end_ns;
	bool closed;	    /* its end has been reached */
	int64_t horizon_ns; /* the last one sent */
	int64_t debt_ns;    /* as in session_status */
};

/* Borrows both. It records nothing yet, but once polled has an agent stand by for CUDA. */
struct member *member_new(struct stage *stage, struct relative *relative);
void member_free(struct member *member);

/* Whether its agent has begun to trace, which it may do before the member is admitted. */
bool member_is_traced(const struct member *member);

/* Starts recording, or fails if the process allows no level at all. May inject the agent. */
int member_admit(struct member *member, struct error *err);

/* Whether it has settled on a level, and an agent that it has would see the very next call. */
bool member_is_ready(const struct member *member);

/* A marked window has opened: covers it from @at_ns, at the level that it has reached. */
void member_open(struct member *member, int64_t at_ns);

/* Stops recording a process that has no CUDA. It can be admitted again. */
void member_dismiss(struct member *member);

/* Ends its coverage at @end_ns, and starts to let go. Keep polling until it is done. */
void member_leave(struct member *member, int64_t end_ns);
bool member_done(const struct member *member);

/* Takes what sampler_drain() returned. Returns how far the horizon may go. */
int64_t member_poll(struct member *member, int64_t sampled_ns);

/* The level that it has, or had last. LEVEL_NONE before it is first covered. */
enum level member_level(const struct member *member);

/* Spends a moment on reading the source text that its stacks call for. */
void member_fetch_source(struct member *member, int64_t deadline_ns);
