// SPDX-License-Identifier: Apache-2.0
#include "daemon/base/map.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"

static size_t slot_count(const struct map *map)
{
	return map->mask + (size_t)2;
}

static void grow(struct map *map)
{
	struct map old = *map;

	map->mask = 2 * old.mask | 3;
	map->slots = xcalloc(slot_count(map), sizeof(*map->slots));
	if (!old.slots)
		return;

	for (size_t at = 0; at <= old.mask; at++)
		if (old.slots[at].key)
			*map_probe_(map, old.slots[at].key) = old.slots[at];
	*map_probe_(map, 0) = *map_probe_(&old, 0);
	free(old.slots);
}

struct map_slot *map_add_(struct map *map, uint64_t key)
{
	if (!map->slots || map->count > (uint64_t)map->mask * 5 / 8)
		grow(map);

	struct map_slot *slot = map_probe_(map, key);

	slot->key = key ?: 1;
	map->count++;
	return slot;
}

/* Moves up the keys that had to pass @hole, so that no probe stops short of them. */
static size_t close_gap(struct map *map, size_t hole)
{
	for (size_t at = (hole + 1) & map->mask; map->slots[at].key; at = (at + 1) & map->mask) {
		size_t home = map_home_(map, map->slots[at].key);

		if (((at - home) & map->mask) >= ((at - hole) & map->mask)) {
			map->slots[hole] = map->slots[at];
			hole = at;
		}
	}
	return hole;
}

void map_remove(struct map *map, uint64_t key)
{
	struct map_slot *slot = map->slots ? map_probe_(map, key) : NULL;
	if (!slot || !slot->key)
		return;

	if (key)
		slot = &map->slots[close_gap(map, slot - map->slots)];
	*slot = (struct map_slot){0};
	map->count--;
}

void map_clear(struct map *map)
{
	if (map->count)
		memset(map->slots, 0, slot_count(map) * sizeof(*map->slots));
	map->count = 0;
}

void map_free(struct map *map)
{
	free(map->slots);
	*map = (struct map){0};
}
