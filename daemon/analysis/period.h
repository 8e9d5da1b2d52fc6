/* SPDX-License-Identifier: Apache-2.0 */
/* Finds the loop in a thread's calls: the stack that it enters once in each step. */
#pragma once

#include "daemon/analysis/scope.h"

/* What a process's calls have added up to. */
struct effort {
	int64_t waits, blocked_ns, launches, device_ns;
};

/* A thread was at @stack from @time_ns until it was next seen. */
struct visit {
	int64_t time_ns;
	uint32_t stack;
	bool is_call;
	struct effort before;
};

struct period {
	uint32_t anchor; /* a stack, or 0 if nothing repeats */
	uint32_t loop;	 /* the part of it that ends with the frame that holds the loop */
	bool is_training;
	int64_t usual_ns;
};

/* Looks for an optimizer's step or a backward pass that repeats, and if @any_loop, for any line. */
struct period period_find(struct scope *scope, const struct visit *visits, size_t count,
			  bool any_loop);

/* The part of @stack that has @depth frames, or all of it if it has fewer. */
uint32_t stack_cut(const struct catalog *catalog, uint32_t stack, uint32_t depth);
