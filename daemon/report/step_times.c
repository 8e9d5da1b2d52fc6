// SPDX-License-Identifier: Apache-2.0
/* The report's steps. */
#include <math.h>

#include "daemon/analysis/period.h"
#include "daemon/report/draft.h"

struct loop {
	uint32_t thread, anchor;
};

static bool is_of(const Gpusampd__StepTime *row, struct loop loop)
{
	return row->thread == loop.thread && row->anchor_stack == loop.anchor && row->count > 0;
}

/* The stacks that call an optimizer or backward(), or that are such a call in a trace. */
static void find_training_sites(const struct draft *draft, struct map *sites)
{
	rows_foreach(row, draft->sum, stacks) {
		struct meaning meaning = border_meaning(draft->border, row->stack);
		const uint32_t calls[] = {meaning.optimizer, meaning.backward};

		for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
			if (!calls[i])
				continue;
			*map_at(sites, calls[i]) = true;
			*map_at(sites, draft->catalog->stacks.items[calls[i]].parent) = true;
		}
	}
}

/* Start-up and validation have loops too, so training comes first, and then the longest. */
static const Gpusampd__StepTime *main_loop(const struct draft *draft)
{
	const Gpusampd__StepTime *best = NULL;
	struct map total_ns = {0}, trains = {0};
	uint64_t most_ns = 0;

	find_training_sites(draft, &trains);
	rows_foreach(row, draft->sum, steps) {
		uint64_t ns = *map_at(&total_ns, map_key(row->thread, row->anchor_stack)) +=
			row->total_ns;
		int rank = best ? COMPARE(map_get(&trains, row->anchor_stack),
					  map_get(&trains, best->anchor_stack))
				: 1;

		if ((rank ?: COMPARE(ns, most_ns)) > 0 && row->count > 0) {
			most_ns = ns;
			best = row;
		}
	}
	map_free(&total_ns);
	map_free(&trains);
	return best;
}

static int by_bucket(const void *a, const void *b)
{
	return COMPARE((*(Gpusampd__StepTime *const *)a)->bucket,
		       (*(Gpusampd__StepTime *const *)b)->bucket);
}

static int64_t quantile(Gpusampd__StepTime *const *rows, size_t row_count, int64_t count,
			double share)
{
	double left = ceil(share * count);
	size_t at = 0;

	while (at + 1 < row_count && (left -= rows[at]->count) > 0)
		at++;
	return rows[at]->total_ns / rows[at]->count;
}

static int64_t deviation_ns(Gpusampd__StepTime *const *rows, size_t row_count,
			    const Gpusampd__Steps *steps)
{
	double squares = 0;

	for (size_t i = 0; i < row_count; i++)
		squares += rows[i]->count *
			   pow((double)rows[i]->total_ns / rows[i]->count - steps->mean_ns, 2);
	return llround(sqrt(squares / MAX(steps->count - 1, 1)));
}

static void add_slow_steps(struct draft *draft, struct loop loop)
{
	Gpusampd__Steps *steps = draft->report->steps;
	struct map numbers = {0};

	rows_foreach(row, draft->sum, steps) {
		if (!is_of(row, loop) || !row->excess_ns)
			continue;

		uint32_t line = border_meaning(draft->border, row->slow_stack).line;
		uint64_t *number = map_at(&numbers, line);
		if (!*number) {
			APPEND(draft, steps, slow, slow_steps)->at =
				line ? draft_new_place(draft, line) : NULL;
			*number = steps->n_slow;
		}

		Gpusampd__SlowSteps *slow = steps->slow[*number - 1];
		SET(slow, count, slow->count + row->count);
		SET(slow, excess_ns, slow->excess_ns + row->excess_ns);
	}
	SORT_BY(steps, slow, excess_ns);
	map_free(&numbers);
}

static void adopt_loop(struct draft *draft, uint32_t loop_stack)
{
	const char *library = border_adopt_loop(draft->border, loop_stack);

	if (library)
		draft_note(draft,
			   draft_format(draft,
					"The loop is inside %s, so its lines count as your code.",
					library));
}

static void add_means(struct draft *draft, struct loop loop)
{
	Gpusampd__Steps *steps = draft->report->steps;
	double count = MAX(steps->count, 1);
	struct effort sum = {0};

	rows_foreach(row, draft->sum, steps) {
		if (!is_of(row, loop))
			continue;
		sum.waits += row->waits;
		sum.blocked_ns += row->blocked_ns;
		sum.launches += row->launches;
		sum.device_ns += row->device_ns;
	}
	SET(steps, waits_per_step, round(100 * (sum.waits / count)) / 100);
	SET(steps, blocked_ns_per_step, llround(sum.blocked_ns / count));
	if (draft->knows_device) {
		SET(steps, launches_per_step, round(100 * (sum.launches / count)) / 100);
		SET(steps, device_ns_per_step, llround(sum.device_ns / count));
	}
}

static bool saw_start(const struct draft *draft)
{
	rows_foreach(row, draft->sum, processes)
		if ((int)row->level == LEVEL_CPU_ONLY)
			return true;
	rows_foreach(row, draft->sum, idles)
		if (row->cause == CAUSE(START_UP))
			return true;
	return false;
}

void add_steps(struct draft *draft)
{
	const Gpusampd__StepTime *chosen = main_loop(draft);
	if (!chosen) {
		draft->report->no_steps_reason =
			draft->knows_waits
				? "nothing repeats regularly, or the recording is too short to show it"
				: "steps are found from CUDA calls, and none were recorded";
		return;
	}

	struct loop loop = {chosen->thread, chosen->anchor_stack};
	VEC(Gpusampd__StepTime *) rows = {0};
	int64_t count = 0, total_ns = 0, first_ns = INT64_MAX;

	adopt_loop(draft, chosen->loop_stack);
	rows_foreach(row, draft->sum, steps) {
		if (!is_of(row, loop))
			continue;
		vec_push(&rows, row);
		count += row->count;
		total_ns += row->total_ns;
		first_ns = MIN(first_ns, -row->minus_first_ns);
	}
	if (!rows.count)
		return;
	vec_sort(&rows, by_bucket);

	Gpusampd__Steps *steps = NEW(draft, draft->report->steps, steps);
	SET(steps, count, count);
	SET(steps, median_ns, quantile(rows.items, rows.count, count, 0.5));
	SET(steps, p95_ns, quantile(rows.items, rows.count, count, 0.95));
	SET(steps, mean_ns, total_ns / MAX(count, 1));
	SET(steps, p25_ns, quantile(rows.items, rows.count, count, 0.25));
	SET(steps, p75_ns, quantile(rows.items, rows.count, count, 0.75));
	if (count > 1)
		SET(steps, standard_deviation_ns, deviation_ns(rows.items, rows.count, steps));
	if (loop.anchor)
		steps->anchor =
			draft_new_place(draft, border_meaning(draft->border, loop.anchor).line);
	add_means(draft, loop);
	if (chosen->loop_stack)
		steps->loop_function = draft_text(
			draft, catalog_top(draft->catalog, chosen->loop_stack)->function);
	add_slow_steps(draft, loop);

	/* A recording that begins in the middle of the loop reaches a step within the longest one.
	 */
	if (saw_start(draft) &&
	    (first_ns - draft->sum->start_ns) / 2 > quantile(rows.items, rows.count, count, 1))
		draft->start_up_until_ns = first_ns;
	vec_free(&rows);
}

void add_covered_steps(struct draft *draft)
{
	Gpusampd__Steps *steps = draft->report->steps;

	if (steps && steps->mean_ns > 0 && draft->steady_process_ns > 0)
		SET(steps, covered_count, (double)draft->steady_process_ns / steps->mean_ns);
}
