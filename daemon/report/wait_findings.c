// SPDX-License-Identifier: Apache-2.0
/* Findings about the lines that wait. */
#include "daemon/report/draft.h"

/* Shares of the steady time: a saving that is worth a change, and a wait that people will ask
 * about. */
#define WORTHWHILE 0.02
#define CONSPICUOUS 0.1

static const struct remedy {
	const char *reason, *kind, *advice;
} remedies[] = {
	{"scalar_read", "scalar_read",
	 "Keep the value on the GPU (add up loss.detach(), choose with torch.where), and read it once in many steps."},
	{"print", "scalar_read", "Print the tensor once in many steps, or not at all."},
	{"data_dependent_shape", "data_dependent_shape",
	 "The size of this result depends on the data, so the host must wait to learn its shape. Use a form with a fixed shape, such as torch.where or multiplying by the mask."},
	{"upload", "blocking_copy",
	 "Copy it from pinned memory with non_blocking=True, or if it never changes, make it on the GPU once."},
	{"download", "blocking_copy",
	 "Keep the result on the GPU and fetch many at once, or copy it to pinned memory with non_blocking=True and read it a step later."},
	{"synchronize", "explicit_sync",
	 "Remove the synchronize call. To time the GPU, record CUDA events and read them later."},
};

/* Waits inside training frameworks that one of their settings removes. */
static const struct {
	const char *file, *function, *source, *setting;
} settings[] = {
	/* The test of the loss is the only condition on a tensor in that loop, and spans several
	   lines. */
	{"transformers/trainer.py", NULL, "torch.isnan(tr_loss",
	 "logging_nan_inf_filter=False in TrainingArguments"},
	{"transformers/trainer.py", "_inner_training_loop", "if (",
	 "logging_nan_inf_filter=False in TrainingArguments"},
	{"transformers/trainer.py", "_maybe_log_save_evaluate", NULL,
	 "a larger logging_steps in TrainingArguments"},
	{"accelerate/utils/operations.py", "send_to_device", NULL,
	 "accelerator_config={\"non_blocking\": True} in TrainingArguments"},
	{"transformers/trainer.py", "_prepare_input", NULL,
	 "accelerator_config={\"non_blocking\": True} in TrainingArguments"},
	{"/callbacks/progress/", NULL, NULL,
	 "prog_bar=False in self.log(), or enable_progress_bar=False in the Trainer"},
	{"/logger_connector/result.py", "metrics", NULL,
	 "prog_bar=False in self.log(), or a larger log_every_n_steps in the Trainer"},
	{"/logger_connector/", "log_metrics", NULL, "a larger log_every_n_steps in the Trainer"},
	{"torch/amp/grad_scaler.py", "step", NULL,
	 "fused=True in the optimizer, or bfloat16, which needs no GradScaler"},
};

Gpusampd__Finding *finding_new(struct draft *draft, const char *kind, uint32_t frame,
			       int64_t saving_ns, bool is_upper_bound)
{
	Gpusampd__Finding *finding = APPEND(draft, draft->report, findings, finding);

	finding->kind = (char *)kind;
	SET_PLACE(draft, finding, frame);
	if (saving_ns >= 0)
		SET(finding, estimated_saving_ns, saving_ns);
	if (is_upper_bound)
		SET(finding, saving_is_upper_bound, true);
	return finding;
}

bool stack_passes_through(const struct draft *draft, uint32_t stack, const char *file,
			  const char *function)
{
	for (; stack; stack = draft->catalog->stacks.items[stack].parent) {
		const struct frame *frame = catalog_top(draft->catalog, stack);

		if (strstr(draft_text(draft, frame->file), file) &&
		    (!function || strstr(draft_text(draft, frame->function), function)))
			return true;
	}
	return false;
}

static const char *setting_for(struct draft *draft, const struct draft_line *line)
{
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		if (stack_passes_through(draft, line->waiting_stack, settings[i].file,
					 settings[i].function) &&
		    (!settings[i].source || (strstr(line->row->file, settings[i].file) &&
					     strstr(line->row->source ?: "", settings[i].source))))
			return settings[i].setting;
	return NULL;
}

static const struct remedy *remedy_for(const struct draft_line *line)
{
	for (size_t i = 0; i < ARRAY_SIZE(remedies); i++)
		if (line->row->wait_reason && !strcmp(remedies[i].reason, line->row->wait_reason))
			return &remedies[i];
	return NULL;
}

static char *describe_wait(struct draft *draft, const struct draft_line *line)
{
	const struct figures *main = figures_of(draft, line->waiting_stack);
	const char *purpose = "";

	if (!strcmp(line->row->wait_reason, "data_dependent_shape"))
		purpose = ", to learn a data-dependent shape";
	else if (main->reads && main->reads >= main->writes)
		purpose = draft_format(draft, ", to read %s",
				       units_size(main->read_bytes / main->reads).text);
	else if (main->writes)
		purpose = draft_format(draft, ", to upload %s",
				       units_size(main->written_bytes / main->writes).text);

	return draft_format(
		draft, "It waits for the GPU %lld time%s, %s in all (%s of the time)%s.",
		(long long)line->figures.waits, line->figures.waits == 1 ? "" : "s",
		units_time(line->figures.blocked_ns).text,
		units_share(line->figures.blocked_ns, line->row->thread_ns).text, purpose);
}

static char *describe_costliest_work(struct draft *draft)
{
	const struct draft_line *top[2] = {0};
	char *text = "";

	for (size_t i = 0; i < ARRAY_SIZE(top); i++) {
		vec_foreach(line, &draft->lines)
			if (line != top[0] && line->row->n_kernels &&
			    (!top[i] || line->figures.device_ns > top[i]->figures.device_ns))
				top[i] = line;
		if (top[i] && top[i]->figures.device_ns >= draft->total.device_ns / 20)
			text = draft_format(
				draft, "%s%s%s (%s of the GPU's work, most in %s)", text,
				text[0] ? " and " : ": ", draft_place_name(draft, top[i]->frame),
				units_share(top[i]->figures.device_ns, draft->total.device_ns).text,
				top[i]->row->kernels[0]->name);
	}
	return text;
}

static void add_harmless_wait(struct draft *draft, const struct draft_line *line,
			      const char *setting)
{
	const Gpusampd__WhatIf *what_if = line->row->if_removed;
	bool is_shape = !strcmp(line->row->wait_reason, "data_dependent_shape");
	Gpusampd__Finding *finding =
		finding_new(draft, is_shape ? "data_dependent_shape" : "harmless_wait", line->frame,
			    what_if->estimated_saving_ns, false);
	const Gpusampd__Place *to = what_if->moves_to;

	finding->evidence = draft_format(
		draft, "%s But the GPU is busy meanwhile, so removing the wait saves only %s%s%s.",
		describe_wait(draft, line),
		units_rough_share(what_if->estimated_saving_ns, draft->steady_process_ns).text,
		to ? ": it moves to " : "",
		to ? draft_keep(draft, report_place_name(to->file, to->line, to->function)) : "");
	finding->advice = draft_format(
		draft, "This line is not the cost. To go faster, make the GPU's work cheaper%s.",
		describe_costliest_work(draft));
	if (setting || is_shape)
		finding->advice =
			draft_format(draft, "%s The wait itself goes with %s.", finding->advice,
				     setting ?: "a fixed shape, as from torch.where");
}

static void add_costly_wait(struct draft *draft, const struct draft_line *line, const char *setting)
{
	const struct remedy *remedy = remedy_for(line);
	bool is_pageable = line->figures.pageable_ns > line->figures.blocked_ns / 2;
	int64_t saving_ns = line->row->if_removed->estimated_saving_ns;
	Gpusampd__Finding *finding = finding_new(
		draft, is_pageable ? "pageable_copy" : remedy->kind, line->frame, saving_ns, false);

	finding->evidence = draft_format(
		draft, "%s %s", describe_wait(draft, line),
		is_pageable
			? "The host's side is pageable, so the copy cannot run in the background."
			: "The host cannot work ahead, so the GPU runs dry after it.");
	finding->advice =
		setting ? draft_format(draft, "Use %s.", setting) : (char *)remedy->advice;
}

/* A copy that holds the GPU up is a loss even where the replay, which keeps the copy, finds none.
 */
static void add_exposed_copy(struct draft *draft, const struct draft_line *line)
{
	const struct figures *figures = &line->figures;
	int64_t lost_ns = MIN(figures->pageable_ns, draft->exposed_transfer_ns) +
			  figures->idle_ns[CAUSE(STAGING)];
	if (lost_ns < CONSPICUOUS * draft->steady_ns)
		return;

	Gpusampd__Finding *finding =
		finding_new(draft, "pageable_copy", line->frame, lost_ns, true);
	finding->evidence = draft_format(
		draft, "It copies %s to or from pageable memory, which takes %s of the GPU's time.",
		units_size(figures->pageable_bytes).text,
		units_share(figures->pageable_ns, draft->steady_ns).text);
	finding->advice =
		"Pin the host's side (pin_memory=True) and copy with non_blocking=True on a stream of its own, or keep the data on the GPU.";
}

static bool waits_for_known_work(const struct draft_line *line)
{
	int64_t known_ns = 0;

	rows_foreach(awaited, line->row, waited_for)
		known_ns += strcmp(awaited->kind, "unknown") ? awaited->blocked_ns : 0;
	return known_ns > line->figures.blocked_ns / 2;
}

static void examine_line(struct draft *draft, const struct draft_line *line,
			 bool waits_cost_together)
{
	const Gpusampd__WhatIf *what_if = line->row->if_removed;
	const char *setting = setting_for(draft, line);
	double steady_ns = draft->steady_process_ns;
	size_t before = draft->report->n_findings;

	/* The replay keeps a collective's length, which other ranks decide, so it cannot judge. */
	int64_t collective_ns = collective_wait_ns(draft, line);
	if (collective_ns > line->figures.blocked_ns / 4 &&
	    collective_ns >= WORTHWHILE * steady_ns) {
		add_collective_wait(draft, line);
		if (collective_ns > line->figures.blocked_ns / 2)
			return;
	}

	/* Beside a long wait, a small saving would confirm the belief that the line is the cost. */
	if (what_if && remedy_for(line) &&
	    what_if->estimated_saving_ns >=
		    MAX(WORTHWHILE * steady_ns, line->figures.blocked_ns / 16.0))
		add_costly_wait(draft, line, setting);
	else
		add_exposed_copy(draft, line);

	if (draft->report->n_findings == before && what_if && remedy_for(line) &&
	    !waits_cost_together && waits_for_known_work(line) &&
	    line->figures.blocked_ns >= (setting ? WORTHWHILE : CONSPICUOUS) * steady_ns)
		add_harmless_wait(draft, line, setting);
}

/* Removing one of several waits only moves its time to the next. */
static bool add_waits_together(struct draft *draft)
{
	const Gpusampd__WhatIf *all = draft->report->if_all_removed;
	const struct draft_line *most = NULL;
	int64_t single_ns = 0;
	size_t count = 0;

	vec_foreach(line, &draft->lines) {
		if (!line->row->if_removed)
			continue;
		count++;
		single_ns += line->row->if_removed->estimated_saving_ns;
		if (!most || line->figures.blocked_ns > most->figures.blocked_ns)
			most = line;
	}
	if (!all || count < 2 ||
	    all->estimated_saving_ns - single_ns < CONSPICUOUS * draft->steady_process_ns)
		return false;

	Gpusampd__Finding *finding =
		finding_new(draft, "several_waits", most->frame, all->estimated_saving_ns, false);
	finding->evidence = draft_format(
		draft,
		"%zu lines wait, this one longest. Removed one at a time, their savings add up to only %s.",
		count, units_share(single_ns, draft->steady_process_ns).text);
	finding->advice =
		"Remove all of the waits in a step together, so that the host can work ahead of the GPU.";
	return true;
}

static void add_allocator_churn(struct draft *draft)
{
	const struct draft_line *freeing = NULL;
	const struct figures *total = &draft->total;

	vec_foreach(line, &draft->lines)
		if (line->figures.frees > (freeing ? freeing->figures.frees : 2))
			freeing = line;
	if (!freeing || total->allocations < 3 ||
	    total->memory_ns + total->allocator_ns < WORTHWHILE * draft->steady_process_ns)
		return;

	const Gpusampd__WhatIf *what_if = freeing->row->if_removed;
	int64_t saving_ns =
		total->idle_ns[CAUSE(ALLOCATION)] + (what_if ? what_if->estimated_saving_ns : 0);
	Gpusampd__Finding *finding =
		finding_new(draft, "allocator_churn", freeing->frame, saving_ns, true);

	finding->evidence = draft_format(
		draft,
		"It gives memory back to the driver %lld times, waiting %s for the GPU, and %lld new allocations follow. Those calls take another %s.",
		(long long)freeing->figures.frees, units_time(freeing->figures.memory_ns).text,
		(long long)total->allocations, units_time(total->allocator_ns).text);
	finding->advice =
		"Do not call torch.cuda.empty_cache() in the loop. If you do not, memory is nearly full: use a smaller batch, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.";
}

void add_wait_findings(struct draft *draft)
{
	if (draft->steady_ns <= 0)
		return;

	bool waits_cost_together = add_waits_together(draft);
	vec_foreach(line, &draft->lines)
		if (line->frame)
			examine_line(draft, line, waits_cost_together);
	add_allocator_churn(draft);
}
