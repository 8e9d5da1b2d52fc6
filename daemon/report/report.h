/* SPDX-License-Identifier: Apache-2.0 */
/* Makes the Report of proto/report.proto from the sum of some summaries. No I/O, no clock. */
#pragma once

#include <report.pb-c.h>

#include "daemon/analysis/origin.h"
#include "daemon/analysis/tally.h"
#include "daemon/model/catalog.h"

struct report_options {
	const struct origin_rules *rules; /* may be NULL */
	bool with_tree, with_stacks, with_course;
};

/* The report borrows the strings of @catalog. */
Gpusampd__Report *report_new(const struct catalog *catalog, const struct tally *tally,
			     const struct report_options *options);
void report_free(Gpusampd__Report *report);
DEFINE_AUTO(Gpusampd__Report, report_free)

/* "train.py:69", "torch/optim/adam.py:12", or the function where there is no file. Caller frees. */
char *report_place_name(const char *file, int64_t line, const char *function);

/* An idle cause's name, such as "data_loading", in words. */
const char *report_cause_in_words(const char *name);

/* The same for the cause of a straggler's line. */
const char *report_extra_in_words(const char *cause);
