/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Sorts events by time. Each source gives them mostly in order, so it merges the runs that it
 * finds, and moves the events only once their order is known. A zeroed one is ready.
 */
#pragma once

#include <stdbool.h>

#include "daemon/base/vec.h"
#include "daemon/model/event.h"

struct sort_key {
	int64_t start_ns;
	const struct event *event;
};

/* Private: memory that is kept from one sort to the next. */
struct sorter {
	VEC(struct sort_key) keys;
	VEC(size_t) run_ends;
	VEC(struct event) sorted;
};

/* A total order, so that the order of arrival changes nothing. */
bool event_comes_before(const struct event *a, const struct event *b);

void sorter_sort(struct sorter *sorter, struct event *events, size_t count);
void sorter_free(struct sorter *sorter);
