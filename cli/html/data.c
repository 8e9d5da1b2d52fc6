// SPDX-License-Identifier: Apache-2.0
#include "cli/html/data.h"

#include <yajl/yajl_gen.h>

#include "cli/export/labels.h"
#include "cli/export/measure.h"
#include "cli/html/timelines.h"
#include "cli/views/json.h"
#include "daemon/report/report.h"

#define LINE_LIMIT 800
#define ROW_LIMIT 100
#define STACK_LIMIT 8000
#define SOURCE_LIMIT_BYTES (1 << 20)
#define TEXT_LIMIT_BYTES 300

struct details {
	yajl_gen json;
	const Gpusampd__Report *report;
	const struct catalog *catalog;
	/* Its strings and frames are the page's tables of texts and of places. */
	struct catalog *tables;
	VEC(const struct measure *) measures;
};

struct weighed {
	double weight;
	size_t index;
};

static int heaviest_first(const void *a, const void *b)
{
	const struct weighed *x = a, *y = b;

	return COMPARE(y->weight, x->weight) ?: COMPARE(x->index, y->index);
}

/*
 * Marks the @limit rows that have the greatest share of any measure. With @is_tree a row weighs
 * what it calls too, so the callers of a marked row are marked. The caller frees the marks.
 */
static bool *mark_heaviest(const Gpusampd__Report *report, Gpusampd__Line *const *rows,
			   size_t count, size_t limit, bool is_tree)
{
	AUTO_FREE struct weighed *order = xcalloc(count + 1, sizeof(*order));
	bool *marks = xcalloc(count + 1, sizeof(*marks));

	for (const struct measure *measure = measures; measure < measures + MEASURES; measure++) {
		double total = MAX(measure_total(measure, report), 1);
		VEC(double) below = {0}; /* by depth, the sum of the rows that await their caller */

		for (size_t i = count; i-- > 0;) {
			size_t depth = is_tree ? rows[i]->depth : 0;
			double sum = MAX(measure_value(measure, rows[i]), 0) +
				     *vec_at(&below, depth + 1);

			below.items[depth + 1] = 0;
			below.items[depth] += sum;
			order[i] = (struct weighed){MAX(order[i].weight, sum / total), i};
		}
		vec_free(&below);
	}
	qsort(order, count, sizeof(*order), heaviest_first);
	for (size_t i = 0; i < MIN(count, limit); i++)
		marks[order[i].index] = true;
	return marks;
}

void data_write_report(FILE *out, const Gpusampd__Report *report)
{
	AUTO_FREE bool *marks =
		mark_heaviest(report, report->lines, report->n_lines, LINE_LIMIT, false);
	AUTO_FREE Gpusampd__Line **lines = xcalloc(LINE_LIMIT, sizeof(*lines));
	Gpusampd__Report brief = *report;

	brief.lines = lines;
	brief.n_lines = brief.n_functions = brief.n_tree = brief.n_stacks = 0;
	for (size_t i = 0; i < report->n_lines; i++)
		if (marks[i])
			lines[brief.n_lines++] = report->lines[i];
	brief.n_kernels = MIN(brief.n_kernels, ROW_LIMIT);
	brief.n_operators = MIN(brief.n_operators, ROW_LIMIT);
	json_print(out, &brief.base);
}

static void put_string(struct details *details, const char *text)
{
	yajl_gen_string(details->json, (const unsigned char *)text, strlen(text));
}

static void put_number(struct details *details, const char *key, int64_t number)
{
	put_string(details, key);
	yajl_gen_integer(details->json, number);
}

static void put_numbers(struct details *details, const int64_t *numbers, size_t count)
{
	yajl_gen_array_open(details->json);
	for (size_t i = 0; i < count; i++)
		yajl_gen_integer(details->json, numbers[i]);
	yajl_gen_array_close(details->json);
}

static void open_list(struct details *details, const char *key)
{
	put_string(details, key);
	yajl_gen_array_open(details->json);
}

static uint32_t text_id(struct details *details, const char *text)
{
	return catalog_bytes(details->tables, text, MIN(strlen(text), TEXT_LIMIT_BYTES));
}

static uint32_t place_id(struct details *details, const char *file, int64_t line,
			 const char *function)
{
	return catalog_frame(details->tables,
			     (struct frame){catalog_string(details->tables, file),
					    text_id(details, function), line, FRAME_PYTHON});
}

static void put_totals(struct details *details)
{
	put_string(details, "totals");
	yajl_gen_map_open(details->json);
	for (const struct measure *measure = measures; measure < measures + MEASURES; measure++) {
		if (!measure->is_time || !measure_is_known(measure, details->report))
			continue;
		put_number(details, measure->name, measure_total(measure, details->report));
		vec_push(&details->measures, measure);
	}
	yajl_gen_map_close(details->json);
	put_number(details, "line_count", details->report->n_lines);
	put_number(details, "kernel_count", details->report->n_kernels);
	put_number(details, "operator_count", details->report->n_operators);
}

enum {
	STACK_DEPTH,
	STACK_PLACE,
	STACK_IS_USER_CODE,
	STACK_VALUES
};

/* A light frame and all that it calls go into one row with no place, for each caller. */
static void put_stacks(struct details *details)
{
	const Gpusampd__Report *report = details->report;
	AUTO_FREE bool *marks =
		mark_heaviest(report, report->stacks, report->n_stacks, STACK_LIMIT, true);

	open_list(details, "stacks");
	for (size_t i = 0; i < report->n_stacks;) {
		const Gpusampd__Line *row = report->stacks[i];
		int64_t numbers[STACK_VALUES + MEASURES] = {row->depth};
		bool is_marked = marks[i];

		if (is_marked) {
			numbers[STACK_PLACE] =
				place_id(details, row->file, row->line, row->function);
			numbers[STACK_IS_USER_CODE] = row->is_user_code;
		}
		do {
			for (size_t m = 0; m < details->measures.count; m++)
				numbers[STACK_VALUES + m] += measure_value(
					details->measures.items[m], report->stacks[i]);
		} while (++i < report->n_stacks && !is_marked && !marks[i] &&
			 report->stacks[i]->depth >= row->depth);
		put_numbers(details, numbers, STACK_VALUES + details->measures.count);
	}
	yajl_gen_array_close(details->json);
}

static uint32_t line_id(struct details *details, const struct step_timelines *timelines,
			uint32_t stack)
{
	const struct catalog *catalog = details->catalog;
	const struct frame *frame = &catalog->frames.items[step_timelines_line(timelines, stack)];

	return stack ? place_id(details, catalog_text(catalog, frame->file), frame->line,
				catalog_text(catalog, frame->function))
		     : 0;
}

static char *name_of(const struct catalog *catalog, const struct slice *slice)
{
	if (slice->kind == SLICE_OPERATION)
		return label_operation(catalog, slice->name, slice->type);
	if (slice->kind == SLICE_CALL || slice->kind == SLICE_BLOCKED)
		return xstrdup(catalog_text(catalog, slice->name));
	return xstrdup(label_state(slice->type));
}

static void put_slice(struct details *details, const struct step_timelines *timelines,
		      const struct slice *slice, int64_t origin_ns)
{
	AUTO_FREE char *name = name_of(details->catalog, slice);
	AUTO_FREE char *lane =
		slice->kind == SLICE_OPERATION
			? label_stream(details->catalog, slice->lane >> 32, slice->lane)
			: label_thread(details->catalog, slice->lane);
	int64_t numbers[] = {slice->kind,
			     text_id(details, lane),
			     slice->start_ns - origin_ns,
			     slice->end_ns - slice->start_ns,
			     line_id(details, timelines, slice->stack),
			     text_id(details, name),
			     slice->count,
			     slice->filled_ns};

	put_numbers(details, numbers, ARRAY_SIZE(numbers) - (slice->count == 1 ? 2 : 0));
}

static void put_timeline(struct details *details, const struct step_timelines *timelines,
			 const char *key, const struct timeline *timeline)
{
	if (!timeline)
		return;

	AUTO_FREE char *process = label_process(details->catalog, timeline->process);
	put_string(details, key);
	yajl_gen_map_open(details->json);
	put_number(details, "process", text_id(details, process));
	put_number(details, "is_step", timeline->step.thread != 0);
	put_number(details, "length_ns", timeline->step.end_ns - timeline->step.start_ns);
	put_number(details, "shown_ns", timeline->step.end_ns - timeline->from_ns);
	put_number(details, "slow_place", line_id(details, timelines, timeline->step.slow_stack));
	open_list(details, "slices");
	vec_foreach(slice, &timeline->slices)
		put_slice(details, timelines, slice, timeline->from_ns);
	yajl_gen_array_close(details->json);
	yajl_gen_map_close(details->json);
}

/* The files that have the heaviest lines come first, and are shown while there is room. */
static void choose_files(struct details *details, struct map *page_ids)
{
	const struct catalog *catalog = details->catalog;
	struct map sizes = {0}, shown = {0};
	int64_t room_bytes = SOURCE_LIMIT_BYTES;

	vec_foreach(source, &catalog->sources) {
		uint64_t *id = map_at(page_ids, source->file);

		*id = *id ?: catalog_string(details->tables, catalog_text(catalog, source->file));
		*map_at(&sizes, *id) += strlen(catalog_text(catalog, source->text)) + 16;
	}
	rows_foreach(row, details->report, lines) {
		uint32_t id = catalog_string(details->tables, row->file);
		int64_t size_bytes = map_get(&sizes, id);

		if (id && !map_get(&shown, id) && size_bytes <= room_bytes) {
			*map_at(&shown, id) = true;
			room_bytes -= size_bytes;
		}
	}
	vec_foreach(source, &catalog->sources)
		if (!map_get(&shown, map_get(page_ids, source->file)))
			map_remove(page_ids, source->file);
	map_free(&sizes);
	map_free(&shown);
}

static void put_sources(struct details *details)
{
	struct map page_ids = {0};

	choose_files(details, &page_ids);
	open_list(details, "sources");
	vec_foreach(source, &details->catalog->sources) {
		if (!map_get(&page_ids, source->file))
			continue;
		yajl_gen_array_open(details->json);
		yajl_gen_integer(details->json, map_get(&page_ids, source->file));
		yajl_gen_integer(details->json, source->line);
		put_string(details, catalog_text(details->catalog, source->text));
		yajl_gen_array_close(details->json);
	}
	yajl_gen_array_close(details->json);
	map_free(&page_ids);
}

static void put_file_name(struct details *details, struct map *named, uint32_t file)
{
	if (!file || (*map_at(named, file))++)
		return;

	AUTO_FREE char *name = report_place_name(catalog_text(details->tables, file), 0, "");
	int64_t numbers[] = {file, text_id(details, name)};
	put_numbers(details, numbers, ARRAY_SIZE(numbers));
}

static void put_words(struct details *details)
{
	struct map named = {0};

	open_list(details, "file_names");
	rows_foreach(row, details->report, lines)
		put_file_name(details, &named, catalog_string(details->tables, row->file));
	vec_foreach(frame, &details->tables->frames)
		put_file_name(details, &named, frame->file);
	yajl_gen_array_close(details->json);
	map_free(&named);

	put_string(details, "causes");
	yajl_gen_map_open(details->json);
	rows_foreach(cause, details->report, idle_causes) {
		put_string(details, cause->name);
		put_string(details, report_cause_in_words(cause->name));
	}
	yajl_gen_map_close(details->json);
}

static void put_tables(struct details *details)
{
	open_list(details, "places");
	vec_foreach(frame, &details->tables->frames)
		put_numbers(details, (int64_t[]){frame->file, frame->line, frame->function}, 3);
	yajl_gen_array_close(details->json);

	open_list(details, "texts");
	vec_foreach(text, &details->tables->strings)
		put_string(details, *text);
	yajl_gen_array_close(details->json);
}

static void print_bytes(void *out, const char *text, size_t size_bytes)
{
	fwrite(text, 1, size_bytes, out);
}

void data_write_details(FILE *out, const Gpusampd__Report *report, const struct catalog *catalog,
			const struct step_timelines *timelines)
{
	AUTO(catalog_free) struct catalog *tables = catalog_new();
	struct details details = {yajl_gen_alloc(NULL), report, catalog, tables, {0}};

	yajl_gen_config(details.json, yajl_gen_print_callback, print_bytes, out);
	yajl_gen_map_open(details.json);
	put_totals(&details);
	put_stacks(&details);
	if (catalog && timelines) {
		put_timeline(&details, timelines, "typical", step_timelines_typical(timelines));
		put_timeline(&details, timelines, "slow", step_timelines_slow(timelines));
	}
	if (catalog)
		put_sources(&details);
	put_words(&details);
	put_tables(&details);
	yajl_gen_map_close(details.json);

	yajl_gen_free(details.json);
	vec_free(&details.measures);
}
