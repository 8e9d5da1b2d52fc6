/* SPDX-License-Identifier: Apache-2.0 */
/* Memory for many small things that are freed together. A zeroed one is empty. */
#pragma once

#include <stdint.h>

#include "daemon/base/vec.h"

struct arena {
	VEC(uint8_t *) blocks;
	uint8_t *next;
	size_t left_bytes;
};

/* Aligned to 8 bytes, and not zeroed. Things that are taken in turn mostly lie side by side. */
void *arena_take(struct arena *arena, size_t size_bytes) __attribute__((returns_nonnull));

/* Leaves @arena empty and usable. */
void arena_free(struct arena *arena);
