// SPDX-License-Identifier: Apache-2.0
/* The live screen's two pages of text: all about one line, and the help. */
#include "cli/live/view.h"
#include "cli/views/tables.h"
#include "daemon/base/units.h"

#define SOURCE_CONTEXT 3
#define STACKS_SHOWN 3
#define SHARES_SHOWN 5

struct stack_end {
	size_t at; /* in the report's stacks */
	int64_t ns;
};

static void print_source(const struct page *page, const struct view *view,
			 const Gpusampd__Line *line)
{
	uint32_t file = 0;

	/* A report's strings are the catalog's own. */
	vec_foreach(source, &view->catalog->sources)
		if (catalog_text(view->catalog, source->file) == line->file)
			file = source->file;
	for (int64_t number = MAX(1, line->line - SOURCE_CONTEXT);
	     file && number <= line->line + SOURCE_CONTEXT; number++) {
		const char *text = catalog_source(view->catalog, file, number);

		if (text)
			page_line(page, "%c %5lld  %s", number == line->line ? '>' : ' ',
				  (long long)number, text);
	}
}

static void print_waits(const struct page *page, const Gpusampd__Line *line)
{
	page_heading(page, "Blocked %s (%s) in %lld wait%s of %s",
		     units_time(line->blocked_ns).text,
		     units_share(line->blocked_ns, line->thread_ns).text, (long long)line->waits,
		     line->waits == 1 ? "" : "s",
		     units_time(line->blocked_ns / MAX(line->waits, 1)).text);
	page_paragraph(page, 2, "%s%s%s", tables_wait_in_words(line->wait_reason ?: ""),
		       line->via ? ", via " : "", line->via ?: "");
	for (size_t i = 0; i < MIN(line->n_waited_for, SHARES_SHOWN); i++) {
		const Gpusampd__Awaited *awaited = line->waited_for[i];
		AUTO_FREE char *place = DESCRIBE(awaited);

		page_line(page, "  %9s %5s  %s", i ? "" : "waits for",
			  units_share(awaited->blocked_ns, line->blocked_ns).text,
			  !strcmp(awaited->kind, "line") ? place
			  : !strcmp(awaited->kind, "unknown")
				  ? "work with no record of its launch"
				  : "work launched before the recording");
	}
	if (!line->if_removed)
		return;

	const Gpusampd__Place *to = line->if_removed->moves_to;
	AUTO_FREE char *place = to ? report_place_name(to->file, to->line, to->function) : NULL;
	page_paragraph(
		page, 2, "removing it saves %s%s%s",
		units_rough_share(line->if_removed->estimated_saving_ns, line->thread_ns).text,
		to ? ": the wait moves to " : "", place ?: "");
}

static void print_shares(const struct page *page, Gpusampd__Share *const *shares, size_t count,
			 int64_t whole_ns, bool are_causes)
{
	for (size_t i = 0; i < MIN(count, SHARES_SHOWN); i++)
		page_line(page, "  %5s  %s", units_share(shares[i]->ns, whole_ns).text,
			  are_causes ? report_cause_in_words(shares[i]->name) : shares[i]->name);
}

static void print_causes(const struct page *page, const Gpusampd__Line *line)
{
	if (line->launches) {
		page_heading(page, "Launched %lld operations that ran for %s",
			     (long long)line->launches, units_time(line->device_ns).text);
		print_shares(page, line->kernels, line->n_kernels, line->device_ns, false);
	}
	if (line->caused_idle_ns) {
		page_heading(page, "The GPU was idle for %s while the host was here",
			     units_time(line->caused_idle_ns).text);
		print_shares(page, line->idle_causes, line->n_idle_causes, line->caused_idle_ns,
			     true);
	}
	if (line->cpu_ns) {
		page_heading(page, "On the CPU for %s, by %lld samples",
			     units_time(line->cpu_ns).text, (long long)line->samples);
		print_shares(page, line->operators, line->n_operators, line->cpu_ns, false);
	}
	if (line->off_cpu_ns) {
		page_heading(page, "Off the CPU for %s", units_time(line->off_cpu_ns).text);
		print_shares(page, line->off_cpu_reasons, line->n_off_cpu_reasons, line->off_cpu_ns,
			     true);
	}
}

static void print_findings(const struct page *page, const Gpusampd__Report *report,
			   const Gpusampd__Line *line)
{
	rows_foreach(finding, report, findings) {
		if (finding->line != line->line || strcmp(finding->file, line->file) != 0)
			continue;
		page_heading(page, "Finding");
		page_paragraph(page, 2, "%s", finding->evidence);
		page_paragraph(page, 2, "Fix: %s", finding->advice);
	}
}

static int longest_first(const void *a, const void *b)
{
	return COMPARE(((const struct stack_end *)b)->ns, ((const struct stack_end *)a)->ns);
}

static void print_stack(const struct page *page, const Gpusampd__Report *report, size_t at)
{
	int64_t depth = report->stacks[at]->depth;

	/* Each frame stands before those that it calls, so its caller is the nearest one less deep.
	 */
	for (size_t i = at + 1; i-- > 0 && depth >= 0;) {
		if (report->stacks[i]->depth != depth)
			continue;

		AUTO_FREE char *place = DESCRIBE(report->stacks[i]);
		page_line(page, "  %s", place);
		depth--;
	}
}

/* The stacks that the line is the innermost of the user's lines in, by the most of its times. */
static void print_stacks(const struct page *page, const struct view *view,
			 const Gpusampd__Line *line)
{
	static const char *const names[] = {"blocked", "GPU", "GPU idle", "CPU"};
	VEC(struct stack_end) ends = {0};
	VEC(bool) is_inside = {0}; /* by depth */
	enum column column = ranking_order(view);

	for (enum column other = 0; other < COLUMNS_RANKED; other++)
		if (!ranking_time_ns(line, column))
			column = other;
	for (size_t i = 0; i < view->report->n_stacks; i++) {
		const Gpusampd__Line *frame = view->report->stacks[i];
		bool inside =
			ranking_is_choice(view, frame) || (!frame->is_user_code && frame->depth &&
							   *vec_at(&is_inside, frame->depth - 1));

		*vec_at(&is_inside, frame->depth) = inside;
		if (inside && ranking_time_ns(frame, column) > 0)
			vec_push(&ends, (struct stack_end){i, ranking_time_ns(frame, column)});
	}
	vec_sort(&ends, longest_first);
	for (size_t i = 0; i < MIN(ends.count, STACKS_SHOWN); i++) {
		page_heading(page, "Stack with %s of %s time, innermost call first",
			     units_time(ends.items[i].ns).text, names[column]);
		print_stack(page, view->report, ends.items[i].at);
	}
	vec_free(&ends);
	vec_free(&is_inside);
}

void detail_print_line(const struct page *page, const struct view *view)
{
	const Gpusampd__Line *line = NULL;

	if (view->report)
		rows_foreach(row, view->report, lines)
			line = ranking_is_choice(view, row) ? row : line;
	if (!line) {
		page_line(page, "This line has no figures here.");
		return;
	}

	AUTO_FREE char *name = report_place_name(line->file, line->line, line->function);
	page_line(page, "%s%s%s", name, line->file[0] ? " in " : "",
		  line->file[0] ? line->function : "");
	print_source(page, view, line);
	if (line->blocked_ns)
		print_waits(page, line);
	print_findings(page, view->report, line);
	print_causes(page, line);
	print_stacks(page, view, line);
}

void detail_print_help(const struct page *page, const struct view *view)
{
	static const char *const lines[] = {
		"The bars are the latest seconds. The table has shares of the whole time shown,",
		"in the order of the column with a star.",
		"  BLOCKED    the host waited for the GPU on this line (not always a waste)",
		"  WAITS      how often it did",
		"  GPU TIME   the GPU ran work that this line launched",
		"  GPU IDLE   the GPU had nothing to do while the host was on this line",
		"  CPU        the host computed on this line; sampled",
		"",
		"  Up, Down   choose a line; also j, k, PgUp, PgDn, Home and End",
		"  Enter      open its source, causes and stacks; Esc goes back",
		"  b g i c    sort by blocked, GPU, idle or CPU time",
		"  /          filter by file, function or source text; Esc clears it",
		"  p          show the next process alone, and after the last one all again",
		"  Space      pause the screen; the recording goes on",
		"  q          quit, and print the report",
	};

	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		page_line(page, "%s", lines[i]);
	if (!view->report)
		return;

	page_line(page, "%s", "");
	if (view->report->level_reason[0])
		page_paragraph(page, 0, "Level %s: %s", view->report->level,
			       view->report->level_reason);
	for (size_t i = 0; i < view->report->n_notes; i++)
		page_paragraph(page, 0, "%s", view->report->notes[i]);
}
