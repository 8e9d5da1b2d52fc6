/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The moment at which the calls of a process begin to be traced. A wait that is under way by then
 * has no call, and since waits spin it would pass for CPU time. So coverage opens at the first call
 * if one comes soon, and a thread that was spinning in the driver all along is given a clipped
 * sync call. Work that was queued by then has no record either, and without one a wait in a free or
 * in a full queue is not recognised. So where the device is traced, the best opening of all is just
 * after the first sync, when that work is done. No I/O and no clock. A zeroed edge is at rest.
 */
#pragma once

#include <stdbool.h>

#include "daemon/base/clock.h"
#include "daemon/base/vec.h"
#include "daemon/model/event.h"

/* How long the first call, and the first sync, are waited for. */
#define EDGE_PATIENCE_NS (500 * MILLISECOND)

struct edge {
	int64_t traced_ns;     /* when tracing began; 0 at rest */
	int64_t first_call_ns; /* 0 until one is seen */
	int64_t drained_ns;    /* the end of the first sync; 0 until one is seen */
	int64_t resumed_ns;    /* the start of the first call after that; likewise */
	bool drained_unseen;   /* that sync began before tracing did */
	int64_t open_ns;       /* when coverage opened; 0 until it has */
	enum level level; /* without eBPF, samples cannot tell whether a thread is in the driver */
	VEC(struct lead) leads;
};

void edge_begin(struct edge *edge, int64_t traced_ns, enum level level);

/* Puts it at rest. */
void edge_free(struct edge *edge);

/* Whether @call is a sync after which coverage may open. */
bool edge_drains(const struct event *call);

/* Takes each event of the process on its way to the sink, and may change a sample's state. */
void edge_observe(struct edge *edge, struct event *event);

/* When coverage should open, or 0 if it is too early to say. INT64_MAX as @now_ns forces it. */
int64_t edge_opening(const struct edge *edge, int64_t now_ns);

/*
 * Sends the waits that are known to be over, given that the sources are complete up to
 * @complete_ns. Returns how far the horizon may go.
 */
int64_t edge_settle(struct edge *edge, int64_t complete_ns, struct sink *sink);

/* Coverage ends at @end_ns: sends the waits that are left, and puts the edge at rest. */
void edge_finish(struct edge *edge, int64_t end_ns, struct sink *sink);
