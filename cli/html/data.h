/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The JSON that the page's scripts draw. Every list in it is bounded, so the page does not grow
 * with the length of the recording. base.js describes the layout.
 */
#pragma once

#include "cli/html/html.h"

/* The report as `--json` has it, less its stacks and its lightest rows. */
void data_write_report(FILE *out, const Gpusampd__Report *report);

/* Totals, stacks, timelines and source files. */
void data_write_details(FILE *out, const Gpusampd__Report *report, const struct catalog *catalog,
			const struct step_timelines *timelines);
