/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Puts events in time order, and joins each call to its operations and its link. A call waits here
 * until those have come, within fixed limits of time and memory.
 */
#pragma once

#include "daemon/analysis/scope.h"

struct order;

/* Valid during the call that it is given to. */
struct ordered {
	const struct event *event;
	const struct event *operations; /* of a call, by start; never before the call's start */
	size_t operation_count;
	const struct event *link; /* or NULL */
	int64_t window_end_ns;	  /* of a call: its end, or sooner if recording stops within it */
};

struct order_client {
	void (*take)(struct order_client *client, const struct ordered *ordered);
	/* Everything before @time_ns has been taken. */
	void (*reach)(struct order_client *client, int64_t time_ns);
};

struct order *order_new(struct scope *scope, struct order_client *client);
void order_free(struct order *order);

void order_put(struct order *order, const struct event *event);

/* Hands on everything that is held. */
void order_finish(struct order *order);

/* During take(): whether an overhead of @type begins within the call that is being taken. */
bool order_call_has_overhead(const struct order *order, enum overhead_type type);

/*
 * During take(): whether the call's process goes on to submit work @count more times before
 * @until_ns. If the recording ends sooner, its pace up to there decides.
 */
bool order_submissions_follow(const struct order *order, size_t count, int64_t until_ns);
