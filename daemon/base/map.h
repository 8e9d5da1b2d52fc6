/* SPDX-License-Identifier: Apache-2.0 */
/* A hash table from 64-bit keys to 64-bit values, on khash. A zeroed one is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct map {
	void *table;
};

static inline uint64_t map_key(uint32_t high, uint32_t low)
{
	return (uint64_t)high << 32 | low;
}

/* The value of @key, or 0 if it has none. */
uint64_t map_get(const struct map *map, uint64_t key);

/* Where the value of @key is kept, 0 if it is new. Valid until the next map_at(). */
uint64_t *map_at(struct map *map, uint64_t key);

void map_remove(struct map *map, uint64_t key);
size_t map_count(const struct map *map);

/* Removes every key, and keeps the memory. */
void map_clear(struct map *map);

/* Leaves @map empty and usable. */
void map_free(struct map *map);
