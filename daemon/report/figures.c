// SPDX-License-Identifier: Apache-2.0
/* Sums a summary's rows by stack, and writes such sums into a report's rows. */
#include "daemon/analysis/period.h"
#include "daemon/report/draft.h"

static const struct {
	const char *name, *words;
} causes[CAUSES] = {
	[CAUSE(OTHER)] = {"other", "host work that no sample fell in"},
	[CAUSE(LAUNCH_OVERHEAD)] = {"launch_overhead", "launch overhead"},
	[CAUSE(PYTHON)] = {"python", "Python code"},
	[CAUSE(CPU_OPERATOR)] = {"cpu_operator", "a CPU operator or other native code"},
	[CAUSE(DATA_LOADING)] = {"data_loading", "data loading"},
	[CAUSE(GIL)] = {"gil", "waiting for the GIL"},
	[CAUSE(GARBAGE_COLLECTION)] = {"garbage_collection", "garbage collection"},
	[CAUSE(IO)] = {"io", "I/O"},
	[CAUSE(RESTART)] = {"restart_after_sync", "restarting after a wait"},
	[CAUSE(START_UP)] = {"start_up", "start-up"},
	[CAUSE(COMPILATION)] = {"compilation", "compilation"},
	[CAUSE(ALLOCATION)] = {"allocation", "allocating and freeing memory"},
	[CAUSE(STAGING)] = {"pageable_copy", "staging pageable copies"},
	[CAUSE(LOCK)] = {"lock", "waiting for a lock or a queue"},
	[CAUSE(SLEEP)] = {"sleep", "sleeping"},
	[CAUSE(RUN_QUEUE)] = {"run_queue", "waiting for a CPU"},
	[CAUSE(PROMPT)] = {"prompt", "waiting at the prompt"},
};

const char *figures_cause_name(size_t cause)
{
	return causes[cause].name;
}

const char *report_cause_in_words(const char *name)
{
	for (size_t cause = 0; cause < CAUSES; cause++)
		if (strcmp(causes[cause].name, name) == 0)
			return causes[cause].words;
	return name;
}

/*
 * A line that launches kernels and copies nothing has its tensors on the GPU, so its native code
 * only prepares launches. An optimizer is the exception when some of its parameters are on the CPU.
 */
static bool works_on_gpu(const struct draft *draft, uint32_t stack)
{
	struct meaning meaning = border_meaning(draft->border, stack);

	return map_get(&draft->launches_kernels, meaning.line) &&
	       !map_get(&draft->crosses_bus, meaning.line) &&
	       !(meaning.optimizer && draft->gradients_cross_bus);
}

uint32_t figures_cause_of(const struct draft *draft, const Gpusampd__IdleTime *idle)
{
	if (idle->last_ns < draft->start_up_until_ns && idle->cause != CAUSE(COMPILATION) &&
	    idle->cause != CAUSE(PROMPT))
		return CAUSE(START_UP);
	if (idle->cause == CAUSE(CPU_OPERATOR) && works_on_gpu(draft, idle->stack))
		return CAUSE(LAUNCH_OVERHEAD);
	return idle->cause;
}

void figures_add(struct figures *to, const struct figures *from)
{
	for (size_t i = 0; i < sizeof(*to) / sizeof(int64_t); i++)
		((int64_t *)to)[i] += ((const int64_t *)from)[i];
}

static struct figures *figures_at(struct draft *draft, uint32_t stack)
{
	uint64_t *number = map_at(&draft->figure_numbers, stack);

	if (!*number) {
		vec_push(&draft->stacks, stack);
		*number = draft->stacks.count;
	}
	return vec_at(&draft->figures, *number - 1);
}

const struct figures *figures_of(const struct draft *draft, uint32_t stack)
{
	static const struct figures none;
	uint64_t number = map_get(&draft->figure_numbers, stack);

	return number ? &draft->figures.items[number - 1] : &none;
}

struct figures figures_below(const struct draft *draft, uint32_t outer)
{
	uint32_t depth = draft->catalog->stacks.items[outer].depth;
	struct figures sum = {0};

	vec_foreach(stack, &draft->stacks)
		if (stack_cut(draft->catalog, *stack, depth) == outer)
			figures_add(&sum, figures_of(draft, *stack));
	return sum;
}

static void collect_host(struct draft *draft, const Gpusampd__StackTime *row)
{
	uint8_t inside = border_meaning(draft->border, row->stack).inside;
	struct figures figures = {
		.waits = row->waits,
		.blocked_ns = stack_blocked_ns(row),
		.sync_ns = row->sync_ns,
		.copy_ns = row->copy_ns,
		.queue_full_ns = row->queue_full_ns,
		.memory_ns = row->memory_ns,
		.transfer_ns = row->transfer_ns,
		.round_trip_ns = row->round_trip_ns,
		.reads = row->reads,
		.read_bytes = row->read_bytes,
		.writes = row->writes,
		.written_bytes = row->written_bytes,
		.cuda_call_ns = row->cuda_call_ns,
		.allocations = row->allocations,
		.frees = row->frees,
		.allocator_ns = row->allocator_ns,
		.samples = row->samples,
		.cpu_ns = row->cpu_ns,
		.off_cpu_ns = stack_off_cpu_ns(row),
		.host_ns = row->undetermined_ns,
		.wall_ns = stack_wall_ns(row),
		.gil_ns = row->gil_ns,
		.lock_ns = row->lock_ns,
		.io_ns = row->io_ns,
		.sleep_ns = row->sleep_ns,
		.run_queue_ns = row->run_queue_ns,
		.compilations = row->compilations,
		.compiler_ns = inside & INSIDE_COMPILER ? stack_wall_ns(row) : 0,
		.loader_ns = inside & INSIDE_LOADER ? stack_wall_ns(row) : 0,
	};

	figures_add(figures_at(draft, row->stack), &figures);
}

/* The kernels behind nonzero, masked_select, unique, bincount and repeat_interleave. */
static bool sizes_result_by_data(const char *kernel)
{
	static const char *const marks[] = {"DeviceSelect",    "DeviceCompact",	     "NonZeroOp",
					    "nonzero",	       "masked_select",	     "nique",
					    "kernelHistogram", "compute_cuda_kernel"};

	for (size_t i = 0; i < ARRAY_SIZE(marks); i++)
		if (strstr(kernel, marks[i]))
			return true;
	return false;
}

static void collect_work(struct draft *draft, const Gpusampd__KernelTime *row)
{
	struct figures *figures = figures_at(draft, row->stack);
	struct meaning meaning = border_meaning(draft->border, row->stack);

	/* Single values cross the bus for reads and for constants, wherever the tensors are. */
	if ((int)row->type == OPERATION_KERNEL) {
		*map_at(&draft->launches_kernels, meaning.line) = true;
	} else if ((int)row->type <= OPERATION_DOWNLOAD &&
		   row->bytes > SCALAR_BYTES * row->launches) {
		*map_at(&draft->crosses_bus, meaning.line) = true;
		draft->gradients_cross_bus |= meaning.backward != 0;
	}

	figures->launches += row->launches;
	figures->device_ns += row->device_ns;
	figures->pageable_bytes += row->pageable_bytes;
	figures->pageable_ns += row->pageable_bytes ? row->device_ns : 0;
	if ((int)row->type == OPERATION_UPLOAD) {
		figures->uploads += row->launches;
		figures->upload_bytes += row->bytes;
	} else if ((int)row->type == OPERATION_DOWNLOAD) {
		figures->downloads += row->launches;
		figures->download_bytes += row->bytes;
	} else if (sizes_result_by_data(draft_text(draft, row->kernel))) {
		figures->shape_kernels += row->launches;
	}
}

void figures_collect(struct draft *draft)
{
	/* Native threads that sleep or compute belong to no line. */
	rows_foreach(row, draft->sum, stacks) {
		Gpusampd__StackTime in_calls = *row;

		in_calls.samples = in_calls.cpu_ns = in_calls.undetermined_ns = 0;
		in_calls.gil_ns = in_calls.lock_ns = in_calls.io_ns = in_calls.sleep_ns = 0;
		in_calls.run_queue_ns = in_calls.other_off_cpu_ns = 0;
		collect_host(draft, row->stack ? row : &in_calls);
	}
	rows_foreach(row, draft->sum, kernels)
		collect_work(draft, row);
	rows_foreach(row, draft->sum, blames)
		if (row->kind == GPUSAMPD__BLAME__KIND__LAUNCHED)
			figures_at(draft, row->launch_stack)->caused_blocked_ns += row->blocked_ns;
	rows_foreach(row, draft->sum, idles) {
		struct figures *figures = figures_at(draft, row->stack);

		figures->caused_idle_ns += row->idle_ns;
		figures->idle_ns[figures_cause_of(draft, row)] += row->idle_ns;
	}
	vec_foreach(figures, &draft->figures)
		figures_add(&draft->total, figures);
}

static void write_waits(struct draft *draft, const struct figures *figures, Gpusampd__Line *row)
{
	Gpusampd__BlockedByKind *kinds = NEW(draft, row->blocked_by_kind, blocked_by_kind);

	SET(row, waits, figures->waits);
	SET(row, blocked_ns, figures->blocked_ns);
	SET(kinds, sync, figures->sync_ns);
	SET(kinds, copy, figures->copy_ns);
	if (!draft->knows_device)
		return;

	SET(kinds, queue_full, figures->queue_full_ns);
	SET(kinds, memory, figures->memory_ns);
	if (!figures->blocked_ns)
		return;

	Gpusampd__WaitParts *parts = NEW(draft, row->wait_parts, wait_parts);
	SET(parts, earlier_work_ns,
	    MAX(0, figures->blocked_ns - figures->transfer_ns - figures->round_trip_ns));
	SET(parts, transfer_ns, figures->transfer_ns);
	SET(parts, round_trip_ns, figures->round_trip_ns);
	SET(parts, read_bytes, figures->read_bytes);
	SET(parts, written_bytes, figures->written_bytes);
}

static void write_cpu(struct draft *draft, const struct figures *figures, Gpusampd__Line *row)
{
	SET(row, cpu_ns, figures->cpu_ns);
	SET(row, off_cpu_ns, figures->off_cpu_ns);
	SET(row, samples, figures->samples);
	ADD_SHARE(draft, row, off_cpu_reasons, "gil", figures->gil_ns);
	ADD_SHARE(draft, row, off_cpu_reasons, "lock", figures->lock_ns);
	ADD_SHARE(draft, row, off_cpu_reasons, "io", figures->io_ns);
	ADD_SHARE(draft, row, off_cpu_reasons, "sleep", figures->sleep_ns);
	ADD_SHARE(draft, row, off_cpu_reasons, "run_queue", figures->run_queue_ns);
	SORT_BY(row, off_cpu_reasons, ns);
}

void figures_write(struct draft *draft, const struct figures *figures, Gpusampd__Line *row)
{
	if (draft->knows_waits)
		write_waits(draft, figures, row);
	if (draft->knows_cpu)
		write_cpu(draft, figures, row);
	if (draft->is_trace || figures->host_ns)
		SET(row, host_ns, figures->host_ns);
	if (!draft->knows_device)
		return;

	SET(row, launches, figures->launches);
	SET(row, device_ns, figures->device_ns);
	SET(row, caused_blocked_ns, figures->caused_blocked_ns);
	SET(row, caused_idle_ns, figures->caused_idle_ns);
	SET(row, cuda_call_ns, figures->cuda_call_ns);
	for (size_t cause = 0; cause < CAUSES; cause++)
		ADD_SHARE(draft, row, idle_causes, causes[cause].name, figures->idle_ns[cause]);
	SORT_BY(row, idle_causes, ns);
}
