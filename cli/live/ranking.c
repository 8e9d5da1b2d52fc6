// SPDX-License-Identifier: Apache-2.0
/* Which lines the live screen lists, in what order, and which of them is chosen. */
#include "cli/live/view.h"
#include "cli/views/tables.h"

bool ranking_knows(const struct view *view, enum column column)
{
	if (!view->report || !view->report->n_lines)
		return false;

	const Gpusampd__Line *any = view->report->lines[0];
	return column == COLUMN_BLOCKED ? any->has_blocked_ns
	       : column == COLUMN_CPU	? any->has_cpu_ns
					: any->has_device_ns;
}

enum column ranking_order(const struct view *view)
{
	return ranking_knows(view, view->order)	     ? view->order
	       : ranking_knows(view, COLUMN_BLOCKED) ? COLUMN_BLOCKED
						     : COLUMN_CPU;
}

int64_t ranking_time_ns(const Gpusampd__Line *line, enum column column)
{
	const int64_t times_ns[] = {[COLUMN_BLOCKED] = line->blocked_ns,
				    [COLUMN_DEVICE] = line->device_ns,
				    [COLUMN_IDLE] = line->caused_idle_ns,
				    [COLUMN_CPU] = line->cpu_ns};

	return times_ns[column];
}

int64_t ranking_whole_ns(const struct view *view, const Gpusampd__Line *line, enum column column)
{
	int64_t ns = 0;

	if (column == COLUMN_BLOCKED || column == COLUMN_CPU)
		return line->thread_ns ?: view->report->covered_ns;
	rows_foreach(device, view->report, devices)
		ns += device->busy_ns + device->idle_ns;
	return ns;
}

static bool is_listed(const struct view *view, const Gpusampd__Line *line)
{
	bool took_time = !ranking_knows(view, COLUMN_DEVICE) && line->off_cpu_ns;

	for (enum column column = 0; column < COLUMNS_RANKED; column++)
		took_time |= ranking_time_ns(line, column) > 0;
	if (!took_time || !view->filter[0])
		return took_time;

	AUTO_FREE char *shown = DESCRIBE(line);
	return strcasestr(shown, view->filter) || strcasestr(line->function, view->filter);
}

static int most_first(const void *left, const void *right, void *order)
{
	const Gpusampd__Line *a = *(Gpusampd__Line *const *)left,
			     *b = *(Gpusampd__Line *const *)right;
	int result = COMPARE(ranking_time_ns(b, *(enum column *)order),
			     ranking_time_ns(a, *(enum column *)order));

	for (enum column column = 0; column < COLUMNS_RANKED && !result; column++)
		result = COMPARE(ranking_time_ns(b, column), ranking_time_ns(a, column));
	return result ?: COMPARE(b->off_cpu_ns, a->off_cpu_ns) ?: COMPARE(a->line, b->line);
}

bool ranking_is_choice(const struct view *view, const Gpusampd__Line *line)
{
	return view->has_choice && line->line == view->choice.line &&
	       !strcmp(line->file, view->choice.file) &&
	       (line->file[0] || !strcmp(line->function, view->choice.function));
}

void ranking_apply(struct view *view)
{
	enum column order = ranking_order(view);

	view->rows.count = 0;
	view->cursor = 0;
	if (!view->report)
		return;

	rows_foreach(line, view->report, lines)
		if (is_listed(view, line))
			vec_push(&view->rows, line);
	if (view->rows.count)
		qsort_r(view->rows.items, view->rows.count, sizeof(*view->rows.items), most_first,
			&order);
	for (size_t i = 0; i < view->rows.count; i++)
		if (ranking_is_choice(view, view->rows.items[i]))
			view->cursor = i;
}

void ranking_move(struct view *view, int64_t rows)
{
	if (!view->rows.count)
		return;

	view->cursor = MAX(0, MIN((int64_t)view->cursor + rows, (int64_t)view->rows.count - 1));

	const Gpusampd__Line *line = view->rows.items[view->cursor];
	free(view->choice.file);
	free(view->choice.function);
	view->choice.file = xstrdup(line->file);
	view->choice.function = xstrdup(line->function);
	view->choice.line = line->line;
	view->has_choice = true;
}
