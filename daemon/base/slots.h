/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Hands out the indexes of an array, from 1, and takes them back. A zeroed one has none out. It
 * goes round the array in order, so things that are made in turn stay side by side, which a free
 * list would shuffle. The highest index stays within about 4/3 of the most that were out at once.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/base/vec.h"

struct slots {
	VEC(bool) taken;
	uint32_t last, count;
};

static inline uint32_t slots_take(struct slots *slots)
{
	uint32_t at = slots->last;

	do {
		if (++at >= slots->taken.count && slots->count < slots->taken.count / 4 * 3)
			at = 1;
	} while (*vec_at(&slots->taken, at));
	slots->taken.items[at] = true;
	slots->count++;
	return slots->last = at;
}

static inline void slots_give_back(struct slots *slots, uint32_t index)
{
	*vec_at(&slots->taken, index) = false;
	slots->count--;
}

static inline void slots_free(struct slots *slots)
{
	vec_free(&slots->taken);
}
