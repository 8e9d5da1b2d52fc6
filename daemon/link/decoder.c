/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/link/decoder.h"

#include <stdio.h>

#include "daemon/base/clock.h"
#include "daemon/link/calibration.h"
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

struct decoder {
	struct decoder_options options;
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
	uint32_t devices[DEVICE_LIMIT];
	uint32_t described_devices;
	struct {
		uint32_t name;
		uint16_t flags;
	} functions[ARRAY_SIZE(functions)];
};

struct decoder *link_decoder_new(const struct decoder_options *options)
{
	struct decoder *decoder = xcalloc(1, sizeof(*decoder));

	decoder->options = *options;
	return decoder;
}

void link_decoder_free(struct decoder *decoder)
{
	if (!decoder)
		return;

	struct map *maps[] = {
		&decoder->names,	 &decoder->stacks,
		&decoder->threads,	 &decoder->threads_by_pthread,
		&decoder->last_starts,	 &decoder->devices_by_context,
		&decoder->streams.young, &decoder->streams.old,
		&decoder->events.young,	 &decoder->events.old,
	};
	for (size_t i = 0; i < ARRAY_SIZE(maps); i++)
		map_free(maps[i]);
	python_stacks_free(decoder->python);
	free(decoder);
}

void decoder_set_time(struct decoder *decoder, int64_t now_ns)
{
	decoder->now_ns = now_ns;
}

const struct link_status *decoder_status(const struct decoder *decoder)
{
	return &decoder->status;
}

int64_t decoder_latest_ns(const struct decoder *decoder)
{
	return decoder->latest_ns;
}

void decoder_lose(struct decoder *decoder, enum loss_type type, uint64_t amount)
{
	decoder->losses[type] += MIN(amount, UINT32_MAX);
}

void decoder_report_losses(struct decoder *decoder)
{
	/* A loss belongs to the window, even if it comes to light after that. */
	int64_t time_ns = decoder->closed_ns ? decoder->closed_ns - 1 : decoder->now_ns;

	if (decoder->python)
		decoder->losses[LOSS_STACK] += python_stacks_take_failures(decoder->python);
	for (int type = 0; type < LOSS_TYPES; type++) {
		if (!decoder->losses[type])
			continue;
		sink_put(decoder->options.sink, &(struct event){.kind = EVENT_LOSS,
								.type = type,
								.owner = decoder->options.process,
								.start_ns = time_ns,
								.amount = decoder->losses[type]});
		decoder->losses[type] = 0;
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
static int64_t host_time(const struct decoder *decoder, int64_t job_ns)
{
	int64_t time_ns = (int64_t)((uint64_t)job_ns - (uint64_t)decoder->options.clock_offset_ns);

	return job_ns > 0 && time_ns > 0 && time_ns < decoder->now_ns + FUTURE_LIMIT_NS ? time_ns
											: 0;
}

static int64_t cupti_time(const struct decoder *decoder, uint64_t ticks)
{
	return ticks ? host_time(decoder, calibration_convert(&decoder->calibration, ticks)) : 0;
}

static uint32_t add_thread(struct decoder *decoder, uint32_t tid, const char *name)
{
	if (!tid || tid > INT32_MAX || map_count(&decoder->threads) >= THREAD_LIMIT)
		return 0;

	uint32_t thread = decoder->options.find_thread(decoder->options.context, tid, name);

	*map_at(&decoder->threads, tid) = thread;
	return thread;
}

static uint32_t thread_of(struct decoder *decoder, uint32_t tid)
{
	uint32_t thread = map_get(&decoder->threads, tid);

	return thread ? thread : add_thread(decoder, tid, NULL);
}

static uint32_t stack_of(struct decoder *decoder, uint64_t key)
{
	uint32_t stack = key ? map_get(&decoder->stacks, key) : 0;

	if (key && !stack)
		decoder->losses[LOSS_STACK]++;
	return stack;
}

static uint32_t device_of(struct decoder *decoder, uint32_t index)
{
	if (!decoder->devices[index])
		decoder->devices[index] = catalog_device(
			decoder->options.catalog, decoder->options.process, index, NULL, NULL);
	return decoder->devices[index];
}

static uint32_t device_of_context(const struct decoder *decoder, uint32_t context)
{
	if (decoder->described_devices == 1)
		return decoder->devices[0];
	return map_get(&decoder->devices_by_context, context);
}

void decoder_enter(struct decoder *decoder, enum link_state state, int64_t time_ns,
		   const char *reason)
{
	struct link_status *status = &decoder->status;

	time_ns = MAX(time_ns, status->since_ns);
	if (status->state == LINK_ACTIVE) {
		decoder->closed_ns = time_ns;
		decoder->options.closing(decoder->options.context);
	}
	if (state == LINK_ACTIVE) {
		decoder->opened_ns = time_ns;
		decoder->closed_ns = status->first_call_ns = 0;
	}
	status->state = state;
	status->since_ns = time_ns;
	snprintf(status->reason, sizeof(status->reason), "%s", reason);
	decoder->options.changed(decoder->options.context, status);
}

static char *explain(enum agent_reason reason, uint32_t detail)
{
	switch (reason) {
	case REASON_NO_CUDA:
		return xstrdup("waiting for CUDA");
	case REASON_NO_CUPTI:
		return xstrdup("the job has no CUPTI library; install the one for its CUDA version "
			       "(nvidia-cuda-cupti on PyPI) or add it to LD_LIBRARY_PATH");
	case REASON_CUPTI_VERSION:
		return xasprintf("the job uses CUDA %u; use a build of PyTorch for CUDA 12 or 13",
				 detail);
	case REASON_CUPTI_ERROR:
		return xasprintf(
			"CUPTI would not start (error %u); check that the driver is as new "
			"as the job's CUDA and that it allows profiling",
			detail);
	case REASON_CUPTI_FATAL:
		return xstrdup("CUPTI shut itself down after a fatal error; attach again");
	case REASON_PYTHON:
		return xstrdup(
			"the agent does not know this Python; use CPython " PYTHON_KNOWN_VERSIONS);
	case REASON_SUBSCRIBED:
		return xstrdup("another profiler (torch.profiler, Nsight or cuda-gdb) holds CUPTI, "
			       "which serves one at a time; run the job without it");
	case REASON_USED_BEFORE:
		return xstrdup("torch.profiler has used CUPTI in this process and may still need "
			       "it; run the job without torch.profiler");
	case REASON_TAKEN_OVER:
		return xstrdup("another profiler, such as torch.profiler, took CUPTI's records "
			       "over during the recording; run the job without it");
	default:
		return xstrdup("");
	}
}

static bool read_state(struct decoder *decoder, const struct record_state *record)
{
	static const enum link_state states[AGENT_STATES] = {
		[AGENT_IDLE] = LINK_IDLE,     [AGENT_WAITING] = LINK_WAITING_FOR_CUDA,
		[AGENT_ACTIVE] = LINK_ACTIVE, [AGENT_STOPPING] = LINK_STOPPING,
		[AGENT_TAKEN] = LINK_TAKEN,   [AGENT_FAILED] = LINK_FAILED,
	};
	int64_t time_ns = host_time(decoder, record->time_ns);

	if (!time_ns || record->state >= AGENT_STATES)
		return false;

	AUTO_FREE char *reason = explain(record->reason, record->detail);

	decoder->latest_ns = MAX(decoder->latest_ns, time_ns);
	decoder_enter(decoder, states[record->state], time_ns, reason);
	return true;
}

static bool read_device(struct decoder *decoder, const struct record_device *record)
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
	if (!decoder->devices[record->index])
		decoder->devices[record->index] =
			catalog_device(decoder->options.catalog, decoder->options.process,
				       record->index, has_uuid ? uuid : NULL, name);
	decoder->described_devices = MAX(decoder->described_devices, record->index + 1);
	return true;
}

static bool read_thread(struct decoder *decoder, const struct record_thread *record)
{
	char name[sizeof(record->name) + 1] = "";

	memcpy(name, record->name, sizeof(record->name));

	uint32_t thread = add_thread(decoder, record->tid, name);

	remember(&decoder->threads_by_pthread, THREAD_LIMIT, record->pthread, thread);
	return thread;
}

static bool read_name(struct decoder *decoder, const struct record_name *record, size_t text_bytes)
{
	remember(&decoder->names, KEY_LIMIT, record->key,
		 catalog_bytes(decoder->options.catalog, record->text, text_bytes));
	return true;
}

static bool read_code(struct decoder *decoder, const struct record_code *record, size_t data_bytes)
{
	if ((uint64_t)record->file_bytes + record->name_bytes + record->table_bytes != data_bytes)
		return false;
	if (!decoder->python) {
		struct python_layout layout;

		if (!python_layout_get(record->python_minor, false, &layout))
			return false;
		decoder->python = python_stacks_new(decoder->options.catalog, &layout, 0);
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
		python_stacks_define(decoder->python, &code);
	return true;
}

static bool read_stack(struct decoder *decoder, const struct record_stack *record,
		       size_t frames_bytes)
{
	size_t depth = frames_bytes / sizeof(*record->frames);

	if (!decoder->python || depth > PYTHON_DEPTH_LIMIT)
		return false;
	remember(&decoder->stacks, KEY_LIMIT, record->key,
		 python_stacks_resolve(decoder->python, record->frames, depth, record->cut));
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

static void describe_call(struct decoder *decoder, const struct record_call *call,
			  struct event *event)
{
	const struct function *function = &functions[call->function];
	__auto_type known = &decoder->functions[call->function];

	if (!known->name) {
		known->name = catalog_string(decoder->options.catalog, function->name);
		if (function->type == CALL_COPY && !strstr(function->name, "Async"))
			known->flags = FLAG_SYNCHRONOUS;
	}
	event->type = function->type;
	event->name = known->name;
	event->flags |= known->flags | (call->stream == STREAM_LEGACY ? FLAG_DEFAULT_STREAM : 0) |
			(call->flags & (FLAG_NO_WORK | FLAG_CLIPPED | FLAG_UPLOAD | FLAG_DOWNLOAD));
	event->stack = stack_of(decoder, call->stack);
	event->correlation = call->correlation;
	event->alias = call->alias;
	if (call->stream != STREAM_NONE)
		event->stream = number_of(&decoder->streams, stream_key(call));
	if (function->type == CALL_EVENT_SYNC || function->type == CALL_EVENT_RECORD ||
	    function->type == CALL_STREAM_WAIT_EVENT)
		event->cuda_event =
			call->argument ? number_of(&decoder->events, call->argument) : 0;
	else
		event->amount = MIN(call->argument, AMOUNT_LIMIT);
}

static bool deliver_call(struct decoder *decoder, const struct record_call *call, int64_t end_ns)
{
	struct event event = {.kind = EVENT_CALL,
			      .start_ns = host_time(decoder, call->start_ns),
			      .end_ns = end_ns,
			      .owner = thread_of(decoder, call->tid)};

	if (!event.start_ns || end_ns < event.start_ns || !event.owner ||
	    call->function >= ARRAY_SIZE(functions))
		return false;

	uint64_t *last_start_ns = map_at(&decoder->last_starts, event.owner);

	if (!decoder->opened_ns || event.start_ns < decoder->opened_ns ||
	    (decoder->closed_ns && event.start_ns >= decoder->closed_ns) ||
	    *last_start_ns == (uint64_t)event.start_ns)
		return true;
	if (decoder->closed_ns && end_ns >= decoder->closed_ns) {
		event.end_ns = decoder->closed_ns;
		event.flags = FLAG_CLIPPED;
		*last_start_ns = event.start_ns;
	}
	describe_call(decoder, call, &event);
	if (!decoder->status.first_call_ns || event.start_ns < decoder->status.first_call_ns)
		decoder->status.first_call_ns = event.start_ns;
	decoder->latest_ns = MAX(decoder->latest_ns, event.end_ns);
	sink_put(decoder->options.sink, &event);
	return true;
}

void decoder_clip(struct decoder *decoder, const struct record_call *call)
{
	deliver_call(decoder, call, decoder->closed_ns);
}

static bool read_operation(struct decoder *decoder, const struct record_operation *record)
{
	if (record->type >= OPERATION_TYPES || record->device >= DEVICE_LIMIT)
		return false;

	struct event event = {
		.kind = EVENT_OPERATION,
		.type = record->type,
		.flags = record->flags & FLAG_PAGEABLE,
		.owner = decoder->options.process,
		.device = device_of(decoder, record->device),
		.name = record->name ? map_get(&decoder->names, record->name) : 0,
		.start_ns = cupti_time(decoder, record->start),
		.end_ns = cupti_time(decoder, record->end),
		.amount = MIN(record->bytes, AMOUNT_LIMIT),
		.correlation = record->correlation,
		.alias = record->alias,
		.stream = record->stream,
	};

	/* One that had begun, and had not ended when the agent could wait no longer. */
	if (event.start_ns && !record->end && decoder->closed_ns)
		event.end_ns = MAX(event.start_ns, decoder->closed_ns);
	if (!event.start_ns || event.end_ns < event.start_ns)
		event.start_ns = event.end_ns = 0;
	remember(&decoder->devices_by_context, HANDLE_LIMIT, record->context, event.device);
	sink_put(decoder->options.sink, &event);
	return true;
}

static bool read_link(struct decoder *decoder, const struct record_link *record)
{
	struct event event = {
		.kind = EVENT_LINK,
		.owner = decoder->options.process,
		.device = device_of_context(decoder, record->context),
		.start_ns = cupti_time(decoder, record->time),
		.correlation = record->correlation,
		.stream = record->stream == NO_ID ? 0 : record->stream,
		.cuda_event = record->event == NO_ID ? 0 : record->event,
	};

	/* The record of an event has no host time. It comes soon after its call. */
	if (!event.start_ns)
		event.start_ns = MAX(decoder->latest_ns, decoder->opened_ns);
	sink_put(decoder->options.sink, &event);
	return true;
}

static bool read_overhead(struct decoder *decoder, const struct record_overhead *record)
{
	struct event event = {
		.kind = EVENT_OVERHEAD,
		.type = record->type,
		.owner = map_get(&decoder->threads_by_pthread, record->thread),
		.start_ns = cupti_time(decoder, record->start),
		.end_ns = cupti_time(decoder, record->end),
		.correlation = record->correlation,
	};

	if (record->type >= OVERHEAD_TYPES)
		return false;
	if (!event.owner)
		event.owner = map_get(&decoder->threads, record->thread);
	/* What CUPTI's own threads spend holds up no line. */
	if (event.owner && event.start_ns && event.end_ns >= event.start_ns)
		sink_put(decoder->options.sink, &event);
	return true;
}

static bool read_sample(struct decoder *decoder, const struct record_sample *record)
{
	struct event event = {
		.kind = EVENT_SAMPLE,
		.type = record->state == HOST_CPU ? HOST_CPU : HOST_OFF_CPU,
		.owner = thread_of(decoder, record->tid),
		.start_ns = host_time(decoder, record->time_ns),
		.stack = stack_of(decoder, record->stack),
		.amount = record->period_ns,
	};

	if (!event.owner || !event.start_ns || record->period_ns > FUTURE_LIMIT_NS)
		return false;
	sink_put(decoder->options.sink, &event);
	return true;
}

static bool read_record(struct decoder *decoder, const struct ring_record *record)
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
		decoder->greeted = hello->owner == decoder->options.owner;
	if (!decoder->greeted)
		return true;

	switch (record->kind) {
	case RECORD_PADDING:
	case RECORD_HELLO:
		return true;
	case RECORD_STATE:
		return read_state(decoder, body);
	case RECORD_CLOCK:
		calibration_add(&decoder->calibration, clock->time_ns, clock->ticks);
		return true;
	case RECORD_DEVICE:
		return read_device(decoder, body);
	case RECORD_THREAD:
		return read_thread(decoder, body);
	case RECORD_NAME:
		return read_name(decoder, body, more_bytes);
	case RECORD_CODE:
		return read_code(decoder, body, more_bytes);
	case RECORD_STACK:
		return read_stack(decoder, body, more_bytes);
	case RECORD_CALL:
		return deliver_call(decoder, call, host_time(decoder, call->end_ns));
	case RECORD_OPERATION:
		return read_operation(decoder, body);
	case RECORD_LINK:
		return read_link(decoder, body);
	case RECORD_OVERHEAD:
		return read_overhead(decoder, body);
	case RECORD_SAMPLE:
		return read_sample(decoder, body);
	default:
		return false;
	}
}

void decoder_put(struct decoder *decoder, const struct ring_record *record)
{
	if (!read_record(decoder, record))
		decoder->losses[LOSS_INVALID]++;
}
