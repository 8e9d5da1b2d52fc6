// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/call_index.h"

/* The entry of @id in the array, or NULL. The search widens from @near, and leaves it there. */
static struct indexed_call *find(struct call_index *index, uint32_t id, size_t *near)
{
	struct indexed_call *calls = index->rising.items;
	size_t count = index->rising.count;

	if (!count || id > calls[count - 1].id)
		return NULL;

	size_t low = MIN(*near, count - 1), high = low;

	for (size_t step = 1; calls[high].id < id; step *= 2) {
		low = high + 1;
		high = MIN(high + step, count - 1);
	}
	for (size_t step = 1; low && calls[low - 1].id >= id; step *= 2) {
		high = low - 1;
		low -= MIN(step, low);
	}
	while (low < high) {
		size_t middle = (low + high) / 2;

		if (calls[middle].id < id)
			low = middle + 1;
		else
			high = middle;
	}
	*near = low;
	return calls[low].id == id && calls[low].number ? &calls[low] : NULL;
}

void call_index_set(struct call_index *index, uint32_t id, uint32_t number)
{
	if (!index->rising.count || id > vec_last(&index->rising)->id) {
		vec_push(&index->rising, (struct indexed_call){id, number});
		if (map_count(&index->others))
			map_remove(&index->others, id);
		return;
	}

	struct indexed_call *known = find(index, id, &(size_t){SIZE_MAX});

	if (known)
		known->number = number;
	else
		*map_at(&index->others, id) = number;
}

uint32_t call_index_get(struct call_index *index, uint32_t id)
{
	const struct indexed_call *known = find(index, id, &index->last_got);

	return known ? known->number : map_get(&index->others, id);
}

static void drop_removed(struct call_index *index)
{
	size_t kept = 0;

	vec_foreach(call, &index->rising)
		if (call->number)
			index->rising.items[kept++] = *call;
	index->rising.count = kept;
	index->last_got -= MIN(index->last_got, index->removed_count);
	index->last_removed = index->removed_count = 0;
}

void call_index_remove(struct call_index *index, uint32_t id, uint32_t number)
{
	struct indexed_call *known = find(index, id, &index->last_removed);

	if (known && known->number == number) {
		known->number = 0;
		if (++index->removed_count > index->rising.count / 2)
			drop_removed(index);
	} else if (!known && map_get(&index->others, id) == number) {
		map_remove(&index->others, id);
	}
}

void call_index_free(struct call_index *index)
{
	vec_free(&index->rising);
	map_free(&index->others);
}
