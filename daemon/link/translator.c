/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/link/translator.h"

#include <stdio.h>

#include "daemon/base/clock.h"
#include "daemon/link/calibration.h"
#include "daemon/link/reasons.h"
#include "daemon/python/stacks.h"
#include "daemon/python/versions.h"

#define KEY_LIMIT (1 << 20)
#define THREAD_LIMIT (1 << 16)
#define HANDLE_LIMIT (1 << 16)
#define DEVICE_LIMIT 256
#define AMOUNT_LIMIT (UINT64_C(1) << 48)
/* The job writes on while a drain runs. */
#define FUTURE_LIMIT_NS (60 * SECOND)

static const struct function {
	const char *name;
	enum call_type type;
} functions[] = {
#define CALL(domain, name, version, id, per_thread_id, type, ...) {#name, CALL_##type},
#include "daemon/agent/calls.def"
#undef CALL
};

/* Numbers handles. A job may make events without end, so those not used lately are forgotten. */
struct numbering {
	struct map young, old;
	uint32_t last;
};

/* When a call recorded a CUDA event, which CUPTI's record of that does not say. */
struct mark {
	uint32_t correlation;
	int64_t time_ns;
};

/* The ids of a call that gave the device work. */
struct submitted {
	uint32_t correlation, alias;
};

struct translator {
	struct translator_options options;
	struct link_status status;
	bool greeted;
	int64_t now_ns, latest_ns;
	int64_t opened_ns, closed_ns; /* of the last window */
	uint64_t losses[LOSS_TYPES];

	struct calibration calibration;
	struct python_stacks *python;
	struct map names, stacks;
	struct map threads, threads_by_pthread;
	struct map last_starts; /* of each thread's last call, so that none is delivered twice */
	struct map devices_by_context;
	struct numbering streams, events;
	struct mark marks[1 << 14];
	struct submitted submitted[1 << 13]; /* the window's latest */
	uint64_t submitted_count;
	uint32_t delivered[1 << 14]; /* the newest id of an operation, by its low bits */
	uint64_t counted_lost;	     /* of the window's records, by the agent or CUPTI */
	uint32_t devices[DEVICE_LIMIT];
	uint32_t described_devices;
	struct {
		uint32_t name;
		uint16_t flags;
	} functions[ARRAY_SIZE(functions)];
};

struct translator *translator_new(const struct translator_options *options)
{
	struct translator *translator = xcalloc(1, sizeof(*translator));

	translator->options = *options;
	return translator;
}

void translator_free(struct translator *translator)
{
	if (!translator)
		return;

	struct map *maps[] = {
		&translator->names,	    &translator->stacks,
		&translator->threads,	    &translator->threads_by_pthread,
		&translator->last_starts,   &translator->devices_by_context,
		&translator->streams.young, &translator->streams.old,
		&translator->events.young,  &translator->events.old,
	};
	for (size_t i = 0; i < ARRAY_SIZE(maps); i++)
		map_free(maps[i]);
	python_stacks_free(translator->python);
	free(translator);
}

void translator_set_time(struct translator *translator, int64_t now_ns)
{
	translator->now_ns = now_ns;
}

const struct link_status *translator_status(const struct translator *translator)
{
	return &translator->status;
}

int translator_function(const struct translator *translator, uint32_t name)
{
	for (size_t row = 0; name && row < ARRAY_SIZE(functions); row++)
		if (translator->functions[row].name == name)
			return (int)row;
	return -1;
}

int64_t translator_latest_ns(const struct translator *translator)
{
	return translator->latest_ns;
}

void translator_lose(struct translator *translator, enum loss_type type, uint64_t amount)
{
	translator->losses[type] += MIN(amount, UINT32_MAX);
	if (type == LOSS_AGENT || type == LOSS_CUPTI)
		translator->counted_lost += MIN(amount, UINT32_MAX);
}

void translator_report_losses(struct translator *translator)
{
	/* A loss belongs to the window, even if it comes to light after that. */
	int64_t time_ns = translator->closed_ns ? translator->closed_ns - 1 : translator->now_ns;

	if (translator->python)
		translator->losses[LOSS_STACK] += python_stacks_take_failures(translator->python);
	for (int type = 0; type < LOSS_TYPES; type++) {
		if (!translator->losses[type])
			continue;
		sink_put(translator->options.sink,
			 &(struct event){.kind = EVENT_LOSS,
					 .type = type,
					 .owner = translator->options.process,
					 .start_ns = time_ns,
					 .amount = translator->losses[type]});
		translator->losses[type] = 0;
	}
}

static void remember(struct map *map, size_t limit, uint64_t key, uint64_t value)
{
	if (map_count(map) < limit)
		*map_at(map, key) = value;
}

static uint32_t number_of(struct numbering *numbering, uint64_t handle)
{
	uint32_t number = map_get(&numbering->young, handle);

	if (number)
		return number;
	number = map_get(&numbering->old, handle);
	if (!number)
		number = ++numbering->last;
	if (map_count(&numbering->young) >= HANDLE_LIMIT) {
		map_free(&numbering->old);
		numbering->old = numbering->young;
		numbering->young = (struct map){0};
	}
	*map_at(&numbering->young, handle) = number;
	return number;
}

/* A time of the job's on our clock, or 0 if it cannot be true. */
static int64_t host_time(const struct translator *translator, int64_t job_ns)
{
	int64_t time_ns =
		(int64_t)((uint64_t)job_ns - (uint64_t)translator->options.clock_offset_ns);

	return job_ns > 0 && time_ns > 0 && time_ns < translator->now_ns + FUTURE_LIMIT_NS ? time_ns
											   : 0;
}

static int64_t cupti_time(const struct translator *translator, uint64_t ticks)
{
	return ticks ? host_time(translator, calibration_convert(&translator->calibration, ticks))
		     : 0;
}

static uint32_t add_thread(struct translator *translator, uint32_t tid, const char *name)
{
	if (!tid || tid > INT32_MAX || map_count(&translator->threads) >= THREAD_LIMIT)
		return 0;

	uint32_t thread = translator->options.find_thread(translator->options.context, tid, name);

	*map_at(&translator->threads, tid) = thread;
	return thread;
}

static uint32_t thread_of(struct translator *translator, uint32_t tid)
{
	uint32_t thread = map_get(&translator->threads, tid);

	return thread ? thread : add_thread(translator, tid, NULL);
}

static uint32_t stack_of(struct translator *translator, uint64_t key)
{
	uint32_t stack = key ? map_get(&translator->stacks, key) : 0;

	if (key && !stack)
		translator->losses[LOSS_STACK]++;
	return stack;
}

static uint32_t device_of(struct translator *translator, uint32_t index)
{
	if (!translator->devices[index])
		translator->devices[index] =
			catalog_device(translator->options.catalog, translator->options.process,
				       index, NULL, NULL);
	return translator->devices[index];
}

static uint32_t device_of_context(const struct translator *translator, uint32_t context)
{
	if (translator->described_devices == 1)
		return translator->devices[0];
	return map_get(&translator->devices_by_context, context);
}

static uint32_t *delivered_at(struct translator *translator, uint32_t correlation)
{
	return &translator->delivered[correlation % ARRAY_SIZE(translator->delivered)];
}

static void note_delivery(struct translator *translator, uint32_t correlation)
{
	uint32_t *newest = delivered_at(translator, correlation);

	if (correlation && (!*newest || (int32_t)(correlation - *newest) > 0))
		*newest = correlation;
}

/* One whose place a newer id has taken is given the benefit of the doubt. */
static bool was_delivered(struct translator *translator, uint32_t correlation)
{
	uint32_t newest = *delivered_at(translator, correlation);

	return correlation && newest && (int32_t)(newest - correlation) >= 0;
}

/* A job that is killed takes along what CUPTI still held. This is the least that it can be. */
static void count_withheld(struct translator *translator)
{
	size_t count = MIN(translator->submitted_count, ARRAY_SIZE(translator->submitted));
	uint64_t missing = 0;

	for (size_t i = 0; i < count; i++)
		missing += !was_delivered(translator, translator->submitted[i].correlation) &&
			   !was_delivered(translator, translator->submitted[i].alias);
	if (missing > translator->counted_lost)
		translator_lose(translator, LOSS_CUPTI, missing - translator->counted_lost);
	translator_report_losses(translator);
}

void translator_enter(struct translator *translator, enum link_state state, int64_t time_ns,
		      const char *reason)
{
	struct link_status *status = &translator->status;

	time_ns = MAX(time_ns, status->since_ns);
	if (status->state == LINK_ACTIVE) {
		translator->closed_ns = time_ns;
		translator->options.closing(translator->options.context);
	}
	if (state == LINK_EXITED &&
	    (status->state == LINK_ACTIVE || status->state == LINK_STOPPING))
		count_withheld(translator);
	if (state == LINK_ACTIVE) {
		translator->submitted_count = translator->counted_lost = 0;
		translator->opened_ns = time_ns;
		translator->closed_ns = status->first_call_ns = 0;
	}
	status->state = state;
	status->since_ns = time_ns;
	snprintf(status->reason, sizeof(status->reason), "%s", reason);
	translator->options.changed(translator->options.context, status);
}

static bool read_state(struct translator *translator, const struct record_state *record)
{
	static const enum link_state states[AGENT_STATES] = {
		[AGENT_IDLE] = LINK_IDLE,     [AGENT_WAITING] = LINK_WAITING_FOR_CUDA,
		[AGENT_ACTIVE] = LINK_ACTIVE, [AGENT_STOPPING] = LINK_STOPPING,
		[AGENT_TAKEN] = LINK_TAKEN,   [AGENT_FAILED] = LINK_FAILED,
	};
	int64_t time_ns = host_time(translator, record->time_ns);

	if (!time_ns || record->state >= AGENT_STATES)
		return false;

	AUTO_FREE char *reason = reasons_explain(record->reason, record->detail);

	translator->latest_ns = MAX(translator->latest_ns, time_ns);
	translator_enter(translator, states[record->state], time_ns, reason);
	return true;
}

static bool read_device(struct translator *translator, const struct record_device *record)
{
	char name[sizeof(record->name) + 1] = "", uuid[48] = "GPU-";
	char *end = uuid + strlen(uuid);
	bool has_uuid = false;

	if (record->index >= DEVICE_LIMIT)
		return false;
	memcpy(name, record->name, sizeof(record->name));
	/* As nvidia-smi writes it. */
	for (size_t i = 0; i < sizeof(record->uuid); i++) {
		bool dash = i == 4 || i == 6 || i == 8 || i == 10;

		end += snprintf(end, 4, "%s%02x", dash ? "-" : "", record->uuid[i]);
		has_uuid |= record->uuid[i];
	}
	if (!translator->devices[record->index])
		translator->devices[record->index] =
			catalog_device(translator->options.catalog, translator->options.process,
				       record->index, has_uuid ? uuid : NULL, name);
	translator->described_devices = MAX(translator->described_devices, record->index + 1);
	return true;
}

static bool read_thread(struct translator *translator, const struct record_thread *record)
{
	char name[sizeof(record->name) + 1] = "";

	memcpy(name, record->name, sizeof(record->name));

	uint32_t thread = add_thread(translator, record->tid, name);

	remember(&translator->threads_by_pthread, THREAD_LIMIT, record->pthread, thread);
	return thread;
}

static bool read_name(struct translator *translator, const struct record_name *record,
		      size_t text_bytes)
{
	remember(&translator->names, KEY_LIMIT, record->key,
		 catalog_bytes(translator->options.catalog, record->text, text_bytes));
	return true;
}

static bool read_code(struct translator *translator, const struct record_code *record,
		      size_t data_bytes)
{
	if ((uint64_t)record->file_bytes + record->name_bytes + record->table_bytes != data_bytes)
		return false;
	if (!translator->python) {
		struct python_layout layout;

		if (!python_layout_get(record->python_minor, false, &layout))
			return false;
		translator->python = python_stacks_new(translator->options.catalog, &layout, 0);
	}

	const uint8_t *name = record->data + record->file_bytes;
	struct python_code code = {
		.address = record->address,
		.tag = record->tag,
		.first_line = record->first_line,
		.file = {record->data, record->file_bytes, record->file_width},
		.name = {name, record->name_bytes, record->name_width},
		.lines = name + record->name_bytes,
		.lines_bytes = record->table_bytes,
	};

	/* One that was freed while it was being copied has no address. */
	if (record->address)
		python_stacks_define(translator->python, &code);
	return true;
}

static bool read_stack(struct translator *translator, const struct record_stack *record,
		       size_t frames_bytes)
{
	size_t depth = frames_bytes / sizeof(*record->frames);

	if (!translator->python || depth > PYTHON_DEPTH_LIMIT)
		return false;
	remember(&translator->stacks, KEY_LIMIT, record->key,
		 python_stacks_resolve(translator->python, record->frames, depth, record->cut));
	return true;
}

/* Real handles are aligned addresses, so these cannot be mistaken for one. */
static uint64_t stream_key(const struct record_call *call)
{
	uint64_t in_context = (uint64_t)(call->context & 0xffffff) << 8 | call->stream;

	if (call->stream == STREAM_LEGACY)
		return in_context;
	return call->stream == STREAM_PER_THREAD ? (uint64_t)call->tid << 32 | in_context
						 : call->stream;
}

static void describe_call(struct translator *translator, const struct record_call *call,
			  struct event *event)
{
	const struct function *function = &functions[call->function];
	__auto_type known = &translator->functions[call->function];

	if (!known->name) {
		known->name = catalog_string(translator->options.catalog, function->name);
		if (function->type == CALL_COPY && !strstr(function->name, "Async"))
			known->flags = FLAG_SYNCHRONOUS;
	}
	event->type = function->type;
	event->name = known->name;
	event->flags |= known->flags | (call->stream == STREAM_LEGACY ? FLAG_DEFAULT_STREAM : 0) |
			(call->flags & (FLAG_NO_WORK | FLAG_CLIPPED | FLAG_UPLOAD | FLAG_DOWNLOAD));
	event->stack = stack_of(translator, call->stack);
	event->correlation = call->correlation;
	event->alias = call->alias;
	if (call->stream != STREAM_NONE)
		event->stream = number_of(&translator->streams, stream_key(call));
	if (function->type == CALL_EVENT_SYNC || function->type == CALL_EVENT_RECORD ||
	    function->type == CALL_STREAM_WAIT_EVENT)
		event->cuda_event =
			call->argument ? number_of(&translator->events, call->argument) : 0;
	else
		event->amount = MIN(call->argument, AMOUNT_LIMIT);
}

void translator_note_call(struct translator *translator, int64_t start_ns)
{
	struct link_status *status = &translator->status;

	if (start_ns >= translator->opened_ns &&
	    (!status->first_call_ns || start_ns < status->first_call_ns))
		status->first_call_ns = start_ns;
}

static struct mark *mark_of(struct translator *translator, uint32_t correlation)
{
	return &translator->marks[correlation % ARRAY_SIZE(translator->marks)];
}

static void note_submission(struct translator *translator, const struct event *call)
{
	bool submits = call->type == CALL_LAUNCH || call->type == CALL_GRAPH_LAUNCH ||
		       call->type == CALL_COPY || call->type == CALL_MEMSET;

	if (!submits || !call->correlation || call->flags & (FLAG_NO_WORK | FLAG_CLIPPED))
		return;
	translator->submitted[translator->submitted_count++ % ARRAY_SIZE(translator->submitted)] =
		(struct submitted){call->correlation, call->alias};
}

static bool deliver_call(struct translator *translator, const struct record_call *call,
			 int64_t end_ns)
{
	struct event event = {.kind = EVENT_CALL,
			      .start_ns = host_time(translator, call->start_ns),
			      .end_ns = end_ns,
			      .owner = thread_of(translator, call->tid)};

	if (!event.start_ns || end_ns < event.start_ns || !event.owner ||
	    call->function >= ARRAY_SIZE(functions))
		return false;

	if (translator->closed_ns && event.start_ns >= translator->closed_ns) {
		if (translator->options.beats) {
			describe_call(translator, call, &event);
			sink_put(translator->options.beats, &event);
		}
		return true;
	}

	uint64_t *last_start_ns = map_at(&translator->last_starts, event.owner);

	if (!translator->opened_ns || event.start_ns < translator->opened_ns ||
	    *last_start_ns == (uint64_t)event.start_ns)
		return true;
	if (translator->closed_ns && end_ns >= translator->closed_ns) {
		event.end_ns = translator->closed_ns;
		event.flags = FLAG_CLIPPED;
	}
	*last_start_ns = MAX(*last_start_ns, (uint64_t)event.start_ns);
	describe_call(translator, call, &event);
	translator_note_call(translator, event.start_ns);
	note_submission(translator, &event);
	if (event.type == CALL_EVENT_RECORD) {
		*mark_of(translator, event.correlation) =
			(struct mark){event.correlation, event.start_ns};
		*mark_of(translator, event.alias) = (struct mark){event.alias, event.start_ns};
	}
	translator->latest_ns = MAX(translator->latest_ns, event.end_ns);
	sink_put(translator->options.sink, &event);
	return true;
}

void translator_clip(struct translator *translator, const struct record_call *call)
{
	deliver_call(translator, call, translator->closed_ns);
}

/* NVIDIA does not promise that CUPTI's ids are CUDA's, but a job's only device is beyond doubt. */
static uint32_t device_of_operation(struct translator *translator, uint32_t index)
{
	return device_of(translator, translator->described_devices == 1 ? 0 : index);
}

static bool read_operation(struct translator *translator, const struct record_operation *record)
{
	if (record->type >= OPERATION_TYPES || record->device >= DEVICE_LIMIT)
		return false;

	struct event event = {
		.kind = EVENT_OPERATION,
		.type = record->type,
		.flags = record->flags & FLAG_PAGEABLE,
		.owner = translator->options.process,
		.device = device_of_operation(translator, record->device),
		.name = record->name ? map_get(&translator->names, record->name) : 0,
		.start_ns = cupti_time(translator, record->start),
		.end_ns = cupti_time(translator, record->end),
		.amount = MIN(record->bytes, AMOUNT_LIMIT),
		.correlation = record->correlation,
		.alias = record->alias,
		.stream = record->stream,
	};

	/* One that had begun, and had not ended when the agent could wait no longer. */
	if (event.start_ns && !record->end && translator->closed_ns)
		event.end_ns = MAX(event.start_ns, translator->closed_ns);
	if (!event.start_ns || event.end_ns < event.start_ns)
		event.start_ns = event.end_ns = 0;
	note_delivery(translator, record->correlation);
	note_delivery(translator, record->alias);
	remember(&translator->devices_by_context, HANDLE_LIMIT, record->context, event.device);
	sink_put(translator->options.sink, &event);
	return true;
}

static bool read_link(struct translator *translator, const struct record_link *record)
{
	struct event event = {
		.kind = EVENT_LINK,
		.owner = translator->options.process,
		.device = device_of_context(translator, record->context),
		.start_ns = cupti_time(translator, record->time),
		.correlation = record->correlation,
		.stream = record->stream == NO_ID ? 0 : record->stream,
		.cuda_event = record->event == NO_ID ? 0 : record->event,
	};

	const struct mark *mark = mark_of(translator, record->correlation);

	/* If its call has yet to come, that is open now. */
	if (!event.start_ns)
		event.start_ns = mark->time_ns && mark->correlation == record->correlation
					 ? mark->time_ns
					 : MAX(translator->latest_ns, translator->opened_ns);
	sink_put(translator->options.sink, &event);
	return true;
}

static bool read_overhead(struct translator *translator, const struct record_overhead *record)
{
	struct event event = {
		.kind = EVENT_OVERHEAD,
		.type = record->type,
		.owner = map_get(&translator->threads_by_pthread, record->thread),
		.start_ns = cupti_time(translator, record->start),
		.end_ns = cupti_time(translator, record->end),
		.correlation = record->correlation,
	};

	if (record->type >= OVERHEAD_TYPES)
		return false;
	if (!event.owner)
		event.owner = map_get(&translator->threads, record->thread);
	/* What CUPTI's own threads spend holds up no line. */
	if (event.owner && event.start_ns && event.end_ns >= event.start_ns)
		sink_put(translator->options.sink, &event);
	return true;
}

static bool read_sample(struct translator *translator, const struct record_sample *record)
{
	struct event event = {
		.kind = EVENT_SAMPLE,
		.type = record->state == HOST_CPU ? HOST_CPU : HOST_OFF_CPU,
		.owner = thread_of(translator, record->tid),
		.start_ns = host_time(translator, record->time_ns),
		.stack = stack_of(translator, record->stack),
		.amount = record->period_ns,
	};

	if (!event.owner || !event.start_ns || record->period_ns > FUTURE_LIMIT_NS)
		return false;
	sink_put(translator->options.sink, &event);
	return true;
}

static bool read_record(struct translator *translator, const struct ring_record *record)
{
	static const size_t least_bytes[RECORD_KINDS] = {
		[RECORD_HELLO] = sizeof(struct record_hello),
		[RECORD_STATE] = sizeof(struct record_state),
		[RECORD_CLOCK] = sizeof(struct record_clock),
		[RECORD_DEVICE] = sizeof(struct record_device),
		[RECORD_THREAD] = sizeof(struct record_thread),
		[RECORD_NAME] = sizeof(struct record_name),
		[RECORD_CODE] = sizeof(struct record_code),
		[RECORD_STACK] = sizeof(struct record_stack),
		[RECORD_CALL] = sizeof(struct record_call),
		[RECORD_OPERATION] = sizeof(struct record_operation),
		[RECORD_LINK] = sizeof(struct record_link),
		[RECORD_OVERHEAD] = sizeof(struct record_overhead),
		[RECORD_SAMPLE] = sizeof(struct record_sample),
	};
	const void *body = record->body;

	if (record->kind >= RECORD_KINDS || record->size_bytes < least_bytes[record->kind])
		return false;

	size_t more_bytes = record->size_bytes - least_bytes[record->kind];
	const struct record_hello *hello = body;
	const struct record_clock *clock = body;
	const struct record_call *call = body;

	if (record->kind == RECORD_HELLO)
		translator->greeted = hello->owner == translator->options.owner;
	if (!translator->greeted)
		return true;

	switch (record->kind) {
	case RECORD_PADDING:
	case RECORD_HELLO:
		return true;
	case RECORD_STATE:
		return read_state(translator, body);
	case RECORD_CLOCK:
		calibration_add(&translator->calibration, clock->time_ns, clock->ticks);
		return true;
	case RECORD_DEVICE:
		return read_device(translator, body);
	case RECORD_THREAD:
		return read_thread(translator, body);
	case RECORD_NAME:
		return read_name(translator, body, more_bytes);
	case RECORD_CODE:
		return read_code(translator, body, more_bytes);
	case RECORD_STACK:
		return read_stack(translator, body, more_bytes);
	case RECORD_CALL:
		return deliver_call(translator, call, host_time(translator, call->end_ns));
	case RECORD_OPERATION:
		return read_operation(translator, body);
	case RECORD_LINK:
		return read_link(translator, body);
	case RECORD_OVERHEAD:
		return read_overhead(translator, body);
	case RECORD_SAMPLE:
		return read_sample(translator, body);
	default:
		return false;
	}
}

void translator_put(struct translator *translator, const struct ring_record *record)
{
	if (!read_record(translator, record))
		translator->losses[LOSS_INVALID]++;
}
