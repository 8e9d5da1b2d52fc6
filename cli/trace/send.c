/* SPDX-License-Identifier: Apache-2.0 */
/* Sends what was kept of a trace as events, by merging its sorted lists in order of time. */
#include "cli/trace/contents.h"

#define EVENTS_PER_HORIZON 4096

/* The next stack change of a thread. */
struct cursor {
	const struct trace_change *next, *end;
	uint32_t thread;
};

struct sender {
	const struct trace_contents *contents;
	struct catalog *catalog;
	struct sink *sink;
	uint32_t process;
	VEC(uint32_t) devices; /* in the catalog, by index plus 1 */
	VEC(uint32_t) strings; /* in the catalog, by text */
	VEC(struct cursor) heap;
	size_t next_call, next_follower, next_loose;
	size_t since_horizon;
};

static void put(struct sender *sender, struct event event)
{
	bool untimed = event.kind == EVENT_OPERATION && !event.start_ns && !event.end_ns;

	if (!untimed) {
		event.start_ns += sender->contents->base_ns;
		event.end_ns += event_has_duration(event.kind) ? sender->contents->base_ns : 0;
	}
	sender->since_horizon++;
	sink_put(sender->sink, &event);
}

static uint32_t string_of(struct sender *sender, uint32_t text)
{
	uint32_t *string = vec_at(&sender->strings, text);

	if (!*string)
		*string = catalog_string(sender->catalog, trace_text(sender->contents, text));
	return *string;
}

/* A trace lists every device of the host. Only those that the process used are wanted. */
static void define_devices(struct sender *sender)
{
	const struct trace_contents *contents = sender->contents;

	vec_foreach(record, &contents->records)
		*vec_at(&sender->devices, record->event.device) = record->event.device;

	for (size_t index = 0; index + 1 < sender->devices.count; index++) {
		uint32_t *device = &sender->devices.items[index + 1];
		uint32_t name = index < contents->device_names.count
					? contents->device_names.items[index]
					: 0;

		if (*device)
			*device = catalog_device(sender->catalog, sender->process, index, NULL,
						 trace_text(contents, name));
	}
}

static void send_record(struct sender *sender, struct event event)
{
	event.owner = event_owner_is_thread(event.kind)
			      ? sender->contents->threads.items[event.owner].id
			      : sender->process;
	event.device = *vec_at(&sender->devices, event.device);
	event.name = string_of(sender, event.name);
	put(sender, event);
}

/* A trace has few arguments of calls, but the records that follow one tell much the same. */
static void describe_call(struct event *call, const struct event *follower)
{
	if (follower->kind == EVENT_LINK)
		call->cuda_event = follower->cuda_event;
	if (follower->kind != EVENT_OPERATION)
		return;

	call->flags &= ~FLAG_NO_WORK;
	if (call->type != CALL_COPY)
		return;
	call->amount += follower->amount;
	if (follower->type == OPERATION_UPLOAD)
		call->flags |= FLAG_UPLOAD;
	if (follower->type == OPERATION_DOWNLOAD)
		call->flags |= FLAG_DOWNLOAD;
}

static struct event call_event(struct sender *sender, const struct trace_call *call)
{
	const struct trace_thread *thread = &sender->contents->threads.items[call->thread];
	struct event event = {
		.kind = EVENT_CALL,
		.type = call->type,
		.start_ns = call->start_ns,
		.end_ns = call->end_ns,
		.owner = thread->id,
		/* Calls and operators are timed by different clocks, so their edges can cross. */
		.stack = trace_stack_at(thread,
					call->start_ns + (call->end_ns - call->start_ns) / 2),
		.name = string_of(sender, call->name),
		.correlation = call->correlation,
		.alias = call->alias,
		.stream = call->stream,
	};

	if (trace_submits_work(call->type))
		event.flags |= FLAG_NO_WORK;
	if (call->type == CALL_COPY && !strstr(trace_text(sender->contents, call->name), "Async"))
		event.flags |= FLAG_SYNCHRONOUS;
	return event;
}

static void send_call(struct sender *sender)
{
	const struct trace_contents *contents = sender->contents;
	const struct trace_record *records = contents->records.items;
	size_t index = sender->next_call++, first = sender->next_follower, end = first;
	struct event call = call_event(sender, &contents->calls.items[index]);
	bool linked = false;

	for (; end < contents->records.count && records[end].call == index; end++)
		describe_call(&call, &records[end].event);
	put(sender, call);

	for (size_t i = first; i < end; i++) {
		/* Each wait for a CUDA event repeats the link of the call that recorded it. */
		if (records[i].event.kind == EVENT_LINK && linked)
			continue;
		linked |= records[i].event.kind == EVENT_LINK;
		send_record(sender, records[i].event);
	}
	sender->next_follower = end;
}

static bool is_earlier(const struct cursor *a, const struct cursor *b)
{
	return (COMPARE(a->next->start_ns, b->next->start_ns) ?: COMPARE(a->thread, b->thread)) < 0;
}

static void sift_down(struct sender *sender, size_t at)
{
	struct cursor *heap = sender->heap.items;

	for (size_t child; (child = 2 * at + 1) < sender->heap.count; at = child) {
		child += child + 1 < sender->heap.count &&
			 is_earlier(&heap[child + 1], &heap[child]);
		if (!is_earlier(&heap[child], &heap[at]))
			return;

		struct cursor later = heap[at];

		heap[at] = heap[child];
		heap[child] = later;
	}
}

static void build_heap(struct sender *sender)
{
	vec_foreach(thread, &sender->contents->threads)
		if (thread->changes.count)
			vec_push(&sender->heap,
				 (struct cursor){thread->changes.items,
						 thread->changes.items + thread->changes.count,
						 thread->id});
	for (size_t at = sender->heap.count / 2; at-- > 0;)
		sift_down(sender, at);
}

static void send_change(struct sender *sender)
{
	struct cursor *first = sender->heap.items;

	put(sender, (struct event){.kind = EVENT_STATE,
				   .type = HOST_UNDETERMINED,
				   .start_ns = first->next->start_ns,
				   .owner = first->thread,
				   .stack = first->next->stack});
	if (++first->next == first->end)
		*first = sender->heap.items[--sender->heap.count];
	sift_down(sender, 0);
}

/* Returns false when nothing is left. */
static bool send_next(struct sender *sender)
{
	const struct trace_contents *contents = sender->contents;
	int64_t change_ns = sender->heap.count ? sender->heap.items->next->start_ns : INT64_MAX;
	int64_t call_ns = sender->next_call < contents->calls.count
				  ? contents->calls.items[sender->next_call].start_ns
				  : INT64_MAX;
	int64_t loose_ns = sender->next_loose < contents->records.count
				   ? contents->records.items[sender->next_loose].event.start_ns
				   : INT64_MAX;
	int64_t next_ns = MIN(change_ns, MIN(call_ns, loose_ns));

	if (next_ns == INT64_MAX)
		return false;
	if (sender->since_horizon >= EVENTS_PER_HORIZON && next_ns > contents->window.start_ns) {
		put(sender, (struct event){.kind = EVENT_HORIZON, .start_ns = next_ns});
		sender->since_horizon = 0;
	}

	if (next_ns == loose_ns)
		send_record(sender, contents->records.items[sender->next_loose++].event);
	else if (next_ns == change_ns)
		send_change(sender);
	else
		send_call(sender);
	return true;
}

void trace_send(const struct trace_contents *contents, struct catalog *catalog, uint32_t process,
		const char *shortfall, struct sink *sink)
{
	struct sender sender = {
		.contents = contents, .catalog = catalog, .sink = sink, .process = process};

	define_devices(&sender);
	build_heap(&sender);
	while (sender.next_loose < contents->records.count &&
	       contents->records.items[sender.next_loose].call != TRACE_NO_CALL)
		sender.next_loose++;

	put(&sender, (struct event){.kind = EVENT_COVERAGE,
				    .type = LEVEL_TRACE,
				    .start_ns = contents->window.start_ns,
				    .owner = process,
				    .name = catalog_string(catalog, shortfall)});
	if (contents->invalid)
		put(&sender, (struct event){.kind = EVENT_LOSS,
					    .type = LOSS_INVALID,
					    .start_ns = contents->window.start_ns,
					    .owner = process,
					    .amount = contents->invalid});
	while (send_next(&sender))
		;
	put(&sender, (struct event){.kind = EVENT_COVERAGE,
				    .type = LEVEL_NONE,
				    .start_ns = contents->window.end_ns,
				    .owner = process});

	vec_free(&sender.devices);
	vec_free(&sender.strings);
	vec_free(&sender.heap);
}
