// SPDX-License-Identifier: Apache-2.0
#include "daemon/base/arena.h"

/* Blocks double from the first size, since many arenas stay small. */
#define FIRST_BLOCK_BYTES ((size_t)1 << 10)
#define DOUBLINGS 6

void *arena_take(struct arena *arena, size_t size_bytes)
{
	size_bytes = (size_bytes + 7) & ~(size_t)7;
	if (size_bytes > arena->left_bytes || !arena->next) {
		arena->left_bytes =
			MAX(size_bytes, FIRST_BLOCK_BYTES << MIN(arena->blocks.count, DOUBLINGS));
		arena->next = xrealloc(NULL, 1, arena->left_bytes);
		vec_push(&arena->blocks, arena->next);
	}
	arena->left_bytes -= size_bytes;
	arena->next += size_bytes;
	return arena->next - size_bytes;
}

void arena_free(struct arena *arena)
{
	vec_foreach(block, &arena->blocks)
		free(*block);
	vec_free(&arena->blocks);
	*arena = (struct arena){0};
}
