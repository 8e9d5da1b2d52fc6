/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A report's stacks as a gzipped pprof profile, with a sample type for each measure that the
 * report knows. Safe on any thread.
 */
#pragma once

#include <report.pb-c.h>
#include <stdbool.h>
#include <stdio.h>

/* A zeroed one holds the defaults. */
struct pprof_options {
	const char *measure; /* the sample type that viewers open with, such as "device" */
	/* Names each frame "function (file:line)", for viewers that merge by name, as Pyroscope
	 * does. */
	bool lines_in_names;
	/* Goes on below the line that time is charged to, into the libraries that it called. */
	bool full_stacks;
};

/* Make @report with_stacks. @options may be NULL. Check @out for errors afterwards. */
void pprof_write(FILE *out, const Gpusampd__Report *report, const struct pprof_options *options);
