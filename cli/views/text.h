/* SPDX-License-Identifier: Apache-2.0 */
/* The report as plain text. */
#pragma once

#include <report.pb-c.h>
#include <stdio.h>

#include "cli/views/page.h"

enum grouping {
	BY_LINE,
	BY_FUNCTION,
	BY_OPERATOR,
	BY_KERNEL,
	BY_RANK
};

/* Tables have at most @top rows. If the report has a tree, that stands in place of the tables. */
void text_print_report(FILE *out, const Gpusampd__Report *report, enum grouping by, int top);

/* Only its first sentences: the job, and the verdict. */
void text_print_opening(const struct page *page, const Gpusampd__Report *report);
