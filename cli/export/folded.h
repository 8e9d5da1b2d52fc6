/* SPDX-License-Identifier: Apache-2.0 */
/* Folded stacks, as flamegraph.pl, inferno and speedscope read them: "outer;inner VALUE". */
#pragma once

#include <stdio.h>

#include "cli/export/measure.h"

/* Make @report with_stacks. */
void folded_write(FILE *out, const Gpusampd__Report *report, const struct measure *measure);
