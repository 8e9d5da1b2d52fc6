// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/queues.h"

/* PyTorch's pools have 64 streams a device, and the replay keeps 200 kB for a busy one. */
#define STREAM_LIMIT 256
/* Events are numbered in order of use, and only recent ones are waited for. */
#define EVENT_SLOTS 2048
#define RECENT_SLOTS 1024
#define WORK_LIMIT (1 << 18)
/* Kernels on one stream overlap by a few microseconds, and the clocks differ by as much. */
#define OVERLAP_NS (10 * MICROSECOND)
/* Work that goes on this soon after other work ends was waiting for it. */
#define PROMPT_NS (30 * MICROSECOND)

struct cuda_event {
	uint32_t id;
	struct point point;
};

void queues_free(struct queues *queues)
{
	vec_foreach(stream, &queues->streams) {
		vec_free(&(*stream)->work);
		vec_free(&(*stream)->recent);
		free(*stream);
	}
	vec_free(&queues->streams);
	vec_free(&queues->events);
	map_free(&queues->by_handle);
	map_free(&queues->by_id);
}

struct stream *queues_stream(struct queues *queues, uint32_t handle, uint32_t device, uint32_t id)
{
	if (!handle && !device)
		return NULL;

	uint64_t number = handle ? map_get(&queues->by_handle, handle)
				 : map_get(&queues->by_id, map_key(device, id));
	if (!number) {
		if (queues->streams.count == STREAM_LIMIT)
			return NULL;
		vec_push(&queues->streams, xcalloc(1, sizeof(struct stream)));
		number = queues->streams.count;
		if (handle)
			*map_at(&queues->by_handle, handle) = number;
	}

	struct stream *stream = queues->streams.items[number - 1];
	if (device && (!stream->device || !handle)) {
		stream->device = device;
		*map_at(&queues->by_id, map_key(device, id)) = number;
	}
	return stream;
}

static void add_mark(struct point *point, const struct mark *mark)
{
	struct mark *earliest = point->marks;

	for (struct mark *own = point->marks; own < point->marks + point->mark_count; own++) {
		if (own->stream == mark->stream) {
			if (mark->submissions > own->submissions)
				*own = *mark;
			return;
		}
		if (own->end_ns < earliest->end_ns)
			earliest = own;
	}
	if (point->mark_count < POINT_MARKS)
		point->marks[point->mark_count++] = *mark;
	else if (mark->end_ns > earliest->end_ns)
		*earliest = *mark;
}

static void extend_point(struct point *point, int64_t ready_ns, uint32_t correlation,
			 const struct lanes *lanes)
{
	if (ready_ns > point->ready_ns) {
		point->ready_ns = ready_ns;
		point->correlation = correlation;
	}
	for (size_t lane = 0; lane < LANES; lane++)
		point->lanes.ns[lane] = MAX(lanes->ns[lane], point->lanes.ns[lane]);
}

void point_merge(struct point *point, const struct point *other)
{
	extend_point(point, other->ready_ns, other->correlation, &other->lanes);
	for (size_t i = 0; i < other->mark_count; i++)
		add_mark(point, &other->marks[i]);
}

void stream_submit(struct stream *stream, const struct call *call, const struct lanes *end)
{
	int64_t end_ns = 0;

	if (!stream->first_start_ns)
		stream->first_start_ns = call->operations[0].start_ns;
	if (stream->work.count - stream->head > WORK_LIMIT)
		stream->head += WORK_LIMIT / 2;
	stream_backlog(stream, call->event->start_ns);

	for (size_t i = 0; i < call->operation_count; i++) {
		const struct event *operation = &call->operations[i];

		vec_push(&stream->work,
			 (struct work){operation->start_ns, operation->end_ns, stream->submissions,
				       call->stack, operation->name});
		end_ns = MAX(end_ns, operation->end_ns);
	}
	*vec_at(&stream->recent, stream->submissions % RECENT_SLOTS) =
		(struct submission){end_ns, *end};
	stream->submissions++;
	/* The next launch but one looks at the submission that a full queue would wait for. */
	if (stream->recent.count == RECENT_SLOTS)
		prefetch(stream_recent(stream, QUEUE_DEPTH - 1), sizeof(struct submission));

	extend_point(&stream->tail, end_ns, call->operations[0].correlation, end);
	add_mark(&stream->tail, &(struct mark){stream, stream->submissions, end_ns});
}

size_t stream_backlog(struct stream *stream, int64_t now_ns)
{
	while (stream->head < stream->work.count &&
	       stream->work.items[stream->head].end_ns <= now_ns)
		stream->head++;
	if (stream->head > stream->work.count / 2) {
		vec_drop(&stream->work, stream->head);
		stream->head = 0;
	}
	if (stream->head == stream->work.count)
		return 0;
	return stream->submissions - stream->work.items[stream->head].submission;
}

const struct submission *stream_recent(const struct stream *stream, size_t back)
{
	if (back == 0 || back > stream->recent.count)
		return NULL;
	return &stream->recent.items[(stream->submissions - back) % RECENT_SLOTS];
}

void queues_apply_default_rule(struct queues *queues, struct stream *stream, int64_t went_on_ns)
{
	if (stream->is_non_blocking)
		return;

	vec_foreach(each, &queues->streams) {
		struct stream *other = *each;
		struct stream *side = stream->is_default ? other : stream;

		if (other->is_default == stream->is_default || other->device != stream->device ||
		    side->is_non_blocking || other->tail.ready_ns <= stream->tail.ready_ns)
			continue;
		if (went_on_ns < other->tail.ready_ns - OVERLAP_NS)
			side->is_non_blocking = true;
		else if (went_on_ns < other->tail.ready_ns + PROMPT_NS)
			point_merge(&stream->tail, &other->tail);
	}
}

void queues_record_event(struct queues *queues, uint32_t id, const struct point *point)
{
	struct cuda_event *event = vec_at(&queues->events, id % EVENT_SLOTS);

	event->id = point ? id : 0;
	if (point)
		event->point = *point;
}

const struct point *queues_event(const struct queues *queues, uint32_t id)
{
	size_t slot = id % EVENT_SLOTS;

	if (!id || slot >= queues->events.count || queues->events.items[slot].id != id)
		return NULL;
	return &queues->events.items[slot].point;
}

void queues_all_work(const struct queues *queues, uint32_t device, struct point *ret_point)
{
	*ret_point = (struct point){0};
	vec_foreach(stream, &queues->streams)
		if (!device || (*stream)->device == device)
			point_merge(ret_point, &(*stream)->tail);
}

void queues_guess_awaited(const struct queues *queues, const struct event *wait,
			  struct point *ret_point)
{
	int64_t limit_ns = wait->end_ns + OVERLAP_NS;

	*ret_point = (struct point){0};
	vec_foreach(each, &queues->streams) {
		struct stream *stream = *each;

		if (stream->tail.ready_ns <= limit_ns) {
			if (stream->tail.ready_ns > ret_point->ready_ns)
				*ret_point = stream->tail;
			continue;
		}
		if (wait->type != CALL_EVENT_SYNC)
			continue;

		/* An event can stand in the middle of its stream. */
		size_t back = 1;
		const struct submission *done = stream_recent(stream, back);
		while (done && done->end_ns > wait->end_ns)
			done = stream_recent(stream, ++back);
		if (done && done->end_ns > MAX(wait->start_ns, ret_point->ready_ns))
			*ret_point = (struct point){
				.ready_ns = done->end_ns,
				.mark_count = 1,
				.marks = {{stream, stream->submissions - back + 1, done->end_ns}},
				.lanes = done->end,
			};
	}
}

void queues_reset_lane(struct queues *queues, size_t lane)
{
	vec_foreach(stream, &queues->streams) {
		(*stream)->tail.lanes.ns[lane] = (*stream)->tail.lanes.ns[0];
		vec_foreach(submission, &(*stream)->recent)
			submission->end.ns[lane] = submission->end.ns[0];
	}
	vec_foreach(event, &queues->events)
		event->point.lanes.ns[lane] = event->point.lanes.ns[0];
}
