/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/sampler/process.h"

#include <errno.h>

#include "daemon/base/clock.h"
#include "daemon/python/remote.h"

#define SEARCH_PAUSE_LIMIT_NS (5 * SECOND)

int process_open(const struct python_interpreter *python, struct catalog *catalog, uint32_t id,
		 struct sink *sink, struct sampler_process **ret_process, struct error *err)
{
	AUTO(process_free) struct sampler_process *process = xcalloc(1, sizeof(*process));
	int rc = target_open(python->pid, &process->target, err);

	rc = rc ?: target_check_memory(process->target, err);
	if (rc)
		return rc == -EPERM ? -EACCES : rc;
	process->python = *python;
	process->catalog = catalog;
	process->sink = sink;
	process->id = id;
	process->stacks = python_stacks_new(catalog, &python->layout, python->pid);
	process->reader = python_reader_new(python->pid);
	*ret_process = MOVE(process);
	return 0;
}

void process_free(struct sampler_process *process)
{
	if (!process)
		return;
	target_free(process->target);
	python_stacks_free(process->stacks);
	python_reader_free(process->reader);
	map_free(&process->thread_states);
	map_free(&process->thread_numbers);
	vec_free(&process->threads);
	free(process);
}

struct sampled_thread *process_find_thread(const struct sampler_process *process, pid_t tid)
{
	uint64_t number = map_get(&process->thread_numbers, tid);

	return number ? &process->threads.items[number - 1] : NULL;
}

struct sampled_thread *process_thread(struct sampler_process *process, pid_t tid,
				      const char name[16])
{
	struct sampled_thread *thread = process_find_thread(process, tid);

	if (!thread) {
		uint32_t id = catalog_thread(process->catalog, process->id, tid, NULL);

		if (!id || process->threads.count >= SAMPLER_THREAD_LIMIT)
			return NULL;
		vec_push(&process->threads,
			 (struct sampled_thread){.tid = tid, .id = id, .state = HOST_OFF_CPU});
		*map_at(&process->thread_numbers, tid) = process->threads.count;
		thread = vec_last(&process->threads);
	}
	if (name[0] && strncmp(thread->name, name, sizeof(thread->name) - 1) != 0) {
		memcpy(thread->name, name, sizeof(thread->name) - 1);
		catalog_thread(process->catalog, process->id, tid, thread->name);
	}
	return thread;
}

void process_end_thread(struct sampler_process *process, struct sampled_thread *thread,
			int64_t time_ns)
{
	pid_t tid = thread->tid;

	process_set_state(process, thread, MAX(time_ns, thread->since_ns), HOST_EXITED, 0);
	*thread = *vec_last(&process->threads);
	*map_at(&process->thread_numbers, thread->tid) = thread - process->threads.items + 1;
	map_remove(&process->thread_numbers, tid);
	process->threads.count--;
}

void process_set_state(struct sampler_process *process, struct sampled_thread *thread,
		       int64_t time_ns, enum host_state state, uint32_t stack)
{
	thread->state = state;
	thread->stack = stack;
	thread->since_ns = time_ns;
	sink_put(process->sink, &(struct event){.kind = EVENT_STATE,
						.type = state,
						.start_ns = time_ns,
						.owner = thread->id,
						.stack = stack});
}

void process_report_loss(struct sampler_process *process, int64_t time_ns, enum loss_type type,
			 uint64_t count)
{
	if (count)
		sink_put(process->sink, &(struct event){.kind = EVENT_LOSS,
							.type = type,
							.start_ns = time_ns,
							.owner = process->id,
							.amount = count});
}

void process_report_unreadable(struct sampler_process *process, int64_t time_ns)
{
	uint64_t count = process->unreadable_stacks + python_stacks_take_failures(process->stacks);

	process->unreadable_stacks = 0;
	process_report_loss(process, time_ns, LOSS_STACK, count);
}

void process_lose_python(struct sampler_process *process, int64_t time_ns)
{
	process->python.main_interpreter = 0;
	process->lost_python_ns = time_ns;
	process->lost_python_pause_ns = 10 * MILLISECOND;
	map_clear(&process->thread_states);
}

bool process_regain_python(struct sampler_process *process, int64_t time_ns)
{
	if (!process->lost_python_ns || time_ns < process->lost_python_ns)
		return false;
	if (!target_alive(process->target) ||
	    python_interpreter_find(process->python.pid, &process->python, NULL)) {
		process->lost_python_ns = time_ns + process->lost_python_pause_ns;
		process->lost_python_pause_ns =
			MIN(2 * process->lost_python_pause_ns, SEARCH_PAUSE_LIMIT_NS);
		return false;
	}
	process->lost_python_ns = 0;
	process->listed_ns = 0;
	process->unreadable_stacks += python_stacks_take_failures(process->stacks);
	python_stacks_free(process->stacks);
	process->stacks =
		python_stacks_new(process->catalog, &process->python.layout, process->python.pid);
	return true;
}
