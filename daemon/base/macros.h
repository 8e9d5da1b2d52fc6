/* SPDX-License-Identifier: Apache-2.0 */
/* Small expressions that C lacks. */
#pragma once

#include <stddef.h>
#include <sys/param.h> /* MIN and MAX */

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define UNUSED __attribute__((unused))

/*
 * Asks the cache for memory that is needed soon. GCC drops the call of a function that does nothing
 * else, so such a function must be ALWAYS_INLINE.
 */
static ALWAYS_INLINE void prefetch(const void *start, size_t size_bytes)
{
	for (size_t at = 0; at < size_bytes; at += 64)
		__builtin_prefetch((const char *)start + at);
	__builtin_prefetch((const char *)start + size_bytes - 1);
}

/* -1, 0 or 1, for qsort(). */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
