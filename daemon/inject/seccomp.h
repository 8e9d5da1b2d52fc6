/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Whether a thread's seccomp filters could kill it for the system calls of an injection. Filters
 * that only make calls fail, as container runtimes' do, are no obstacle.
 */
#pragma once

#include <linux/filter.h>

#include "daemon/target/target.h"

/*
 * For a thread with this @status file, which is stopped under our trace unless @tid is 0. Returns
 * 0 or -ENOTSUP. Without a @tid, it passes filters that only a tracer could judge.
 */
int seccomp_check(const struct target *target, pid_t tid, const char *status, struct error *err);

/* Whether some arguments to system call @call make @program kill or signal the caller. */
bool seccomp_may_kill(const struct sock_filter *program, size_t count, uint32_t call);
