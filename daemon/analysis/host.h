/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Accounts for each thread's wall time. Calls and changes of state are measured; the time between
 * them is measured too, and shared among stacks by the samples that fall in it.
 */
#pragma once

#include "daemon/analysis/scope.h"

struct host;

/* Whose activity an event is, once the autograd thread stands in for backward()'s caller. */
struct actor {
	uint32_t thread, stack;
	/* The thread whose course it is part of. It is known even where the caller's stack is not.
	 */
	uint32_t timeline;
	/* The autograd thread has nothing to do, or its caller sleeps while it works. */
	bool is_standing_by;
	bool is_in_call; /* for a sample */
};

struct host *host_new(struct scope *scope);
void host_free(struct host *host);

/* Accounts for the time up to a call, state or sample, and says whose it is. */
struct actor host_reach(struct host *host, const struct event *event);

/* Each follows host_reach() for the same event. */
void host_take_call(struct host *host, const struct call *call);
void host_take_state(struct host *host, const struct event *state, struct actor actor);
void host_take_sample(struct host *host, const struct event *sample, struct actor actor);

/* When the current call of @thread ends. */
int64_t host_call_end(struct host *host, uint32_t thread);

/* How long @thread has waited for a DataLoader's workers since this was last asked. */
int64_t host_take_starvation(struct host *host, uint32_t thread);

/* Accounts for the threads of @process, or of all if that is 0, up to @now_ns. */
void host_advance(struct host *host, uint32_t process, int64_t now_ns);

/* Completes the rows of the summary. Advance to its end first. */
void host_summarise(struct host *host);
