// SPDX-License-Identifier: Apache-2.0
/* Findings about what the host does while the GPU idles. Their savings are upper bounds. */
#include "daemon/report/draft.h"

/* The share of the steady time from which a cause is a finding. */
#define NOTABLE 0.1
/* Kernels that are shorter on average cost less than the Python and the call that launch them. */
#define TINY_KERNEL_NS (50 * MICROSECOND)
#define RECOMPILATIONS 3

static bool is_notable(const struct draft *draft, int64_t ns)
{
	return ns > 0 && ns >= NOTABLE * draft->steady_ns;
}

static struct label share(const struct draft *draft, int64_t ns)
{
	return units_share(ns, draft->steady_ns);
}

static const struct draft_line *worst_line(const struct draft *draft, size_t cause)
{
	const struct draft_line *worst = NULL;

	vec_foreach(line, &draft->lines)
		if (line->frame &&
		    line->figures.idle_ns[cause] > (worst ? worst->figures.idle_ns[cause] : 0))
			worst = line;
	return worst;
}

static void add_tiny_kernels(struct draft *draft)
{
	const struct draft_line *line = worst_line(draft, CAUSE(LAUNCH_OVERHEAD));
	int64_t idle_ns = draft->idle_ns[CAUSE(LAUNCH_OVERHEAD)];
	int64_t mean_ns = draft->total.device_ns / MAX(draft->total.launches, 1);
	if (!line || !is_notable(draft, idle_ns))
		return;

	int64_t own_ns = line->figures.idle_ns[CAUSE(LAUNCH_OVERHEAD)];
	bool is_one_line = own_ns * 4 > idle_ns * 3 || mean_ns > TINY_KERNEL_NS;
	if (is_one_line && !is_notable(draft, own_ns))
		return;

	Gpusampd__Finding *finding = finding_new(draft, "tiny_kernels", line->frame,
						 is_one_line ? own_ns : idle_ns, true);
	if (is_one_line) {
		finding->evidence = draft_format(
			draft,
			"Host overhead on this line leaves the GPU idle %s of the time: it launches %lld operations that run for %s each.",
			share(draft, own_ns).text, (long long)line->figures.launches,
			units_time(line->figures.device_ns / MAX(line->figures.launches, 1)).text);
		finding->advice =
			"Give it fewer, larger tensors, use a foreach or fused form, or capture it with torch.compile or a CUDA graph.";
		return;
	}
	finding->evidence = draft_format(
		draft,
		"The operations do run on the GPU, but for only %s each, and launching all %lld leaves it idle %s of the time. This line has %s of that.",
		units_time(mean_ns).text, (long long)draft->total.launches,
		share(draft, idle_ns).text, units_share(own_ns, idle_ns).text);
	finding->advice =
		"Give each kernel more work: raise the batch size, or fuse operations with torch.compile or a CUDA graph. Work this small may be faster on the CPU.";
}

/* The upload that hands a CPU layer's output on: backward() downloads a gradient of its size. */
static uint32_t find_handover(struct draft *draft)
{
	int64_t gradient_bytes = 0, best_score = 0;
	uint32_t best = 0;

	vec_foreach(stack, &draft->stacks) {
		const struct figures *figures = figures_of(draft, *stack);

		if (border_meaning(draft->border, *stack).backward && figures->downloads)
			gradient_bytes =
				MAX(gradient_bytes, figures->download_bytes / figures->downloads);
	}
	vec_foreach(stack, &draft->stacks) {
		const struct figures *figures = figures_of(draft, *stack);
		if (figures->uploads < 2 || border_meaning(draft->border, *stack).backward)
			continue;

		bool matches = figures->upload_bytes / figures->uploads == gradient_bytes;
		bool is_in_model = stack_passes_through(draft, *stack, "torch/nn/modules/module.py",
							"_call_impl");
		int64_t score = matches || is_in_model || gradient_bytes > 64
					? figures->upload_bytes << 2 * matches
					: 0;
		if (score > best_score) {
			best_score = score;
			best = *stack;
		}
	}
	return best;
}

static void add_cpu_work(struct draft *draft)
{
	const struct draft_line *line = worst_line(draft, CAUSE(CPU_OPERATOR));
	int64_t idle_ns = draft->idle_ns[CAUSE(CPU_OPERATOR)];
	if (!line || !is_notable(draft, idle_ns))
		return;

	const char *what = line->row->n_operators ? line->row->operators[0]->name : "native code";
	int64_t own_ns = line->figures.idle_ns[CAUSE(CPU_OPERATOR)];
	uint32_t frame = line->frame, handover = find_handover(draft);
	if (!handover && !is_notable(draft, own_ns))
		return;

	if (!handover) {
		Gpusampd__Finding *finding =
			finding_new(draft, "cpu_operator", frame, own_ns, true);

		finding->evidence = draft_format(
			draft, "It runs %s on the CPU, with the GPU idle, for %s of the time.",
			what, share(draft, own_ns).text);
		finding->advice =
			"Move its tensors to the GPU, or do this work in DataLoader workers or once before the loop.";
		return;
	}

	const struct figures *upload = figures_of(draft, handover);
	Gpusampd__Finding *finding = finding_new(
		draft, "model_on_cpu", border_meaning(draft->border, handover).line, idle_ns, true);
	finding->evidence = draft_format(
		draft,
		"Part of the model is on the CPU: this line uploads its output, %s each time, and %s come back in all. CPU operators leave the GPU idle %s of the time, most in %s at %s.",
		units_size(upload->upload_bytes / upload->uploads).text,
		units_size(draft->total.download_bytes).text, share(draft, idle_ns).text, what,
		draft_place_name(draft, frame));
	finding->advice =
		"Move that layer to the GPU with the rest of the model, and upload its input. If it is an embedding too large for that, give it sparse=True.";
}

/* The line that asks the loader for a batch, which is outside any Dataset's own code. */
static uint32_t loop_line(struct draft *draft, uint32_t stack)
{
	uint32_t outside = stack;

	while (outside && border_meaning(draft->border, outside).inside & INSIDE_LOADER)
		outside = draft->catalog->stacks.items[outside].parent;
	return border_meaning(draft->border, outside ?: stack).line;
}

static void add_starved_loader(struct draft *draft)
{
	struct map line_ns = {0};
	uint32_t worst = 0;
	int64_t idle_ns = 0, worker_ns = 0;

	vec_foreach(stack, &draft->stacks) {
		int64_t ns = figures_of(draft, *stack)->idle_ns[CAUSE(DATA_LOADING)];
		if (!ns)
			continue;

		uint32_t frame = loop_line(draft, *stack);
		ns = *map_at(&line_ns, frame) += ns;
		if (ns > idle_ns) {
			idle_ns = ns;
			worst = frame;
		}
	}
	map_free(&line_ns);
	if (!is_notable(draft, idle_ns))
		return;

	vec_foreach(stack, &draft->stacks) {
		int64_t ns = figures_of(draft, *stack)->idle_ns[CAUSE(DATA_LOADING)];

		if (ns && loop_line(draft, *stack) == worst &&
		    !stack_passes_through(draft, *stack, "torch/utils/data/_utils/fetch.py",
					  NULL) &&
		    !stack_passes_through(draft, *stack, "", "_SingleProcessDataLoaderIter"))
			worker_ns += ns;
	}

	bool has_workers = worker_ns * 2 > idle_ns;
	Gpusampd__Finding *finding = finding_new(draft, "starved_loader", worst, idle_ns, true);
	finding->evidence = draft_format(draft, "The GPU idles %s of the time while this line %s.",
					 share(draft, idle_ns).text,
					 has_workers ? "waits for the DataLoader's workers"
						     : "loads data in the main process");
	finding->advice =
		has_workers
			? "If the wait is at the start of each epoch, set persistent_workers=True. Otherwise raise num_workers, or make each sample cheaper to load."
			: "Give the DataLoader workers (num_workers), with pin_memory=True.";
}

static void add_other_causes(struct draft *draft)
{
	static const struct {
		size_t cause;
		const char *kind;
		char *advice;
	} others[] = {
		{CAUSE(PYTHON), "python_overhead",
		 "Vectorise this code, move it to DataLoader workers, or queue GPU work before it and wait for none."},
		{CAUSE(GIL), "gil_contention",
		 "Another thread holds the GIL. Move its work to a process, or to code that releases the GIL."},
		{CAUSE(GARBAGE_COLLECTION), "garbage_collection",
		 "Call gc.freeze() after set-up, and collect by hand once in many steps."},
		{CAUSE(IO), "blocking_io", "Do this I/O less often, or in a background thread."},
		{CAUSE(LOCK), "lock_wait",
		 "Make whatever it waits for run ahead, with a longer queue or more workers."},
		{CAUSE(SLEEP), "sleep", "Remove the sleep, or queue GPU work before it."},
		{CAUSE(RUN_QUEUE), "cpu_contention",
		 "The job has too few CPUs. Give it more, or lower num_workers and OMP_NUM_THREADS."},
	};

	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		size_t cause = others[i].cause;
		const struct draft_line *line = worst_line(draft, cause);
		if (!line || !is_notable(draft, draft->idle_ns[cause]))
			continue;

		Gpusampd__Finding *finding = finding_new(draft, others[i].kind, line->frame,
							 draft->idle_ns[cause], true);
		finding->evidence = draft_format(
			draft,
			"The GPU idles %s of the time because of %s. This line has %s of that.",
			share(draft, draft->idle_ns[cause]).text,
			report_cause_in_words(figures_cause_name(cause)),
			units_share(line->figures.idle_ns[cause], draft->total.idle_ns[cause])
				.text);
		finding->advice = others[i].advice;
	}
}

static void add_periodic_call(struct draft *draft)
{
	AUTO(tally_free) struct tally *slow = tally_new();
	const Gpusampd__StepTime *worst = NULL;

	rows_foreach(row, draft->sum, steps) {
		struct meaning meaning = border_meaning(draft->border, row->slow_stack);
		if (!meaning.line ||
		    meaning.inside & (INSIDE_LOADER | INSIDE_COMPILER | INSIDE_IMPORT))
			continue;

		/* Another rank makes such steps slow. */
		const struct draft_line *line = figures_of(draft, row->slow_stack)->blocked_ns
							? line_of(draft, row->slow_stack)
							: NULL;
		if (line && collective_wait_ns(draft, line) > line->figures.wall_ns / 2)
			continue;

		Gpusampd__StepTime *sum = tally_row(slow, steps, 0, 0, 0, meaning.line_stack);
		sum->count += row->count;
		sum->excess_ns += row->excess_ns;
		if (!worst || sum->excess_ns > worst->excess_ns)
			worst = sum;
	}
	if (!worst || !draft->report->steps ||
	    worst->excess_ns < NOTABLE * draft->steady_process_ns)
		return;

	/* A line that every step runs has more time than the slow steps' excess. */
	struct figures below = figures_below(draft, worst->slow_stack);
	if (worst->count < 2 && worst->excess_ns < 3 * NOTABLE * draft->steady_process_ns)
		return;
	if (below.wall_ns > 2 * worst->excess_ns && below.wall_ns > 0.9 * draft->steady_process_ns)
		return;

	Gpusampd__Finding *finding = finding_new(
		draft, "periodic_call", border_meaning(draft->border, worst->slow_stack).line,
		MIN(worst->excess_ns, below.wall_ns), true);
	finding->evidence = draft_format(
		draft,
		"It makes %lld of %lld steps slow, and %s of all the time is spent under it: %s of that waiting for the GPU, and %s loading data.",
		(long long)worst->count, (long long)draft->report->steps->count,
		units_share(below.wall_ns, draft->steady_process_ns).text,
		units_share(below.blocked_ns, below.wall_ns).text,
		units_share(below.loader_ns, below.wall_ns).text);
	finding->advice = "Call it less often, or on less data.";
}

static void add_recompilation(struct draft *draft)
{
	vec_foreach(line, &draft->lines) {
		const struct figures *figures = &line->figures;
		if (figures->compilations < RECOMPILATIONS ||
		    figures->compiler_ns < NOTABLE * draft->process_ns)
			continue;

		Gpusampd__Finding *finding = finding_new(draft, "recompilation", line->frame,
							 figures->compiler_ns, true);
		finding->evidence = draft_format(
			draft, "It goes into torch.compile's compiler %lld times, for %s in all.",
			(long long)figures->compilations, units_time(figures->compiler_ns).text);
		finding->advice =
			"TORCH_LOGS=recompiles names what changes. Pad inputs to a few shapes or pass dynamic=True, and pass changing numbers as tensors.";
	}
}

void add_idle_findings(struct draft *draft)
{
	add_recompilation(draft);
	add_periodic_call(draft);
	if (draft->steady_ns <= 0)
		return;

	add_tiny_kernels(draft);
	add_cpu_work(draft);
	add_starved_loader(draft);
	add_other_causes(draft);
}
