// SPDX-License-Identifier: Apache-2.0
/* A Diff as plain text: the conclusion first, then the totals, then the lines that changed. */
#include <math.h>

#include "cli/views/diff.h"
#include "cli/views/tables.h"
#include "daemon/base/units.h"
#include "daemon/report/report.h"

/* Shares of the time: a change that is worth a row, and a spread that could hide a real gain. */
#define VISIBLE 0.01
#define WIDE_SPREAD 0.05
#define MOVES_SHOWN 3

struct measure {
	const char *title;
	size_t offset, has_offset;
};

#define MEASURE(title, field)                                                                      \
	{                                                                                          \
		title, offsetof(Gpusampd__DiffFigures, field),                                     \
			offsetof(Gpusampd__DiffFigures, has_##field)                               \
	}

static const struct measure measures[] = {
	MEASURE("BLOCKED ON THE GPU", blocked_ns),
	MEASURE("GPU TIME LAUNCHED", device_ns),
	MEASURE("GPU IDLE WHILE THE HOST IS ON THE LINE", caused_idle_ns),
	MEASURE("IN CUDA CALLS, NOT BLOCKED", cuda_call_ns),
	MEASURE("CPU, SAMPLED", cpu_ns),
	MEASURE("HOST TIME OUTSIDE CUDA CALLS", host_ns),
};

static bool is_per_step(const Gpusampd__Diff *diff)
{
	return !strcmp(diff->per, "step");
}

static struct label signed_time(int64_t ns)
{
	struct label label;

	snprintf(label.text, sizeof(label.text), "%s%s", ns > 0 ? "+" : "", units_time(ns).text);
	return label;
}

static void print_side(const struct page *page, const char *title, const char *name,
		       const Gpusampd__DiffSide *side)
{
	char steps[48] = "no steps";

	if (side->has_steps)
		snprintf(steps, sizeof(steps), "%lld step%s", (long long)side->steps,
			 side->steps == 1 ? "" : "s");
	page_paragraph(page, 0, "%s %s: %s, %s", title, name, steps,
		       strcmp(side->verdict, "unknown") ? side->verdict : "no verdict");
}

static void print_totals_only(const struct page *page, const Gpusampd__Diff *diff)
{
	page_paragraph(page, 0,
		       "BEFORE covers %s and AFTER %s. Without steps in both, the figures are "
		       "totals. They compare only if both cover the same work, and there is no "
		       "spread to judge a difference by.",
		       units_time(diff->before->time_ns).text,
		       units_time(diff->after->time_ns).text);
}

static void print_outcome(const struct page *page, const Gpusampd__Diff *diff)
{
	struct label before = units_time(diff->before->time_ns);
	struct label after = units_time(diff->after->time_ns);
	struct label change = units_time(llabs(diff->saved_ns));
	struct label share = units_share(llabs(diff->saved_ns), diff->before->time_ns);
	struct label spread = units_time(diff->spread_ns);
	AUTO_FREE char *times =
		xasprintf("The mean step took %s and now takes %s.", before.text, after.text);

	if (!is_per_step(diff))
		print_totals_only(page, diff);
	else if (diff->before->loop_function)
		page_paragraph(
			page, 0,
			"The steps do not compare: in BEFORE they are those of a loop in %s, and in AFTER of one in %s. The figures below are for one turn of each. Record the same part of the job in both.",
			diff->before->loop_function, diff->after->loop_function);
	else if (!diff->has_spread_ns)
		page_paragraph(page, 0,
			       "%s There are too few steps to tell whether that is chance.", times);
	else if (strcmp(diff->outcome, "within_spread") != 0)
		page_paragraph(
			page, 0,
			"%s by %s a step (%s). %s That is beyond the steps' own spread of %s. If the batch size changed too, divide by it before you judge.",
			diff->saved_ns > 0 ? "Faster" : "Slower", change.text, share.text, times,
			spread.text);
	else if (diff->spread_ns <= WIDE_SPREAD * diff->before->time_ns)
		page_paragraph(page, 0,
			       "Nothing was gained or lost. %s The difference is within the steps' "
			       "own spread of %s.",
			       times, spread.text);
	else
		page_paragraph(
			page, 0,
			"No gain or loss shows. %s The difference is within the steps' own "
			"spread of %s, which is wide enough to hide one: record for longer, or "
			"on a quieter machine.",
			times, spread.text);
}

static void print_moves(const struct page *page, const Gpusampd__Diff *diff)
{
	for (size_t i = 0; i < MIN(diff->n_moves, MOVES_SHOWN); i++) {
		AUTO_FREE char *from = DESCRIBE(diff->moves[i]->from);
		AUTO_FREE char *to = DESCRIBE(diff->moves[i]->to);

		fputc('\n', page->out);
		page_line(page, "A wait moved: %s%s was not saved, but went",
			  units_time(diff->moves[i]->blocked_ns).text,
			  is_per_step(diff) ? " a step" : "");
		page_line(page, "  from %s", from);
		page_line(page, "    to %s", to);
	}
}

static void print_time(const struct page *page, const char *name, int64_t before_ns,
		       int64_t after_ns)
{
	page_line(page, "%8s %9s %10s  %s", units_time(before_ns).text, units_time(after_ns).text,
		  signed_time(after_ns - before_ns).text, name);
}

static void print_count(const struct page *page, const char *name, double before, double after)
{
	double scale = MAX(before, after) < 100 ? 10 : 1;
	double shown_before = round(before * scale) / scale,
	       shown_after = round(after * scale) / scale;
	char change[32] = "0";

	if (shown_before != shown_after)
		snprintf(change, sizeof(change), "%+.10g", shown_after - shown_before);
	page_line(page, "%8.10g %9.10g %10s  %s", shown_before, shown_after, change, name);
}

static void print_kinds(const struct page *page, const Gpusampd__Diff *diff)
{
	const Gpusampd__BlockedByKind *a = diff->before->blocked_by_kind,
				      *b = diff->after->blocked_by_kind;
	const struct {
		const char *name;
		int64_t before_ns, after_ns;
	} kinds[] = {
		{"  in syncs", a->sync, b->sync},
		{"  in copies", a->copy, b->copy},
		{"  on a full launch queue", a->queue_full, b->queue_full},
		{"  in allocations and frees", a->memory, b->memory},
	};

	for (size_t i = 0; i < ARRAY_SIZE(kinds) && a->has_memory == b->has_memory; i++)
		if (MAX(kinds[i].before_ns, kinds[i].after_ns) > VISIBLE * diff->before->time_ns)
			print_time(page, kinds[i].name, kinds[i].before_ns, kinds[i].after_ns);
}

static void print_kernels(const struct page *page, const Gpusampd__Diff *diff, size_t top)
{
	for (size_t i = 0; i < MIN(diff->n_kernels, top); i++) {
		const Gpusampd__DiffKernel *kernel = diff->kernels[i];

		if (llabs(kernel->after_ns - kernel->before_ns) <= VISIBLE * diff->before->time_ns)
			break;
		if (i == 0)
			page_heading(page, "  BEFORE     AFTER     CHANGE  KERNEL OR COPY");
		print_time(page, kernel->name, kernel->before_ns, kernel->after_ns);
	}
}

static void print_totals(const struct page *page, const Gpusampd__Diff *diff)
{
	const Gpusampd__DiffSide *a = diff->before, *b = diff->after;

	page_heading(page, "  BEFORE     AFTER     CHANGE  %s",
		     is_per_step(diff) ? "IN A STEP" : "IN ALL");
	print_time(page, "time", a->time_ns, b->time_ns);
	if (a->has_blocked_ns && b->has_blocked_ns) {
		print_time(page, "host blocked on the GPU", a->blocked_ns, b->blocked_ns);
		print_kinds(page, diff);
		print_count(page, "waits", a->waits, b->waits);
	}
	if (a->has_device_ns && b->has_device_ns) {
		print_time(page, "GPU time, summed over streams", a->device_ns, b->device_ns);
		print_time(page, "GPU idle", a->idle_ns, b->idle_ns);
		print_count(page, "launches", a->launches, b->launches);
	}
}

static bool has_measure(const Gpusampd__DiffFigures *figures, const struct measure *measure)
{
	return figures &&
	       *(const protobuf_c_boolean *)((const char *)figures + measure->has_offset);
}

/* What only one level can see would seem to have come from nowhere. */
static bool both_know(const Gpusampd__Diff *diff, const struct measure *measure)
{
	bool before = false, after = false;

	rows_foreach(line, diff, lines) {
		before |= has_measure(line->before, measure);
		after |= has_measure(line->after, measure);
	}
	return before && after;
}

static struct label cell(const Gpusampd__DiffFigures *figures, const struct measure *measure)
{
	return figures ? units_time(*(const int64_t *)((const char *)figures + measure->offset))
		       : (struct label){"-"};
}

static void print_line(const struct page *page, const Gpusampd__DiffLine *line,
		       const struct measure *measure)
{
	const Gpusampd__DiffFigures *newest = line->after ?: line->before;
	AUTO_FREE char *name = report_place_name(line->file, newest->line, line->function);
	const Gpusampd__DiffFigures *old = line->before;
	AUTO_FREE char *history = NULL;

	if (!line->after)
		history = xstrdup(" (only before)");
	else if (old && old->function && strcmp(old->function, line->function) != 0)
		history = xasprintf(" (was %s)", old->function);
	else if (old && old->line != newest->line)
		history = xasprintf(" (was %lld)", (long long)old->line);
	page_line(page, "%8s %9s %10s  %s%s  %s", cell(line->before, measure).text,
		  cell(line->after, measure).text,
		  signed_time(diff_change_ns(line, measure->offset)).text, name, history ?: "",
		  line->file[0] ? line->source ?: line->function : "");
}

static int by_change(const void *a, const void *b, void *offset)
{
	return COMPARE(llabs(diff_change_ns(*(Gpusampd__DiffLine *const *)b, *(size_t *)offset)),
		       llabs(diff_change_ns(*(Gpusampd__DiffLine *const *)a, *(size_t *)offset)));
}

/* Returns whether any line changed enough to be shown. */
static bool print_table(const struct page *page, const Gpusampd__Diff *diff,
			const struct measure *measure, size_t top)
{
	AUTO_FREE Gpusampd__DiffLine **lines = xcalloc(diff->n_lines + 1, sizeof(*lines));
	size_t count = 0, offset = measure->offset;

	rows_foreach(line, diff, lines)
		if (llabs(diff_change_ns(line, offset)) > VISIBLE * diff->before->time_ns)
			lines[count++] = line;
	if (!count || !both_know(diff, measure))
		return false;

	qsort_r(lines, count, sizeof(*lines), by_change, &offset);
	page_heading(page, "  BEFORE     AFTER     CHANGE  %s", measure->title);
	for (size_t i = 0; i < MIN(count, top); i++)
		print_line(page, lines[i], measure);
	if (count > top)
		page_line(page, "%31sand %zu more", "", count - top);
	return true;
}

void diff_print(FILE *out, const Gpusampd__Diff *diff, char *const names[2], size_t top)
{
	struct page page = page_open(out);
	bool any_changed = false;

	print_side(&page, "BEFORE", names[0], diff->before);
	print_side(&page, "AFTER ", names[1], diff->after);
	fputc('\n', out);
	print_outcome(&page, diff);
	print_moves(&page, diff);
	print_totals(&page, diff);
	for (size_t i = 0; i < ARRAY_SIZE(measures); i++)
		any_changed |= print_table(&page, diff, &measures[i], top);
	print_kernels(&page, diff, top);

	if (!any_changed || diff->n_notes)
		fputc('\n', out);
	if (!any_changed)
		page_line(&page, "No line changed by more than 1%% of the time.");
	for (size_t i = 0; i < diff->n_notes; i++)
		page_paragraph(&page, 0, "%s", diff->notes[i]);
}
