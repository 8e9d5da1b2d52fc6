// SPDX-License-Identifier: Apache-2.0
#include "daemon/base/map.h"

#include "daemon/base/khash.h"

/* Keys are often two small numbers side by side, which khash's own hash would pile up. */
static inline khint_t hash_key(uint64_t key)
{
	return (key * 0x9e3779b97f4a7c15ULL) >> 32;
}

// NOLINTNEXTLINE(clang-analyzer-*)
KHASH_INIT(map, uint64_t, uint64_t, 1, hash_key, kh_int64_hash_equal)

uint64_t map_get(const struct map *map, uint64_t key)
{
	const kh_map_t *table = map->table;
	if (!table)
		return 0;

	khint_t at = kh_get(map, table, key);
	return at == kh_end(table) ? 0 : kh_val(table, at);
}

uint64_t *map_at(struct map *map, uint64_t key)
{
	if (!map->table)
		map->table = kh_init(map);

	kh_map_t *table = map->table;
	int is_new = 0;
	khint_t at = kh_put(map, table, key, &is_new);
	if (is_new)
		kh_val(table, at) = 0;
	return &kh_val(table, at);
}

void map_remove(struct map *map, uint64_t key)
{
	kh_map_t *table = map->table;

	if (table)
		kh_del(map, table, kh_get(map, table, key));
}

size_t map_count(const struct map *map)
{
	const kh_map_t *table = map->table;

	return table ? kh_size(table) : 0;
}

void map_clear(struct map *map)
{
	kh_clear(map, map->table);
}

void map_free(struct map *map)
{
	kh_destroy(map, map->table);
	map->table = NULL;
}
