/* SPDX-License-Identifier: Apache-2.0 */
/* What the injector must know about a job's C library and loader. Out of date after an exec. */
#pragma once

#include "daemon/inject/cpu.h"
#include "daemon/target/image.h"

struct glibc {
	/* Functions. Before glibc 2.34, a program without libdl has no dlerror(), which is then 0.
	 */
	uint64_t memfd_create, dlopen, dlerror, close;
	struct symbol fork;
	struct cpu_stubs stubs;

	/* From the thread pointer. The second is 0 before glibc 2.34. */
	int64_t errno_offset, dlerror_offset;

	uint64_t debug;	      /* _r_debug */
	struct symbol loader; /* _rtld_global */

	/* The program's first mapping, if it has a malloc() of its own. It points into the maps. */
	const struct mapping *allocating_program;
};

enum code_owner {
	CODE_OTHER,
	CODE_GLIBC,	/* may hold a lock that dlopen() needs */
	CODE_ALLOCATOR, /* likewise: jemalloc, tcmalloc and their kind */
	CODE_VDSO,
};

/* -ENOTSUP if the job has no glibc that we can use, and -EINPROGRESS while it is being loaded. */
int glibc_find(const struct target *target, const struct maps *maps, struct glibc *ret_glibc,
	       struct error *err);

enum code_owner glibc_code_owner(const struct glibc *glibc, const struct mapping *mapping);

/* Whether no thread is inside the loader. @memory_fd is the job's /proc/PID/mem. */
bool glibc_loader_is_idle(const struct glibc *glibc, int memory_fd);
