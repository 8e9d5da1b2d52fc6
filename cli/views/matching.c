// SPDX-License-Identifier: Apache-2.0
/*
 * Lines are the same if they have the same function and text. Where that leaves a choice, the same
 * file decides, then the text around them, then the nearer number. A trace has no text, but its
 * rows are whole functions, so there the function is enough.
 */
#include "cli/views/matching.h"

#include "daemon/report/report.h"

#define CONTEXT_LINES 3
/* Among more lines than this that look alike, each is compared only with its neighbours. */
#define RIVAL_LIMIT 64

enum {
	BEFORE,
	AFTER
};

struct entry {
	const Gpusampd__Line *row;
	char *file_name; /* without the folder, which differs between checkouts */
	uint32_t file;
	int side;
	bool is_taken;
	bool file_is_shared; /* the other report has a file of this name too */
	/* What must be equal, with the function, in the present round. */
	const char *text;
	int64_t number;
};

struct candidate {
	struct entry *before, *after;
	int likeness;
	int64_t distance;
};

struct matcher {
	const struct version *versions[2];
	VEC(struct entry) entries;
	struct line_pairs pairs;
};

static void add_entries(struct matcher *matcher, int side)
{
	const struct catalog *catalog = matcher->versions[side]->catalog;
	struct map files = {0};

	/* A report's strings are the catalog's own, so an address tells the id. */
	vec_foreach(source, &catalog->sources)
		*map_at(&files, (uintptr_t)catalog_text(catalog, source->file)) = source->file;
	rows_foreach(row, matcher->versions[side]->report, lines)
		vec_push(&matcher->entries,
			 (struct entry){.row = row,
					.file_name = report_place_name(row->file, 0, ""),
					.file = map_get(&files, (uintptr_t)row->file),
					.side = side});
	map_free(&files);
}

static int by_file_name(const void *a, const void *b)
{
	return strcmp(((const struct entry *)a)->file_name, ((const struct entry *)b)->file_name);
}

static void mark_shared_files(struct matcher *matcher)
{
	struct entry *entries = matcher->entries.items;

	vec_sort(&matcher->entries, by_file_name);
	for (size_t start = 0, end = 0; start < matcher->entries.count; start = end) {
		bool is_shared = false;

		for (;
		     end < matcher->entries.count && !by_file_name(entries + start, entries + end);
		     end++)
			is_shared |= entries[end].side != entries[start].side;
		for (size_t i = start; i < end; i++)
			entries[i].file_is_shared = is_shared;
	}
}

/* Files that only one report has count as one, so that train.py can become train_fixed.py. */
static int compare_keys(const struct entry *a, const struct entry *b)
{
	return strcmp(a->row->function, b->row->function)
		       ?: strcmp(a->text, b->text)
		       ?: COMPARE(a->number, b->number)
		       ?: strcmp(a->file_is_shared ? a->file_name : "",
				 b->file_is_shared ? b->file_name : "");
}

static int by_key_and_line(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;

	return compare_keys(a, b) ?: COMPARE(a->row->line, b->row->line) ?: a->side - b->side;
}

static const char *text_near(const struct matcher *matcher, const struct entry *entry, int offset)
{
	const char *text = catalog_source(matcher->versions[entry->side]->catalog, entry->file,
					  entry->row->line + offset);

	return text ? text + strspn(text, " \t") : NULL;
}

static int likeness_of(const struct matcher *matcher, const struct entry *a, const struct entry *b)
{
	int likeness = strcmp(a->row->file, b->row->file) ? 0 : 100;

	for (int offset = -CONTEXT_LINES; offset <= CONTEXT_LINES; offset++) {
		const char *x = text_near(matcher, a, offset), *y = text_near(matcher, b, offset);

		if (x && y && !strcmp(x, y))
			likeness += CONTEXT_LINES + 1 - abs(offset);
	}
	return likeness;
}

static int likeliest_first(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;

	return COMPARE(b->likeness, a->likeness)
		       ?: COMPARE(a->distance, b->distance)
		       ?: COMPARE(a->before, b->before) ?: COMPARE(a->after, b->after);
}

static bool may_pair(const struct entry *before, const struct entry *after)
{
	const char *x = before->row->source, *y = after->row->source;

	return before->side == BEFORE && after->side == AFTER && !before->is_taken &&
	       !after->is_taken && (!x || !y || !strcmp(x, y));
}

static void take(struct matcher *matcher, struct entry *before, struct entry *after)
{
	before->is_taken = after->is_taken = true;
	vec_push(&matcher->pairs.list, (struct line_pair){before->row, after->row});
}

static void pair_group(struct matcher *matcher, struct entry *group, size_t count)
{
	VEC(struct candidate) candidates = {0};

	for (size_t i = 0; i < count; i++)
		for (size_t j = i - MIN(i, RIVAL_LIMIT); j < MIN(count, i + RIVAL_LIMIT); j++)
			if (may_pair(group + i, group + j))
				vec_push(&candidates,
					 (struct candidate){
						 group + i, group + j,
						 likeness_of(matcher, group + i, group + j),
						 llabs(group[i].row->line - group[j].row->line)});
	vec_sort(&candidates, likeliest_first);
	vec_foreach(best, &candidates)
		if (may_pair(best->before, best->after))
			take(matcher, best->before, best->after);
	vec_free(&candidates);
}

static void pair_equal_keys(struct matcher *matcher)
{
	struct entry *entries = matcher->entries.items;

	vec_sort(&matcher->entries, by_key_and_line);
	for (size_t start = 0, end = 0; start < matcher->entries.count; start = end) {
		while (end < matcher->entries.count &&
		       !compare_keys(entries + start, entries + end))
			end++;
		pair_group(matcher, entries + start, end - start);
	}
}

/* If each of two traces has one function left, in a file that the other lacks, it was renamed. */
static void pair_renamed_function(struct matcher *matcher)
{
	struct entry *left[2] = {NULL, NULL};

	vec_foreach(entry, &matcher->entries) {
		if (entry->is_taken || entry->file_is_shared || !entry->row->is_user_code)
			continue;
		if (left[entry->side])
			return;
		left[entry->side] = entry;
	}
	if (left[BEFORE] && left[AFTER])
		take(matcher, left[BEFORE], left[AFTER]);
}

struct line_pairs matching_pair_lines(const struct version *before, const struct version *after)
{
	struct matcher matcher = {.versions = {before, after}};
	bool are_functions =
		!strcmp(before->report->level, "trace") && !strcmp(after->report->level, "trace");

	add_entries(&matcher, BEFORE);
	add_entries(&matcher, AFTER);
	mark_shared_files(&matcher);

	vec_foreach(entry, &matcher.entries) {
		entry->text = entry->row->source ?: "";
		entry->number = entry->row->source || are_functions ? 0 : entry->row->line;
	}
	pair_equal_keys(&matcher);

	/* Where only one side could read the file, the number is all there is to go by. */
	vec_foreach(entry, &matcher.entries) {
		entry->text = "";
		entry->number = entry->row->line;
	}
	pair_equal_keys(&matcher);
	if (are_functions)
		pair_renamed_function(&matcher);

	vec_foreach(entry, &matcher.entries) {
		if (!entry->is_taken)
			vec_push(&matcher.pairs.list,
				 entry->side == BEFORE ? (struct line_pair){entry->row, NULL}
						       : (struct line_pair){NULL, entry->row});
		free(entry->file_name);
	}
	vec_free(&matcher.entries);
	return matcher.pairs;
}
