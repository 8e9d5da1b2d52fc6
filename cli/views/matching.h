/* SPDX-License-Identifier: Apache-2.0 */
/* Finds the lines of one report in another, made after an edit that may have shifted them. */
#pragma once

#include <report.pb-c.h>

#include "daemon/base/vec.h"
#include "daemon/model/catalog.h"

/* A report, and the catalog that it was made from. */
struct version {
	const Gpusampd__Report *report;
	const struct catalog *catalog;
};

/* One of the two is NULL if the line has no counterpart. */
struct line_pair {
	const Gpusampd__Line *before, *after;
};

struct line_pairs {
	VEC(struct line_pair) list;
};

/* Every line of both reports is in exactly one pair. Release with vec_free() of the list. */
struct line_pairs matching_pair_lines(const struct version *before, const struct version *after);
