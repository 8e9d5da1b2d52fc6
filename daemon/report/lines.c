// SPDX-License-Identifier: Apache-2.0
/* The report's lines and functions: their figures, what they waited for, and what-if. */
#include <stdio.h>

#include "daemon/report/draft.h"

static struct draft_line *line_at(struct draft *draft, uint32_t id)
{
	/* A lambda or a comprehension is a frame of its own on the same line. */
	const struct frame *frame = &draft->catalog->frames.items[id];
	uint64_t *number =
		map_at(&draft->line_numbers, frame->file ? map_key(frame->file, frame->line) : id);

	if (!*number) {
		Gpusampd__Line *row = APPEND(draft, draft->report, lines, line);

		SET_PLACE(draft, row, id);
		SET(row, is_user_code, border_is_user(draft->border, id));
		vec_push(&draft->lines, (struct draft_line){.row = row, .frame = id});
		*number = draft->lines.count;
	}
	return &draft->lines.items[*number - 1];
}

struct draft_line *line_of(struct draft *draft, uint32_t stack)
{
	return line_at(draft, border_meaning(draft->border, stack).line);
}

static int64_t weight_of(const struct draft *draft, uint32_t stack)
{
	return figures_of(draft, stack)->wall_ns + figures_of(draft, stack)->device_ns;
}

static bool is_shown(const struct draft *draft, uint32_t stack)
{
	const struct figures *figures = figures_of(draft, stack);

	return stack || figures->blocked_ns || figures->launches || figures->caused_idle_ns;
}

static void sum_lines(struct draft *draft)
{
	vec_foreach(stack, &draft->stacks) {
		if (!is_shown(draft, *stack))
			continue;

		struct draft_line *line = line_of(draft, *stack);
		const struct figures *figures = figures_of(draft, *stack);

		figures_add(&line->figures, figures);
		if (figures->blocked_ns >
		    (line->waiting_stack ? figures_of(draft, line->waiting_stack)->blocked_ns : 0))
			line->waiting_stack = *stack;
		if (!line->main_stack ||
		    weight_of(draft, *stack) > weight_of(draft, line->main_stack))
			line->main_stack = *stack;
	}
}

static const char *wait_reason(struct draft *draft, const struct draft_line *line)
{
	const struct figures *all = &line->figures, *main = figures_of(draft, line->waiting_stack);
	struct meaning meaning = border_meaning(draft->border, line->waiting_stack);

	if (all->queue_full_ns * 2 > all->blocked_ns)
		return "queue_full";
	if (all->memory_ns * 2 > all->blocked_ns)
		return "memory";
	if (meaning.inside & INSIDE_PRINTING)
		return "print";
	if (main->reads && main->reads >= main->writes) {
		if (main->read_bytes > SCALAR_BYTES * main->reads)
			return "download";
		return main->shape_kernels || stack_passes_through(draft, line->waiting_stack, "",
								   "aten::nonzero")
			       ? "data_dependent_shape"
			       : "scalar_read";
	}
	return main->writes ? "upload" : "synchronize";
}

static char *via_name(struct draft *draft, uint32_t stack)
{
	uint32_t via = border_meaning(draft->border, stack).via;

	char *name = via ? draft_place(draft, via).function : NULL;
	char method[64], type[64];

	/* A trace has "<built-in method item of Tensor object>". */
	if (name && sscanf(name, "<built-in method %63s of %63s object", method, type) == 2)
		return strcmp(type, "type") ? draft_format(draft, "%s.%s", type, method)
					    : draft_format(draft, "%s", method);
	return name;
}

static void add_thread_times(struct draft *draft)
{
	struct map wall_ns = {0}, counted = {0};

	rows_foreach(row, draft->sum, threads)
		*map_at(&wall_ns, row->thread) = thread_wall_ns(row);
	rows_foreach(row, draft->sum, stacks) {
		if (!is_shown(draft, row->stack) || (!row->stack && !stack_blocked_ns(row)))
			continue;

		struct draft_line *line = line_of(draft, row->stack);
		if (!(*map_at(&counted, map_key(line->frame, row->thread)))++)
			SET(line->row, thread_ns,
			    line->row->thread_ns + map_get(&wall_ns, row->thread));
	}
	map_free(&wall_ns);
	map_free(&counted);
}

static void add_blame(struct draft *draft)
{
	static char *const kinds[] = {"line", "before_recording", "unknown"};
	struct map numbers = {0};

	rows_foreach(blame, draft->sum, blames) {
		/* Work with no launch record has no line. */
		uint32_t kind = blame->kind
					?: blame->launch_stack ? 0
							       : GPUSAMPD__BLAME__KIND__UNKNOWN;
		uint32_t launcher = kind ? 0 : line_of(draft, blame->launch_stack)->frame;
		struct draft_line *line = line_of(draft, blame->stack);
		uint64_t *number = map_at(&numbers, map_key(line->frame, launcher << 2 | kind));

		if (!*number) {
			Gpusampd__Awaited *new = APPEND(draft, line->row, waited_for, awaited);

			new->kind = kinds[kind];
			if (launcher)
				SET_PLACE(draft, new, launcher);
			*number = line->row->n_waited_for;
		}

		Gpusampd__Awaited *awaited = line->row->waited_for[*number - 1];
		SET(awaited, blocked_ns, awaited->blocked_ns + blame->blocked_ns);
		if (blame->kernel)
			ADD_SHARE(draft, awaited, kernels,
				  kernel_label(draft, blame->kernel, OPERATION_KERNEL),
				  blame->blocked_ns);
	}
	vec_foreach(line, &draft->lines) {
		SORT_BY(line->row, waited_for, blocked_ns);
		rows_foreach(awaited, line->row, waited_for) {
			SORT_BY(awaited, kernels, ns);
			awaited->n_kernels = MIN(awaited->n_kernels, 3);
		}
	}
	map_free(&numbers);
}

static void add_destination(struct draft *draft, size_t index, uint32_t removed_frame)
{
	struct map moved_ns = {0};
	uint32_t best = 0;

	rows_foreach(move, draft->sum, moves)
		if (move->line == removed_frame && move->stack)
			*map_at(&moved_ns, line_of(draft, move->stack)->frame) += move->blocked_ns;
	vec_foreach(other, &draft->lines)
		if ((int64_t)map_get(&moved_ns, other->frame) > (int64_t)map_get(&moved_ns, best))
			best = other->frame;

	const struct draft_line *line = &draft->lines.items[index];
	if (best && best != line->frame &&
	    (int64_t)map_get(&moved_ns, best) > line->figures.blocked_ns / 20) {
		line->row->if_removed->moves_to = draft_new_place(draft, best);
		SET(line->row->if_removed, moved_ns, map_get(&moved_ns, best));
	}
	map_free(&moved_ns);
}

static void add_what_if(struct draft *draft)
{
	AUTO(tally_free) struct tally *merged = tally_new();

	rows_foreach(row, draft->sum, removals) {
		tally_row(merged, removals, 0, row->line)->removed_ns += row->removed_ns;
		tally_row(merged, removals, 0, row->line)->saving_ns += row->saving_ns;
	}
	rows_foreach(row, &merged->sum, removals) {
		const struct frame *frame = &draft->catalog->frames.items[row->line];
		uint64_t number =
			map_get(&draft->line_numbers,
				frame->file ? map_key(frame->file, frame->line) : row->line);

		if (!row->line) {
			NEW(draft, draft->report->if_all_removed, what_if);
			SET(draft->report->if_all_removed, estimated_saving_ns,
			    MAX(0, row->saving_ns));
		}
		if (!row->line || !number)
			continue;

		/* The replay must have removed this line's waits, nearly all of them and no others.
		 */
		struct draft_line *line = &draft->lines.items[number - 1];
		int64_t removable_ns = line->figures.blocked_ns - line->figures.queue_full_ns;
		if (removable_ns <= 0 || row->removed_ns < removable_ns * 0.9)
			continue;

		NEW(draft, line->row->if_removed, what_if);
		SET(line->row->if_removed, estimated_saving_ns,
		    MIN(MAX(0, row->saving_ns), removable_ns));
		add_destination(draft, number - 1, row->line);
	}
}

static void sort_rows(Gpusampd__Line **rows, size_t count)
{
	static const size_t keys[] = {
		offsetof(Gpusampd__Line, off_cpu_ns), offsetof(Gpusampd__Line, host_ns),
		offsetof(Gpusampd__Line, cpu_ns), offsetof(Gpusampd__Line, device_ns),
		offsetof(Gpusampd__Line, blocked_ns)};

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		draft_sort((void **)rows, count, keys[i]);
}

static void add_functions(struct draft *draft)
{
	VEC(struct figures) sums = {0};
	struct map numbers = {0};

	vec_foreach(line, &draft->lines) {
		const struct frame *frame = &draft->catalog->frames.items[line->frame];
		uint64_t *number = map_at(&numbers, map_key(frame->file, frame->function));

		if (!*number) {
			Gpusampd__Line *new = APPEND(draft, draft->report, functions, line);

			new->file = line->row->file;
			new->function = line->row->function;
			*number = draft->report->n_functions;
		}

		Gpusampd__Line *row = draft->report->functions[*number - 1];
		SET(row, thread_ns, MAX(row->thread_ns, line->row->thread_ns));
		figures_add(vec_at(&sums, *number - 1), &line->figures);
	}
	for (size_t i = 0; i < sums.count; i++)
		figures_write(draft, &sums.items[i], draft->report->functions[i]);
	sort_rows(draft->report->functions, draft->report->n_functions);
	vec_free(&sums);
	map_free(&numbers);
}

void add_lines(struct draft *draft)
{
	sum_lines(draft);
	add_thread_times(draft);
	add_blame(draft);
	add_what_if(draft);
	vec_foreach(line, &draft->lines) {
		figures_write(draft, &line->figures, line->row);
		line->row->via = via_name(draft, line->waiting_stack ?: line->main_stack);
		if (line->figures.blocked_ns)
			line->row->wait_reason = (char *)wait_reason(draft, line);
	}
	add_functions(draft);
	sort_rows(draft->report->lines, draft->report->n_lines);
}
