// SPDX-License-Identifier: Apache-2.0
/* Draws the live screen. All text goes through put(), which keeps it text and inside its row. */
#define NCURSES_WIDECHAR 1
#define NCURSES_NOMACROS
#include <curses.h>
#include <math.h>
#include <wchar.h>

#include "cli/live/view.h"
#include "cli/views/tables.h"
#include "cli/views/text.h"
#include "daemon/base/text.h"
#include "daemon/base/units.h"

#define LEAST_COLUMNS 40
#define LEAST_ROWS 8
/* The rows that the list keeps, however much else there is to say. */
#define LIST_ROWS 6
#define HISTORY_MARGIN 23

enum colour {
	COLOUR_WARM = 1,
	COLOUR_COOL,
};

struct pen {
	struct view *view;
	int row, end_row;
};

void screen_start_colour(struct view *view)
{
	const char *no_color = getenv("NO_COLOR");

	view->has_colour = !(no_color && *no_color) && has_colors() && start_color() == OK &&
			   use_default_colors() == OK;
	if (view->has_colour) {
		init_pair(COLOUR_WARM, COLOR_RED, -1);
		init_pair(COLOUR_COOL, COLOR_CYAN, -1);
	}
}

static attr_t tint(const struct view *view, enum colour colour)
{
	return view->has_colour ? (attr_t)COLOR_PAIR(colour) : A_NORMAL;
}

/* Writes at the cursor. What does not fit ends in a '>', and the last column stays free. */
static PRINTF_LIKE(2, 3) void put(attr_t style, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	AUTO_FREE char *text = xvasprintf(format, args);
	va_end(args);

	text_make_printable(text);
	attrset(style);
	for (const char *at = text, *end = text + strlen(text); at < end;) {
		uint32_t character = 0;
		size_t length = text_decode(at, end - at, &character);
		wchar_t shown = length && wcwidth(character) >= 0 ? (wchar_t)character : L'?';

		if (getcurx(stdscr) + wcwidth(shown) >= COLS) {
			mvaddch(getcury(stdscr), COLS - 2, '>');
			break;
		}
		addnwstr(&shown, 1);
		at += length ?: 1;
	}
	attrset(A_NORMAL);
}

static void fill_row(attr_t style)
{
	put(style, "%*s", MAX(0, COLS - 1 - getcurx(stdscr)), "");
}

/* Moves to the next row, if there is one. */
static bool new_row(struct pen *pen)
{
	return pen->row < pen->end_row && move(pen->row++, 0) == OK;
}

/* What @print writes on a page as wide as the screen. The caller frees it. */
static char *render(const struct view *view,
		    void (*print)(const struct page *, const struct view *))
{
	char *text = NULL;
	size_t size_bytes = 0;
	FILE *out = open_memstream(&text, &size_bytes);

	if (!out)
		return xstrdup("");
	print(&(struct page){.out = out, .width = COLS - 1}, view);
	fclose(out);
	return text;
}

static size_t count_rows(const char *text)
{
	size_t count = 0;

	for (; (text = strchr(text, '\n')); text++)
		count++;
	return count;
}

/* With @has_headings, a row that is not indented is one. */
static void draw_text(struct pen *pen, const char *text, size_t skipped, bool has_headings)
{
	for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
		if (skipped)
			skipped--;
		else if (new_row(pen))
			put(has_headings && text[0] != ' ' ? A_BOLD : A_NORMAL, "%.*s",
			    (int)(end - text), text);
	}
}

static void draw_title(const struct view *view)
{
	move(0, 0);
	put(A_REVERSE | A_BOLD, " gpusampd ");
	if (view->is_paused)
		put(A_BOLD | tint(view, COLOUR_WARM), " PAUSED ");
	put(A_REVERSE, " %s", view->status);
	fill_row(A_REVERSE);
}

static void print_opening(const struct page *page, const struct view *view)
{
	text_print_opening(page, view->report);
}

static void print_finding(const struct page *page, const struct view *view)
{
	const Gpusampd__Finding *finding = view->report->findings[0];
	AUTO_FREE char *place = DESCRIBE(finding);

	page_line(page, "Top finding: %s", place);
	page_paragraph(page, 2, "%s", finding->evidence);
	page_paragraph(page, 2, "Fix: %s", finding->advice);
}

/* One mark, for a @share from 0 to 1. A blank stands for no figure. */
static const char *mark(const struct view *view, bool is_known, double share)
{
	static const char *const blocks[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
	static const char *const plain[] = {"_", ".", ":", "-", "=", "+", "*", "#"};
	size_t level = fmax(0, fmin(share * 8, 7));

	return !is_known ? " " : view->has_utf8 ? blocks[level] : plain[level];
}

static void draw_history(struct pen *pen)
{
	const struct view *view = pen->view;
	const Gpusampd__Report *report = view->report;
	const char *scope = view->process ? " (all processes)" : "";
	size_t room = MAX(0, COLS - 1 - HISTORY_MARGIN - (int)strlen(scope));
	size_t count = MIN(report->n_course, room);
	Gpusampd__Moment *const *moments = count ? report->course + report->n_course - count : NULL;
	const Gpusampd__Moment *last_busy = NULL, *last_step = NULL;
	int64_t longest_ns = 1;

	for (size_t i = 0; i < count; i++) {
		last_busy = moments[i]->has_gpu_busy ? moments[i] : last_busy;
		last_step = moments[i]->has_steps ? moments[i] : last_step;
		longest_ns = MAX(longest_ns, moments[i]->mean_step_ns);
	}
	if (last_busy && new_row(pen)) {
		put(A_NORMAL, "GPU busy  ");
		for (size_t i = 0; i < count; i++)
			put(tint(view, COLOUR_COOL), "%s",
			    mark(view, moments[i]->has_gpu_busy, moments[i]->gpu_busy));
		put(A_NORMAL, " now %s%s", units_share(last_busy->gpu_busy, 1).text, scope);
	}
	if (last_step && new_row(pen)) {
		put(A_NORMAL, "Step time ");
		for (size_t i = 0; i < count; i++)
			put(tint(view, COLOUR_COOL), "%s",
			    mark(view, moments[i]->has_steps,
				 (double)moments[i]->mean_step_ns / longest_ns));
		put(A_NORMAL, " now %s%s", units_time(last_step->mean_step_ns).text, scope);
	}
}

static void draw_summary(struct pen *pen)
{
	const struct view *view = pen->view;
	struct pen top = {pen->view, pen->row, MAX(pen->row + 1, pen->end_row - LIST_ROWS - 2)};
	AUTO_FREE char *opening = render(view, print_opening);

	draw_text(&top, opening, 0, false);
	draw_history(&top);
	if (view->report->n_findings && top.row + 2 <= top.end_row) {
		AUTO_FREE char *finding = render(view, print_finding);

		/* Half a sentence could mislead, and the line's own page has it all. */
		top.row++;
		if (top.row + (int)count_rows(finding) > top.end_row)
			top.end_row = top.row + 1;
		draw_text(&top, finding, 0, true);
	}
	pen->row = top.row + 1;
}

static const struct {
	const char *title;
	int width;
} headings[COLUMNS_RANKED] = {
	[COLUMN_BLOCKED] = {"BLOCKED", 8},
	[COLUMN_DEVICE] = {"GPU TIME", 10},
	[COLUMN_IDLE] = {"GPU IDLE", 10},
	[COLUMN_CPU] = {"CPU", 6},
};

static bool shows_off_cpu(const struct view *view)
{
	return ranking_knows(view, COLUMN_CPU) && !ranking_knows(view, COLUMN_DEVICE);
}

static void draw_headings(const struct view *view)
{
	for (enum column column = 0; column < COLUMNS_RANKED; column++) {
		if (!ranking_knows(view, column))
			continue;

		AUTO_FREE char *title = xasprintf("%s%s", column == ranking_order(view) ? "*" : "",
						  headings[column].title);
		put(A_BOLD, "%*s%s", headings[column].width, title,
		    column == COLUMN_BLOCKED ? "  WAITS" : "");
	}
	put(A_BOLD, "%s  LINE", shows_off_cpu(view) ? "  OFF CPU" : "");
	if (view->filter[0])
		put(A_NORMAL, " with '%s'", view->filter);
}

static struct label share_or_blank(int64_t ns, int64_t whole_ns)
{
	return ns ? units_share(ns, whole_ns) : (struct label){""};
}

static void draw_line(const struct view *view, const Gpusampd__Line *line, bool has_cursor)
{
	attr_t style = has_cursor ? A_REVERSE : A_NORMAL;
	AUTO_FREE char *place = DESCRIBE(line);

	for (enum column column = 0; column < COLUMNS_RANKED; column++) {
		if (!ranking_knows(view, column))
			continue;

		int64_t ns = ranking_time_ns(line, column);
		int64_t whole_ns = ranking_whole_ns(view, line, column);
		bool is_loss = column == COLUMN_IDLE && ns > whole_ns / 10 && !has_cursor;

		put(is_loss ? tint(view, COLOUR_WARM) : style, "%*s", headings[column].width,
		    share_or_blank(ns, whole_ns).text);
		if (column == COLUMN_BLOCKED)
			put(style, " %6.0lld", (long long)line->waits);
	}
	if (shows_off_cpu(view))
		put(style, "%9s",
		    share_or_blank(line->off_cpu_ns, ranking_whole_ns(view, line, COLUMN_CPU))
			    .text);
	put(style, "  %s", place);
	fill_row(style);
}

static void draw_list(struct pen *pen)
{
	struct view *view = pen->view;

	if (new_row(pen))
		draw_headings(view);
	if (!view->rows.count && new_row(pen))
		put(A_NORMAL, "  %s",
		    view->filter[0] ? "No line matches. Esc clears the filter."
				    : "No line has taken any time yet.");

	size_t room = MAX(1, pen->end_row - pen->row);
	view->first_row = MIN(view->first_row, view->rows.count - MIN(view->rows.count, room));
	view->first_row = MIN(view->first_row, view->cursor);
	if (view->cursor >= view->first_row + room)
		view->first_row = view->cursor + 1 - room;
	for (size_t i = view->first_row; i < view->rows.count && new_row(pen); i++)
		draw_line(view, view->rows.items[i], i == view->cursor);
}

/* What limits the figures must not scroll away, so it has the row above the legend. */
static void draw_caveat(struct pen *pen)
{
	const Gpusampd__Report *report = pen->view->report;

	if (!report->lost_records && !report->level_reason[0])
		return;

	move(--pen->end_row, 0);
	if (report->lost_records)
		put(tint(pen->view, COLOUR_WARM), "%lld records lost. ",
		    (long long)report->lost_records);
	if (report->level_reason[0])
		put(A_NORMAL, "Level %s (? says more): %s", report->level, report->level_reason);
}

/* Returns whether there is more below. */
static bool draw_page(struct pen *pen)
{
	struct view *view = pen->view;
	AUTO_FREE char *text =
		render(view, view->pane == PANE_HELP ? detail_print_help : detail_print_line);
	size_t count = count_rows(text), room = pen->end_row - pen->row;

	view->text_offset = MIN(view->text_offset, count - MIN(count, room));
	draw_text(pen, text, view->text_offset, view->pane == PANE_DETAIL);
	return view->text_offset + room < count;
}

static void put_key(const char *key, const char *action)
{
	put(A_BOLD, "%s", key);
	put(A_NORMAL, " %s  ", action);
}

static void draw_legend(const struct view *view, bool has_more)
{
	move(LINES - 1, 0);
	if (view->is_typing) {
		put(A_BOLD, "Filter: ");
		put(A_NORMAL, "%s_  ", view->filter);
		put_key("Enter", "keep");
		put_key("Esc", "clear");
		return;
	}
	put_key("q", "quit");
	if (view->pane == PANE_LINES) {
		put_key("?", "help");
		put_key("Enter", "open");
		put_key("b g i c", "sort");
		put_key("/", "filter");
		if (view->process_count > 1)
			put_key("p", "process");
	} else {
		put_key("Esc", "back");
		put_key("Up Down", has_more ? "scroll (more below)" : "scroll");
	}
	put_key("Space", view->is_paused ? "resume" : "pause");
}

void screen_draw(struct view *view)
{
	struct pen pen = {view, 1, LINES - 1};
	bool has_more = false;

	erase();
	if (COLS < LEAST_COLUMNS || LINES < LEAST_ROWS) {
		put(A_NORMAL, "Too small; q quits.");
		refresh();
		return;
	}

	draw_title(view);
	if (view->pane != PANE_LINES) {
		has_more = draw_page(&pen);
	} else if (view->report) {
		draw_caveat(&pen);
		draw_summary(&pen);
		draw_list(&pen);
	} else {
		draw_text(&pen,
			  "\n Waiting for the first figures.\n"
			  " They run a few seconds behind the job.\n",
			  0, false);
	}
	draw_legend(view, has_more);
	refresh();
}
