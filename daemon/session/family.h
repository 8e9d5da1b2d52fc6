/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The processes at and below some PIDs, as they come, run other programs and go, and which of them
 * deserve a place in the report. It only ever looks at them from outside. One thread at a time.
 */
#pragma once

#include "daemon/base/vec.h"
#include "daemon/python/interpreter.h"
#include "daemon/target/identity.h"
#include "daemon/target/target.h"

enum relative_kind {
	RELATIVE_OTHER,	   /* not Python */
	RELATIVE_STARTING, /* Python, but not initialised yet */
	RELATIVE_REFUSED,  /* it may well be Python, but cannot be profiled */
	RELATIVE_LAUNCHER, /* torchrun and its like */
	RELATIVE_WORKER,   /* forked, or started by multiprocessing */
	RELATIVE_PROGRAM,
};

struct member;

/* One program in one process: after an exec(), a new relative takes its place. */
struct relative {
	struct target *target;
	struct relative *parent; /* NULL if that is not in the family */
	bool root;		 /* its PID was given */
	bool gone;		 /* it has exited, or runs another program */
	int64_t born_ns;	 /* when it was first seen */
	enum relative_kind kind;
	struct error refusal; /* why it is not known to be Python */
	int refusal_rc;

	/* For Python. */
	struct identity identity;
	struct python_interpreter python;
	bool readable; /* whether its memory is, and @python is filled in */
	bool has_agent;
	bool uses_cuda;
	int64_t no_cuda_ns; /* when it was last seen without CUDA */
	bool busy;	    /* it has lately been using the CPU */

	/* The session's. A relative is kept for as long as it has a member. */
	struct member *member;
	bool recorded;
	bool given_up;

	/* Private. */
	char *auxv;
	size_t auxv_bytes;
	int64_t next_look_ns;
	int64_t cpu_ns, cpu_read_ns;
};

struct family {
	VEC(struct relative *) relatives;
	bool ignore_agents;
	/*
	 * Optional. Asked of each process that @is_new (a descendant, or the program after an
	 * exec()) and at each refresh of those that are in the family. One that it refuses counts
	 * as gone.
	 */
	bool (*permits)(void *context, const struct target *target, bool is_new);
	void *context;
};

int family_add_root(struct family *family, pid_t pid, struct error *err);
void family_free(struct family *family);

/* Finds newcomers, forgets those that are gone, and looks again at those that are due. */
void family_refresh(struct family *family, int64_t now_ns);

/* Whether @relative should be recorded as things stand. */
bool family_wants(const struct family *family, const struct relative *relative);

/* Fails, with the reason, unless there is a Python to profile at or below each root. */
int family_check(const struct family *family, struct error *err);

/* Whether @pid has no Python at or below it, but is so new that it may be about to. */
bool family_is_premature(pid_t pid);

/* Whether an identity's program is torchrun or its like. */
bool family_is_launcher(const char *program);

static inline bool relative_is_python(const struct relative *relative)
{
	return relative->kind >= RELATIVE_LAUNCHER;
}
