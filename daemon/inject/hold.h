/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Keeps a job's other threads still while one of them is in our dlopen(). glibc takes no loader
 * lock in fork(), so a child forked at that moment would inherit a half-changed loader and fail in
 * its own next dlopen(). A hold takes no lock in the job, and ends by itself if we die.
 */
#pragma once

#include <semaphore.h>

#include "daemon/inject/moment.h"
#include "daemon/inject/tracer.h"

/* Set the first two fields, and zero the rest. */
struct hold {
	const struct scene *scene;
	pid_t except_tid;
	bool active;
	struct tracer tracer;
	sem_t begun, ended;
};

/* Both do nothing if that is the state already. Threads that would notice a stop are left out. */
void hold_begin(struct hold *hold);
void hold_end(struct hold *hold);
