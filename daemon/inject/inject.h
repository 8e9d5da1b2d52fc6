/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Loads a shared library into a live process and calls `int entry(long argument)` in it, by
 * borrowing one of its threads for a few milliseconds. docs/injection.md gives the method.
 *
 * The entry point runs with all signals blocked, so threads that it starts inherit that. It must
 * return promptly and must not wait for the job's other threads or call into Python; malloc(),
 * dlsym() and pthread_create() are safe. To share memory, let it create a memfd and return the
 * descriptor, then open that with target_open_fd().
 *
 * The calls block, and work from any thread. inject_call() forks a process and reaps it, so the
 * caller may see a SIGCHLD.
 */
#pragma once

#include "daemon/target/target.h"

struct inject_request {
	const char *name;    /* of the memfd: the process's maps show "/memfd:NAME" */
	const void *library; /* the bytes of the library; NULL to use only a loaded copy */
	size_t size_bytes;
	const char *entry; /* an exported function */
	int64_t argument;
	int64_t timeout_ns; /* to find a safe moment in; 0 for the default of 5 s */
};

struct inject_result {
	int value;	  /* what the entry point returned */
	bool loaded;	  /* false if the process already had a library of this name */
	int64_t pause_ns; /* the longest that a thread of the job was held */
	uint32_t tries;	  /* how often a thread was stopped to see if the moment was safe */
};

/*
 * Calls the entry point, after loading the library unless the process already has it. On failure
 * the process runs on as before:
 *   -EPERM      we may not trace it       -EBUSY      another tracer has it
 *   -EAGAIN     it is stopped             -ESRCH      it has exited
 *   -ETIMEDOUT  no safe moment came       -ENOEXEC    its loader rejected the library
 *   -ENOTSUP    musl, static, 32-bit, or a seccomp filter or shadow stack that could kill it
 *   -EFAULT     the library crashed, and the thread was restored
 *   -ENOENT     no such entry point, or no loaded copy and no @library
 */
int inject_call(const struct target *target, const struct inject_request *request,
		struct inject_result *ret_result, struct error *err);

/* Looks for the obstacles above without stopping the process. */
int inject_check(const struct target *target, struct error *err);

/* Whether the process has mapped a library that was injected as @name. */
bool inject_is_loaded(const struct target *target, const char *name);
