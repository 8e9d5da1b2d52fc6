/* SPDX-License-Identifier: Apache-2.0 */
/*
 * When one process is recorded, so that it loses no more than a share of its time. The budget earns
 * credit and recording spends it. Where that runs out, recording comes in windows, with pauses that
 * pay the cost back. What CUPTI costs cannot be counted, so a pause begins with a baseline: only
 * one function is timed, and the job's pace is compared with that in the window. No clock, no I/O.
 */
#pragma once

#include "daemon/base/clock.h"
#include "daemon/session/pace.h"

/* What a burst may cost beyond the budget. */
#define GOVERNOR_CREDIT_NS (20 * MILLISECOND)
/* A shorter window would hold too few whole steps. */
#define GOVERNOR_SHORTEST_WINDOW_NS (200 * MILLISECOND)
#define GOVERNOR_COMPARISONS 16

enum governor_phase {
	GOVERNOR_OPEN,
	GOVERNOR_CLOSING, /* still open, until the job is where it was at the opening */
	GOVERNOR_BASELINE,
	GOVERNOR_PAUSED,
};

struct governor_reading {
	int64_t now_ns, unix_ns;
	int64_t counted_ns; /* the counted cost so far */
	int64_t open_ns;    /* when this window's coverage opened; 0 until it has */
	bool at_rest;	    /* outside a window: the last one's work has been delivered */
};

/* What recording has done since its cost was last settled. */
struct usage {
	int64_t traced_ns, counted_ns;
	uint64_t calls;
};

/* A zeroed one stays open. */
struct governor {
	enum governor_phase phase;
	int64_t close_ns; /* where the last window ends */
	struct beat beat; /* what a baseline is to time */

	double budget;
	bool uses_cupti;
	int64_t phase_ns, updated_ns, counted_ns;
	int64_t window_ns, open_ns; /* when the window began, and when its coverage opened */
	int64_t inside_ns;	    /* since when @inside has been observing */
	int64_t span_ns;	    /* how long the last baseline took */
	struct event first_sync;
	struct pace inside, outside;

	struct usage usage;
	int64_t credit_ns; /* without what @usage costs */
	int64_t grid_ns;   /* the next window begins at a multiple of this; 0 for at once */
	int64_t unix_ns;

	/* The share of its time that the job lost in each of the last windows. */
	double losses[GOVERNOR_COMPARISONS];
	uint32_t comparisons, baselines;
	double loss, doubt;
	double highest_rate; /* of calls, in those windows */
	int64_t correction_ns;
};

/* Begins a window. @budget is a slowdown, such as 0.01, or 0 for no limit. */
void governor_begin(struct governor *governor, double budget, bool uses_cupti,
		    const struct governor_reading *reading);
void governor_free(struct governor *governor);

/* Takes each call of a window or a baseline. */
void governor_observe(struct governor *governor, const struct event *call);

/* Returns the phase, which moves on by one at most. */
enum governor_phase governor_update(struct governor *governor,
				    const struct governor_reading *reading);

static inline bool governor_is_open(const struct governor *governor)
{
	return governor->phase <= GOVERNOR_CLOSING;
}

/* How much more it has spent than the budget has earned since it first began, or 0. */
int64_t governor_debt_ns(const struct governor *governor);

/* Whether the job's pace has told the cost well enough to state it. */
bool governor_knows_cost(const struct governor *governor);

/* How much more than the counted cost the job has lost in all, by its pace. May be negative. */
int64_t governor_correction_ns(const struct governor *governor);
