/* SPDX-License-Identifier: Apache-2.0 */
/* A growable array of any type. A zeroed one is empty. Growing moves the items. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"

#define VEC(type)                                                                                  \
	struct {                                                                                   \
		type *items; /* NOLINT(bugprone-macro-parentheses) */                              \
		size_t count, capacity;                                                            \
	}

#define vec_reserve(vec, wanted)                                                                   \
	do {                                                                                       \
		size_t wanted_ = (wanted);                                                         \
		if (wanted_ > (vec)->capacity || !(vec)->items) {                                  \
			(vec)->capacity = MAX(wanted_, (vec)->capacity * 3 / 2 + 4);               \
			(vec)->items =                                                             \
				xrealloc((vec)->items, (vec)->capacity, sizeof(*(vec)->items));    \
		}                                                                                  \
	} while (0)

#define vec_push(vec, ...)                                                                         \
	do {                                                                                       \
		vec_reserve(vec, (vec)->count + 1);                                                \
		(vec)->items[(vec)->count] = (__VA_ARGS__);                                        \
		(vec)->count++;                                                                    \
	} while (0)

/* Adds @n items, copied from @from. */
#define vec_append(vec, from, n)                                                                   \
	do {                                                                                       \
		size_t added_ = (n);                                                               \
		vec_reserve(vec, (vec)->count + added_);                                           \
		memcpy((vec)->items + (vec)->count, from, added_ * sizeof(*(vec)->items));         \
		(vec)->count += added_;                                                            \
	} while (0)

/* A pointer to item @index, after growing the array with zeroed items to hold it. */
#define vec_at(vec, index)                                                                         \
	({                                                                                         \
		size_t index_ = (index);                                                           \
		if (index_ >= (vec)->count) {                                                      \
			vec_reserve(vec, index_ + 1);                                              \
			memset((vec)->items + (vec)->count, 0,                                     \
			       (index_ + 1 - (vec)->count) * sizeof(*(vec)->items));               \
			(vec)->count = index_ + 1;                                                 \
		}                                                                                  \
		if (!(vec)->items)                                                                 \
			__builtin_unreachable();                                                   \
		(vec)->items + index_;                                                             \
	})

#define vec_last(vec) (&(vec)->items[(vec)->count - 1])

/* Removes the first @n items. */
#define vec_drop(vec, n)                                                                           \
	do {                                                                                       \
		size_t dropped_ = (n);                                                             \
		if (dropped_) {                                                                    \
			(vec)->count -= dropped_;                                                  \
			memmove((vec)->items, (vec)->items + dropped_,                             \
				(vec)->count * sizeof(*(vec)->items));                             \
		}                                                                                  \
	} while (0)

#define vec_sort(vec, compare)                                                                     \
	do {                                                                                       \
		if ((vec)->count > 1)                                                              \
			qsort((vec)->items, (vec)->count, sizeof(*(vec)->items), compare);         \
	} while (0)

/* Declares @item as a pointer to each item in turn. */
#define vec_foreach(item, vec)                                                                     \
	for (__auto_type item = (vec)->items; /* NOLINT(bugprone-macro-parentheses) */             \
	     (item) && (item) < (vec)->items + (vec)->count; (item)++)

#define vec_free(vec)                                                                              \
	do {                                                                                       \
		free((vec)->items);                                                                \
		memset(vec, 0, sizeof(*(vec)));                                                    \
	} while (0)
