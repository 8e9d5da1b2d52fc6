/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A hash table from 64-bit keys to 64-bit values. A zeroed one is empty. Each event takes several
 * look-ups, so they are inline, and a key lies beside its value: khash's three arrays cost up to
 * three cache misses.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "daemon/base/macros.h"

struct map_slot {
	uint64_t key; /* 0 if the slot is free */
	uint64_t value;
};

/* Private. Slots are probed linearly. Key 0 has a slot of its own after them, marked by key 1. */
struct map {
	struct map_slot *slots;
	uint32_t mask, count;
};

static inline uint64_t map_key(uint32_t high, uint32_t low)
{
	return (uint64_t)high << 32 | low;
}

/* Keys are often two small numbers side by side, or addresses, so every bit has to count. */
static inline size_t map_home_(const struct map *map, uint64_t key)
{
	return (key * 0x9e3779b97f4a7c15ULL) >> 32 >> __builtin_clz(map->mask);
}

/* The slot that has @key, or else the free one where it belongs. */
static inline struct map_slot *map_probe_(const struct map *map, uint64_t key)
{
	if (!key)
		return &map->slots[map->mask + (size_t)1];

	size_t at = map_home_(map, key);
	while (map->slots[at].key != key && map->slots[at].key)
		at = (at + 1) & map->mask;
	return &map->slots[at];
}

struct map_slot *map_add_(struct map *map, uint64_t key) __attribute__((returns_nonnull));

/* The value of @key, or 0 if it has none. */
static inline uint64_t map_get(const struct map *map, uint64_t key)
{
	return map->slots ? map_probe_(map, key)->value : 0;
}

/* Where the value of @key is kept, 0 if it is new. Valid until a key is next added or removed. */
static inline uint64_t *map_at(struct map *map, uint64_t key)
{
	struct map_slot *slot = map->slots ? map_probe_(map, key) : NULL;

	return &(slot && slot->key ? slot : map_add_(map, key))->value;
}

/* Asks the cache for the slot of @key, in a map that is not empty. */
static ALWAYS_INLINE void map_prefetch(const struct map *map, uint64_t key)
{
	__builtin_prefetch(&map->slots[map_home_(map, key)]);
}

static inline size_t map_count(const struct map *map)
{
	return map->count;
}

void map_remove(struct map *map, uint64_t key);

/* Removes every key, and keeps the memory. */
void map_clear(struct map *map);

/* Leaves @map empty and usable. */
void map_free(struct map *map);
