/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Unwinds copies of one process's native stacks, without frame pointers. It reads nothing until it
 * is asked, and keeps a bounded number of rules. The target must outlive it.
 */
#pragma once

#include "bpf/records.h"
#include "daemon/target/maps.h"

#define NATIVE_DEPTH_LIMIT 192

struct native_stack {
	uint64_t ip, sp, frame_pointer;
	uint64_t start, size_bytes; /* of the copy */
	uint64_t words[NATIVE_STACK_BYTES / 8];
};

struct native_frames {
	struct {
		uint64_t ip;	     /* within the executing instruction */
		uint64_t entry_sp;   /* where its return address is, or 0 if that is not known */
	} items[NATIVE_DEPTH_LIMIT]; /* innermost first */
	size_t count;
	bool whole; /* they reach the interpreter, or the start of the thread */
};

struct unwinder;

struct unwinder *unwinder_new(const struct target *target);
void unwinder_free(struct unwinder *unwinder);

/* For when the process has called exec(). */
void unwinder_forget(struct unwinder *unwinder);

/* The first mapping of the program or library with code at @ip, or NULL. Valid until next used. */
const struct mapping *unwinder_image(struct unwinder *unwinder, uint64_t ip);

/* Whether @ip is in NVIDIA's driver, runtime or profiling library. */
bool unwinder_in_driver(struct unwinder *unwinder, uint64_t ip);

/* Gives the frames below the first one that has its code between @stop_start and @stop_end. */
void unwind(struct unwinder *unwinder, const struct native_stack *stack, uint64_t stop_start,
	    uint64_t stop_end, struct native_frames *ret_frames);
