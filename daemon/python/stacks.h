/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Turns one process's raw frames into catalog stacks, through a cache of bounded size. Code objects
 * come from the copies given to python_stacks_define(), or else from the process's memory.
 * Everything passed in may be garbage. One thread at a time; the catalog must outlive it.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "daemon/model/catalog.h"
#include "daemon/python/frame.h"
#include "daemon/python/layout.h"

/* The characters of a str, as CPython stores them. They need no alignment. */
struct python_text {
	const void *data;
	uint32_t size_bytes;
	uint32_t width; /* 1, 2 or 4 */
};

/* A copy of what python_locate_code() found. */
struct python_code {
	uint64_t address;
	uint32_t tag;
	int32_t first_line;
	struct python_text name, file;
	const void *lines;
	uint32_t lines_bytes;
};

struct python_stacks;

/* With a @pid of 0, no memory is read. */
struct python_stacks *python_stacks_new(struct catalog *catalog, const struct python_layout *layout,
					pid_t pid);
void python_stacks_free(struct python_stacks *stacks);
DEFINE_AUTO(struct python_stacks, python_stacks_free)

/* Keeps a copy of @code. When the cache is full, those that were not used lately are dropped. */
void python_stacks_define(struct python_stacks *stacks, const struct python_code *code);

/*
 * The stack of @depth @frames, innermost first; 0 if there are none. With @cut, its root is a
 * FRAME_CUT. A code object that is no longer known becomes a frame without a file.
 */
uint32_t python_stacks_resolve(struct python_stacks *stacks, const struct python_frame *frames,
			       uint32_t depth, bool cut);

/* How many stacks have had such a frame since the last call, for a LOSS_STACK. */
uint64_t python_stacks_take_failures(struct python_stacks *stacks);

/* @text as UTF-8, which the caller frees. */
char *python_text_to_utf8(struct python_text text);
