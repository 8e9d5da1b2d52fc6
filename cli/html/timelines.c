// SPDX-License-Identifier: Apache-2.0
#include "cli/html/timelines.h"

#include <math.h>

#include "daemon/analysis/border.h"

/* About six seconds of a job that does nothing but launch. */
#define RING_SLICES (1 << 19)
#define KEPT_LIMIT 64
#define SLICE_LIMIT 6000
/* Lengths of one class differ by 2%. */
#define CLASSES_PER_DOUBLING 32
/* How far from the median a step may be and count as typical. */
#define TYPICAL_SPREAD 0.1

struct kept {
	struct timeline timeline;
	uint64_t class;
};

struct step_timelines {
	struct analysis_client client;
	const struct catalog *catalog;
	struct border *border;
	struct tally *tally;

	VEC(struct slice) ring;
	size_t oldest;
	struct map forgotten_until_ns; /* by process */
	VEC(struct slice) states;      /* the open one of each thread */
	VEC(struct step) windows;      /* of each process */

	VEC(struct kept) kept;
	struct map class_counts, loop_ns, longest_ns;
	struct timeline ending;
	const struct timeline *typical, *slow;
};

#define timelines_of(client) CONTAINER_OF(client, struct step_timelines, client)

static int64_t length_of(const struct step *step)
{
	return step->end_ns - step->start_ns;
}

static uint64_t loop_of(const struct step *step)
{
	return map_key(step->thread, step->anchor_stack);
}

static void remember(struct step_timelines *timelines, struct slice slice)
{
	slice.count = 1;
	if (timelines->ring.count < RING_SLICES) {
		vec_push(&timelines->ring, slice);
		return;
	}

	struct slice *oldest = &timelines->ring.items[timelines->oldest];
	uint64_t *until_ns = map_at(&timelines->forgotten_until_ns, oldest->process);
	*until_ns = MAX(*until_ns, (uint64_t)oldest->end_ns);
	*oldest = slice;
	timelines->oldest = (timelines->oldest + 1) % RING_SLICES;
}

static void remember_operation(struct step_timelines *timelines, const struct event *event,
			       uint32_t stack)
{
	remember(timelines, (struct slice){.start_ns = event->start_ns,
					   .end_ns = event->end_ns,
					   .lane = map_key(event->device, event->stream),
					   .process = event->owner,
					   .stack = stack,
					   .name = event->name,
					   .kind = SLICE_OPERATION,
					   .type = event->type});
}

static struct slice host_slice(const struct step_timelines *timelines, const struct event *event,
			       enum slice_kind kind)
{
	return (struct slice){.start_ns = event->start_ns,
			      .end_ns = event->end_ns,
			      .lane = event->owner,
			      .process = timelines->catalog->threads.items[event->owner].process,
			      .stack = event->stack,
			      .name = event->name,
			      .kind = kind,
			      .type = event->type};
}

static void take_call(struct analysis_client *client, const struct call *call)
{
	struct step_timelines *timelines = timelines_of(client);
	struct slice slice = host_slice(timelines, call->event, SLICE_CALL);

	slice.stack = call->stack;
	if (!call->wait || call->blocked_from_ns > slice.start_ns ||
	    call->blocked_until_ns < slice.end_ns)
		remember(timelines, slice);
	if (call->wait) {
		slice.start_ns = call->blocked_from_ns;
		slice.end_ns = call->blocked_until_ns;
		slice.kind = SLICE_BLOCKED;
		slice.type = call->wait;
		remember(timelines, slice);
	}
	for (size_t i = 0; i < call->operation_count; i++)
		remember_operation(timelines, &call->operations[i], call->stack);
}

static void end_state(struct step_timelines *timelines, struct slice *state, int64_t end_ns)
{
	state->end_ns = end_ns;
	if (state->stack)
		remember(timelines, *state);
	state->stack = 0;
}

static void take_coverage(struct step_timelines *timelines, const struct event *event)
{
	struct step *window = vec_at(&timelines->windows, event->owner);

	if (event->type != LEVEL_NONE) {
		if (window->end_ns || !window->start_ns)
			*window = (struct step){.start_ns = event->start_ns};
		return;
	}
	window->end_ns = window->end_ns ?: event->start_ns;
	vec_foreach(state, &timelines->states)
		if (state->process == event->owner)
			end_state(timelines, state, event->start_ns);
}

static void take_event(struct analysis_client *client, const struct event *event)
{
	struct step_timelines *timelines = timelines_of(client);

	if (event->kind == EVENT_OPERATION) {
		remember_operation(timelines, event, 0);
	} else if (event->kind == EVENT_COVERAGE) {
		take_coverage(timelines, event);
	} else if (event->kind == EVENT_STATE) {
		struct slice *state = vec_at(&timelines->states, event->owner);

		end_state(timelines, state, event->start_ns);
		if (event->type != HOST_CPU && event->type != HOST_EXITED)
			*state = host_slice(timelines, event, SLICE_STATE);
	} else if (event->kind == EVENT_SAMPLE && event->stack &&
		   !(event->flags & FLAG_IN_DRIVER)) {
		struct slice sample = host_slice(timelines, event, SLICE_SAMPLE);

		sample.end_ns = sample.start_ns;
		remember(timelines, sample);
	}
}

static int in_painting_order(const void *a, const void *b)
{
	const struct slice *x = a, *y = b;

	return COMPARE(x->kind, y->kind) ?: COMPARE(x->lane, y->lane) ?: COMPARE(x->start_ns, y->start_ns);
}

/* Joins neighbours that together span no more than @grain_ns. */
static void coarsen(struct timeline *timeline, int64_t grain_ns)
{
	struct slice *last = timeline->slices.items;
	int64_t longest_ns = last->filled_ns;

	for (size_t i = 1; i < timeline->slices.count; i++) {
		struct slice next = timeline->slices.items[i];

		if (next.kind != last->kind || next.lane != last->lane ||
		    MAX(next.end_ns, last->end_ns) - last->start_ns > grain_ns) {
			*++last = next;
			longest_ns = next.filled_ns;
			continue;
		}
		if (next.filled_ns > longest_ns) {
			longest_ns = next.filled_ns;
			last->stack = next.stack;
			last->name = next.name;
			last->type = next.type;
		}
		last->end_ns = MAX(last->end_ns, next.end_ns);
		last->filled_ns += next.filled_ns;
		last->count += next.count;
	}
	timeline->slices.count = last + 1 - timeline->slices.items;
}

static void copy_if_inside(struct timeline *timeline, const struct slice *slice, int64_t end_ns)
{
	if (slice->process != timeline->process || slice->start_ns >= timeline->step.end_ns ||
	    end_ns <= timeline->from_ns)
		return;

	vec_push(&timeline->slices, *slice);
	struct slice *copy = vec_last(&timeline->slices);
	copy->start_ns = MAX(copy->start_ns, timeline->from_ns);
	copy->end_ns = MIN(end_ns, timeline->step.end_ns);
	copy->filled_ns = copy->end_ns - copy->start_ns;
	copy->count = 1;
}

/* Helper threads that only sleep would take most of the lanes. */
static void drop_bystanders(struct timeline *timeline)
{
	struct map takes_part = {0};
	size_t count = 0;

	*map_at(&takes_part, timeline->step.thread) = true;
	vec_foreach(slice, &timeline->slices)
		if (slice->kind == SLICE_CALL || slice->kind == SLICE_BLOCKED)
			*map_at(&takes_part, slice->lane) = true;
	vec_foreach(slice, &timeline->slices)
		if (slice->kind == SLICE_OPERATION || map_get(&takes_part, slice->lane))
			timeline->slices.items[count++] = *slice;
	timeline->slices.count = count;
	map_free(&takes_part);
}

static struct timeline capture(const struct step_timelines *timelines, const struct step *step,
			       uint32_t process)
{
	int64_t forgotten_ns = map_get(&timelines->forgotten_until_ns, process);
	struct timeline timeline = {*step, process, MAX(step->start_ns, forgotten_ns), {0}};

	if (timeline.from_ns >= step->end_ns)
		return timeline;
	vec_foreach(slice, &timelines->ring)
		copy_if_inside(&timeline, slice, slice->end_ns);
	vec_foreach(state, &timelines->states)
		if (state->stack)
			copy_if_inside(&timeline, state, step->end_ns);
	drop_bystanders(&timeline);
	vec_sort(&timeline.slices, in_painting_order);

	int64_t span_ns = step->end_ns - timeline.from_ns;
	for (int64_t parts = 2L * SLICE_LIMIT; timeline.slices.count > SLICE_LIMIT && parts;
	     parts /= 2)
		coarsen(&timeline, span_ns / parts);
	timeline.slices.capacity = timeline.slices.count = MIN(timeline.slices.count, SLICE_LIMIT);
	timeline.slices.items =
		xrealloc(timeline.slices.items, timeline.slices.count + 1, sizeof(struct slice));
	return timeline;
}

static bool is_longest(const struct step_timelines *timelines, const struct step *step)
{
	return (uint64_t)length_of(step) >= map_get(&timelines->longest_ns, loop_of(step));
}

/* The time that the kept step stands for. The longest of a loop is worth more than any. */
static uint64_t worth_of(const struct step_timelines *timelines, const struct kept *kept)
{
	const struct step *step = &kept->timeline.step;

	return is_longest(timelines, step)
		       ? map_get(&timelines->loop_ns, loop_of(step))
		       : map_get(&timelines->class_counts, kept->class) * length_of(step);
}

static struct kept *place_for(struct step_timelines *timelines, uint64_t class)
{
	struct kept *least = timelines->kept.items;

	vec_foreach(kept, &timelines->kept) {
		if (kept->class == class)
			return kept;
		if (worth_of(timelines, kept) < worth_of(timelines, least))
			least = kept;
	}
	return timelines->kept.count < KEPT_LIMIT ? vec_at(&timelines->kept, timelines->kept.count)
						  : least;
}

static void take_step(struct analysis_client *client, const struct step *step)
{
	struct step_timelines *timelines = timelines_of(client);
	uint64_t length_class = CLASSES_PER_DOUBLING * log2(MAX(length_of(step), 1));
	uint64_t class =
		(loop_of(step) * 0x9e3779b97f4a7c15) ^ map_key(step->slow_stack, length_class);
	uint64_t count = ++*map_at(&timelines->class_counts, class);
	uint64_t *longest_ns = map_at(&timelines->longest_ns, loop_of(step));
	bool is_record = (uint64_t)length_of(step) > *longest_ns;

	*longest_ns = MAX(*longest_ns, (uint64_t)length_of(step));
	*map_at(&timelines->loop_ns, loop_of(step)) += length_of(step);
	/* Copying at each power of two is cheap, and leaves a step from well after the warm-up. */
	if (!is_record && count & (count - 1))
		return;

	struct kept *kept = place_for(timelines, class);
	if (!is_record && kept->class == class && is_longest(timelines, &kept->timeline.step))
		return;
	vec_free(&kept->timeline.slices);
	kept->timeline =
		capture(timelines, step, timelines->catalog->threads.items[step->thread].process);
	kept->class = class;
}

static void take_summary(struct analysis_client *client, const Gpusampd__Summary *summary)
{
	tally_add(timelines_of(client)->tally, summary);
}

/* The report's steps are those of the loop that the most time was spent in. */
static const struct step *main_loop(const struct step_timelines *timelines)
{
	const struct step *best = NULL;

	vec_foreach(kept, &timelines->kept)
		if (!best || map_get(&timelines->loop_ns, loop_of(&kept->timeline.step)) >
				     map_get(&timelines->loop_ns, loop_of(best)))
			best = &kept->timeline.step;
	return best;
}

/* Whether the step is slow for the reason that costs most, and not from a warm-up, say. */
static bool has_main_excess(const struct step_timelines *timelines, const struct step *step,
			    const Gpusampd__Steps *steps)
{
	const Gpusampd__Place *at = steps->n_slow ? steps->slow[0]->at : NULL;
	const struct frame *frame =
		&timelines->catalog->frames.items[step_timelines_line(timelines, step->slow_stack)];

	return at && step->slow_stack && at->line == frame->line &&
	       !strcmp(at->file, catalog_text(timelines->catalog, frame->file));
}

static void choose_steps(struct step_timelines *timelines, uint64_t loop,
			 const Gpusampd__Steps *steps)
{
	int64_t nearest_ns = TYPICAL_SPREAD * steps->median_ns, slowest_ns = 0;
	bool slow_has_excess = false;

	vec_foreach(kept, &timelines->kept) {
		const struct step *step = &kept->timeline.step;
		bool has_excess = has_main_excess(timelines, step, steps);

		if (loop_of(step) != loop || !kept->timeline.slices.count)
			continue;
		if (llabs(length_of(step) - steps->median_ns) <= nearest_ns) {
			nearest_ns = llabs(length_of(step) - steps->median_ns);
			timelines->typical = &kept->timeline;
		}
		if ((COMPARE(has_excess, slow_has_excess) ?: COMPARE(length_of(step), slowest_ns)) >
		    0) {
			slow_has_excess = has_excess;
			slowest_ns = length_of(step);
			timelines->slow = &kept->timeline;
		}
	}
	if (timelines->slow == timelines->typical || slowest_ns <= steps->median_ns)
		timelines->slow = NULL;
}

/* Of the process that used the GPU last. */
static void choose_ending(struct step_timelines *timelines)
{
	for (size_t back = timelines->ring.count; back > 0; back--) {
		const struct slice *slice =
			&timelines->ring
				 .items[(timelines->oldest + back - 1) % timelines->ring.count];
		if (slice->kind < SLICE_CALL)
			continue;

		struct step window = *vec_at(&timelines->windows, slice->process);
		window.end_ns = window.end_ns ?: slice->end_ns;
		timelines->ending = capture(timelines, &window, slice->process);
		timelines->typical = timelines->ending.slices.count ? &timelines->ending : NULL;
		return;
	}
}

void step_timelines_choose(struct step_timelines *timelines, const Gpusampd__Report *report)
{
	const struct step *step = main_loop(timelines);

	if (!step || !report->steps) {
		choose_ending(timelines);
		return;
	}
	border_adopt_loop(timelines->border, step->loop_stack);
	choose_steps(timelines, loop_of(step), report->steps);
}

const struct timeline *step_timelines_typical(const struct step_timelines *timelines)
{
	return timelines->typical;
}

const struct timeline *step_timelines_slow(const struct step_timelines *timelines)
{
	return timelines->slow;
}

uint32_t step_timelines_line(const struct step_timelines *timelines, uint32_t stack)
{
	return border_meaning(timelines->border, stack).line;
}

struct step_timelines *step_timelines_new(const struct catalog *catalog,
					  const struct origin_rules *rules)
{
	struct step_timelines *timelines = xcalloc(1, sizeof(*timelines));

	timelines->client = (struct analysis_client){
		.summary = take_summary, .call = take_call, .event = take_event, .step = take_step};
	timelines->catalog = catalog;
	timelines->border = border_new(catalog, rules);
	return timelines;
}

struct analysis_client *step_timelines_client(struct step_timelines *timelines, struct tally *tally)
{
	timelines->tally = tally;
	return &timelines->client;
}

void step_timelines_free(struct step_timelines *timelines)
{
	if (!timelines)
		return;

	vec_foreach(kept, &timelines->kept)
		vec_free(&kept->timeline.slices);
	vec_free(&timelines->kept);
	vec_free(&timelines->ending.slices);
	vec_free(&timelines->ring);
	vec_free(&timelines->states);
	vec_free(&timelines->windows);
	map_free(&timelines->forgotten_until_ns);
	map_free(&timelines->class_counts);
	map_free(&timelines->loop_ns);
	map_free(&timelines->longest_ns);
	border_free(timelines->border);
	free(timelines);
}
