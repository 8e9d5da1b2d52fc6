// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/waits.h"

#include "daemon/analysis/blame.h"

/* No record marks a full queue before CUDA 12.4, so it is inferred from a slow call and a backlog.
 */
#define SLOW_LAUNCH_NS (50 * MICROSECOND)
#define DEEP_BACKLOG 800
#define FIRST_USUAL_LAUNCH_NS (5 * MICROSECOND)

/* A copy, kept until the thread's next call, which may be the sync that belongs to it. */
struct last_copy {
	bool is_set, was_blocked;
	uint32_t stack;
	struct event operation;
};

struct waits {
	struct scope *scope;
	const struct order *order;
	uint32_t process;
	struct queues queues;
	struct replay *replay;
	struct blame blame;
	int64_t usual_launch_ns;
	bool driver_marks_full_queue;
	VEC(struct last_copy) copies;
	struct map copy_numbers; /* by thread */
};

struct waits *waits_new(struct scope *scope, const struct order *order, uint32_t process,
			int64_t origin_ns, double kernel_factor)
{
	struct waits *waits = xcalloc(1, sizeof(*waits));

	waits->scope = scope;
	waits->order = order;
	waits->process = process;
	waits->replay = replay_new(scope, &waits->queues, process, origin_ns, kernel_factor);
	waits->usual_launch_ns = FIRST_USUAL_LAUNCH_NS;
	return waits;
}

void waits_free(struct waits *waits)
{
	if (!waits)
		return;

	queues_free(&waits->queues);
	replay_free(waits->replay);
	blame_free(&waits->blame);
	vec_free(&waits->copies);
	map_free(&waits->copy_numbers);
	free(waits);
}

struct replay *waits_replay(struct waits *waits)
{
	return waits->replay;
}

void waits_resume(struct waits *waits)
{
	waits->queues.was_drained = false;
	vec_foreach(stream, &waits->queues.streams) {
		(*stream)->first_start_ns = 0;
		(*stream)->was_drained = false;
	}
}

static void block(struct call *call, enum wait_kind kind, int64_t from_ns, int64_t until_ns)
{
	call->wait = kind;
	call->blocked_from_ns = from_ns;
	call->blocked_until_ns = until_ns;
}

static struct stream *stream_of(struct waits *waits, const struct call *call,
				const struct event *link)
{
	const struct event *named = call->operation_count ? call->operations : link;
	bool has_id = named && named->stream != UINT32_MAX && (named != link || link->stream);
	struct stream *stream =
		queues_stream(&waits->queues, call->event->stream, has_id ? named->device : 0,
			      has_id ? named->stream : 0);

	if (stream && call->event->flags & FLAG_DEFAULT_STREAM)
		stream->is_default = true;
	return stream;
}

/* Until when the work that @call waited for may be from before the recording. */
static int64_t unrecorded_until(const struct waits *waits, const struct point *awaited)
{
	int64_t until_ns = 0;

	if (!awaited->mark_count)
		return waits->queues.was_drained ? 0 : INT64_MAX;
	for (size_t i = 0; i < awaited->mark_count; i++)
		if (!awaited->marks[i].stream->was_drained)
			until_ns = MAX(until_ns, awaited->marks[i].stream->first_start_ns);
	return until_ns;
}

static void explain(struct waits *waits, struct call *call, const struct point *awaited)
{
	struct call clipped = *call;

	clipped.blocked_until_ns =
		MAX(call->blocked_from_ns, MIN(call->blocked_until_ns, call->window_end_ns));
	blame_wait(&waits->blame, waits->scope, &waits->queues, &clipped, awaited,
		   unrecorded_until(waits, awaited));
	call->awaited_end_ns = awaited->ready_ns;
	call->awaited_correlation = awaited->correlation;
}

static void wait_for(struct waits *waits, struct call *call, const struct point *awaited)
{
	explain(waits, call, awaited);
	replay_wait(waits->replay, call, awaited->ready_ns, &awaited->lanes);
	waits->queues.was_drained = true;
	for (size_t i = 0; i < awaited->mark_count; i++)
		awaited->marks[i].stream->was_drained = true;
}

static size_t total_backlog(struct waits *waits, int64_t now_ns)
{
	size_t backlog = 0;

	vec_foreach(stream, &waits->queues.streams)
		backlog += stream_backlog(*stream, now_ns);
	return backlog;
}

static bool queue_was_full(struct waits *waits, const struct call *call, struct stream *stream)
{
	const struct event *event = call->event;
	int64_t duration_ns = event->end_ns - event->start_ns;

	if (order_call_has_overhead(waits->order, OVERHEAD_QUEUE_FULL))
		return waits->driver_marks_full_queue = true;
	if (duration_ns <= 2 * waits->usual_launch_ns)
		return false;

	if (stream && stream_backlog(stream, event->start_ns) >= QUEUE_DEPTH - 1)
		return true;
	if (duration_ns <= SLOW_LAUNCH_NS || waits->driver_marks_full_queue)
		return false;
	if (total_backlog(waits, event->start_ns) > DEEP_BACKLOG)
		return true;

	/* Work from before the recording is in no backlog, so count what queues up behind this. */
	if (!stream || stream->was_drained || !call->operation_count ||
	    (stream->first_start_ns && stream->first_start_ns < event->start_ns))
		return false;
	return order_submissions_follow(waits->order, DEEP_BACKLOG, call->operations->start_ns);
}

/* A running median, which moves a little towards each call. */
static void learn_usual_launch(struct waits *waits, const struct event *launch)
{
	int64_t step_ns = waits->usual_launch_ns / 64 + 1;

	if (launch->type == CALL_LAUNCH)
		waits->usual_launch_ns += step_ns * COMPARE(launch->end_ns - launch->start_ns,
							    waits->usual_launch_ns);
}

static void wait_for_room(struct waits *waits, struct call *call, struct stream *stream)
{
	static const struct point nothing;
	const struct event *event = call->event;

	block(call, WAIT_QUEUE_FULL, MIN(event->start_ns + waits->usual_launch_ns, event->end_ns),
	      event->end_ns);
	explain(waits, call, stream ? &stream->tail : &nothing);

	/* The room came from the last submission that ended before the call did. */
	size_t back = stream ? stream_backlog(stream, event->start_ns) + 1 : 0;
	const struct submission *freed = NULL;
	for (; back; back--) {
		const struct submission *next = stream_recent(stream, back);

		if (next && next->end_ns > event->end_ns)
			break;
		freed = next;
	}
	if (freed)
		replay_wait(waits->replay, call, freed->end_ns, &freed->end);
}

static bool copy_blocks(const struct call *call)
{
	for (size_t i = 0; i < call->operation_count; i++) {
		const struct event *copy = &call->operations[i];

		if (operation_crosses_bus(copy) && copy->start_ns < call->event->end_ns &&
		    (call->event->flags & FLAG_SYNCHRONOUS || copy->flags & FLAG_PAGEABLE))
			return true;
	}

	/* A download that the end of the window cut off has no operation to judge by. */
	return !call->operation_count && call->event->flags & FLAG_CLIPPED &&
	       call->event->flags & FLAG_DOWNLOAD;
}

static void submit(struct waits *waits, const struct call *call, struct stream *stream)
{
	struct lanes end;

	if (!stream || !call->operation_count)
		return;

	queues_apply_default_rule(&waits->queues, stream, call->operations->start_ns);
	replay_submit(waits->replay, call, stream, &end);
	stream_submit(stream, call, &end);
}

static void take_submission(struct waits *waits, struct call *call, struct stream *stream)
{
	const struct event *event = call->event;

	if (event->type == CALL_COPY && copy_blocks(call)) {
		block(call, WAIT_COPY, event->start_ns, event->end_ns);
		submit(waits, call, stream);
		wait_for(waits, call, stream ? &stream->tail : &(struct point){0});
		return;
	}

	/* A graph takes long to launch whatever the queue holds. */
	if (event->type == CALL_GRAPH_LAUNCH
		    ? order_call_has_overhead(waits->order, OVERHEAD_QUEUE_FULL)
		    : queue_was_full(waits, call, stream)) {
		wait_for_room(waits, call, stream);
	} else {
		const struct submission *oldest =
			stream ? stream_recent(stream, QUEUE_DEPTH) : NULL;

		learn_usual_launch(waits, event);
		if (oldest && oldest->end_ns <= event->end_ns)
			replay_hold(waits->replay, call, &oldest->end);
	}
	submit(waits, call, stream);
}

/* The device of a device-wide wait is the one whose work ended last before it returned. */
static void whole_device(struct waits *waits, const struct event *event, const struct event *link,
			 struct point *ret_point)
{
	uint32_t device = link ? link->device : 0;

	if (!device) {
		queues_guess_awaited(&waits->queues, event, ret_point);
		for (size_t i = 0; i < ret_point->mark_count; i++)
			if (ret_point->marks[i].end_ns == ret_point->ready_ns)
				device = ret_point->marks[i].stream->device;
	}
	queues_all_work(&waits->queues, device, ret_point);
}

static uint32_t event_of(const struct event *call, const struct event *link)
{
	return call->cuda_event ?: link ? link->cuda_event : 0;
}

static void take_sync(struct waits *waits, struct call *call, struct stream *stream,
		      const struct event *link)
{
	const struct event *event = call->event;
	const struct point *known = NULL;
	struct point found;

	block(call, WAIT_SYNC, event->start_ns, event->end_ns);
	if (event->type == CALL_STREAM_SYNC && stream) {
		if (stream->is_default)
			queues_apply_default_rule(&waits->queues, stream, event->end_ns);
		known = &stream->tail;
	} else if (event->type == CALL_EVENT_SYNC) {
		known = queues_event(&waits->queues, event_of(event, link));
	}

	if (event->type == CALL_DEVICE_SYNC)
		whole_device(waits, event, link, &found);
	else if (!known)
		queues_guess_awaited(&waits->queues, event, &found);
	wait_for(waits, call, known ?: &found);
}

static void take_allocator_call(struct waits *waits, struct call *call)
{
	const struct event *event = call->event;
	struct point all;

	whole_device(waits, event, NULL, &all);
	if (all.ready_ns > event->start_ns && all.ready_ns <= event->end_ns) {
		block(call, WAIT_MEMORY, event->start_ns, all.ready_ns);
		wait_for(waits, call, &all);
	} else if (all.ready_ns <= event->start_ns && event->type == CALL_FREE &&
		   !strstr(catalog_text(waits->scope->catalog, event->name), "Async")) {
		replay_hold(waits->replay, call, &all.lanes);
	}
}

static void count_transfer(struct waits *waits, const struct call *call,
			   const struct last_copy *copy)
{
	Gpusampd__StackTime *row =
		tally_row(waits->scope->tally, stacks, call->thread, call->stack);
	const struct event *operation = &copy->operation;

	row->transfer_ns += MAX(0, MIN(operation->end_ns, call->window_end_ns) -
					   MAX(operation->start_ns, call->blocked_from_ns));
	if (call->continues_wait)
		return;

	bool reads = operation->type == OPERATION_DOWNLOAD;
	*(reads ? &row->reads : &row->writes) += 1;
	*(reads ? &row->read_bytes : &row->written_bytes) += operation->amount;
}

/* PyTorch reads a value with a copy and then a sync. They are one wait, whichever blocked. */
static void pair_with_copy(struct waits *waits, struct call *call)
{
	const struct event *event = call->event;
	bool is_copy = event->type == CALL_COPY && event->flags & (FLAG_UPLOAD | FLAG_DOWNLOAD);
	struct event operation = {
		.type = event->flags & FLAG_UPLOAD ? OPERATION_UPLOAD : OPERATION_DOWNLOAD,
		.amount = event->amount,
	};

	if (event->type == CALL_COPY && call->operation_count) {
		operation = call->operations[0];
		is_copy = operation_crosses_bus(&operation);
	}

	uint64_t *number = map_at(&waits->copy_numbers, event->owner);
	if (!*number)
		*number = waits->copies.count + 1;

	struct last_copy *copy = vec_at(&waits->copies, *number - 1);
	if (event->type == CALL_STREAM_SYNC && copy->is_set && copy->stack == call->stack) {
		call->continues_wait = copy->was_blocked;
		count_transfer(waits, call, copy);
	}
	copy->is_set = is_copy;
	if (is_copy) {
		*copy = (struct last_copy){true, call->wait == WAIT_COPY, call->stack, operation};
		if (copy->was_blocked)
			count_transfer(waits, call, copy);
	}
}

/* Without the device's records a copy cannot be judged, so each one counts as an upper bound. */
static void take_probed_call(struct call *call)
{
	const struct event *event = call->event;

	if (call_is_sync(event))
		block(call, WAIT_SYNC, event->start_ns, event->end_ns);
	else if (event->type == CALL_COPY && event->flags & (FLAG_UPLOAD | FLAG_DOWNLOAD))
		block(call, WAIT_COPY, event->start_ns, event->end_ns);
}

static void take_traced_call(struct waits *waits, struct call *call, const struct event *link)
{
	const struct event *event = call->event;
	struct stream *stream = stream_of(waits, call, link);

	if (call_submits_work(event) || call->operation_count || copy_blocks(call)) {
		take_submission(waits, call, stream);
	} else if (call_is_sync(event)) {
		take_sync(waits, call, stream, link);
	} else if (event->type == CALL_ALLOC || event->type == CALL_FREE) {
		take_allocator_call(waits, call);
	} else if (event->flags & FLAG_NO_WORK) {
		return;
	} else if (event->type == CALL_EVENT_RECORD) {
		queues_record_event(&waits->queues, event_of(event, link),
				    stream ? &stream->tail : NULL);
	} else if (event->type == CALL_STREAM_WAIT_EVENT && stream) {
		const struct point *point = queues_event(&waits->queues, event_of(event, link));

		if (point)
			point_merge(&stream->tail, point);
	}
}

void waits_take_call(struct waits *waits, struct call *call, const struct event *link)
{
	if (call->event->type != CALL_OTHER && call->event->type != CALL_QUERY) {
		if (level_sees_device(scope_coverage(waits->scope, waits->process)->level))
			take_traced_call(waits, call, link);
		else
			take_probed_call(call);
		pair_with_copy(waits, call);
	}
	if (waits->scope->client->call)
		call->replayed_end_ns = replay_time(waits->replay, call->event->end_ns);
}

void waits_take_operation(struct waits *waits, const struct event *operation)
{
	/* In the replay it is submitted just as it starts, by the thread that leads. */
	struct event launch = {.start_ns = operation->start_ns, .end_ns = operation->start_ns};
	struct call call = {.event = &launch, .operations = operation, .operation_count = 1};

	replay_switch_to(waits->replay, scope_coverage(waits->scope, waits->process)->lead_thread);
	submit(waits, &call, stream_of(waits, &call, NULL));
}
