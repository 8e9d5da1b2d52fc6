/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/sampler/look.h"

#include <fcntl.h>

#include "daemon/base/clock.h"
#include "daemon/python/remote.h"
#include "daemon/sampler/waits.h"

/* How old the list of thread states may be, for a thread that seems to have no frames. */
#define RELIST_NS (50 * MILLISECOND)
#define WALK_ATTEMPTS 3

bool look_at_file(const struct sampler_process *process, pid_t tid, const char *name, char *text,
		  size_t room_bytes)
{
	AUTO_CLOSE int fd = target_open_proc(process->target, O_RDONLY, "task/%d/%s", tid, name);
	ssize_t size_bytes = fd < 0 ? -1 : read(fd, text, room_bytes - 1);

	text[MAX(size_bytes, 0)] = '\0';
	return size_bytes > 0;
}

static enum host_state state_by_letter(const struct sampler_process *process, pid_t tid)
{
	struct task task;

	if (tasks_read_one(process->target, tid, &task) || task.state == 'Z' || task.state == 'X')
		return HOST_EXITED;
	return task.state == 'R' ? HOST_CPU : task.state == 'D' ? HOST_IO : HOST_OFF_CPU;
}

enum host_state look_at_state(const struct sampler_process *process,
			      const struct sampled_thread *thread)
{
	char text[256], *next = text;

	/* "running", or the call's number and its arguments. */
	if (!look_at_file(process, thread->tid, "syscall", text, sizeof(text)))
		return state_by_letter(process, thread->tid);
	if (text[0] == 'r')
		return HOST_CPU;

	int64_t call = strtoll(next, &next, 10);
	uint64_t first = strtoull(next, &next, 16);
	uint64_t second = strtoull(next, &next, 16);

	if (call < 0)
		return state_by_letter(process, thread->tid);
	return wait_reason(&process->python, call, first, second);
}

/* The thread's PyThreadState as last listed, unless that has since gone to another thread. */
static uint64_t known_state(struct sampler_process *process, const struct sampled_thread *thread)
{
	uint64_t state = map_get(&process->thread_states, thread->inner_tid);

	python_reader_forget(process->reader);
	if (!state || python_thread_tid(process->reader, &process->python.layout, state) !=
			      (uint32_t)thread->inner_tid)
		return 0;
	return state;
}

static void relist(struct sampler_process *process, int64_t now_ns)
{
	process->listed_ns = now_ns;
	if (process->lost_python_ns)
		return;
	python_list_threads(process->reader, &process->python, &process->thread_states);
	if (!map_count(&process->thread_states))
		process_lose_python(process, now_ns);
}

/* A running thread may pop a frame under us, and the next walk then usually does better. */
static uint32_t walk(struct sampler_process *process, const struct sampled_thread *thread)
{
	struct python_frame frames[PYTHON_DEPTH_LIMIT];
	uint32_t stack = 0;

	process->unreadable_stacks += python_stacks_take_failures(process->stacks);
	for (int attempt = 0; attempt < WALK_ATTEMPTS; attempt++) {
		uint64_t state = known_state(process, thread);
		enum python_walk_end end;

		if (!state)
			return 0;
		python_reader_forget(process->reader);

		uint32_t depth = python_walk(&process->python.layout, process->reader, state,
					     frames, ARRAY_SIZE(frames), &end);

		stack = python_stacks_resolve(process->stacks, frames, depth,
					      end != PYTHON_WALK_WHOLE);
		if (!python_stacks_take_failures(process->stacks) && end != PYTHON_WALK_FAILED)
			return stack;
	}
	process->unreadable_stacks++;
	return stack;
}

uint32_t look_at_stack(struct sampler_process *process, const struct sampled_thread *thread)
{
	uint32_t stack = walk(process, thread);
	int64_t now_ns = monotonic_ns();

	if (stack || now_ns - process->listed_ns < RELIST_NS)
		return stack;
	relist(process, now_ns);
	return walk(process, thread);
}

bool look_is_collecting(struct sampler_process *process, const struct sampled_thread *thread)
{
	const struct python_interpreter *python = &process->python;
	uint64_t state = map_get(&process->thread_states, thread->inner_tid);
	uint64_t flag = python->main_interpreter + python->layout.interpreter_collecting;

	/* Without a GIL, nothing that we can read says which thread is the collector. */
	return state && !python->layout.free_threaded &&
	       (uint32_t)python_word(process->reader, flag) &&
	       python_word(process->reader, python->gil + python->layout.gil_holder) == state;
}
