// SPDX-License-Identifier: Apache-2.0
#include "daemon/report/draft.h"

#define JSON_SCHEMA 1

static char *format_time(struct draft *draft, int64_t unix_ns)
{
	time_t seconds = unix_ns / SECOND;
	struct tm parts;
	char text[32];

	strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
	return draft_format(draft, "%s.%09lldZ", text, (long long)(unix_ns % SECOND));
}

static void add_losses(struct draft *draft)
{
	static const struct {
		char *kind;
		const char *words;
		bool is_kept;
	} losses[LOSS_TYPES] = {
		[LOSS_AGENT] = {"agent", "Records lost because the agent's ring was full", false},
		[LOSS_CUPTI] = {"cupti", "Records dropped by CUPTI", false},
		[LOSS_SAMPLER] = {"sampler", "Samples lost because the sampler's ring was full",
				  false},
		[LOSS_STACK] = {"stack", "Python stacks that could not be read", true},
		[LOSS_UNTIMED] = {"untimed",
				  "Device operations left out for want of a usable timing", false},
		[LOSS_SKEWED] =
			{"skewed",
			 "Device operations that were moved because they began before their launch",
			 true},
		[LOSS_LATE] = {"late", "Records that came too late to be counted in full", false},
		[LOSS_READER] = {"reader", "Records skipped because this reader was too slow",
				 false},
		[LOSS_INVALID] = {"invalid", "Records left out because they made no sense", false},
	};
	int64_t counts[LOSS_TYPES] = {0};

	rows_foreach(row, draft->sum, losses)
		counts[row->type] += row->count;
	draft->report->has_lost_records = true;
	for (size_t type = 0; type < LOSS_TYPES; type++) {
		if (!counts[type])
			continue;

		Gpusampd__Count *count = APPEND(draft, draft->report, losses, count);
		count->kind = losses[type].kind;
		SET(count, count, counts[type]);
		draft->report->lost_records += losses[type].is_kept ? 0 : counts[type];
		draft_note(draft, draft_format(draft, "%s: %lld.", losses[type].words,
					       (long long)counts[type]));
	}
}

static void add_totals(struct draft *draft)
{
	Gpusampd__Report *report = draft->report;
	Gpusampd__Line total = GPUSAMPD__LINE__INIT;

	SET(report, schema, JSON_SCHEMA);
	report->start_time = format_time(draft, draft->sum->start_ns);
	SET(report, duration_ns, draft->sum->end_ns - draft->sum->start_ns);
	figures_write(draft, &draft->total, &total);
	report->blocked_by_kind = total.blocked_by_kind;
	if (total.has_blocked_ns) {
		SET(report, blocked_ns, total.blocked_ns);
		SET(report, waits, total.waits);
	}
	if (draft->knows_waits && !draft->knows_device && draft->total.copy_ns)
		draft_note(
			draft,
			"At this level every copy between host and device counts as blocked, which is an upper bound.");
}

/* Polling cannot see the driver, so the session leaves a thread's first stretch undetermined. */
static void note_unseen_waits(struct draft *draft)
{
	const Gpusampd__Report *report = draft->report;

	for (size_t i = 0; i < report->n_processes; i++) {
		const Gpusampd__ProcessReport *process = report->processes[i];

		if (!process->level || strcmp(process->level, "no-ebpf") != 0)
			continue;
		for (size_t n = 0; n < process->n_threads; n++) {
			const Gpusampd__ThreadReport *thread = process->threads[n];
			int64_t known_ns =
				thread->cpu_ns + thread->blocked_ns + thread->cuda_call_ns;

			if (thread->host_ns <= MAX(known_ns / 10, report->duration_ns / 100))
				continue;
			draft_note(
				draft,
				"Some host time is counted as neither CPU time nor blocked: without eBPF, a wait for the GPU that began before the recording cannot be told from computing. Record for longer, or as root.");
			return;
		}
	}
}

static void add_course(struct draft *draft, const struct tally *tally)
{
	vec_foreach(moment, &tally->moments) {
		Gpusampd__Moment *row = APPEND(draft, draft->report, course, moment);

		SET(row, offset_ns, MAX(0, moment->start_ns - tally->sum.start_ns));
		SET(row, duration_ns, MIN(tally->moment_ns, tally->sum.end_ns - moment->start_ns));
		if (moment->device_covered_ns > 0)
			SET(row, gpu_busy,
			    MIN(1, (double)moment->busy_ns / moment->device_covered_ns));
		if (draft->knows_waits)
			SET(row, blocked_ns, moment->blocked_ns);
		if (moment->steps > 0) {
			SET(row, steps, moment->steps);
			SET(row, mean_step_ns, moment->step_ns / moment->steps);
			SET(row, slowest_step_ns, moment->slowest_step_ns);
		}
	}
}

Gpusampd__Report *report_new(const struct catalog *catalog, const struct tally *tally,
			     const struct report_options *options)
{
	AUTO(border_free) struct border *border = border_new(catalog, options->rules);
	struct draft draft = {
		.catalog = catalog,
		.sum = &tally->sum,
		.border = border,
		.report = draft_new_report(),
	};

	add_level(&draft);
	/* Steps come first, because they can move the border and tell where start-up ends. */
	add_steps(&draft);
	figures_collect(&draft);
	add_totals(&draft);
	add_processes(&draft);
	add_overhead(&draft);
	add_lines(&draft);
	add_kernels(&draft);
	add_operators(&draft);
	add_verdict(&draft);
	add_covered_steps(&draft);
	add_ranks(&draft);
	add_wait_findings(&draft);
	add_idle_findings(&draft);
	SORT_BY(draft.report, findings, estimated_saving_ns);
	note_unseen_waits(&draft);
	add_losses(&draft);
	if (options->with_tree)
		add_tree(&draft);
	if (options->with_stacks)
		add_stacks(&draft);
	if (options->with_course)
		add_course(&draft, tally);

	vec_free(&draft.figures);
	vec_free(&draft.stacks);
	vec_free(&draft.lines);
	map_free(&draft.figure_numbers);
	map_free(&draft.line_numbers);
	map_free(&draft.short_names);
	map_free(&draft.launches_kernels);
	map_free(&draft.crosses_bus);
	return draft.report;
}
