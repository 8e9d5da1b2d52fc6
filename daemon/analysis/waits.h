/* SPDX-License-Identifier: Apache-2.0 */
/* Follows one process's calls: decides which were blocked, and on what, for blame and the replay.
 */
#pragma once

#include "daemon/analysis/order.h"
#include "daemon/analysis/replay.h"

struct waits;

/* Borrows @scope and @order. */
struct waits *waits_new(struct scope *scope, const struct order *order, uint32_t process,
			int64_t origin_ns, double kernel_factor);
void waits_free(struct waits *waits);

struct replay *waits_replay(struct waits *waits);

/* Fills in what @call says about its wait. Switch the replay to its thread first. */
void waits_take_call(struct waits *waits, struct call *call, const struct event *link);

/* An operation that has no launch record. */
void waits_take_operation(struct waits *waits, const struct event *operation);

/* Recording begins again, so the streams may hold work that has no record. */
void waits_resume(struct waits *waits);
