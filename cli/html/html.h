/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The HTML report: one file that needs no network. It is page.html, with the style sheet, the
 * scripts and the report as JSON put in; the scripts draw everything. Safe on any thread.
 */
#pragma once

#include <report.pb-c.h>
#include <stdio.h>

struct catalog;
struct step_timelines;

/*
 * Make @report with_stacks and with_course, or the flame graph and the chart of the run are left
 * out. @catalog has whole source files; if it is NULL, only the lines in @report are shown.
 * @timelines may be NULL too. Check @out for errors afterwards.
 */
void html_write(FILE *out, const Gpusampd__Report *report, const struct catalog *catalog,
		const struct step_timelines *timelines);
