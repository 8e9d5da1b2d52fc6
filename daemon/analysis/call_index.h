/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A map from one process's correlation ids to numbers other than 0. A zeroed one is empty. Ids are
 * mostly added, looked up and removed in rising order, so they are kept in an array that is then
 * read from end to end. A hash table of this size would miss the cache every time.
 */
#pragma once

#include "daemon/base/map.h"
#include "daemon/base/vec.h"

struct indexed_call {
	uint32_t id, number; /* the number is 0 once the id has been removed */
};

struct call_index {
	VEC(struct indexed_call) rising;
	size_t removed_count;
	size_t last_got, last_removed; /* where the next searches begin */
	struct map others;	       /* the ids that came after a higher one */
};

void call_index_set(struct call_index *index, uint32_t id, uint32_t number);

/* The number of @id, or 0. */
uint32_t call_index_get(struct call_index *index, uint32_t id);

/* Removes @id if it still has @number. */
void call_index_remove(struct call_index *index, uint32_t id, uint32_t number);

void call_index_free(struct call_index *index);
