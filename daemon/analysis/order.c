// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/order.h"

#include "daemon/analysis/call_index.h"
#include "daemon/analysis/sorter.h"
#include "daemon/base/slots.h"

/* Room for a device's clock to be off, and for links and overheads to follow their call. */
#define MARGIN_NS (250 * MILLISECOND)
/* A graph's operations can come in several buffers. They are all there once none came for this
 * long. */
#define GRAPH_QUIET_NS SECOND
/* A call's work is taken as lost once work that its thread launched this much later has come. */
#define OVERTAKEN_NS (3 * SECOND)
/* A queue of 1,022 long kernels can hold work for most of this. */
#define PATIENCE_NS (60 * SECOND)
/* With more events than this for each two processes, the oldest go on without waiting. */
#define HELD_LIMIT 200000
#define HELD_LIMIT_PAIRS 4
#define PREFETCH_EVENTS 4
#define STOP_LIMIT 1024
#define TIME_LIMIT_NS (INT64_C(1) << 62)
#define DURATION_LIMIT_NS (INT64_C(1) << 55)

/* An operation or a link, in the list of its call. Index 0 ends a list. */
struct part {
	struct event event;
	uint32_t next;
};

struct join {
	uint32_t parts;
	uint32_t thread;
	int64_t call_start_ns;
	int64_t joined_ns; /* the horizon when its latest operation came; 0 if none has */
};

struct order {
	struct scope *scope;
	struct order_client *client;
	VEC(struct event) held; /* those before @next are gone, and up to @sorted are in order */
	size_t next, sorted;
	VEC(struct event) loose; /* operations and links whose call has not come */
	VEC(struct event) operations;
	struct sorter sorter;
	VEC(struct event) stops; /* the held events that stop a process's recording */
	VEC(struct join) joins;
	VEC(struct part) parts;
	struct slots join_slots, part_slots;
	VEC(struct call_index) join_ids; /* by process */
	VEC(int64_t) latest_joined;	 /* by thread: the start of its latest call that has work */
	int64_t horizon_ns, loss_ns;
};

struct order *order_new(struct scope *scope, struct order_client *client)
{
	struct order *order = xcalloc(1, sizeof(*order));

	order->scope = scope;
	order->client = client;
	vec_push(&order->joins, (struct join){0});
	vec_push(&order->parts, (struct part){0});
	return order;
}

void order_free(struct order *order)
{
	if (!order)
		return;

	vec_free(&order->held);
	vec_free(&order->loose);
	sorter_free(&order->sorter);
	vec_free(&order->stops);
	vec_free(&order->operations);
	vec_free(&order->joins);
	vec_free(&order->parts);
	slots_free(&order->join_slots);
	slots_free(&order->part_slots);
	vec_free(&order->latest_joined);
	vec_foreach(index, &order->join_ids)
		call_index_free(index);
	vec_free(&order->join_ids);
	free(order);
}

static uint32_t process_of(const struct order *order, const struct event *event)
{
	return event_owner_is_thread(event->kind) ? scope_process_of(order->scope, event->owner)
						  : event->owner;
}

/* New events are mostly later than those that are held, so only the end is sorted again. */
static void sort_held(struct order *order)
{
	struct event *held = order->held.items;
	int64_t earliest_ns = INT64_MAX;
	size_t from = order->sorted;

	for (size_t i = order->sorted; i < order->held.count; i++)
		earliest_ns = MIN(earliest_ns, held[i].start_ns);
	while (from > order->next && held[from - 1].start_ns >= earliest_ns)
		from--;
	if (from < order->held.count)
		sorter_sort(&order->sorter, held + from, order->held.count - from);
	order->sorted = order->held.count;
}

/* The held copy of a call keeps its join in @device, which calls do not use. */
static void open_join(struct order *order, struct event *call)
{
	call->device = 0;
	if (!call->correlation || call->type == CALL_OTHER || call->type == CALL_QUERY)
		return;

	uint32_t id = slots_take(&order->join_slots);
	struct join *join = vec_at(&order->joins, id);
	struct call_index *index = vec_at(&order->join_ids, process_of(order, call));

	*join = (struct join){.thread = call->owner, .call_start_ns = call->start_ns};
	call->device = id;
	call_index_set(index, call->correlation, id);
	if (call->alias)
		call_index_set(index, call->alias, id);
}

static bool join_to_call(struct order *order, const struct event *event)
{
	struct call_index *index = vec_at(&order->join_ids, event->owner);
	uint32_t id = call_index_get(index, event->correlation);
	if (!id && event->alias)
		id = call_index_get(index, event->alias);
	if (!id)
		return false;

	struct join *join = &order->joins.items[id];
	uint32_t part_id = slots_take(&order->part_slots);
	struct part *part = vec_at(&order->parts, part_id);

	*part = (struct part){*event, join->parts};
	join->parts = part_id;

	if (event->kind == EVENT_OPERATION) {
		int64_t *latest_ns = vec_at(&order->latest_joined, join->thread);

		*latest_ns = MAX(*latest_ns, join->call_start_ns);
		join->joined_ns = MAX(order->horizon_ns, join->call_start_ns);
	}
	return true;
}

/* What began before @limit_ns and still has no call will never have one. */
static void settle_loose(struct order *order, int64_t limit_ns)
{
	size_t kept = 0;

	vec_foreach(event, &order->loose) {
		if (join_to_call(order, event))
			continue;
		if (event->start_ns >= limit_ns)
			order->loose.items[kept++] = *event;
		else if (event->kind == EVENT_OPERATION && event->start_ns)
			vec_push(&order->held, *event);
	}
	order->loose.count = kept;
}

static bool is_complete(struct order *order, const struct event *call)
{
	/* Until then, recording could still stop within it. */
	if (call->kind == EVENT_CALL && call->end_ns > order->horizon_ns)
		return false;
	if (call->kind != EVENT_CALL || !call->device || !call_submits_work(call))
		return true;

	const struct join *join = &order->joins.items[call->device];
	if (order->horizon_ns - call->end_ns > PATIENCE_NS)
		return true;
	if (!join->joined_ns)
		return call->start_ns < order->loss_ns ||
		       *vec_at(&order->latest_joined, call->owner) - call->start_ns > OVERTAKEN_NS;
	if (call->type == CALL_GRAPH_LAUNCH)
		return order->horizon_ns - join->joined_ns > GRAPH_QUIET_NS;

	/* order_submissions_follow() looks this far ahead. */
	return order->parts.items[join->parts].event.start_ns <= order->horizon_ns;
}

static void collect_operation(struct order *order, const struct event *call, struct event operation)
{
	int64_t early_ns = call->start_ns - operation.start_ns;

	if (!operation.start_ns)
		return;
	if (early_ns > 0) {
		scope_count_loss(order->scope, operation.owner, LOSS_SKEWED, 1);
		operation.start_ns += early_ns;
		operation.end_ns += early_ns;
	}
	vec_push(&order->operations, operation);
}

/* Moves the parts of @call to @operations and @link. */
static void close_join(struct order *order, const struct event *call, struct event *link)
{
	struct join *join = &order->joins.items[call->device];
	struct call_index *index = &order->join_ids.items[process_of(order, call)];

	while (join->parts) {
		uint32_t id = join->parts;
		struct part *part = &order->parts.items[id];

		if (part->event.kind == EVENT_OPERATION)
			collect_operation(order, call, part->event);
		else if (!link->kind || event_comes_before(&part->event, link))
			*link = part->event;
		join->parts = part->next;
		slots_give_back(&order->part_slots, id);
	}
	sorter_sort(&order->sorter, order->operations.items, order->operations.count);

	call_index_remove(index, call->correlation, call->device);
	if (call->alias)
		call_index_remove(index, call->alias, call->device);
	slots_give_back(&order->join_slots, call->device);
}

static int64_t find_window_end(struct order *order, const struct event *event)
{
	int64_t end_ns = event->end_ns;
	size_t kept = 0;

	vec_foreach(stop, &order->stops) {
		if (stop->start_ns < event->start_ns)
			continue;
		if (stop->owner == process_of(order, event))
			end_ns = MIN(end_ns, stop->start_ns);
		order->stops.items[kept++] = *stop;
	}
	order->stops.count = kept;
	return end_ns;
}

/* Joins and parts were written long ago, and lie anywhere. */
static ALWAYS_INLINE void prefetch_joins(const struct order *order)
{
	if (order->next + 2 * PREFETCH_EVENTS >= order->held.count)
		return;

	const struct event *near = &order->held.items[order->next + PREFETCH_EVENTS];
	const struct event *far = near + PREFETCH_EVENTS;

	prefetch(MIN(far + 2 * PREFETCH_EVENTS, vec_last(&order->held)), 1);
	if (far->kind == EVENT_CALL)
		prefetch(&order->joins.items[far->device], sizeof(struct join));
	if (near->kind == EVENT_CALL)
		prefetch(&order->parts.items[order->joins.items[near->device].parts],
			 sizeof(struct part));
}

static void release_next(struct order *order)
{
	const struct event *event = &order->held.items[order->next];
	struct event link = {0};

	prefetch_joins(order);
	order->operations.count = 0;
	if (event->kind == EVENT_CALL && event->device)
		close_join(order, event, &link);

	struct ordered ordered = {event, order->operations.items, order->operations.count,
				  link.kind ? &link : NULL, find_window_end(order, event)};
	order->client->take(order->client, &ordered);
	order->next++;
}

static size_t held_count(const struct order *order)
{
	return order->held.count - order->next + order->loose.count + order->part_slots.count;
}

static void forget_released(struct order *order)
{
	if (order->next < order->held.count / 4)
		return;

	vec_drop(&order->held, order->next);
	order->sorted -= order->next;
	order->next = 0;
}

static void advance(struct order *order, int64_t horizon_ns)
{
	int64_t limit_ns = horizon_ns - MARGIN_NS;

	settle_loose(order, limit_ns);
	order->horizon_ns = horizon_ns;
	sort_held(order);
	for (; order->next < order->held.count; release_next(order)) {
		const struct event *event = &order->held.items[order->next];

		if (event->start_ns >= limit_ns || !is_complete(order, event)) {
			limit_ns = MIN(limit_ns, event->start_ns);
			break;
		}
	}
	order->client->reach(order->client, limit_ns);
	forget_released(order);
}

static void shrink_to(struct order *order, size_t count)
{
	settle_loose(order, order->loose.count > count / 2 ? INT64_MAX : 0);
	sort_held(order);
	while (order->next < order->held.count && held_count(order) > count)
		release_next(order);
	forget_released(order);
}

static bool makes_sense(const struct event *event)
{
	if (!event->owner || event->start_ns < 0 || event->start_ns > TIME_LIMIT_NS)
		return false;
	if (event_has_duration(event->kind) &&
	    (event->end_ns < event->start_ns ||
	     event->end_ns - event->start_ns > DURATION_LIMIT_NS))
		return false;
	return event->kind != EVENT_OPERATION || event->device;
}

/* A type from a newer writer becomes the nearest thing that is known. */
static uint8_t known_type(const struct event *event)
{
	static const struct {
		uint8_t count, otherwise;
	} types[EVENT_KINDS] = {
		[EVENT_CALL] = {CALL_TYPES, CALL_OTHER},
		[EVENT_OPERATION] = {OPERATION_TYPES, OPERATION_KERNEL},
		[EVENT_OVERHEAD] = {OVERHEAD_TYPES, OVERHEAD_OTHER},
		[EVENT_STATE] = {HOST_STATES, HOST_OFF_CPU},
		[EVENT_SAMPLE] = {HOST_EXITED, HOST_OFF_CPU},
		[EVENT_COVERAGE] = {LEVELS, LEVEL_CPU_ONLY},
		[EVENT_LOSS] = {LOSS_TYPES, LOSS_INVALID},
		[EVENT_COST] = {COST_METHODS, COST_COUNTED},
	};

	return event->type < types[event->kind].count ? event->type : types[event->kind].otherwise;
}

void order_put(struct order *order, const struct event *from)
{
	if (from->kind == EVENT_HORIZON) {
		if (from->start_ns >= order->horizon_ns && from->start_ns <= TIME_LIMIT_NS)
			advance(order, from->start_ns);
		return;
	}

	struct event event = *from;
	event.type = known_type(from);
	if (!event_has_duration(event.kind))
		event.end_ns = event.start_ns;

	/* It still tells that its call need not wait any longer. */
	if (event.kind == EVENT_OPERATION && (!event.start_ns || event.end_ns < event.start_ns)) {
		scope_count_loss(order->scope, event.owner, LOSS_UNTIMED, 1);
		event.start_ns = event.end_ns = 0;
	}
	if (!makes_sense(&event)) {
		if (event.kind != EVENT_OVERHEAD)
			scope_count_loss(order->scope, process_of(order, &event), LOSS_INVALID, 1);
		return;
	}

	if (event.kind == EVENT_LOSS) {
		scope_count_loss(order->scope, event.owner, event.type, event.amount);
		if (event.type == LOSS_AGENT || event.type == LOSS_CUPTI)
			order->loss_ns = MAX(order->loss_ns, event.start_ns - OVERTAKEN_NS);
	} else if (event.kind == EVENT_COST) {
		Gpusampd__Cost *row =
			tally_row(order->scope->tally, costs, event.owner, event.type);

		row->elapsed_ns += event.end_ns - event.start_ns;
		row->cost_ns += (int64_t)event.amount;
	} else if (event.kind == EVENT_OPERATION || event.kind == EVENT_LINK) {
		if (!join_to_call(order, &event))
			vec_push(&order->loose, event);
	} else {
		if (event.kind == EVENT_CALL)
			open_join(order, &event);
		if (event.kind == EVENT_COVERAGE && event.type == LEVEL_NONE &&
		    order->stops.count < STOP_LIMIT)
			vec_push(&order->stops, event);
		vec_push(&order->held, event);
	}

	size_t limit =
		HELD_LIMIT * MIN(MAX(order->scope->processes.count / 2, 1), HELD_LIMIT_PAIRS);

	if (held_count(order) > limit)
		shrink_to(order, limit * 3 / 4);
}

void order_finish(struct order *order)
{
	shrink_to(order, 0);
	/* A short trace is held whole, and its only summary needs as much memory again. */
	vec_free(&order->held);
	sorter_free(&order->sorter);
	order->client->reach(order->client, order->horizon_ns);
}

bool order_call_has_overhead(const struct order *order, enum overhead_type type)
{
	const struct event *call = &order->held.items[order->next];
	const struct event *end = order->held.items + MIN(order->sorted, order->next + 1024);

	for (const struct event *event = call + 1; event < end && event->start_ns < call->end_ns;
	     event++)
		if (event->kind == EVENT_OVERHEAD && event->type == type &&
		    event->owner == call->owner)
			return true;
	return false;
}

bool order_submissions_follow(const struct order *order, size_t count, int64_t until_ns)
{
	const struct event *call = &order->held.items[order->next];
	const struct event *end = order->held.items + MIN(order->sorted, order->next + 64 * count);
	uint32_t process = process_of(order, call);
	int64_t seen_until_ns = call->end_ns;
	size_t found = 0;

	for (const struct event *event = call + 1; event < end; event++) {
		if (event->start_ns >= until_ns)
			return false;
		if (event->kind != EVENT_CALL || process_of(order, event) != process)
			continue;
		found += call_submits_work(event);
		if (found == count)
			return true;
		seen_until_ns = event->end_ns;
	}
	return (double)found * (until_ns - call->start_ns) >
	       (double)count * MAX(seen_until_ns - call->start_ns, 100 * MILLISECOND);
}
