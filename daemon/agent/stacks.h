/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Python stacks, which the ring refers to by a hash. A stack and its code objects are written out
 * the first time that they are met. Any thread may call these, and none takes the GIL.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "daemon/python/frame.h"
#include "daemon/python/layout.h"

struct interpreter {
	struct python_layout layout;
	const void *runtime, *code_type;
	int (*is_initialised)(void);
	void *(*this_thread_state)(void);
};

/* Valid once stacks_prepare() has succeeded. */
extern struct interpreter interpreter;

/* Returns false for a Python whose layout is not known. One thread at a time. */
bool stacks_prepare(void);

/* The key of the calling thread's stack, or 0 if it has none. */
uint64_t stacks_take_own(void);

struct python_code_spans;

/* How the code objects of a stack are reached. */
struct code_access {
	bool (*locate)(const struct python_frame *frame, struct python_code_spans *ret_spans);
	bool (*copy)(void *to, uint64_t address, size_t size_bytes);
};

/* The key of a stack, which is defined if need be, or 0 if that fails. */
uint64_t stacks_intern(const struct python_frame *frames, uint32_t depth, bool cut,
		       const struct code_access *access);
