/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A Summary whose rows can be found by their keys. The analysis fills one for each second, and a
 * report is made from one that all those were added to.
 */
#pragma once

#include <stdbool.h>
#include <stream.pb-c.h>

#include "daemon/base/arena.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/map.h"
#include "daemon/base/vec.h"
#include "proto/messages.h"

#define TALLY_CHAINS 251

/* The totals of one stretch of time, for drawing a run's course. */
struct moment {
	int64_t start_ns;
	int64_t device_covered_ns, busy_ns;
	int64_t blocked_ns;
	int64_t steps, step_ns, slowest_step_ns;
};

struct tally {
	Gpusampd__Summary sum;
	/* Kept by tally_add(): in order, and widened as needed to stay few. */
	VEC(struct moment) moments;
	int64_t moment_ns;
	/* Private. */
	struct map rows; /* by a hash of the key */
	struct arena memory;
	struct entry *newest[TALLY_CHAINS];
};

struct row_key {
	uint32_t fields[5];
	uint32_t table;
};

struct tally *tally_new(void);
void tally_free(struct tally *tally);
DEFINE_AUTO(struct tally, tally_free)

/* Removes every row. */
void tally_clear(struct tally *tally);

/* The row of @table with the key fields that follow, added if it is new. Rows never move. */
#define tally_row(tally, table, ...)                                                               \
	((__typeof__(*(tally)->sum.table))tally_find(                                              \
		tally, &(struct row_key){{__VA_ARGS__}, offsetof(Gpusampd__Summary, table)}))

void *tally_find(struct tally *tally, const struct row_key *key) __attribute__((returns_nonnull));

/* Merges @summary in, by the rule that proto/stream.proto gives. */
void tally_add(struct tally *tally, const Gpusampd__Summary *summary);

static inline int64_t stack_blocked_ns(const Gpusampd__StackTime *row)
{
	return row->sync_ns + row->copy_ns + row->queue_full_ns + row->memory_ns;
}

static inline int64_t stack_off_cpu_ns(const Gpusampd__StackTime *row)
{
	return row->gil_ns + row->lock_ns + row->io_ns + row->sleep_ns + row->run_queue_ns +
	       row->other_off_cpu_ns;
}

static inline int64_t stack_wall_ns(const Gpusampd__StackTime *row)
{
	return stack_blocked_ns(row) + row->cuda_call_ns + row->cpu_ns + stack_off_cpu_ns(row) +
	       row->undetermined_ns;
}

static inline int64_t thread_wall_ns(const Gpusampd__ThreadTime *time)
{
	return time->blocked_ns + time->cuda_call_ns + time->cpu_ns + time->off_cpu_ns +
	       time->undetermined_ns + time->lent_ns;
}
