/* SPDX-License-Identifier: Apache-2.0 */
/* Snapshots of the threads of a process, of its descendants, and of all processes. */
#pragma once

#include "daemon/base/vec.h"
#include "daemon/target/target.h"

struct task {
	pid_t tid;	 /* as we see it */
	pid_t inner_tid; /* as gettid() gives it inside the process */
	char state;	 /* the kernel's letter: R, S, D, T, t, Z */
	char name[16];
};

/* Vectors, as in vec.h: zeroed at first, and released with vec_free(). */
struct tasks {
	struct task *items;
	size_t count, capacity;
};

struct pids {
	pid_t *items;
	size_t count, capacity;
};

/* Replaces the contents of @tasks with the threads, the main one first. Returns 0 or -ESRCH. */
int tasks_read(const struct target *target, struct tasks *tasks);

/* One thread, by the id that we see. Returns 0 or -ESRCH. */
int tasks_read_one(const struct target *target, pid_t tid, struct task *ret_task);

/* The thread that calls itself @inner_tid, or NULL. */
const struct task *tasks_find_inner(const struct tasks *tasks, pid_t inner_tid);

/* Replaces the contents of @pids with all that is below @target, parents before their children. */
void pids_read_descendants(const struct target *target, struct pids *pids);

/* Replaces the contents of @pids with every process that we can see, in ascending order. */
void pids_read_all(struct pids *pids);

/* The parent of a process, or 0 if it is gone or has none that we can see. */
pid_t pids_parent(pid_t pid);

/* Whether it was forked and has run no program of its own since, like a DataLoader worker. */
bool tasks_only_forked(const struct target *target);

/* The time since it was forked, to a clock tick, or INT64_MAX if it is gone. */
int64_t tasks_age_ns(const struct target *target);
