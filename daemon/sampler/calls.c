/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/sampler/calls.h"

#include "daemon/sampler/probes.h"

enum cuda_memcpy_kind {
	MEMCPY_HOST_TO_HOST,
	MEMCPY_HOST_TO_DEVICE,
	MEMCPY_DEVICE_TO_HOST,
	MEMCPY_DEVICE_TO_DEVICE,
};

static struct event start_event(struct sampler_process *process,
				const struct sampled_thread *thread,
				const struct probed_function *function, int64_t time_ns)
{
	return (struct event){
		.kind = EVENT_CALL,
		.type = function->type,
		.flags = function->flags,
		.start_ns = time_ns,
		.owner = thread->id,
		.name = catalog_string(process->catalog, function->name),
	};
}

static void finish(struct sampler_process *process, struct sampled_thread *thread, int64_t time_ns)
{
	struct event *event = &thread->call.event;

	event->end_ns = MAX(time_ns, event->start_ns);
	if (event->kind)
		sink_put(process->sink, event);
	thread->call = (struct open_call){0};
}

/* The thread is seen outside its open call, whose return we did not get. */
static void leave(struct sampler_process *process, struct sampled_thread *thread, int64_t time_ns,
		  int64_t period_ns)
{
	if (thread->call.seen_ns)
		finish(process, thread, MAX(thread->call.seen_ns, time_ns - period_ns / 2));
	else
		thread->call = (struct open_call){0};
}

static bool has_left(const struct open_call *call, uint64_t sp, uint32_t stack)
{
	return call->seen_ns && (sp > call->sp || stack != call->event.stack);
}

static void read_copy_arguments(struct event *event, const struct probed_function *function,
				const struct record *record)
{
	uint32_t kind = record->values[1];

	event->amount = record->values[0];
	if (!event->amount)
		event->flags |= FLAG_NO_WORK;
	if (!function->has_kind)
		return;
	if (kind == MEMCPY_HOST_TO_DEVICE)
		event->flags |= FLAG_UPLOAD;
	else if (kind == MEMCPY_DEVICE_TO_HOST)
		event->flags |= FLAG_DOWNLOAD;
	else if (kind == MEMCPY_DEVICE_TO_DEVICE || kind == MEMCPY_HOST_TO_HOST)
		event->kind = 0;
}

void calls_enter(struct sampler_process *process, struct sampled_thread *thread,
		 const struct record *record, uint32_t stack, int64_t period_ns)
{
	const struct probed_function *function = probes_find(process->probes, record->ip);
	struct open_call *call = &thread->call;

	process->usage.probe_hits++;
	if (!function || (int64_t)record->time_ns < process->probed_since_ns)
		return;
	/* A tail call has the same stack pointer, and finds the return address already replaced. */
	if (call->sp == record->sp && call->depth && call->returns[0].address != record->values[2])
		return;
	if (call->sp && (record->sp >= call->sp || has_left(call, record->sp, stack)))
		leave(process, thread, record->time_ns, period_ns);
	if (!call->sp) {
		call->sp = record->sp;
		call->event = start_event(process, thread, function, record->time_ns);
		call->event.stack = stack;
		if (function->type == CALL_COPY)
			read_copy_arguments(&call->event, function, record);
	}
	if (call->depth < ARRAY_SIZE(call->returns)) {
		call->returns[call->depth].sp = record->sp;
		call->returns[call->depth++].address = record->values[2];
	}
}

void calls_return(struct sampler_process *process, struct sampled_thread *thread,
		  const struct record *record)
{
	struct open_call *call = &thread->call;

	process->usage.probe_hits++;
	while (call->depth && call->returns[call->depth - 1].sp < record->sp)
		call->depth--;
	if (call->sp && record->sp > call->sp)
		finish(process, thread, record->time_ns);
}

void calls_find_unprobed(struct sampler_process *process, struct sampled_thread *thread,
			 const struct native_frames *frames, int64_t time_ns)
{
	struct open_call *call = &thread->call;

	for (size_t n = frames->count; n-- && !call->sp;) {
		const struct probed_function *function =
			probes_find(process->probes, frames->items[n].ip);

		if (!function || !frames->items[n].entry_sp || time_ns < process->probed_since_ns)
			continue;
		call->sp = frames->items[n].entry_sp;
		call->seen_ns = time_ns;
		call->event = start_event(process, thread, function, process->probed_since_ns);
		call->event.flags |= FLAG_CLIPPED;
	}
}

void calls_tick(struct sampler_process *process, struct sampled_thread *thread,
		const struct record *record, uint32_t stack, int64_t period_ns)
{
	struct open_call *call = &thread->call;

	if (call->seen_ns == (int64_t)record->time_ns)
		call->event.stack = stack;
	else if (has_left(call, record->sp, stack))
		leave(process, thread, record->time_ns, period_ns);
	else if (call->seen_ns)
		call->seen_ns = record->time_ns;
}

void calls_clip(struct sampler_process *process, struct sampled_thread *thread, int64_t time_ns)
{
	thread->call.event.flags |= FLAG_CLIPPED;
	finish(process, thread, time_ns);
}

void calls_clip_all(struct sampler_process *process, int64_t time_ns)
{
	vec_foreach(thread, &process->threads)
		calls_clip(process, thread, time_ns);
}

int64_t calls_oldest_open(const struct sampler_process *process, int64_t time_ns)
{
	if (process->probed_since_ns)
		vec_foreach(thread, &process->threads)
			if (thread->call.event.kind)
				time_ns = MIN(time_ns, thread->call.event.start_ns);
	return time_ns;
}

void calls_restore_returns(const struct sampled_thread *thread, struct native_stack *stack)
{
	for (uint32_t n = 0; n < thread->call.depth; n++) {
		uint64_t offset = thread->call.returns[n].sp - stack->start;

		if (offset < stack->size_bytes)
			stack->words[offset / 8] = thread->call.returns[n].address;
	}
}
