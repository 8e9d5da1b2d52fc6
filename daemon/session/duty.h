/* SPDX-License-Identifier: Apache-2.0 */
/*
 * When the uprobes of one process are on. They stay on while they cost the job less than a share
 * of its time, and otherwise come in windows, with pauses that pay the cost back. No clock.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/base/clock.h"

#define DUTY_BUDGET_PERCENT 2
/* What a burst of hits may cost beyond the budget. */
#define DUTY_CREDIT_NS (20 * MILLISECOND)
/* A shorter window would hold too few whole steps. */
#define DUTY_SHORTEST_WINDOW_NS (200 * MILLISECOND)

struct duty {
	bool on;
	int64_t on_since_ns;
	int64_t updated_ns;
	int64_t cost_ns;
	int64_t credit_ns;
};

/* The probes are on from @now_ns. */
void duty_begin(struct duty *duty, int64_t now_ns);

/* Takes what the probes have cost in all so far. Returns whether they should be on. */
bool duty_update(struct duty *duty, int64_t now_ns, int64_t cost_ns);
