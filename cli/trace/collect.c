/* SPDX-License-Identifier: Apache-2.0 */
/* Sorts a trace's entries by what they mean, and keeps a compact record of each that matters. */
#include <strings.h>

#include "cli/trace/contents.h"
#include "daemon/base/clock.h"
#include "daemon/base/text.h"

/* Keeps every sum of a time, a duration and the base within 63 bits. */
#define DURATION_LIMIT_NS (INT64_C(1) << 60)
/* ROCm counts streams from 0, which events use for "not known". */
#define STREAM_ZERO (UINT32_MAX - 1)

enum category {
	CATEGORY_NOT_LOOKED_UP,
	CATEGORY_FOREIGN,
	CATEGORY_PYTHON,
	CATEGORY_OPERATOR,
	CATEGORY_RUNTIME,
	CATEGORY_DRIVER,
	CATEGORY_KERNEL,
	CATEGORY_COPY,
	CATEGORY_MEMSET,
	CATEGORY_SYNC,
	CATEGORY_OVERHEAD,
};

struct trace_contents *trace_contents_new(void)
{
	struct trace_contents *contents = xcalloc(1, sizeof(*contents));

	contents->texts = catalog_new();
	contents->rank = -1;
	contents->window = contents->early_window = (struct trace_interval){INT64_MAX, INT64_MIN};
	return contents;
}

void trace_contents_free(struct trace_contents *contents)
{
	if (!contents)
		return;
	vec_foreach(thread, &contents->threads) {
		vec_free(&thread->spans);
		vec_free(&thread->changes);
	}
	vec_free(&contents->threads);
	vec_free(&contents->categories);
	vec_free(&contents->device_names);
	vec_free(&contents->calls);
	vec_free(&contents->records);
	map_free(&contents->thread_indexes);
	catalog_free(contents->texts);
	free(contents);
}

/*
 * Left out as foreign: "Trace", the profiler's own span, which begins while it warms up; and
 * "gpu_user_annotation", which repeats a host's label on a device's row.
 */
static enum category look_up_category(const char *text)
{
	static const struct {
		const char *name;
		enum category category;
	} known[] = {
		{"python_function", CATEGORY_PYTHON},
		{"cpu_op", CATEGORY_OPERATOR},
		{"user_annotation", CATEGORY_OPERATOR},
		{"cuda_runtime", CATEGORY_RUNTIME},
		{"cuda_driver", CATEGORY_DRIVER},
		{"kernel", CATEGORY_KERNEL},
		{"gpu_memcpy", CATEGORY_COPY},
		{"gpu_memset", CATEGORY_MEMSET},
		{"cuda_sync", CATEGORY_SYNC},
		{"overhead", CATEGORY_OVERHEAD},
		/* PyTorch 1. */
		{"Operator", CATEGORY_OPERATOR},
		{"Runtime", CATEGORY_RUNTIME},
		{"Memcpy", CATEGORY_COPY},
		{"Memset", CATEGORY_MEMSET},
		/* The process of torch.autograd.profiler's events, which have no category. */
		{"CPU functions", CATEGORY_OPERATOR},
	};

	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if (!strcasecmp(text, known[i].name))
			return known[i].category;
	return CATEGORY_FOREIGN;
}

static enum category category_of(struct trace_contents *contents, const struct trace_entry *entry)
{
	uint32_t text = entry->texts[TEXT_CATEGORY] ?: entry->texts[TEXT_PID];
	uint8_t *category = vec_at(&contents->categories, text);

	if (*category == CATEGORY_NOT_LOOKED_UP)
		*category = look_up_category(trace_text(contents, text));
	return *category;
}

static const char *name_of(const struct trace_contents *contents, const struct trace_entry *entry)
{
	return trace_text(contents, entry->texts[TEXT_NAME]);
}

/* An id that is absent, or -1 in either of its spellings, is 0. */
static uint32_t id_of(int64_t number)
{
	return number < 0 || number == UINT32_MAX ? 0 : number;
}

static uint32_t stream_of(int64_t number)
{
	return number == 0 ? STREAM_ZERO : id_of(number);
}

static uint32_t thread_index(struct trace_contents *contents, const struct trace_entry *entry)
{
	int64_t tid = entry->numbers[NUMBER_TID], pid = entry->numbers[NUMBER_PID];
	uint32_t label = entry->texts[TEXT_TID];

	pid = pid == TRACE_ABSENT ? 0 : pid;
	if (tid == TRACE_ABSENT)
		tid = -(int64_t)label;

	uint64_t *index = map_at(&contents->thread_indexes, map_key(pid, tid));

	if (!*index) {
		vec_push(&contents->threads,
			 (struct trace_thread){.tid = tid, .pid = pid, .name = label});
		*index = contents->threads.count;
	}
	return *index - 1;
}

/* The name is written as "thread 4242 (pt_autograd_0)". */
static void collect_thread_name(struct trace_contents *contents, const struct trace_entry *entry)
{
	uint32_t index = thread_index(contents, entry);
	struct trace_thread *thread = &contents->threads.items[index];
	const char *name = trace_text(contents, entry->texts[TEXT_GIVEN_NAME]);
	const char *bracket = strchr(name, '(');

	/* The profiler may also list the thread under the name that it had when it began. */
	if (text_starts_with(trace_text(contents, thread->name), "pt_autograd_"))
		return;
	if (text_starts_with(name, "thread ") && bracket && text_ends_with(name, ")"))
		thread->name = catalog_bytes(contents->texts, bracket + 1, strlen(bracket) - 2);
	else
		thread->name = entry->texts[TEXT_GIVEN_NAME];
}

static void add_record(struct trace_contents *contents, struct event event)
{
	vec_push(&contents->records, (struct trace_record){event, TRACE_NO_CALL});
}

static void collect_span(struct trace_contents *contents, const struct trace_entry *entry,
			 struct trace_interval time, bool is_python)
{
	uint32_t index = thread_index(contents, entry);
	struct trace_thread *thread = &contents->threads.items[index];

	if (!is_python && text_starts_with(name_of(contents, entry), "ProfilerStep#")) {
		thread->has_steps = true;
		add_record(contents, (struct event){.kind = EVENT_STEP,
						    .start_ns = time.start_ns,
						    .end_ns = time.end_ns,
						    .owner = index});
		return;
	}

	struct trace_span span = {
		.start_ns = time.start_ns,
		.end_ns = time.end_ns,
		.name = entry->texts[TEXT_NAME],
		.call_stack = entry->texts[TEXT_CALL_STACK],
		.id = id_of(entry->numbers[is_python ? NUMBER_PYTHON_ID : NUMBER_EXTERNAL_ID]),
		.is_python = is_python,
	};

	thread->has_python |= is_python;
	if (span.end_ns > span.start_ns)
		vec_push(&thread->spans, span);
}

static void collect_call(struct trace_contents *contents, const struct trace_entry *entry,
			 struct trace_interval time, bool is_driver)
{
	struct trace_call call = {
		.start_ns = time.start_ns,
		.end_ns = time.end_ns,
		.name = entry->texts[TEXT_NAME],
		.thread = thread_index(contents, entry),
		.stream = entry->texts[TEXT_STREAM],
		.correlation = id_of(entry->numbers[NUMBER_CORRELATION]),
		.external_id = id_of(entry->numbers[NUMBER_EXTERNAL_ID]),
		.is_driver = is_driver,
	};

	vec_push(&contents->calls, call);
}

/* The part that every event on a device's row has. Its process is the device, its thread the
 * stream. */
static struct event device_event(const struct trace_entry *entry, struct trace_interval time)
{
	const int64_t *numbers = entry->numbers;
	int64_t device = numbers[numbers[NUMBER_DEVICE] >= 0 ? NUMBER_DEVICE : NUMBER_PID];
	int64_t stream =
		numbers[numbers[NUMBER_STREAM] != TRACE_ABSENT ? NUMBER_STREAM : NUMBER_TID];

	return (struct event){
		.start_ns = time.start_ns,
		.end_ns = time.end_ns,
		.device = (device >= 0 && device < TRACE_DEVICE_LIMIT ? device : 0) + 1,
		.stream = stream_of(stream),
		.correlation = id_of(numbers[NUMBER_CORRELATION]),
	};
}

/* Older ROCm versions list copies and memsets among the kernels, under names of their own. */
static enum operation_type operation_type_of(enum category category, const char *name)
{
	if (category == CATEGORY_MEMSET || !strcmp(name, "FillBuffer"))
		return OPERATION_MEMSET;
	if (text_starts_with(name, "Memcpy HtoD") || text_starts_with(name, "Memcpy HtoA") ||
	    !strcmp(name, "CopyHostToDevice"))
		return OPERATION_UPLOAD;
	if (text_starts_with(name, "Memcpy DtoH") || text_starts_with(name, "Memcpy AtoH") ||
	    !strcmp(name, "CopyDeviceToHost"))
		return OPERATION_DOWNLOAD;
	if (category == CATEGORY_COPY || !strcmp(name, "CopyDeviceToDevice"))
		return OPERATION_DEVICE_COPY;
	return OPERATION_KERNEL;
}

static void collect_operation(struct trace_contents *contents, const struct trace_entry *entry,
			      struct trace_interval time, enum category category)
{
	const char *name = name_of(contents, entry);
	struct event event = device_event(entry, time);

	event.kind = EVENT_OPERATION;
	event.type = operation_type_of(category, name);
	event.amount = MAX(entry->numbers[NUMBER_BYTES], 0);
	if (event.type == OPERATION_KERNEL)
		event.name = entry->texts[TEXT_NAME];
	else if (strstr(name, "Pageable"))
		event.flags = FLAG_PAGEABLE;
	add_record(contents, event);
}

/*
 * A wait names the very cudaEventRecord call that it waits for. So that call's id serves as the
 * number of the CUDA event, and it does not matter that PyTorch reuses its events.
 */
static void collect_sync(struct trace_contents *contents, const struct trace_entry *entry,
			 struct trace_interval time)
{
	struct event link = device_event(entry, time);

	link.kind = EVENT_LINK;
	link.end_ns = 0;
	link.cuda_event = id_of(entry->numbers[NUMBER_WAITED_RECORD]);
	add_record(contents, link);
	if (!link.cuda_event)
		return;

	link.correlation = link.cuda_event;
	link.stream = stream_of(entry->numbers[NUMBER_WAITED_STREAM]);
	add_record(contents, link);
}

static void collect_overhead(struct trace_contents *contents, const struct trace_entry *entry,
			     struct trace_interval time)
{
	const char *name = name_of(contents, entry);
	struct event event = {
		.kind = EVENT_OVERHEAD,
		.start_ns = time.start_ns,
		.end_ns = time.end_ns,
	};

	if (!strcasecmp(name, "Command Buffer Full"))
		event.type = OVERHEAD_QUEUE_FULL;
	else if (text_ends_with(name, "Loading"))
		event.type = OVERHEAD_MODULE_LOAD;
	else if (strstr(name, "Buffer") || !strcmp(name, "Instrumentation"))
		event.type = OVERHEAD_PROFILER;
	add_record(contents, event);
}

static void widen(struct trace_interval *window, struct trace_interval time)
{
	window->start_ns = MIN(window->start_ns, time.start_ns);
	window->end_ns = MAX(window->end_ns, time.end_ns);
}

static void collect_complete(struct trace_contents *contents, const struct trace_entry *entry)
{
	enum category category = category_of(contents, entry);
	if (category == CATEGORY_FOREIGN)
		return;

	int64_t start_ns = entry->numbers[NUMBER_START_NS];
	int64_t duration_ns = entry->numbers[NUMBER_DURATION_NS];
	bool timed =
		start_ns != TRACE_ABSENT && duration_ns >= 0 && duration_ns < DURATION_LIMIT_NS;
	struct trace_interval time = {0};

	if (timed) {
		time = (struct trace_interval){start_ns, start_ns + duration_ns};
		widen(start_ns > 0 ? &contents->window : &contents->early_window, time);
	}
	contents->kept++;

	if (category >= CATEGORY_KERNEL && category <= CATEGORY_MEMSET)
		collect_operation(contents, entry, time, category);
	else if (!timed)
		contents->invalid++;
	else if (category == CATEGORY_PYTHON || category == CATEGORY_OPERATOR)
		collect_span(contents, entry, time, category == CATEGORY_PYTHON);
	else if (category == CATEGORY_RUNTIME || category == CATEGORY_DRIVER)
		collect_call(contents, entry, time, category == CATEGORY_DRIVER);
	else if (category == CATEGORY_SYNC)
		collect_sync(contents, entry, time);
	else
		collect_overhead(contents, entry, time);
}

bool trace_collect(struct trace_contents *contents, const struct trace_entry *entry)
{
	const char *phase = trace_text(contents, entry->texts[TEXT_PHASE]);

	if (contents->kept >= TRACE_RECORD_LIMIT || contents->threads.count >= TRACE_THREAD_LIMIT)
		return false;
	if (!strcmp(phase, "X"))
		collect_complete(contents, entry);
	else if (!strcmp(phase, "M") && !strcmp(name_of(contents, entry), "thread_name"))
		collect_thread_name(contents, entry);
	return true;
}

/* Removes the items of @vec for which @unwanted holds of @item, and counts them as invalid. */
#define DROP_INVALID(contents, vec, item, unwanted)                                                \
	do {                                                                                       \
		size_t kept_ = 0;                                                                  \
		vec_foreach(item, vec)                                                             \
			if (!(unwanted))                                                           \
				(vec)->items[kept_++] = *(item);                                   \
		(contents)->invalid += (vec)->count - kept_;                                       \
		(vec)->count = kept_;                                                              \
	} while (0)

/*
 * The profiler writes 0 for a time that it did not get. In a trace whose other events are close to
 * 0, that is a real time.
 */
void trace_settle_window(struct trace_contents *contents)
{
	if (contents->window.start_ns < 60 * SECOND || contents->window.start_ns == INT64_MAX) {
		widen(&contents->window, contents->early_window);
		return;
	}
	vec_foreach(thread, &contents->threads)
		DROP_INVALID(contents, &thread->spans, span, span->start_ns <= 0);
	DROP_INVALID(contents, &contents->calls, call, call->start_ns <= 0);
	DROP_INVALID(contents, &contents->records, record,
		     record->event.start_ns <= 0 && record->event.kind != EVENT_OPERATION);
	vec_foreach(record, &contents->records)
		if (record->event.start_ns <= 0)
			record->event.start_ns = record->event.end_ns = 0;
}
