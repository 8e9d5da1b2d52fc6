/* SPDX-License-Identifier: Apache-2.0 */
/*
 * How long things take. The latencies and the bus are medians from public PyTorch profiler traces
 * of an A100; the arithmetic and memory rates are close to that card's data sheet.
 */
#pragma once

#include <stdint.h>

enum {
	LAUNCH_CALL_NS = 5000,
	LAUNCH_LATENCY_NS = 12000, /* from submission to the start, on an idle stream */
	QUEUED_GAP_NS = 3000,
	SYNC_RETURN_NS = 7000, /* from the end of the work to the wait's return */
	IDLE_STREAM_SYNC_NS = 4000,
	IDLE_DEVICE_SYNC_NS = 18000,
	EVENT_CALL_NS = 1500,
	GRAPH_NODE_CALL_NS = 2500,
	GRAPH_NODE_GAP_NS = 1000,
	STAGED_TAIL_NS = 50000, /* a large pageable upload returns this long before it ends */
	ALLOCATION_CALL_NS = 100000,
	SHORTEST_OP_NS = 2000,
	SHORTEST_PRODUCT_NS = 4000,
};

#define PAGEABLE_BYTES_PER_NS 6.1
#define PINNED_BYTES_PER_NS 12.7
#define PEER_BYTES_PER_NS 200.0
#define MEMORY_BYTES_PER_NS 1400.0

#define FP64_FLOPS_PER_NS 9500.0
#define FP32_FLOPS_PER_NS 19000.0
#define TF32_FLOPS_PER_NS 120000.0
#define FP16_FLOPS_PER_NS 250000.0

static inline uint64_t transfer_ns(double size_bytes, double bytes_per_ns)
{
	return SHORTEST_OP_NS + (uint64_t)(size_bytes / bytes_per_ns);
}
