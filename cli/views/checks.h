/* SPDX-License-Identifier: Apache-2.0 */
/* The conditions of report --fail-if, such as "gpu_idle>20%". */
#pragma once

#include <report.pb-c.h>
#include <stdbool.h>

#include "daemon/base/error.h"
#include "daemon/base/vec.h"

struct check {
	const char *text; /* borrowed */
	size_t measure;
	double limit;
	bool is_above, includes_limit;
};

/* A zeroed one is empty. */
struct checks {
	VEC(struct check) list;
};

/* clang-format off */
#define CHECK_HELP \
	"  --fail-if EXPR     exit with 3 if this holds, or with 1 if it cannot be known; repeatable\n" \
	"                     EXPR is a measure, one of > >= < <=, and a limit:\n" \
	"                       shares, as 20%:   gpu_idle, blocked\n" \
	"                       times, as 50ms:   step_time (the median), step_time_mean,\n" \
	"                                         step_time_p95, blocked_per_step\n" \
	"                       numbers:          waits_per_step, launches_per_step, lost_records\n"
/* clang-format on */

/* Borrows @text. Returns 0 or -EINVAL. */
int checks_add(struct checks *checks, const char *text, struct error *err);
void checks_free(struct checks *checks);

/*
 * Says on standard error which of them hold and which cannot be known. Returns the exit status:
 * EXIT_FAILURE if one cannot be known, else EXIT_CHECK_HOLDS if one holds, else 0.
 */
int checks_judge(const struct checks *checks, const Gpusampd__Report *report);
