// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/activity.h"

#define CAUSE(name) GPUSAMPD__IDLE_TIME__CAUSE__##name
/* Not a cause: the host waited for a device that seems idle. */
#define UNEXPLAINED UINT8_MAX

/* Less CPU time than this between two calls is the cost of getting the second one ready. */
#define SHORT_SPAN_NS (250 * MICROSECOND)
/* A wait returns sooner than this once the device is idle, unless records are missing. */
#define RESTART_LIMIT_NS MILLISECOND
/* Calls that take longer without waiting are initialising CUDA or loading a module. */
#define START_UP_CALL_NS (50 * MILLISECOND)
#define LARGE_COPY_BYTES (64 << 10)
#define SEGMENT_LIMIT (1 << 18)

struct segment {
	int64_t start_ns; /* it ends where the next one starts */
	uint32_t stack;
	uint8_t cause;
	bool is_sampled; /* then the stack and the cause serve only if there are no samples */
	bool is_wait;	 /* for no recorded work */
};

struct sighting {
	int64_t time_ns;
	uint32_t stack;
	uint32_t weight;
	uint8_t cause;
};

struct timeline {
	VEC(struct segment) segments;
	VEC(struct sighting) sightings;
	size_t span_first;   /* the first segment after the last call */
	struct segment call; /* the last one */
	int64_t call_end_ns;
	bool call_was_wait;
	uint32_t state_owner; /* the thread that the last segment describes */
};

struct activity {
	struct scope *scope;
	VEC(struct timeline) timelines;
	/* Sampled time in gaps, by where it would go without samples; and the samples in that time.
	 */
	struct tally *unplaced, *samples;
};

struct activity *activity_new(struct scope *scope)
{
	struct activity *activity = xcalloc(1, sizeof(*activity));

	activity->scope = scope;
	activity->unplaced = tally_new();
	activity->samples = tally_new();
	return activity;
}

void activity_free(struct activity *activity)
{
	if (!activity)
		return;

	vec_foreach(timeline, &activity->timelines) {
		vec_free(&timeline->segments);
		vec_free(&timeline->sightings);
	}
	vec_free(&activity->timelines);
	tally_free(activity->unplaced);
	tally_free(activity->samples);
	free(activity);
}

static uint8_t cause_of(struct activity *activity, uint32_t stack, enum host_state state,
			uint16_t flags)
{
	static const uint8_t off_cpu[HOST_STATES] = {
		[HOST_GIL] = CAUSE(GIL),
		[HOST_LOCK] = CAUSE(LOCK),
		[HOST_IO] = CAUSE(IO),
		[HOST_SLEEP] = CAUSE(SLEEP),
		[HOST_RUN_QUEUE] = CAUSE(RUN_QUEUE),
	};
	struct meaning meaning = border_meaning(activity->scope->border, stack);

	if (meaning.inside & INSIDE_COMPILER)
		return CAUSE(COMPILATION);
	if (meaning.inside & INSIDE_IMPORT)
		return CAUSE(START_UP);
	if (meaning.inside & INSIDE_PROMPT)
		return CAUSE(PROMPT);
	if (flags & FLAG_COLLECTING)
		return CAUSE(GARBAGE_COLLECTION);
	if (meaning.inside & INSIDE_LOADER && state != HOST_GIL)
		return CAUSE(DATA_LOADING);
	if (state != HOST_CPU && state != HOST_UNDETERMINED)
		return off_cpu[state];
	if (flags & FLAG_IN_DRIVER)
		return CAUSE(LAUNCH_OVERHEAD);
	if (flags & FLAG_NATIVE || meaning.operator_name)
		return CAUSE(CPU_OPERATOR);
	if (meaning.inside & INSIDE_TORCH)
		return CAUSE(LAUNCH_OVERHEAD);
	return stack ? CAUSE(PYTHON) : CAUSE(OTHER);
}

static void forget_segments(struct timeline *timeline, size_t count)
{
	vec_drop(&timeline->segments, count);
	timeline->span_first -= MIN(timeline->span_first, count);
}

static void append(struct timeline *timeline, struct segment segment)
{
	/* What happens during a call counts from the call's end. */
	segment.start_ns = MAX(segment.start_ns, timeline->call_end_ns);
	if (timeline->segments.count > timeline->span_first &&
	    vec_last(&timeline->segments)->start_ns >= segment.start_ns) {
		segment.start_ns = vec_last(&timeline->segments)->start_ns;
		timeline->segments.count--;
	}
	if (timeline->segments.count >= SEGMENT_LIMIT)
		forget_segments(timeline, SEGMENT_LIMIT / 2);
	vec_push(&timeline->segments, segment);
	/* The processor does not foresee the next line when many threads take turns. */
	prefetch(vec_last(&timeline->segments), 8 * sizeof(segment));
}

static struct segment running(int64_t start_ns, uint32_t stack)
{
	return (struct segment){start_ns, stack, CAUSE(OTHER), .is_sampled = true};
}

static bool is_host_work(const struct segment *segment)
{
	return segment->is_sampled || segment->cause == CAUSE(PYTHON) ||
	       segment->cause == CAUSE(OTHER) || segment->cause == CAUSE(CPU_OPERATOR) ||
	       segment->cause == CAUSE(LAUNCH_OVERHEAD);
}

/* Only the next call tells whether the time since the last one was short, and whose it was. */
static void close_span(struct timeline *timeline, const struct call *call)
{
	struct segment *first = timeline->segments.items + timeline->span_first;
	struct segment *end = timeline->segments.items + timeline->segments.count;
	int64_t work_ns = 0;

	for (const struct segment *segment = first; segment < end; segment++)
		if (is_host_work(segment))
			work_ns +=
				(segment + 1 < end ? segment[1].start_ns : call->event->start_ns) -
				segment->start_ns;

	for (struct segment *segment = first; segment < end; segment++) {
		if (segment->is_sampled)
			segment->stack = call->stack;
		if (work_ns < SHORT_SPAN_NS && is_host_work(segment)) {
			segment->cause =
				timeline->call_was_wait ? CAUSE(RESTART) : CAUSE(LAUNCH_OVERHEAD);
			segment->stack = segment->stack ?: call->stack;
			segment->is_sampled = false;
		}
	}
}

static uint8_t cause_of_call(struct activity *activity, const struct call *call, bool loads_module)
{
	const struct event *event = call->event;
	uint8_t context = cause_of(activity, call->stack, HOST_CPU, 0);

	if (context == CAUSE(COMPILATION) || context == CAUSE(START_UP))
		return context;
	if (event->type == CALL_COPY && call->operation_count &&
	    call->operations->flags & FLAG_PAGEABLE && call->operations->amount > LARGE_COPY_BYTES)
		return CAUSE(STAGING);
	if (call->wait == WAIT_QUEUE_FULL)
		return UNEXPLAINED;
	if (call->wait == WAIT_SYNC || call->wait == WAIT_COPY)
		return CAUSE(RESTART);
	if (loads_module || (!call->wait && event->end_ns - event->start_ns > START_UP_CALL_NS))
		return CAUSE(START_UP);
	if (event->type == CALL_ALLOC || event->type == CALL_FREE)
		return CAUSE(ALLOCATION);
	return CAUSE(LAUNCH_OVERHEAD);
}

void activity_take_call(struct activity *activity, const struct call *call, struct actor actor,
			bool loads_module)
{
	struct timeline *timeline = vec_at(&activity->timelines, actor.timeline);
	const struct event *event = call->event;
	uint8_t cause = cause_of_call(activity, call, loads_module);

	/* In a trace, getters surround every real call. They are part of the span. */
	if ((event->type == CALL_OTHER || event->type == CALL_QUERY) &&
	    cause == CAUSE(LAUNCH_OVERHEAD))
		return;
	if (event->end_ns <= timeline->call_end_ns)
		return;

	struct segment after = running(event->end_ns, call->stack);
	if (scope_coverage(activity->scope, call->process)->level == LEVEL_TRACE)
		after = (struct segment){event->end_ns, call->stack,
					 cause_of(activity, call->stack, HOST_UNDETERMINED, 0),
					 false, false};

	if (timeline->segments.count)
		close_span(timeline, call);
	append(timeline, (struct segment){event->start_ns, call->stack, cause,
					  .is_wait = cause == CAUSE(RESTART) &&
						     call->awaited_end_ns <= event->start_ns});
	timeline->call = *vec_last(&timeline->segments);
	timeline->span_first = timeline->segments.count;
	timeline->call_end_ns = event->end_ns;
	timeline->call_was_wait = call->wait == WAIT_SYNC || call->wait == WAIT_COPY;
	timeline->state_owner = event->owner;
	append(timeline, after);
}

/* A thread that loses its CPU in a call returns late, which is no fault of the call. */
static void interrupt_call(struct timeline *timeline, const struct event *state)
{
	struct segment piece = timeline->call;
	size_t at = timeline->span_first;

	piece.start_ns = state->start_ns;
	if (state->type == HOST_RUN_QUEUE)
		piece = (struct segment){state->start_ns, piece.stack, CAUSE(RUN_QUEUE), false,
					 false};
	if (at && timeline->segments.items[at - 1].start_ns > piece.start_ns)
		return;

	vec_push(&timeline->segments, piece);
	struct segment *slot = &timeline->segments.items[at];
	memmove(slot + 1, slot, (timeline->segments.count - 1 - at) * sizeof(*slot));
	*slot = piece;
	timeline->span_first++;
}

void activity_take_state(struct activity *activity, const struct event *state, struct actor actor)
{
	struct timeline *timeline = vec_at(&activity->timelines, actor.timeline);
	bool is_own = timeline->state_owner == state->owner || !timeline->segments.count;

	if (is_own && actor.is_in_call && state->type != HOST_UNDETERMINED &&
	    state->start_ns < timeline->call_end_ns) {
		interrupt_call(timeline, state);
		return;
	}
	/* The other thread of the timeline is the one at work. */
	if (!is_own &&
	    (actor.is_standing_by || state->type == HOST_RUN_QUEUE || state->type == HOST_GIL ||
	     state->type == HOST_EXITED) &&
	    vec_last(&timeline->segments)->cause != CAUSE(OTHER))
		return;
	if (!is_own && actor.is_standing_by)
		return;

	timeline->state_owner = state->owner;
	if (state->type == HOST_CPU || (actor.is_standing_by && state->type != HOST_UNDETERMINED))
		append(timeline, running(state->start_ns, actor.stack));
	else
		append(timeline, (struct segment){state->start_ns, actor.stack,
						  cause_of(activity, actor.stack, state->type, 0),
						  false, false});
}

void activity_take_sample(struct activity *activity, const struct event *sample, struct actor actor)
{
	struct timeline *timeline = vec_at(&activity->timelines, actor.timeline);

	if (actor.is_standing_by || actor.is_in_call)
		return;
	if (!timeline->segments.count ||
	    (sample->type == HOST_CPU && !vec_last(&timeline->segments)->is_sampled))
		append(timeline, running(sample->start_ns, actor.stack));
	if (timeline->sightings.count < SEGMENT_LIMIT)
		vec_push(&timeline->sightings,
			 (struct sighting){
				 sample->start_ns, actor.stack,
				 MIN(sample->amount / 1024 + 1, UINT32_MAX),
				 cause_of(activity, actor.stack, sample->type, sample->flags)});
}

/* How many items of @vec have a @field that is at most @time_ns. That is mostly near its end. */
#define count_up_to(vec, field, time_ns)                                                           \
	({                                                                                         \
		size_t low_ = (vec)->count, high_ = low_;                                          \
		for (size_t step_ = 1; low_ && (vec)->items[low_ - 1].field > (time_ns);           \
		     step_ *= 2) {                                                                 \
			high_ = low_ - 1;                                                          \
			low_ -= MIN(step_, low_);                                                  \
		}                                                                                  \
		while (low_ < high_) {                                                             \
			size_t middle_ = (low_ + high_) / 2;                                       \
			if ((vec)->items[middle_].field <= (time_ns))                              \
				low_ = middle_ + 1;                                                \
			else                                                                       \
				high_ = middle_;                                                   \
		}                                                                                  \
		low_;                                                                              \
	})

static void add_idle(struct tally *tally, struct row_key key, int64_t ns, int64_t last_ns)
{
	Gpusampd__IdleTime *row =
		tally_row(tally, idles, key.fields[0], key.fields[1], key.fields[2], key.fields[3]);

	row->idle_ns += ns;
	row->last_ns = MAX(row->last_ns, last_ns);
}

int64_t activity_explain(struct activity *activity, uint32_t device, uint32_t thread,
			 int64_t from_ns, int64_t until_ns)
{
	const struct timeline *timeline = vec_at(&activity->timelines, thread);
	int64_t unexplained_ns = 0;

	for (size_t next = count_up_to(&timeline->segments, start_ns, from_ns); from_ns < until_ns;
	     next++) {
		struct segment segment = next ? timeline->segments.items[next - 1] : running(0, 0);
		int64_t end_ns = next < timeline->segments.count
					 ? MIN(until_ns, timeline->segments.items[next].start_ns)
					 : until_ns;
		int64_t ns = end_ns - from_ns;

		if (segment.cause == UNEXPLAINED || (segment.is_wait && ns > RESTART_LIMIT_NS))
			unexplained_ns += ns;
		else if (ns > 0)
			add_idle(
				segment.is_sampled ? activity->unplaced : activity->scope->tally,
				(struct row_key){{device, thread, segment.stack, segment.cause}, 0},
				ns, end_ns);

		size_t seen = segment.is_sampled
				      ? count_up_to(&timeline->sightings, time_ns, from_ns - 1)
				      : SIZE_MAX;
		for (; seen < timeline->sightings.count &&
		       timeline->sightings.items[seen].time_ns < end_ns;
		     seen++) {
			const struct sighting *sighting = &timeline->sightings.items[seen];

			add_idle(activity->samples,
				 (struct row_key){
					 {device, thread, sighting->stack, sighting->cause}, 0},
				 sighting->weight, sighting->time_ns);
		}
		from_ns = end_ns;
	}
	return unexplained_ns;
}

/* Sharing a whole summary's time by its samples is unbiased, which sharing each gap's is not. */
static void place_by_samples(struct activity *activity)
{
	struct map left_ns = {0}, weights = {0};

	rows_foreach(row, &activity->samples->sum, idles)
		*map_at(&weights, map_key(row->device, row->thread)) += row->idle_ns;
	rows_foreach(row, &activity->unplaced->sum, idles) {
		if (map_get(&weights, map_key(row->device, row->thread)))
			*map_at(&left_ns, map_key(row->device, row->thread)) += row->idle_ns;
		else
			add_idle(activity->scope->tally,
				 (struct row_key){
					 {row->device, row->thread, row->stack, row->cause}, 0},
				 row->idle_ns, row->last_ns);
	}
	rows_foreach(row, &activity->samples->sum, idles) {
		uint64_t *left = map_at(&left_ns, map_key(row->device, row->thread));
		uint64_t *weight = map_at(&weights, map_key(row->device, row->thread));
		int64_t ns = (unsigned __int128)*left * row->idle_ns / *weight;

		add_idle(activity->scope->tally,
			 (struct row_key){{row->device, row->thread, row->stack, row->cause}, 0},
			 ns, row->last_ns);
		*left -= ns;
		*weight -= row->idle_ns;
	}
	map_free(&left_ns);
	map_free(&weights);
}

void activity_summarise(struct activity *activity, int64_t keep_from_ns)
{
	place_by_samples(activity);
	tally_clear(activity->unplaced);
	tally_clear(activity->samples);

	vec_foreach(timeline, &activity->timelines) {
		size_t begun = count_up_to(&timeline->segments, start_ns, keep_from_ns);

		forget_segments(timeline, begun ? begun - 1 : 0);
		vec_drop(&timeline->sightings,
			 count_up_to(&timeline->sightings, time_ns, keep_from_ns));
	}
}
