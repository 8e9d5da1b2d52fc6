/* SPDX-License-Identifier: Apache-2.0 */
/* A lock that is only ever waited for with a deadline, so that the agent cannot hang the job. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "daemon/base/clock.h"

static inline bool lock_take(atomic_bool *lock, int64_t timeout_ns)
{
	int64_t deadline_ns = monotonic_ns() + timeout_ns;

	while (atomic_exchange(lock, true)) {
		if (monotonic_ns() >= deadline_ns)
			return false;
		nap(100 * MICROSECOND);
	}
	return true;
}

static inline void lock_release(atomic_bool *lock)
{
	atomic_store(lock, false);
}
