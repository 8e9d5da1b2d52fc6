// SPDX-License-Identifier: Apache-2.0
#include "daemon/session/governor.h"

#include <math.h>

#include "daemon/session/edge.h"

/* What CUPTI is taken to cost for each call until the pace has told. */
#define ASSUMED_CUPTI_NS (10 * MICROSECOND)
/*
 * A call that a baseline times has two of its four callbacks and no record, so it keeps between
 * none and half of its cost. That matters where the job makes no rarer call than a launch.
 */
#define KEPT_COST (1.0 / 3)
/* How far one comparison is trusted, however well the few that there are agree. */
#define LEAST_SPREAD 0.02
/* A window is kept open for its beat to show, but not for longer or at more cost than this. */
#define BEAT_PATIENCE_NS (10 * SECOND)
#define BEAT_DEBT_NS (30 * GOVERNOR_CREDIT_NS)
/* Where tracing is cheap, each window is twice as long as the last, up to so many baselines. */
#define LONGEST_WINDOW_DOUBLINGS 6

static void enter(struct governor *governor, enum governor_phase phase, int64_t now_ns)
{
	governor->phase = phase;
	governor->phase_ns = now_ns;
}

static void open_window(struct governor *governor, int64_t now_ns)
{
	enter(governor, GOVERNOR_OPEN, now_ns);
	governor->window_ns = governor->inside_ns = now_ns;
	governor->open_ns = governor->close_ns = 0;
	governor->first_sync = (struct event){0};
	pace_clear(&governor->inside);
	pace_clear(&governor->outside);
}

bool governor_knows_cost(const struct governor *governor)
{
	return governor->comparisons && governor->doubt <= MAX(LEAST_SPREAD, governor->loss / 2);
}

/* What the usage is taken to cost for the budget's sake, which errs on the job's side. */
static int64_t charge_ns(const struct governor *governor)
{
	const struct usage *usage = &governor->usage;

	if (!governor->comparisons)
		return usage->counted_ns + (int64_t)usage->calls * ASSUMED_CUPTI_NS;
	return MAX(usage->counted_ns,
		   (int64_t)(usage->traced_ns * (governor->loss + governor->doubt)));
}

int64_t governor_correction_ns(const struct governor *governor)
{
	const struct usage *usage = &governor->usage;

	if (!governor_knows_cost(governor))
		return governor->correction_ns;
	return governor->correction_ns + (int64_t)(usage->traced_ns * governor->loss) -
	       usage->counted_ns;
}

static void settle(struct governor *governor)
{
	governor->credit_ns -= charge_ns(governor);
	governor->correction_ns = governor_correction_ns(governor);
	governor->usage = (struct usage){0};
}

/* The next comparison is then for all of this window. */
static void forget_pace(struct governor *governor)
{
	governor->comparisons = governor->baselines = 0;
}

int64_t governor_debt_ns(const struct governor *governor)
{
	if (!governor->budget)
		return 0;
	return MAX(GOVERNOR_CREDIT_NS - governor->credit_ns + charge_ns(governor), 0);
}

void governor_begin(struct governor *governor, double budget, bool uses_cupti,
		    const struct governor_reading *reading)
{
	settle(governor);
	if (!governor->budget)
		governor->credit_ns = GOVERNOR_CREDIT_NS;
	/* A job that is 25% slower loses 20% of its time. */
	governor->budget = budget / (1 + budget);
	governor->uses_cupti = uses_cupti;
	forget_pace(governor);
	governor->highest_rate = 0;
	governor->updated_ns = reading->now_ns;
	governor->counted_ns = reading->counted_ns;
	open_window(governor, reading->now_ns);
}

void governor_free(struct governor *governor)
{
	pace_free(&governor->inside);
	pace_free(&governor->outside);
}

/*
 * Coverage opens at a call, or a little after the first sync. A window that closes at the like
 * point holds whole steps, so that its shares are those of the job.
 */
static int64_t closing_point(const struct governor *governor, const struct event *call)
{
	const struct event *sync = &governor->first_sync;

	if (!sync->kind || sync->end_ns > governor->open_ns)
		return call->start_ns >= governor->phase_ns ? call->start_ns : 0;
	if (!edge_drains(call) || call->stack != sync->stack || call->end_ns < governor->phase_ns)
		return 0;
	return call->end_ns + governor->open_ns - sync->end_ns;
}

void governor_observe(struct governor *governor, const struct event *call)
{
	if (!governor->budget)
		return;
	if (governor->phase == GOVERNOR_BASELINE)
		pace_observe(&governor->outside, call);
	if (!governor_is_open(governor))
		return;

	if (governor->uses_cupti) {
		governor->usage.calls++;
		pace_observe(&governor->inside, call);
	}
	if (!governor->first_sync.kind && edge_drains(call))
		governor->first_sync = *call;
	if (governor->phase == GOVERNOR_CLOSING && !governor->close_ns)
		governor->close_ns = closing_point(governor, call);
}

static void account(struct governor *governor, const struct governor_reading *reading)
{
	int64_t elapsed_ns = reading->now_ns - governor->updated_ns;
	int64_t most_ns = MAX(GOVERNOR_CREDIT_NS, (int64_t)(governor->budget * governor->grid_ns));

	if (governor_is_open(governor))
		governor->usage.traced_ns += elapsed_ns;
	governor->usage.counted_ns += reading->counted_ns - governor->counted_ns;
	governor->counted_ns = reading->counted_ns;
	governor->updated_ns = reading->now_ns;
	governor->credit_ns = MIN(governor->credit_ns + (int64_t)(governor->budget * elapsed_ns),
				  most_ns + charge_ns(governor));
}

static double rate_inside(const struct governor *governor, int64_t until_ns)
{
	return (double)governor->inside.calls / MAX(until_ns - governor->inside_ns, 1);
}

static bool is_time_to_close(struct governor *governor, int64_t now_ns)
{
	int64_t left_ns = governor->credit_ns - charge_ns(governor);
	int64_t span_ns = now_ns - governor->inside_ns;
	int64_t baseline_ns = MAX(GOVERNOR_SHORTEST_WINDOW_NS, governor->span_ns);
	int64_t longest_ns = baseline_ns << MIN(governor->baselines, LONGEST_WINDOW_DOUBLINGS);
	bool is_due = left_ns <= 0 || now_ns - governor->window_ns >= longest_ns;

	if (!governor->open_ns || now_ns - governor->open_ns < GOVERNOR_SHORTEST_WINDOW_NS)
		return false;
	governor->beat = (struct beat){0};
	if (!governor->uses_cupti)
		return left_ns <= 0;
	if (span_ns < (is_due ? GOVERNOR_SHORTEST_WINDOW_NS : 2 * baseline_ns))
		return false;

	bool has_beat = pace_find_beat(&governor->inside, span_ns, &governor->beat);

	/* What was measured while the job warmed up, say, tells nothing of its busy loop. */
	bool is_busier = rate_inside(governor, now_ns) > 2 * governor->highest_rate;

	if (is_busier ? has_beat || span_ns >= 8 * baseline_ns
		      : !has_beat && span_ns >= BEAT_PATIENCE_NS) {
		forget_pace(governor);
		is_due = true;
	}
	if (has_beat && is_due)
		return true;
	/* A stretch much longer than the baseline would hold hiccups that the baseline misses. */
	if (has_beat || span_ns >= BEAT_PATIENCE_NS) {
		pace_clear(&governor->inside);
		governor->inside_ns = now_ns;
	}
	return !has_beat && left_ns <= (span_ns < BEAT_PATIENCE_NS ? -BEAT_DEBT_NS : 0);
}

/*
 * A traced rank holds up the others, so the ranks of a job must have their windows together. Each
 * opens at a multiple of a power of two on the wall clock, and so wherever a rarer one does.
 */
static void begin_pause(struct governor *governor, int64_t now_ns)
{
	int64_t cost_ns = charge_ns(governor);
	int64_t length_ns = MAX(governor->usage.traced_ns, 1);
	int64_t shortest_ns = MIN(MAX(governor->span_ns, GOVERNOR_SHORTEST_WINDOW_NS), length_ns);
	double least_cost_ns = MAX(GOVERNOR_CREDIT_NS, (double)cost_ns * shortest_ns / length_ns);

	settle(governor);
	governor->grid_ns = 0;
	if (governor->credit_ns <= GOVERNOR_CREDIT_NS / 2)
		governor->grid_ns = (int64_t)exp2(ceil(log2(least_cost_ns / governor->budget)));
	enter(governor, GOVERNOR_PAUSED, now_ns);
}

static void add_comparison(struct governor *governor, double loss)
{
	double sorted[GOVERNOR_COMPARISONS], squares = LEAST_SPREAD * LEAST_SPREAD;

	governor->losses[governor->comparisons++ % GOVERNOR_COMPARISONS] = loss;

	size_t count = MIN(governor->comparisons, GOVERNOR_COMPARISONS);

	memcpy(sorted, governor->losses, sizeof(sorted));

	double median = pace_median(sorted, count);

	for (size_t i = 0; i < count; i++)
		squares += (sorted[i] - median) * (sorted[i] - median);
	governor->loss = MAX(median, 0);
	governor->doubt = sqrt(squares) / count;
}

static void take_baseline(struct governor *governor, const struct governor_reading *reading)
{
	int64_t span_ns = reading->now_ns - governor->phase_ns;

	if (!reading->at_rest)
		governor->phase_ns = reading->now_ns;
	if (!reading->at_rest || span_ns < GOVERNOR_SHORTEST_WINDOW_NS)
		return;

	double interval_ns = pace_interval(&governor->outside, &governor->beat, span_ns);
	if (!interval_ns && span_ns < MAX(8 * governor->beat.interval_ns, 2 * governor->span_ns))
		return;

	double rate = rate_inside(governor, governor->close_ns);
	double kept = KEPT_COST * MIN((double)governor->outside.calls / span_ns / rate, 1);

	if (interval_ns) {
		add_comparison(governor,
			       MIN((1 - interval_ns / governor->beat.interval_ns) / (1 - kept), 1));
		governor->doubt = hypot(governor->doubt, governor->loss * kept);
		governor->span_ns = span_ns;
	}
	governor->baselines++;
	governor->highest_rate = MAX(governor->highest_rate, rate);
	governor->usage.traced_ns += (int64_t)(kept * span_ns);
	begin_pause(governor, reading->now_ns);
}

static void close_window(struct governor *governor, int64_t now_ns)
{
	if (!governor->close_ns && now_ns - governor->phase_ns >= EDGE_PATIENCE_NS)
		governor->close_ns = now_ns;
	if (!governor->close_ns || now_ns < governor->close_ns)
		return;
	if (governor->beat.function)
		enter(governor, GOVERNOR_BASELINE, now_ns);
	else
		begin_pause(governor, now_ns);
}

static bool is_time_to_open(const struct governor *governor, const struct governor_reading *reading)
{
	int64_t grid_ns = governor->grid_ns;

	if (!reading->at_rest || governor->credit_ns < charge_ns(governor))
		return false;
	return !grid_ns || reading->unix_ns / grid_ns != governor->unix_ns / grid_ns;
}

enum governor_phase governor_update(struct governor *governor,
				    const struct governor_reading *reading)
{
	int64_t now_ns = reading->now_ns;

	if (!governor->budget)
		return governor->phase;
	account(governor, reading);
	governor->open_ns = governor->open_ns ?: reading->open_ns;

	if (governor->phase == GOVERNOR_OPEN && is_time_to_close(governor, now_ns))
		enter(governor, GOVERNOR_CLOSING, now_ns);
	else if (governor->phase == GOVERNOR_CLOSING)
		close_window(governor, now_ns);
	else if (governor->phase == GOVERNOR_BASELINE)
		take_baseline(governor, reading);
	else if (governor->phase == GOVERNOR_PAUSED && is_time_to_open(governor, reading))
		open_window(governor, now_ns);
	governor->unix_ns = reading->unix_ns;
	return governor->phase;
}
