// SPDX-License-Identifier: Apache-2.0
/* An Annotation as plain text, in the manner of line_profiler. */
#include "cli/views/annotate.h"
#include "cli/views/tables.h"
#include "cli/views/text.h"
#include "daemon/base/text.h"
#include "daemon/base/units.h"
#include "daemon/report/report.h"

/* Shares of the time: a line that is worth showing, and a wait that is worth explaining. */
#define VISIBLE 0.005
#define EXPLAINED 0.02
/* Around a line outside any function, and the most that is shown of a function on either side. */
#define CONTEXT_LINES 2
#define REACH_LINES 40
#define TAB_COLUMNS 4

struct sheet {
	struct page page;
	const Gpusampd__Report *report;
	/* The columns that the level can fill. */
	bool has_waits, has_device, has_cpu, has_host, has_off_cpu;
};

struct cells {
	char text[256];
};

static struct sheet open_sheet(FILE *out, const Gpusampd__Report *report)
{
	struct sheet sheet = {page_open(out), report, .has_waits = report->has_blocked_ns};

	rows_foreach(row, report, lines) {
		sheet.has_device |= row->has_device_ns;
		sheet.has_cpu |= row->has_cpu_ns;
		sheet.has_host |= row->has_host_ns;
	}
	sheet.has_host &= !sheet.has_cpu;
	sheet.has_off_cpu = sheet.has_cpu && !sheet.has_device;
	return sheet;
}

/* @texts are the waits, and the blocked, device, idle, CPU, host and off-CPU time. */
static struct cells join_cells(const struct sheet *sheet, const struct label texts[7])
{
	const bool shown[] = {sheet->has_waits,	 sheet->has_waits, sheet->has_device,
			      sheet->has_device, sheet->has_cpu,   sheet->has_host,
			      sheet->has_off_cpu};
	static const int widths[] = {6, 8, 9, 9, 8, 8, 8};
	struct cells cells = {""};
	size_t used = 0;

	for (size_t i = 0; i < ARRAY_SIZE(shown); i++)
		if (shown[i])
			used += snprintf(cells.text + used, sizeof(cells.text) - used, "%*s ",
					 widths[i] - 1, texts[i].text);
	return cells;
}

static struct label time_or_blank(int64_t ns)
{
	return ns ? units_time(ns) : (struct label){""};
}

static struct cells cells_of(const struct sheet *sheet, const Gpusampd__Line *line)
{
	struct label texts[] = {{""},
				time_or_blank(line->blocked_ns),
				time_or_blank(line->device_ns),
				time_or_blank(line->caused_idle_ns),
				time_or_blank(line->cpu_ns),
				time_or_blank(line->host_ns),
				time_or_blank(line->off_cpu_ns)};

	if (line->waits)
		snprintf(texts[0].text, sizeof(texts[0].text), "%lld", (long long)line->waits);
	return join_cells(sheet, texts);
}

static int indent_of(const char *text)
{
	int columns = 0;

	for (; *text == ' ' || *text == '\t'; text++)
		columns += *text == ' ' ? 1 : TAB_COLUMNS;
	return columns;
}

static const char *statement_of(const Gpusampd__Line *line)
{
	return line->source ? line->source + strspn(line->source, " \t") : "";
}

/* Not blank, a comment, or the bracket that closes a signature. */
static bool shows_nesting(const Gpusampd__Line *line)
{
	return statement_of(line)[0] && !strchr("#)]", statement_of(line)[0]);
}

/* The index of the `def` that holds line @at, judged by indentation, or -1 if there is none. */
static ssize_t find_definition(const Gpusampd__AnnotatedFile *file, size_t at)
{
	int depth = file->lines[at]->source ? indent_of(file->lines[at]->source) : 0;

	for (; at && depth && file->lines[at - 1]->line == file->lines[at]->line - 1; at--) {
		const Gpusampd__Line *above = file->lines[at - 1];

		if (!shows_nesting(above) || indent_of(above->source) >= depth)
			continue;
		if (text_starts_with(statement_of(above), "def ") ||
		    text_starts_with(statement_of(above), "async def "))
			return at - 1;
		depth = indent_of(above->source);
	}
	return -1;
}

static void mark_surroundings(const Gpusampd__AnnotatedFile *file, size_t at, bool *shown)
{
	ssize_t definition = find_definition(file, at);
	size_t first = at - MIN(at, CONTEXT_LINES),
	       last = MIN(at + CONTEXT_LINES, file->n_lines - 1);

	if (definition >= 0) {
		int depth = indent_of(file->lines[definition]->source);

		shown[definition] = true;
		first = MAX((size_t)definition, at - MIN(at, REACH_LINES));
		last = at;
		for (size_t i = at + 1; i < MIN(file->n_lines, at + REACH_LINES); i++) {
			if (!shows_nesting(file->lines[i]))
				continue;
			if (indent_of(file->lines[i]->source) <= depth)
				break;
			last = i;
		}
	}
	for (size_t i = first; i <= last; i++)
		shown[i] |= llabs(file->lines[i]->line - file->lines[at]->line) <= REACH_LINES;
}

static char *name_place(const Gpusampd__Line *here, const char *file, int64_t line,
			const char *function)
{
	return file && !strcmp(file, here->file) ? xasprintf("line %lld", (long long)line)
						 : report_place_name(file, line, function);
}

static char *describe_awaited(const Gpusampd__Line *line)
{
	char *list = xstrdup("");

	for (size_t i = 0; i < MIN(line->n_waited_for, 3); i++) {
		const Gpusampd__Awaited *awaited = line->waited_for[i];
		if (awaited->blocked_ns < line->blocked_ns / 20)
			break;

		AUTO_FREE char *earlier = list;
		AUTO_FREE char *place =
			strcmp(awaited->kind, "line")
				? xstrdup(strcmp(awaited->kind, "unknown") ? "before the recording"
									   : "an unknown place")
				: name_place(line, awaited->file, awaited->line, awaited->function);
		list = xasprintf("%s%s %s (%s)", earlier, i ? "," : ", for work from", place,
				 units_share(awaited->blocked_ns, line->blocked_ns).text);
	}
	return list;
}

static void explain_wait(const struct sheet *sheet, const Gpusampd__Line *line)
{
	AUTO_FREE char *awaited = describe_awaited(line);
	AUTO_FREE char *removal = NULL;
	char round_trip[96] = "";

	if (line->wait_parts && line->wait_parts->round_trip_ns > line->blocked_ns / 5)
		snprintf(round_trip, sizeof(round_trip),
			 " %s of that is the round trip to the GPU and back.",
			 units_share(line->wait_parts->round_trip_ns, line->blocked_ns).text);
	if (line->if_removed) {
		const Gpusampd__Place *to = line->if_removed->moves_to;
		AUTO_FREE char *place =
			to ? name_place(line, to->file, to->line, to->function) : NULL;

		removal = xasprintf(
			" Removing the wait saves %s%s%s.",
			units_rough_share(line->if_removed->estimated_saving_ns, line->thread_ns)
				.text,
			to ? ": it moves to " : "", place ?: "");
	}
	page_paragraph(&sheet->page, 8, "^ Blocked %s of the time%s.%s%s",
		       units_share(line->blocked_ns, line->thread_ns).text, awaited, round_trip,
		       removal ?: "");
}

static void print_line(const struct sheet *sheet, const Gpusampd__Line *line)
{
	AUTO_FREE char *text =
		line->source ? xasprintf("%*s%s", indent_of(line->source), "", statement_of(line))
			     : xasprintf("(in %s)", line->function);

	page_line(&sheet->page, "%s%4lld  %s", cells_of(sheet, line).text, (long long)line->line,
		  text);
	if (line->blocked_ns && line->blocked_ns >= EXPLAINED * line->thread_ns)
		explain_wait(sheet, line);
}

static bool is_visible(const struct sheet *sheet, const Gpusampd__Line *line)
{
	int64_t ns = MAX(annotation_weight_ns(line), sheet->has_off_cpu ? line->off_cpu_ns : 0);

	return (ns > 0 && ns >= VISIBLE * sheet->report->covered_ns) || line->waits;
}

/* Returns how many lines with figures it left out. */
static size_t print_file(const struct sheet *sheet, const Gpusampd__AnnotatedFile *file,
			 bool is_whole)
{
	static const struct label titles[] = {{"WAITS"}, {"BLOCKED"}, {"GPU TIME"}, {"GPU IDLE"},
					      {"CPU"},	 {"HOST"},    {"OFF CPU"}};
	AUTO_FREE bool *shown = xcalloc(file->n_lines + 1, sizeof(*shown));
	const Gpusampd__Line *previous = NULL;
	size_t left_out = 0;

	for (size_t i = 0; i < file->n_lines; i++)
		if (!is_whole && is_visible(sheet, file->lines[i]))
			mark_surroundings(file, i, shown);
	for (size_t i = 0; i < file->n_lines; i++) {
		const Gpusampd__Line *line = file->lines[i];

		if (!is_whole && !shown[i]) {
			left_out += annotation_weight_ns(line) > 0;
			continue;
		}
		if (!previous) {
			page_heading(&sheet->page, "%s", file->file);
			page_line(&sheet->page, "%sLINE", join_cells(sheet, titles).text);
		} else if (line->line != previous->line + 1 && (line->source || previous->source)) {
			page_line(&sheet->page, "%s ...",
				  cells_of(sheet, &(Gpusampd__Line){0}).text);
		}
		print_line(sheet, line);
		previous = line;
	}
	return left_out;
}

static void print_legend(const struct sheet *sheet)
{
	const Gpusampd__Report *report = sheet->report;

	page_paragraph(
		&sheet->page, 0,
		"Times are totals. A line's include the libraries that it calls, but not your "
		"own functions.%s%s",
		sheet->has_device ? " GPU TIME is the work that it launched, and GPU IDLE is "
				    "how long the GPU stood idle while the host was on it."
				  : "",
		sheet->has_cpu ? " CPU is sampled." : "");
	if (!strcmp(report->level, "trace"))
		page_paragraph(&sheet->page, 0,
			       "A trace holds no source, and knows functions rather than lines. "
			       "'gpusampd attach' and 'gpusampd run' record both.");
	for (size_t i = 0; i < report->n_notes; i++)
		page_paragraph(&sheet->page, 0, "%s", report->notes[i]);
	if (report->level_reason[0] && strcmp(report->level, "trace") != 0)
		page_paragraph(&sheet->page, 0, "Level %s: %s", report->level,
			       report->level_reason);
}

void annotation_print(FILE *out, const Gpusampd__Annotation *annotation,
		      const Gpusampd__Report *report, bool whole_files)
{
	struct sheet sheet = open_sheet(out, report);
	size_t left_out = 0;
	int64_t placeless_ns = 0;

	text_print_opening(&sheet.page, report);
	rows_foreach(file, annotation, files)
		left_out += print_file(&sheet, file, whole_files);
	rows_foreach(row, report, lines)
		placeless_ns += row->file[0] ? 0 : row->blocked_ns;

	fputc('\n', out);
	if (left_out)
		page_paragraph(
			&sheet.page, 0,
			"Not shown: %zu line%s under 0.5%% of the time. Name a file to see all of it.",
			left_out, left_out == 1 ? "" : "s, each");
	if (placeless_ns)
		page_paragraph(&sheet.page, 0,
			       "%s of blocked time has no Python line; 'gpusampd report' shows it.",
			       units_time(placeless_ns).text);
	print_legend(&sheet);
}
