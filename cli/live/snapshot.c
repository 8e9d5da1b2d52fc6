// SPDX-License-Identifier: Apache-2.0
/* Copies of a tally, for a paused screen and for the choice of one process. */
#include "cli/live/view.h"

/* Sets a repeated field of @part to those rows of @whole for which @condition holds of `row`. */
#define KEEP(field, condition)                                                                     \
	do {                                                                                       \
		part.field = xcalloc(whole->n_##field + 1, sizeof(*part.field));                   \
		vec_push(&arrays, part.field);                                                     \
		rows_foreach(row, whole, field)                                                    \
			if (condition)                                                             \
				part.field[part.n_##field++] = row;                                \
	} while (0)

static bool owns(const struct catalog *catalog, uint32_t process, uint32_t thread)
{
	return catalog->threads.items[thread].process == process;
}

/* A process uses a device if it was the first to, or if it ended one of its gaps. */
static bool uses(const struct catalog *catalog, const Gpusampd__Summary *whole, uint32_t process,
		 uint32_t device)
{
	rows_foreach(idle, whole, idles)
		if (idle->device == device && owns(catalog, process, idle->thread))
			return true;
	return catalog->devices.items[device].process == process;
}

static void add_process(struct tally *copy, const struct catalog *catalog,
			const Gpusampd__Summary *whole, uint32_t process)
{
	Gpusampd__Summary part = GPUSAMPD__SUMMARY__INIT;
	VEC(void *) arrays = {0};

	part.start_ns = whole->start_ns;
	part.end_ns = whole->end_ns;
	KEEP(processes, row->process == process);
	KEEP(removals, row->process == process);
	KEEP(moves, row->process == process);
	KEEP(losses, row->process == process || !row->process);
	KEEP(devices, uses(catalog, whole, process, row->device));
	KEEP(threads, owns(catalog, process, row->thread));
	KEEP(stacks, owns(catalog, process, row->thread));
	KEEP(kernels, owns(catalog, process, row->thread));
	KEEP(blames, owns(catalog, process, row->thread));
	KEEP(idles, owns(catalog, process, row->thread));
	KEEP(operators, owns(catalog, process, row->thread));
	KEEP(steps, owns(catalog, process, row->thread));
	tally_add(copy, &part);

	vec_foreach(array, &arrays)
		free(*array);
	vec_free(&arrays);
}

struct tally *snapshot_take(const struct catalog *catalog, const struct tally *tally,
			    uint32_t process)
{
	struct tally *copy = tally_new();

	if (process)
		add_process(copy, catalog, &tally->sum, process);
	else
		tally_add(copy, &tally->sum);

	/* A sum has no course of its own, and the one that was kept is that of all processes. */
	copy->moments.count = 0;
	copy->moment_ns = tally->moment_ns;
	vec_foreach(moment, &tally->moments)
		vec_push(&copy->moments, *moment);
	return copy;
}
