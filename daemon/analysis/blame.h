/* SPDX-License-Identifier: Apache-2.0 */
/* Shares a wait among the work that it depended on, by how long each part ran during it. */
#pragma once

#include "daemon/analysis/queues.h"

/* Working space. A zeroed one is ready. */
struct blame {
	VEC(struct work) overlaps;
};

/*
 * Adds the blame of @call, which waited for @awaited, and its split into transfer and round trip.
 * Up to @unrecorded_until_ns its stream may have been busy with work from before the recording.
 */
void blame_wait(struct blame *blame, struct scope *scope, const struct queues *queues,
		const struct call *call, const struct point *awaited, int64_t unrecorded_until_ns);

void blame_free(struct blame *blame);
