/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The truth log: what really happened, for tests to compare a report with. It is a shared mapping
 * of a file of 80-byte records, so it can be read while the job runs and survives SIGKILL. A
 * record's id is its index; record 0 is the header, so id 0 means "none". truth.py reads it.
 */
#pragma once

#include "../sim.h"

enum log_blocked {
	BLOCKED_NONE,
	BLOCKED_SYNC,
	BLOCKED_COPY,
	BLOCKED_QUEUE_FULL,
	BLOCKED_MEMORY,
};

/* Appended on entry and completed in place. While @end_ns is zero, the rest is a forecast. */
struct log_call {
	uint32_t type;
	uint32_t tid;
	uint32_t name;
	uint16_t blocked;
	uint16_t autograd;
	uint64_t start_ns;
	uint64_t end_ns;
	uint64_t blocked_start_ns;
	uint64_t blocked_end_ns;
	uint64_t release_ns;
	uint32_t cause;
	uint32_t file;
	uint32_t line;
	uint32_t function;
	uint32_t library_file;
	uint32_t library_line;
};

/* Starts the log if SIMGPU_LOG asks for one. Without it, the rest do nothing and return zero. */
void log_open(void);
/* Appends a call of this thread, with its Python line. The record never moves. */
struct log_call *log_call(const char *name);
uint32_t log_call_id(const struct log_call *call);
uint32_t log_op(const struct sim_op *op, uint32_t call, uint64_t submit_ns, uint32_t after);
uint32_t log_join(uint32_t a, uint32_t b, uint64_t end_ns);
/* If this thread is entering backward(), remembers its line for the autograd threads. */
void log_note_backward(void);
