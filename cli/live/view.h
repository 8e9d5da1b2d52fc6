/* SPDX-License-Identifier: Apache-2.0 */
/* What the live screen shows, and what the files of this folder share. */
#pragma once

#include "cli/views/page.h"
#include "daemon/report/report.h"

enum column {
	COLUMN_BLOCKED,
	COLUMN_DEVICE,
	COLUMN_IDLE,
	COLUMN_CPU,
	COLUMNS_RANKED
};

enum pane {
	PANE_LINES,
	PANE_DETAIL,
	PANE_HELP,
};

struct view {
	const struct catalog *catalog;
	Gpusampd__Report *report;	  /* NULL until there are figures */
	VEC(const Gpusampd__Line *) rows; /* those that pass the filter, in order */
	enum column order;
	enum pane pane;

	size_t cursor;
	/* The line that the user chose, which the cursor follows as rows change places. */
	bool has_choice;
	Gpusampd__Place choice;
	size_t first_row, text_offset; /* how far each pane is scrolled */

	uint32_t process; /* 0 for all */
	size_t process_count;
	char filter[128];
	char status[256];
	bool is_typing, is_paused, has_utf8, has_colour;
};

/* ranking.c */
bool ranking_knows(const struct view *view, enum column column);
/* The column that the rows are in the order of: the chosen one, if the level has it. */
enum column ranking_order(const struct view *view);
int64_t ranking_time_ns(const Gpusampd__Line *line, enum column column);
/* What that time is a share of. */
int64_t ranking_whole_ns(const struct view *view, const Gpusampd__Line *line, enum column column);
/* Fills the rows from the report, and puts the cursor on the chosen line. */
void ranking_apply(struct view *view);
/* Moves the cursor by @rows, and chooses the line that it lands on. */
void ranking_move(struct view *view, int64_t rows);
bool ranking_is_choice(const struct view *view, const Gpusampd__Line *line);

/* snapshot.c: a copy of @tally, with the rows of @process alone unless that is 0. */
struct tally *snapshot_take(const struct catalog *catalog, const struct tally *tally,
			    uint32_t process);

/* detail.c: the text of the panes that scroll. */
void detail_print_line(const struct page *page, const struct view *view);
void detail_print_help(const struct page *page, const struct view *view);

/* screen.c: draws all of it, and keeps the scrolling in range. */
void screen_start_colour(struct view *view);
void screen_draw(struct view *view);
