// SPDX-License-Identifier: Apache-2.0
/* The report's kernels and operators. */
#include "daemon/report/draft.h"
#include "daemon/report/kernel_name.h"

#define SHARES_A_LINE 5

const char *kernel_label(struct draft *draft, uint32_t name, enum operation_type type)
{
	static const char *const unnamed[OPERATION_TYPES] = {
		"(no device record)", "upload", "download", "copy on the device", "memset"};
	if (!name)
		return unnamed[type];

	uint64_t *label = map_at(&draft->short_names, name);
	if (!*label)
		*label = (uintptr_t)draft_keep(draft, kernel_name_shorten(draft_text(draft, name)));
	return (const char *)(uintptr_t)*label;
}

static uint64_t hash_text(const char *text)
{
	uint64_t hash = 0xcbf29ce484222325;

	for (; *text; text++)
		hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
	return hash;
}

static size_t kernel_index(struct draft *draft, struct map *numbers, const char *label)
{
	uint64_t *number = map_at(numbers, hash_text(label));

	if (!*number) {
		Gpusampd__Kernel *row = APPEND(draft, draft->report, kernels, kernel);

		row->name = (char *)label;
		row->has_launches = row->has_device_ns = row->has_caused_blocked_ns = true;
		*number = draft->report->n_kernels;
	}
	return *number - 1;
}

void add_kernels(struct draft *draft)
{
	struct map numbers = {0}, line_ns = {0}, most_ns = {0};

	rows_foreach(time, draft->sum, kernels) {
		const char *label = kernel_label(draft, time->kernel, (int)time->type);
		size_t index = kernel_index(draft, &numbers, label);
		Gpusampd__Kernel *row = draft->report->kernels[index];
		struct draft_line *line = line_of(draft, time->stack);

		row->launches += time->launches;
		row->device_ns += time->device_ns;
		if (time->bytes)
			SET(row, bytes, row->bytes + time->bytes);
		ADD_SHARE(draft, line->row, kernels, label, time->device_ns);

		uint64_t ns = *map_at(&line_ns, map_key(index, line->frame)) += time->device_ns;
		if (line->frame && ns > map_get(&most_ns, index)) {
			*map_at(&most_ns, index) = ns;
			row->launched_from = draft_new_place(draft, line->frame);
		}
	}
	rows_foreach(blame, draft->sum, blames) {
		if (!blame->kernel)
			continue;

		size_t index = kernel_index(draft, &numbers,
					    kernel_label(draft, blame->kernel, OPERATION_KERNEL));
		draft->report->kernels[index]->caused_blocked_ns += blame->blocked_ns;
	}
	vec_foreach(line, &draft->lines) {
		SORT_BY(line->row, kernels, ns);
		line->row->n_kernels = MIN(line->row->n_kernels, SHARES_A_LINE);
	}
	SORT_BY(draft->report, kernels, device_ns);
	map_free(&numbers);
	map_free(&line_ns);
	map_free(&most_ns);
}

static Gpusampd__Operator *operator_row(struct draft *draft, struct map *numbers, uint32_t name)
{
	uint64_t *number = map_at(numbers, name);

	if (!*number) {
		Gpusampd__Operator *row = APPEND(draft, draft->report, operators, operator);

		row->name = name ? draft_text(draft, name) : "(no known operator)";
		row->has_cpu_ns = row->has_samples = !draft->is_trace;
		/* That no sample caught an operator launching or waiting does not show that it
		 * never did. */
		row->has_host_ns = row->has_blocked_ns = row->has_launches = row->has_device_ns =
			draft->is_trace;
		*number = draft->report->n_operators;
	}
	return draft->report->operators[*number - 1];
}

static void add_traced_operators(struct draft *draft, struct map *numbers)
{
	vec_foreach(stack, &draft->stacks) {
		const struct figures *figures = figures_of(draft, *stack);
		uint32_t name = border_meaning(draft->border, *stack).operator_name;
		Gpusampd__Operator *row = operator_row(draft, numbers, name);

		row->blocked_ns += figures->blocked_ns;
		row->launches += figures->launches;
		row->device_ns += figures->device_ns;
		if (!name)
			continue;
		row->host_ns += figures->host_ns;
		ADD_SHARE(draft, line_of(draft, *stack)->row, operators, row->name,
			  figures->host_ns);
	}
}

/* A line's CPU time and blocked time go to operators as its unwound samples do. */
static void share_by_samples(struct draft *draft, struct map *numbers)
{
	struct map on_cpu = {0}, blocked = {0};

	rows_foreach(seen, draft->sum, operators) {
		if (!seen->stack)
			continue;
		*map_at(&on_cpu, line_of(draft, seen->stack)->frame) += seen->cpu_samples;
		*map_at(&blocked, line_of(draft, seen->stack)->frame) += seen->blocked_samples;
	}
	rows_foreach(seen, draft->sum, operators) {
		if (!seen->stack || !seen->name)
			continue;

		const struct draft_line *line = line_of(draft, seen->stack);
		Gpusampd__Operator *row = operator_row(draft, numbers, seen->name);
		int64_t cpu_ns = (__int128)line->figures.cpu_ns * seen->cpu_samples /
				 (map_get(&on_cpu, line->frame) ?: 1);

		row->samples += seen->cpu_samples + seen->call_samples + seen->blocked_samples;
		row->cpu_ns += cpu_ns;
		row->has_blocked_ns |= seen->blocked_samples > 0;
		row->blocked_ns += (__int128)line->figures.blocked_ns * seen->blocked_samples /
				   (map_get(&blocked, line->frame) ?: 1);
		ADD_SHARE(draft, line->row, operators, row->name, cpu_ns);
	}
	map_free(&on_cpu);
	map_free(&blocked);
}

/* Work belongs to the operator that was seen launching that kernel: from that stack, or always. */
static void share_work(struct draft *draft, struct map *numbers)
{
	const uint64_t several = UINT64_MAX;
	struct map launchers = {0};

	rows_foreach(seen, draft->sum, operators) {
		const uint64_t keys[] = {map_key(seen->stack, seen->kernel), seen->kernel};

		for (size_t i = 0; i < ARRAY_SIZE(keys) && seen->kernel && seen->name; i++) {
			uint64_t *name = map_at(&launchers, keys[i]);

			*name = !*name || *name == seen->name ? seen->name : several;
		}
	}
	rows_foreach(time, draft->sum, kernels) {
		uint64_t name = map_get(&launchers, map_key(time->stack, time->kernel))
					?: map_get(&launchers, time->kernel);
		Gpusampd__Operator *row = operator_row(draft, numbers, name == several ? 0 : name);

		SET(row, launches, row->launches + time->launches);
		SET(row, device_ns, row->device_ns + time->device_ns);
	}
	map_free(&launchers);
}

void add_operators(struct draft *draft)
{
	struct map numbers = {0};

	if (draft->is_trace) {
		add_traced_operators(draft, &numbers);
	} else if (draft->sum->n_operators) {
		share_by_samples(draft, &numbers);
		share_work(draft, &numbers);
	}
	vec_foreach(line, &draft->lines) {
		SORT_BY(line->row, operators, ns);
		line->row->n_operators = MIN(line->row->n_operators, SHARES_A_LINE);
	}
	SORT_BY(draft->report, operators, cpu_ns);
	SORT_BY(draft->report, operators, device_ns);
	map_free(&numbers);
}
