// SPDX-License-Identifier: Apache-2.0
/* The report's level, and its processes and threads. */
#include "daemon/report/draft.h"

/* A process has the lowest level at which it saw CUDA. Before CUDA starts, cpu-only loses nothing.
 */
static bool speaks_for(const Gpusampd__ProcessTime *row, const Gpusampd__ProcessTime *chosen)
{
	if (!chosen || row->level == chosen->level)
		return true;
	if ((int)row->level == LEVEL_CPU_ONLY || (int)chosen->level == LEVEL_CPU_ONLY)
		return (int)chosen->level == LEVEL_CPU_ONLY;
	return row->level < chosen->level;
}

static const Gpusampd__ProcessTime *level_row(const struct draft *draft)
{
	const Gpusampd__ProcessTime *chosen = NULL;

	rows_foreach(row, draft->sum, processes)
		if (speaks_for(row, chosen))
			chosen = row;
	return chosen;
}

void add_level(struct draft *draft)
{
	const Gpusampd__ProcessTime *chosen = level_row(draft);

	draft->report->level = (char *)level_name(chosen ? (int)chosen->level : LEVEL_CPU_ONLY);
	draft->report->level_reason =
		chosen ? draft_text(draft, chosen->reason) : "nothing was recorded";
	rows_foreach(row, draft->sum, processes) {
		draft->knows_waits |= (int)row->level >= LEVEL_NO_INJECT;
		draft->knows_device |= (int)row->level >= LEVEL_TRACE;
		draft->is_trace |= (int)row->level == LEVEL_TRACE;
		draft->process_ns += row->covered_ns;
	}
	rows_foreach(row, draft->sum, threads)
		draft->knows_cpu |= row->cpu_ns || row->off_cpu_ns;
}

static char *text_if_any(const struct draft *draft, uint32_t string)
{
	return string ? draft_text(draft, string) : NULL;
}

static Gpusampd__ProcessReport *add_process(struct draft *draft, const Gpusampd__ProcessTime *level)
{
	const struct process *process = &draft->catalog->processes.items[level->process];
	Gpusampd__ProcessReport *row = APPEND(draft, draft->report, processes, process_report);

	SET(row, pid, process->pid);
	if (process->rank >= 0)
		SET(row, rank, process->rank);
	row->hostname = text_if_any(draft, process->hostname);
	row->program = draft_text(draft, process->program);
	row->user = text_if_any(draft, process->user);
	row->job = text_if_any(draft, process->job);
	row->container = text_if_any(draft, process->container);
	row->python = text_if_any(draft, process->python);
	row->level = (char *)level_name((int)level->level);
	row->level_reason = draft_text(draft, level->reason);
	row->has_covered_ns = true;
	row->has_blocked_ns = (int)level->level >= LEVEL_NO_INJECT;
	return row;
}

static void add_thread(struct draft *draft, Gpusampd__ProcessReport *process,
		       const Gpusampd__ThreadTime *time)
{
	const struct thread *thread = &draft->catalog->threads.items[time->thread];

	process->blocked_ns += time->blocked_ns;
	/* All that it did stands in its caller's row. */
	if (time->lent_ns && !time->blocked_ns && !time->cuda_call_ns && !time->cpu_ns)
		return;

	Gpusampd__ThreadReport *row = APPEND(draft, process, threads, thread_report);
	SET(row, tid, thread->tid);
	row->name = draft_text(draft, thread->name);
	if (process->has_blocked_ns)
		SET(row, blocked_ns, time->blocked_ns);
	if (draft->knows_device || time->cuda_call_ns)
		SET(row, cuda_call_ns, time->cuda_call_ns);
	if (draft->knows_cpu) {
		SET(row, cpu_ns, time->cpu_ns);
		SET(row, off_cpu_ns, time->off_cpu_ns);
	}
	if (time->undetermined_ns)
		SET(row, host_ns, time->undetermined_ns);
	if (time->lent_ns)
		SET(row, lent_ns, time->lent_ns);
}

/* The threads that use the GPU, or with no such thread, those that run Python. */
static int64_t concerned_thread_ns(const struct draft *draft)
{
	struct map uses_gpu = {0}, runs_python = {0};
	int64_t total_ns = 0;

	rows_foreach(row, draft->sum, stacks) {
		if (row->waits)
			*map_at(&uses_gpu, row->thread) = true;
		if (row->stack && row->cpu_ns)
			*map_at(&runs_python, row->thread) = true;
	}
	rows_foreach(row, draft->sum, kernels)
		if (row->thread)
			*map_at(&uses_gpu, row->thread) = true;
	rows_foreach(row, draft->sum, threads)
		if (map_get(map_count(&uses_gpu) ? &uses_gpu : &runs_python, row->thread) &&
		    (row->blocked_ns || !draft->catalog->threads.items[row->thread].autograd))
			total_ns += thread_wall_ns(row);
	map_free(&uses_gpu);
	map_free(&runs_python);
	return total_ns;
}

void add_processes(struct draft *draft)
{
	Gpusampd__Report *report = draft->report;
	AUTO_FREE const Gpusampd__ProcessTime **levels =
		xcalloc(draft->catalog->processes.count, sizeof(*levels));
	struct map numbers = {0};

	rows_foreach(time, draft->sum, processes)
		if (speaks_for(time, levels[time->process]))
			levels[time->process] = time;
	report->has_covered_ns = true;
	rows_foreach(time, draft->sum, processes) {
		uint64_t *number = map_at(&numbers, time->process);

		if (!*number) {
			add_process(draft, levels[time->process]);
			*number = report->n_processes;
		}
		report->processes[*number - 1]->covered_ns += time->covered_ns;
		report->covered_ns =
			MAX(report->covered_ns, report->processes[*number - 1]->covered_ns);
	}
	rows_foreach(time, draft->sum, threads) {
		uint64_t number =
			map_get(&numbers, draft->catalog->threads.items[time->thread].process);

		if (number)
			add_thread(draft, report->processes[number - 1], time);
	}
	rows_foreach(process, report, processes) {
		SORT_BY(process, threads, cpu_ns);
		SORT_BY(process, threads, blocked_ns);
	}
	SET(report, thread_ns, concerned_thread_ns(draft));
	map_free(&numbers);
}
