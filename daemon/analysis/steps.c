// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/steps.h"

#include <math.h>

#define VISIT_LIMIT (1 << 17)
/* A loop with no backward pass is believed only after this long, since start-up has loops too. */
#define OTHER_LOOP_NS (2 * SECOND)
#define SILENCE_NS (3 * SECOND)
#define RECENT_STEPS 15

/* Time by stack, for the few stacks that have any. */
struct profile {
	VEC(int64_t) ns;
	VEC(uint32_t) stacks;
};

enum side {
	SIDE_UNKNOWN,
	SIDE_INSIDE,
	SIDE_OUTSIDE
};

struct steps {
	struct scope *scope;
	uint32_t thread;
	struct period period;
	bool is_marked, was_inside;
	VEC(uint8_t) sides;	  /* by stack: an enum side of the anchor */
	VEC(struct visit) visits; /* since the last step ended */
	struct visit last;
	int64_t start_ns; /* of the open step, or 0 */
	int64_t mark_end_ns;
	struct effort effort, effort_at_start;
	struct profile open, usual;
	int64_t usual_count;
	int64_t recent_ns[RECENT_STEPS];
	size_t step_count;
};

struct steps *steps_new(struct scope *scope)
{
	struct steps *steps = xcalloc(1, sizeof(*steps));

	steps->scope = scope;
	return steps;
}

static void profile_free(struct profile *profile)
{
	vec_free(&profile->ns);
	vec_free(&profile->stacks);
}

void steps_free(struct steps *steps)
{
	if (!steps)
		return;

	vec_free(&steps->sides);
	vec_free(&steps->visits);
	profile_free(&steps->open);
	profile_free(&steps->usual);
	free(steps);
}

static void profile_add(struct profile *profile, uint32_t stack, int64_t ns)
{
	if (ns <= 0)
		return;

	int64_t *total_ns = vec_at(&profile->ns, stack);
	if (!*total_ns)
		vec_push(&profile->stacks, stack);
	*total_ns += ns;
}

static void profile_clear(struct profile *profile)
{
	vec_foreach(stack, &profile->stacks)
		profile->ns.items[*stack] = 0;
	profile->stacks.count = 0;
}

/* Each stack's time with that of all that it calls, divided by @count. */
static void add_inclusive(const struct catalog *catalog, const struct profile *profile,
			  int64_t count, struct map *ret_ns)
{
	vec_foreach(stack, &profile->stacks)
		for (uint32_t at = *stack; at; at = catalog->stacks.items[at].parent)
			*map_at(ret_ns, at) += profile->ns.items[*stack] / count;
}

/*
 * Goes down the calls while one callee holds most of the extra time, and stops at the first that
 * usual steps do not reach: that is the line that calls validation, or saves the checkpoint.
 */
static uint32_t find_slow_stack(struct steps *steps, int64_t excess_ns)
{
	const struct catalog *catalog = steps->scope->catalog;
	struct map open_ns = {0}, usual_ns = {0};
	uint32_t deepest = 0, unusual = 0;

	add_inclusive(catalog, &steps->open, 1, &open_ns);
	add_inclusive(catalog, &steps->usual, MAX(steps->usual_count, 1), &usual_ns);
	vec_foreach(stack, &steps->open.stacks) {
		for (uint32_t at = *stack; at; at = catalog->stacks.items[at].parent) {
			int64_t ns = map_get(&open_ns, at), usual = map_get(&usual_ns, at);

			if (ns - usual <= excess_ns * 6 / 10)
				continue;
			if (catalog->stacks.items[at].depth > catalog->stacks.items[deepest].depth)
				deepest = at;
			if (!usual && steps->usual_count && (!unusual || at < unusual))
				unusual = at;
		}
	}
	map_free(&open_ns);
	map_free(&usual_ns);
	/* What calls the loop holds all of the time, and says nothing. */
	if (catalog->stacks.items[deepest].depth < catalog->stacks.items[steps->period.loop].depth)
		deepest = 0;
	return unusual ?: deepest;
}

static int64_t usual_length(const struct steps *steps)
{
	size_t count = MIN(steps->step_count, RECENT_STEPS);

	if (count < 5)
		return steps->period.usual_ns;

	for (size_t i = 0;; i++) {
		size_t shorter = 0, no_longer = 0;

		for (size_t j = 0; j < count; j++) {
			shorter += steps->recent_ns[j] < steps->recent_ns[i];
			no_longer += steps->recent_ns[j] <= steps->recent_ns[i];
		}
		if (shorter <= (count - 1) / 2 && no_longer > (count - 1) / 2)
			return steps->recent_ns[i];
	}
}

static void end_step(struct steps *steps, int64_t end_ns, const struct effort *effort)
{
	int64_t length_ns = end_ns - steps->start_ns, usual_ns = usual_length(steps);
	bool is_slow = usual_ns && length_ns > usual_ns + usual_ns / 2;
	uint32_t slow_stack = is_slow ? find_slow_stack(steps, length_ns - usual_ns) : 0;
	Gpusampd__StepTime *row =
		tally_row(steps->scope->tally, steps, steps->thread, steps->period.anchor,
			  steps->period.loop, slow_stack, 64 * log2(MAX(length_ns, 1)));

	if (!row->count++)
		row->minus_first_ns = -steps->start_ns;
	row->total_ns += length_ns;
	row->excess_ns += is_slow ? length_ns - usual_ns : 0;
	row->last_ns = end_ns;
	row->waits += effort->waits - steps->effort_at_start.waits;
	row->blocked_ns += effort->blocked_ns - steps->effort_at_start.blocked_ns;
	row->launches += effort->launches - steps->effort_at_start.launches;
	row->device_ns += effort->device_ns - steps->effort_at_start.device_ns;

	if (!is_slow) {
		vec_foreach(stack, &steps->open.stacks)
			profile_add(&steps->usual, *stack, steps->open.ns.items[*stack]);
		steps->usual_count++;
	}
	steps->recent_ns[steps->step_count++ % RECENT_STEPS] = length_ns;

	struct analysis_client *client = steps->scope->client;
	if (client->step)
		client->step(client,
			     &(struct step){steps->start_ns, end_ns, steps->thread,
					    steps->period.anchor, steps->period.loop, slow_stack});
}

static void spend_until(struct steps *steps, int64_t now_ns)
{
	if (steps->start_ns)
		profile_add(&steps->open, steps->last.stack,
			    now_ns - MAX(steps->last.time_ns, steps->start_ns));
}

static void begin_step(struct steps *steps, int64_t start_ns)
{
	profile_clear(&steps->open);
	steps->start_ns = start_ns;
}

static void end_marked_step(struct steps *steps, int64_t now_ns)
{
	if (!steps->is_marked || !steps->start_ns || now_ns < steps->mark_end_ns)
		return;

	spend_until(steps, steps->mark_end_ns);
	end_step(steps, steps->mark_end_ns, &steps->effort);
	begin_step(steps, 0);
}

static bool is_inside_anchor(struct steps *steps, uint32_t stack)
{
	const struct catalog *catalog = steps->scope->catalog;
	uint32_t anchor = steps->period.anchor;
	uint8_t *side = vec_at(&steps->sides, stack);

	if (*side == SIDE_UNKNOWN)
		*side = stack_cut(catalog, stack, catalog->stacks.items[anchor].depth) == anchor
				? SIDE_INSIDE
				: SIDE_OUTSIDE;
	return *side == SIDE_INSIDE;
}

/* Returns whether a step begins with @visit. */
static bool follow(struct steps *steps, struct visit visit)
{
	spend_until(steps, visit.time_ns);
	steps->last = visit;
	if (!steps->period.anchor || !visit.is_call || !visit.stack)
		return false;

	bool was_inside = steps->was_inside;
	steps->was_inside = is_inside_anchor(steps, visit.stack);
	if (was_inside || !steps->was_inside)
		return false;

	if (steps->start_ns)
		end_step(steps, visit.time_ns, &visit.before);
	begin_step(steps, visit.time_ns);
	steps->effort_at_start = visit.before;
	return true;
}

static void look_for_period(struct steps *steps, int64_t now_ns, bool is_last)
{
	if (steps->is_marked || !steps->visits.count)
		return;

	int64_t waited_ns = now_ns - steps->visits.items->time_ns;
	if (steps->period.anchor && waited_ns < MAX(SILENCE_NS, 20 * steps->period.usual_ns) &&
	    !is_last)
		return;

	/* A long validation has a loop of its own, but training goes on after it. */
	bool any_loop = !steps->period.is_training && (is_last || waited_ns >= OTHER_LOOP_NS ||
						       steps->visits.count >= VISIT_LIMIT);
	struct period found =
		period_find(steps->scope, steps->visits.items, steps->visits.count, any_loop);
	if (!found.anchor || found.anchor == steps->period.anchor)
		return;

	steps->period = found;
	steps->sides.count = 0;
	steps->step_count = steps->usual_count = 0;
	/* The first call may be in the middle of the anchor. */
	steps->was_inside = true;
	profile_clear(&steps->usual);
	begin_step(steps, 0);

	size_t ended = 0;
	for (size_t i = 0; i < steps->visits.count; i++)
		if (follow(steps, steps->visits.items[i]))
			ended = i;
	vec_drop(&steps->visits, ended);
}

void steps_count_call(struct steps *steps, const struct call *call)
{
	end_marked_step(steps, call->event->start_ns);
	steps->effort.waits += call->wait && !call->continues_wait;
	steps->effort.blocked_ns += call->blocked_until_ns - call->blocked_from_ns;
	steps->effort.launches += call->operation_count;
	for (size_t i = 0; i < call->operation_count; i++)
		steps->effort.device_ns +=
			call->operations[i].end_ns - call->operations[i].start_ns;
}

void steps_visit(struct steps *steps, uint32_t thread, int64_t time_ns, uint32_t stack,
		 bool is_call)
{
	struct visit visit = {time_ns, stack, is_call, steps->effort};

	end_marked_step(steps, visit.time_ns);
	if (!steps->is_marked)
		steps->thread = thread;
	if (follow(steps, visit))
		steps->visits.count = 0;
	if (steps->is_marked)
		return;

	if (steps->visits.count >= VISIT_LIMIT)
		look_for_period(steps, visit.time_ns, false);
	if (steps->visits.count >= VISIT_LIMIT)
		vec_drop(&steps->visits, VISIT_LIMIT / 2);

	/* A run of calls from one stack tells no more than its first. */
	const struct visit *before = steps->visits.count ? vec_last(&steps->visits) : NULL;
	if (!before || before->stack != visit.stack || before->is_call != visit.is_call)
		vec_push(&steps->visits, visit);
}

void steps_take_mark(struct steps *steps, const struct event *mark)
{
	end_marked_step(steps, INT64_MAX);
	steps->is_marked = true;
	steps->thread = mark->owner;
	steps->period = (struct period){0};
	steps->mark_end_ns = mark->end_ns;
	vec_free(&steps->visits);
	begin_step(steps, mark->start_ns);
	steps->effort_at_start = steps->effort;
}

void steps_pause(struct steps *steps, int64_t now_ns)
{
	end_marked_step(steps, now_ns);
	look_for_period(steps, now_ns, true);
	steps->visits.count = 0;
	steps->was_inside = true;
	begin_step(steps, 0);
}

void steps_summarise(struct steps *steps, int64_t now_ns)
{
	end_marked_step(steps, now_ns);
	look_for_period(steps, now_ns, false);
}
