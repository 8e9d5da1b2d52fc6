/* SPDX-License-Identifier: Apache-2.0 */
/* What the parts of one analysis share. Private to this folder. */
#pragma once

#include "daemon/analysis/analysis.h"
#include "daemon/analysis/border.h"
#include "daemon/base/clock.h"

struct coverage {
	enum level level;
	uint32_t reason;
	int64_t since_ns;   /* when the process last began to be recorded */
	int64_t counted_ns; /* how far that is in a summary */
	/* The thread that has launched most, which stands for the process in the replay. */
	uint32_t lead_thread;
};

struct scope {
	struct catalog *catalog;
	struct border *border;
	struct analysis_client *client;
	struct tally *tally; /* the summary that is being filled */
	VEC(struct coverage) processes;
};

static inline uint32_t scope_process_of(const struct scope *scope, uint32_t thread)
{
	return scope->catalog->threads.items[thread].process;
}

static inline struct coverage *scope_coverage(struct scope *scope, uint32_t process)
{
	return vec_at(&scope->processes, process);
}

static inline bool level_sees_device(enum level level)
{
	return level >= LEVEL_TRACE;
}

static inline void scope_count_loss(struct scope *scope, uint32_t process, enum loss_type type,
				    int64_t count)
{
	tally_row(scope->tally, losses, process, type)->count += count;
}

static inline bool call_submits_work(const struct event *call)
{
	return call->type >= CALL_LAUNCH && call->type <= CALL_MEMSET &&
	       !(call->flags & FLAG_NO_WORK);
}

static inline bool call_is_sync(const struct event *call)
{
	return call->type >= CALL_STREAM_SYNC && call->type <= CALL_DEVICE_SYNC;
}

static inline bool operation_crosses_bus(const struct event *operation)
{
	return operation->type == OPERATION_UPLOAD || operation->type == OPERATION_DOWNLOAD;
}
