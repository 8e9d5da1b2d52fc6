/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Stops one thread of a job, makes it call functions, and gives it back as it was. After every
 * single step the thread can find its own way back, so we may die or give up at any point. For use
 * on a tracer's thread (tracer.h), which must end after any failure.
 */
#pragma once

#include "daemon/inject/moment.h"

#define BORROW_TEXT_LIMIT 256

/* Set the first two fields, and zero the rest. */
struct borrow {
	const struct scene *scene;
	pid_t tid;

	struct cpu_state saved;
	struct cpu_kept kept[CPU_KEPT_LIMIT];
	size_t kept_count;
	struct cpu_rescue rescue;
	uint64_t text_address;
	bool diverted;
	int signal; /* the one that it stopped for, if that was not our request */
};

/*
 * Stops a thread that we have seized, and fills in the registers and the mask of @saved. Returns
 * -EINTR if a signal came first, -EAGAIN if the job is being stopped (give the thread back after
 * either), -ETIMEDOUT, or -ESRCH.
 */
int borrow_stop(struct borrow *borrow, int64_t deadline_ns);

/* Writes the way back onto the thread's stack. Call once, before the next three. */
int borrow_prepare(struct borrow *borrow);

/* Puts a text on its stack in place of the last one. Returns the address, or 0. */
uint64_t borrow_text(struct borrow *borrow, const char *text);

struct borrow_call {
	uint64_t function, first, second;
	bool alone; /* the job's other threads must not fork meanwhile */
};

/*
 * Gives the low 32 bits of the result. -EFAULT if it crashed, -ETIMEDOUT, or -ESRCH. A call that
 * must be alone is not made while the loader is in use, and gives -EDEADLK.
 */
int borrow_call(struct borrow *borrow, struct borrow_call call, int *ret_value);

/* The thread's errno after the last call. */
int borrow_errno(const struct borrow *borrow);

/* Restores the thread and detaches. */
int borrow_give_back(struct borrow *borrow);
