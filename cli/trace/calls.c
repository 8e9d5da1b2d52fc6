/* SPDX-License-Identifier: Apache-2.0 */
/* Finds a trace's outermost CUDA calls, their types and threads, and the records that follow each.
 */
#include "cli/trace/contents.h"
#include "daemon/base/text.h"

/* How many calls of other threads may begin between a call and its overhead. */
#define OVERHEAD_SEARCH_CALLS 1024

/* By what follows "cuda", "cu" or "hip". The first that matches decides. */
static const struct {
	const char *prefix;
	enum call_type type;
} call_names[] = {
	{"LaunchHostFunc", CALL_OTHER},
	{"Launch", CALL_LAUNCH},
	{"ExtLaunch", CALL_LAUNCH},
	{"ModuleLaunch", CALL_LAUNCH},
	{"ExtModuleLaunch", CALL_LAUNCH},
	{"HccModuleLaunch", CALL_LAUNCH},
	{"GraphLaunch", CALL_GRAPH_LAUNCH},
	{"Memcpy", CALL_COPY},
	{"Memset", CALL_MEMSET},
	{"StreamSynchronize", CALL_STREAM_SYNC},
	{"EventSynchronize", CALL_EVENT_SYNC},
	{"DeviceSynchronize", CALL_DEVICE_SYNC},
	{"CtxSynchronize", CALL_DEVICE_SYNC},
	{"ThreadSynchronize", CALL_DEVICE_SYNC},
	{"EventRecord", CALL_EVENT_RECORD},
	{"StreamWaitEvent", CALL_STREAM_WAIT_EVENT},
	{"EventQuery", CALL_QUERY},
	{"StreamQuery", CALL_QUERY},
	{"Malloc", CALL_ALLOC},
	{"HostAlloc", CALL_ALLOC},
	{"HostMalloc", CALL_ALLOC},
	{"MemAlloc", CALL_ALLOC},
	{"MemHostAlloc", CALL_ALLOC},
	{"MemCreate", CALL_ALLOC},
	{"Free", CALL_FREE},
	{"HostFree", CALL_FREE},
	{"MemFree", CALL_FREE},
	{"MemRelease", CALL_FREE},
	{"MemUnmap", CALL_FREE},
};

static enum call_type call_type_of(const char *name)
{
	name += strspn(name, "_");
	name += strspn(name, "acdhipu");
	for (size_t i = 0; i < ARRAY_SIZE(call_names); i++)
		if (text_starts_with(name, call_names[i].prefix))
			return call_names[i].type;
	return CALL_OTHER;
}

static void set_types(struct trace_contents *contents)
{
	struct map types = {0}; /* plus 1, by name */

	vec_foreach(call, &contents->calls) {
		uint64_t *type = map_at(&types, call->name);

		if (!*type)
			*type = call_type_of(trace_text(contents, call->name)) + 1;
		call->type = *type - 1;
	}
	map_free(&types);
}

/*
 * Some versions give a thread's CUDA calls its pthread_t, and its operators its kernel id. A thread
 * without operators is taken for another if its launches name operators of that other, and lie
 * within them.
 */
static void unify_threads(struct trace_contents *contents)
{
	struct map launches = {0}; /* an index plus 1, by the id of the operator */
	struct map twins = {0};	   /* an index plus 1, by the index of the thread without spans */

	vec_foreach(call, &contents->calls)
		if (call->type == CALL_LAUNCH && call->external_id &&
		    !contents->threads.items[call->thread].spans.count)
			*map_at(&launches, call->external_id) = call - contents->calls.items + 1;

	for (size_t i = 0; map_count(&launches) && i < contents->threads.count; i++) {
		vec_foreach(span, &contents->threads.items[i].spans) {
			uint64_t index = span->is_python ? 0 : map_get(&launches, span->id);
			const struct trace_call *call =
				index ? &contents->calls.items[index - 1] : NULL;

			if (call && call->start_ns >= span->start_ns &&
			    call->end_ns <= span->end_ns)
				*map_at(&twins, call->thread) = i + 1;
		}
	}
	vec_foreach(call, &contents->calls)
		call->thread = (map_get(&twins, call->thread) ?: call->thread + 1) - 1;
	map_free(&launches);
	map_free(&twins);
}

/* Within one microsecond, only the ids tell which call came first. */
static int compare_calls(const void *left, const void *right)
{
	const struct trace_call *a = left, *b = right;

	return COMPARE(a->start_ns, b->start_ns)   ?:
	       COMPARE(a->is_driver && a->end_ns > a->start_ns, b->is_driver && b->end_ns > b->start_ns) ?:
	       COMPARE(a->correlation, b->correlation) ?:
	       COMPARE(a->is_driver, b->is_driver) ?: COMPARE(b->end_ns, a->end_ns);
}

static bool is_nested(const struct trace_call *call, const struct trace_call *outer)
{
	if (call->is_driver && !outer->is_driver && call->correlation &&
	    call->correlation == outer->correlation)
		return true;
	return call->start_ns < outer->end_ns && call->end_ns <= outer->end_ns;
}

/* Fills @by_id with the index, plus 1, of the outermost call for each id. */
static bool keep_outermost(struct trace_contents *contents, struct map *by_id)
{
	AUTO_FREE size_t *latest = xcalloc(contents->threads.count + 1, sizeof(*latest));
	struct trace_call *calls = contents->calls.items;
	const struct trace_thread *threads = contents->threads.items;
	size_t kept = 0;

	for (size_t i = 0; i < contents->calls.count; i++) {
		struct trace_call call = calls[i];
		struct trace_call *outer =
			latest[call.thread] ? &calls[latest[call.thread] - 1] : NULL;

		if (outer && is_nested(&call, outer)) {
			if (call.correlation != outer->correlation &&
			    (!outer->alias || call.type == outer->type))
				outer->alias = call.correlation;
		} else {
			/* Rounding can make neighbours overlap, and no time may count twice. */
			if (outer && call.start_ns < outer->end_ns)
				outer->end_ns = call.start_ns;
			calls[kept++] = call;
			latest[call.thread] = kept;
		}
		if (!call.correlation)
			continue;

		uint64_t *index = map_at(by_id, call.correlation);

		if (*index && threads[calls[*index - 1].thread].pid != threads[call.thread].pid)
			return false;
		*index = latest[call.thread];
	}
	contents->calls.count = kept;
	return true;
}

/* An overhead has no thread in a trace. It goes to the call that was under way. */
static uint32_t call_around(const struct trace_contents *contents, const struct event *overhead)
{
	int64_t middle_ns = overhead->start_ns + (overhead->end_ns - overhead->start_ns) / 2;
	size_t low = 0, high = contents->calls.count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (contents->calls.items[middle].start_ns <= overhead->start_ns)
			low = middle + 1;
		else
			high = middle;
	}
	for (size_t i = low; i > 0 && low - i < OVERHEAD_SEARCH_CALLS; i--) {
		const struct trace_call *call = &contents->calls.items[i - 1];

		if (call->end_ns > middle_ns &&
		    (overhead->type != OVERHEAD_QUEUE_FULL || trace_submits_work(call->type)))
			return i - 1;
	}
	return TRACE_NO_CALL;
}

/* Returns whether the record is of any use. */
static bool attach_record(struct trace_contents *contents, struct trace_record *record,
			  const struct map *by_id)
{
	struct event *event = &record->event;

	if (event->kind == EVENT_OVERHEAD)
		record->call = call_around(contents, event);
	else if (event->correlation)
		record->call = map_get(by_id, event->correlation) - 1;
	if (record->call == TRACE_NO_CALL)
		return event->kind == EVENT_OPERATION || event->kind == EVENT_STEP;

	struct trace_call *call = &contents->calls.items[record->call];

	event->correlation = call->correlation ?: call->alias;
	if (event->kind == EVENT_OVERHEAD)
		event->owner = call->thread;
	if (event->kind == EVENT_LINK)
		event->start_ns = call->start_ns;
	/* The profiler names a call "INVALID" if CUDA is newer than it is. */
	if (event->kind == EVENT_OPERATION && call->type == CALL_OTHER)
		call->type = event->type == OPERATION_KERNEL   ? CALL_LAUNCH
			     : event->type == OPERATION_MEMSET ? CALL_MEMSET
							       : CALL_COPY;
	return true;
}

static int compare_records(const void *left, const void *right)
{
	const struct trace_record *a = left, *b = right;

	return COMPARE(a->call, b->call) ?: COMPARE(a->event.start_ns, b->event.start_ns) ?:
	       COMPARE(a->event.end_ns, b->event.end_ns) ?: COMPARE(a->event.stream, b->event.stream);
}

bool trace_match_calls(struct trace_contents *contents)
{
	struct map by_id = {0};
	size_t kept = 0;

	set_types(contents);
	unify_threads(contents);
	vec_sort(&contents->calls, compare_calls);
	if (!keep_outermost(contents, &by_id)) {
		map_free(&by_id);
		return false;
	}
	vec_foreach(record, &contents->records)
		if (attach_record(contents, record, &by_id))
			contents->records.items[kept++] = *record;
	contents->records.count = kept;
	map_free(&by_id);
	vec_sort(&contents->records, compare_records);
	return true;
}
