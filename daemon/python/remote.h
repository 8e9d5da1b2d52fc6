/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The frame walk, and the list of threads, over another process's memory while it runs. Whole pages
 * are read and kept until python_reader_forget(), which saves system calls and makes a stack more
 * nearly a snapshot. One thread at a time.
 */
#pragma once

#include <sys/types.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/map.h"
#include "daemon/python/interpreter.h"
#include "daemon/python/walk.h"

/* Threads beyond this many have no Python stack. */
#define PYTHON_THREAD_LIMIT 4096

struct python_reader *python_reader_new(pid_t pid);
void python_reader_free(struct python_reader *reader);
DEFINE_AUTO(struct python_reader, python_reader_free)

/* Makes the next reads see the process as it is then. */
void python_reader_forget(struct python_reader *reader);

/* Reads all of @size_bytes, past the kept pages. Returns 0 or a negative errno. */
int python_read(const struct python_reader *reader, uint64_t address, void *to, size_t size_bytes);

/* A copy of @span, which the caller frees, or NULL. */
void *python_read_span(const struct python_reader *reader, struct python_span span);

/* The id, in its own PID namespace, of the thread that has the PyThreadState @state; or 0. */
uint32_t python_thread_tid(struct python_reader *reader, const struct python_layout *layout,
			   uint64_t state);

/* Replaces @states with each thread's PyThreadState, by that id. */
void python_list_threads(struct python_reader *reader, const struct python_interpreter *python,
			 struct map *states);

/* Whether the object at @address is exactly of the type called @name. */
bool python_has_type(const struct python_layout *layout, struct python_reader *reader,
		     uint64_t address, const char *name);

const char *python_reader_view(struct python_reader *reader, enum python_slot slot,
			       uint64_t address, uint32_t size_bytes);

PYTHON_INLINE const char *python_view(struct python_reader *reader, enum python_slot slot,
				      uint64_t address, uint32_t size_bytes)
{
	return python_reader_view(reader, slot, address, size_bytes);
}
