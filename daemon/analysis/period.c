// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/period.h"

#define TRAINING_ENTRIES 3
#define OTHER_ENTRIES 5
/* How many times as often an inner loop must repeat to be the step. */
#define WAITING_REPEATS 8
#define LAYER_LIMIT 200

/* A stack, and each time that the calls went into it from outside. */
struct candidate {
	uint32_t stack;
	VEC(int64_t) entries;
	int64_t usual_ns;
	bool is_regular;
};

struct search {
	const struct catalog *catalog;
	VEC(struct candidate) candidates;
	struct map numbers;
	size_t entry_count;
};

/* Deep stacks that change at every call would otherwise take depth times the visits' memory. */
#define ENTRY_LIMIT (1 << 19)

uint32_t stack_cut(const struct catalog *catalog, uint32_t stack, uint32_t depth)
{
	while (catalog->stacks.items[stack].depth > depth)
		stack = catalog->stacks.items[stack].parent;
	return stack;
}

static uint32_t common_part(const struct catalog *catalog, uint32_t a, uint32_t b)
{
	/* A stack's id is greater than its parent's. */
	while (a != b) {
		uint32_t *later = a > b ? &a : &b;

		*later = catalog->stacks.items[*later].parent;
	}
	return a;
}

static void enter(struct search *search, uint32_t stack, int64_t time_ns)
{
	uint64_t *number = map_at(&search->numbers, stack);

	if (!*number) {
		vec_push(&search->candidates, (struct candidate){.stack = stack});
		*number = search->candidates.count;
	}
	vec_push(&search->candidates.items[*number - 1].entries, time_ns);
	search->entry_count++;
}

static void clear(struct search *search)
{
	vec_foreach(candidate, &search->candidates)
		vec_free(&candidate->entries);
	vec_free(&search->candidates);
	map_free(&search->numbers);
	search->entry_count = 0;
}

static int by_value(const void *a, const void *b)
{
	return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

/* Regular means that most gaps are near their median, and that those fill much of the time. */
static void measure(struct candidate *candidate, int64_t span_ns)
{
	size_t count = candidate->entries.count - 1, near = 0;
	AUTO_FREE int64_t *gaps = xcalloc(count, sizeof(*gaps));
	int64_t near_ns = 0;

	for (size_t i = 0; i < count; i++)
		gaps[i] = candidate->entries.items[i + 1] - candidate->entries.items[i];
	qsort(gaps, count, sizeof(*gaps), by_value);
	candidate->usual_ns = gaps[(count - 1) / 2];

	for (size_t i = 0; i < count; i++) {
		if (gaps[i] >= candidate->usual_ns / 2 && gaps[i] <= candidate->usual_ns * 2) {
			near++;
			near_ns += gaps[i];
		}
	}
	candidate->is_regular = near * 10 >= count * 7 && near_ns >= span_ns / 5;
}

/* The line that calls the optimizer, or else backward(), most often. */
static struct candidate *find_training(struct search *search, struct border *border,
				       const struct visit *visits, size_t count, bool by_optimizer)
{
	struct candidate *best = NULL;
	uint32_t last = 0;

	clear(search);
	for (const struct visit *visit = visits; visit < visits + count; visit++) {
		if (!visit->is_call || !visit->stack)
			continue;

		struct meaning meaning = border_meaning(border, visit->stack);
		uint32_t site = by_optimizer ? meaning.optimizer : meaning.backward;
		/* The wrapper's own line varies, so take the line that called it. */
		if (site && catalog_top(search->catalog, site)->kind == FRAME_PYTHON)
			site = search->catalog->stacks.items[site].parent;
		if (site && site != last)
			enter(search, site, visit->time_ns);
		last = site;
	}
	vec_foreach(candidate, &search->candidates)
		if (candidate->entries.count >= TRAINING_ENTRIES &&
		    (!best || candidate->entries.count > best->entries.count))
			best = candidate;
	if (best)
		measure(best, 0);
	return best;
}

static uint32_t depth_of(const struct search *search, const struct candidate *candidate)
{
	return search->catalog->stacks.items[candidate->stack].depth;
}

static uint64_t votes_for(const struct map *votes, const struct search *search,
			  const struct candidate *candidate)
{
	return map_get(votes, map_key(search->catalog->stacks.items[candidate->stack].parent,
				      candidate->entries.count));
}

/* A line votes for its siblings that are entered as often, give or take the window's edges. */
static void vote(struct map *votes, const struct search *search, const struct candidate *candidate)
{
	for (size_t count = candidate->entries.count - 1; count <= candidate->entries.count + 1;
	     count++)
		++*map_at(votes,
			  map_key(search->catalog->stacks.items[candidate->stack].parent, count));
}

/* A tie goes to the first line, so that where the window opens does not change the choice. */
static bool is_better(const struct map *votes, const struct search *search,
		      const struct candidate *a, const struct candidate *b)
{
	return (COMPARE(depth_of(search, b), depth_of(search, a)) ?: COMPARE(votes_for(votes, search, a), votes_for(votes, search, b))
			?: COMPARE(catalog_top(search->catalog, b->stack)->line,
				   catalog_top(search->catalog, a->stack)->line)) > 0;
}

/* Of the outermost lines that repeat regularly and this often, one that keeps the others' pace. */
static struct candidate *outermost(struct search *search, const struct map *votes, size_t least,
				   size_t most)
{
	struct candidate *best = NULL;

	vec_foreach(candidate, &search->candidates)
		if (candidate->is_regular && candidate->entries.count >= least &&
		    candidate->entries.count <= most &&
		    (!best || is_better(votes, search, candidate, best)))
			best = candidate;
	return best;
}

static struct candidate *find_any_loop(struct search *search, const struct visit *visits,
				       size_t count)
{
	int64_t span_ns = visits[count - 1].time_ns - visits[0].time_ns;
	uint32_t last = 0;
	struct map votes = {0};

	clear(search);
	for (const struct visit *visit = visits; visit < visits + count; visit++) {
		if (!visit->is_call || !visit->stack)
			continue;
		if (search->entry_count > ENTRY_LIMIT) {
			span_ns = visit->time_ns - visits[0].time_ns;
			break;
		}

		uint32_t common = common_part(search->catalog, last, visit->stack);
		for (uint32_t at = visit->stack; at != common;
		     at = search->catalog->stacks.items[at].parent)
			enter(search, at, visit->time_ns);
		last = visit->stack;
	}

	vec_foreach(candidate, &search->candidates)
		vote(&votes, search, candidate);
	vec_foreach(candidate, &search->candidates) {
		if (candidate->entries.count < OTHER_ENTRIES)
			continue;

		/* Several lines of one function that run equally often are a loop, whatever its
		 * pace. */
		measure(candidate, span_ns);
		candidate->is_regular |=
			votes_for(&votes, search, candidate) >= 3 &&
			*vec_last(&candidate->entries) - candidate->entries.items[0] > span_ns / 2;
	}

	struct candidate *best = outermost(search, &votes, 0, SIZE_MAX);
	if (best) {
		/* A loop within that is no walk through layers if it waits each time, or is very
		 * long. */
		size_t outer = best->entries.count;
		size_t waits = visits[count - 1].before.waits - visits[0].before.waits;

		best = outermost(search, &votes, WAITING_REPEATS * outer, waits + 2)
			       ?: outermost(search, &votes, LAYER_LIMIT * outer, SIZE_MAX) ?: best;
	}
	map_free(&votes);
	return best;
}

/* The loop is in the outermost frame whose line changes between the calls of the steps. */
static uint32_t find_loop(const struct catalog *catalog, const struct candidate *anchor,
			  const struct visit *visits, size_t count)
{
	uint32_t common = anchor->stack;

	for (const struct visit *visit = visits; visit < visits + count; visit++) {
		if (!visit->is_call || !visit->stack || visit->time_ns < anchor->entries.items[0] ||
		    visit->time_ns > *vec_last(&anchor->entries))
			continue;
		/* A stack that lost its outer frames has nothing in common with the others. */
		common = common_part(catalog, common, visit->stack) ?: common;
	}
	if (common == anchor->stack)
		return stack_cut(catalog, common, 1);
	return stack_cut(catalog, anchor->stack, catalog->stacks.items[common].depth + 1);
}

struct period period_find(struct scope *scope, const struct visit *visits, size_t count,
			  bool any_loop)
{
	struct search search = {.catalog = scope->catalog};
	struct period period = {0};

	if (!count)
		return period;

	const struct candidate *best =
		find_training(&search, scope->border, visits, count, true)
			?: find_training(&search, scope->border, visits, count, false);
	period.is_training = best;
	if (!best && any_loop)
		best = find_any_loop(&search, visits, count);
	if (best) {
		period.anchor = best->stack;
		period.usual_ns = best->usual_ns;
		period.loop = find_loop(scope->catalog, best, visits, count);
	}
	clear(&search);
	return period;
}
