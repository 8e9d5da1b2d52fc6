/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Builds an EventBatch on the wire as its events come. protobuf-c would need them as arrays, and
 * would go over each three times. A zeroed one is empty.
 */
#pragma once

#include "daemon/base/vec.h"
#include "daemon/model/event.h"
#include "daemon/stream/columns.h"

struct wire {
	VEC(uint8_t) bytes;
};

struct batch {
	struct batch_kind {
		/* A column's zeros are written only once another value follows them. */
		struct batch_column {
			struct wire wire;
			size_t count;
		} columns[COLUMNS];
		size_t count;
		int64_t last_start_ns;
		uint32_t last_correlation;
	} kinds[EVENT_KINDS];
	size_t count;
	int64_t horizon_ns;
};

void batch_add(struct batch *batch, const struct event *event);

/* Replaces @record with the batch as a Record after its length, and leaves @batch empty. */
void batch_take(struct batch *batch, uint32_t channel, struct wire *record);

void batch_free(struct batch *batch);
