/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What-if: runs one process's calls again as they come, in several scenarios at once. Lane 0
 * removes nothing, lane 1 removes every wait, and each of the others removes the waits of one line.
 * A line gets its lane when it first waits, which loses nothing, since until then it is the same as
 * lane 0.
 */
#pragma once

#include "daemon/analysis/queues.h"

struct replay;

/* Borrows @scope and @queues. */
struct replay *replay_new(struct scope *scope, struct queues *queues, uint32_t process,
			  int64_t origin_ns, double kernel_factor);
void replay_free(struct replay *replay);

/* The calls that follow are @thread's. The autograd thread's count as its caller's. */
void replay_switch_to(struct replay *replay, uint32_t thread);

/* The thread had to wait this long, up to @until_ns, for a DataLoader's workers. */
void replay_starve(struct replay *replay, int64_t until_ns, int64_t duration_ns);

/* When the work of @call ends, if it goes on @stream next. Call it after a wait for the queue. */
void replay_submit(struct replay *replay, const struct call *call, const struct stream *stream,
		   struct lanes *ret_end);

/* @call waited until @ready_ns was past, which is @ready in the replay. It is 0 if not known. */
void replay_wait(struct replay *replay, const struct call *call, int64_t ready_ns,
		 const struct lanes *ready);

/* @call was not blocked, but it would be until @ready in a scenario where it came earlier. */
void replay_hold(struct replay *replay, const struct call *call, const struct lanes *ready);

/* The recorded time @time_ns of the current thread, in lane 0. */
int64_t replay_time(const struct replay *replay, int64_t time_ns);

/* Adds the rows for the time up to @now_ns. */
void replay_summarise(struct replay *replay, int64_t now_ns);
