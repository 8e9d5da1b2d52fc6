/* SPDX-License-Identifier: Apache-2.0 */
/* Decides whether a thread can be stopped unnoticed, and whether it may then call dlopen(). */
#pragma once

#include "daemon/inject/glibc.h"

/* What one round of attempts knows about the job. All of it is borrowed. */
struct scene {
	const struct target *target;
	const struct maps *maps;
	struct glibc glibc;
	const struct mapping *library; /* the injected one, if it is loaded */
	int memory_fd; /* /proc/PID/mem, which reads nothing once the job has called exec */
	/* Also avoid what is only probably unsafe, as long as a better moment may come. */
	bool choosy;
};

/* Whether stopping the thread now would go unnoticed: some waits end early instead of resuming. */
bool moment_allows_stop(const struct scene *scene, pid_t tid, bool choosy);

/* NULL if the stopped thread may be borrowed; otherwise what it is doing, for a message. */
const char *moment_objection(const struct scene *scene, const struct cpu_state *state);

/* Whether a thread that enters this system call may be waiting for another thread. */
bool moment_is_wait(const struct cpu_registers *registers);
