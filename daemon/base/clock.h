/* SPDX-License-Identifier: Apache-2.0 */
/* Clocks and durations, in nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

static inline int64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

/* The clock of every live source, and of bpf_ktime_get_ns(). */
static inline int64_t monotonic_ns(void)
{
	return clock_ns(CLOCK_MONOTONIC);
}

/* Sleeps for less than a second, to within the thread's timer slack. A signal cuts it short. */
static inline void nap(int64_t duration_ns)
{
	nanosleep(&(struct timespec){.tv_nsec = duration_ns}, NULL);
}
