/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/sampler/records.h"

#include "daemon/sampler/calls.h"
#include "daemon/sampler/look.h"
#include "daemon/sampler/operators.h"
#include "daemon/sampler/unwind.h"
#include "daemon/sampler/waits.h"

void records_take_stock(struct sampler_process *process, int64_t time_ns)
{
	struct tasks tasks = {0};

	tasks_read(process->target, &tasks);
	vec_foreach(task, &tasks) {
		struct sampled_thread *thread = process_thread(process, task->tid, task->name);

		if (thread)
			thread->inner_tid = task->inner_tid;
	}
	vec_free(&tasks);
	process->listed_ns = 0;
	for (size_t n = process->threads.count; n--;) {
		struct sampled_thread *thread = &process->threads.items[n];
		enum host_state state = look_at_state(process, thread);

		thread->call = (struct open_call){0}; /* its return may be what was lost */
		if (state == HOST_EXITED)
			process_end_thread(process, thread, time_ns);
		else if (time_ns >= thread->since_ns)
			process_set_state(process, thread, time_ns, state,
					  look_at_stack(process, thread));
	}
}

static uint32_t resolve(struct sampler_process *process, const struct record *record)
{
	process->unreadable_stacks += !!(record->flags & RECORD_UNREADABLE);
	return python_stacks_resolve(process->stacks, (const struct python_frame *)(record + 1),
				     record->depth,
				     record->flags & (RECORD_CUT | RECORD_UNREADABLE));
}

static uint32_t thread_stack(struct sampler_process *process, struct sampled_thread *thread,
			     const struct record *record)
{
	if (!(record->flags & RECORD_SAME_STACK))
		thread->sent_stack = resolve(process, record);
	else if (record->flags & RECORD_UNREADABLE)
		process->unreadable_stacks++;
	return thread->sent_stack;
}

/* A record from before the last stock-taking says nothing new. */
static void change_state(struct sampler_process *process, struct sampled_thread *thread,
			 const struct record *record, enum host_state state, uint32_t stack)
{
	if ((int64_t)record->time_ns >= thread->since_ns)
		process_set_state(process, thread, record->time_ns, state, stack);
}

static void on_native_stack(struct sampler_process *process, struct sampled_thread *thread,
			    const struct record *record)
{
	struct native_stack stack;
	struct native_frames frames;

	stack.ip = record->ip;
	stack.sp = record->sp;
	stack.frame_pointer = record->values[0];
	stack.start = record->sp & ~UINT64_C(4095);
	stack.size_bytes = MIN(record->values[1], NATIVE_STACK_BYTES);
	memcpy(stack.words, record + 1, stack.size_bytes);
	calls_restore_returns(thread, &stack);
	unwind(process->unwinder, &stack, process->python.code_start, process->python.code_end,
	       &frames);
	if (record->flags & RECORD_FIRST_PROBED)
		calls_find_unprobed(process, thread, &frames, record->time_ns);
	if (!process->operators)
		process->operators = operators_new(process->target);

	const char *name = operators_name(process->operators, process->unwinder, &frames);

	/* A stack that broke off before any operator may have had one further out. */
	if (name || frames.whole) {
		thread->operator_name = catalog_string(process->catalog, name);
		thread->unwound_ns = record->time_ns;
	}
}

static void on_tick(struct sampler_process *process, struct sampled_thread *thread,
		    const struct record *record, int64_t period_ns)
{
	struct event sample = {
		.kind = EVENT_SAMPLE,
		.type = HOST_CPU,
		.start_ns = record->time_ns,
		.amount = period_ns,
		.owner = thread->id,
		.stack = thread_stack(process, thread, record),
	};

	if (record->ip < process->python.code_start || record->ip >= process->python.code_end) {
		sample.flags |= FLAG_NATIVE;
		if (unwinder_in_driver(process->unwinder, record->ip))
			sample.flags |= FLAG_IN_DRIVER;
	}
	if (record->flags & RECORD_COLLECTING)
		sample.flags |= FLAG_COLLECTING;
	if (thread->unwound_ns == sample.start_ns) {
		sample.flags |= FLAG_UNWOUND;
		sample.name = thread->operator_name;
	}
	if (thread->state != HOST_CPU)
		change_state(process, thread, record, HOST_CPU, 0);
	calls_tick(process, thread, record, sample.stack, period_ns);
	sink_put(process->sink, &sample);
}

static void on_block(struct sampler_process *process, struct sampled_thread *thread,
		     const struct record *record)
{
	enum host_state state = wait_reason(&process->python, (int64_t)record->values[0],
					    record->values[1], record->values[2]);

	if (state == HOST_OFF_CPU && record->flags & RECORD_IO_WAIT)
		state = HOST_IO;
	change_state(process, thread, record, state, thread_stack(process, thread, record));
}

static bool is_whole(const struct record *record, size_t size_bytes)
{
	size_t following = record->kind == RECORD_NATIVE_STACK
				   ? NATIVE_STACK_BYTES
				   : record->depth * sizeof(struct python_frame);

	return size_bytes >= sizeof(*record) + following;
}

void records_handle(struct sampler_process *process, const struct record *record, size_t size_bytes,
		    int64_t period_ns)
{
	struct sampled_thread *thread = process_thread(process, record->tid, record->name);

	if (!thread || !is_whole(record, size_bytes)) {
		process_report_loss(process, record->time_ns, LOSS_SAMPLER, 1);
		return;
	}
	process->usage.ticks += record->kind == RECORD_TICK;
	process->usage.switches += record->kind == RECORD_BLOCK || record->kind == RECORD_PREEMPT;
	switch (record->kind) {
	case RECORD_TICK:
		on_tick(process, thread, record, period_ns);
		break;
	case RECORD_NATIVE_STACK:
		on_native_stack(process, thread, record);
		break;
	case RECORD_BLOCK:
		on_block(process, thread, record);
		break;
	case RECORD_PREEMPT:
		change_state(process, thread, record, HOST_RUN_QUEUE,
			     thread_stack(process, thread, record));
		break;
	case RECORD_WAKE:
		/* A thread can be woken before it has got as far as leaving the CPU. */
		if (thread->state != HOST_CPU && thread->state != HOST_RUN_QUEUE)
			change_state(process, thread, record, HOST_RUN_QUEUE, thread->stack);
		break;
	case RECORD_RUN:
		change_state(process, thread, record, HOST_CPU, 0);
		break;
	case RECORD_EXIT:
		calls_clip(process, thread, record->time_ns);
		process_end_thread(process, thread, record->time_ns);
		break;
	case RECORD_EXEC:
		process_lose_python(process, record->time_ns);
		operators_free(MOVE(process->operators));
		unwinder_forget(process->unwinder);
		break;
	case RECORD_ENTER:
		calls_enter(process, thread, record, resolve(process, record), period_ns);
		break;
	case RECORD_RETURN:
		calls_return(process, thread, record);
		break;
	default:
		break;
	}
}
