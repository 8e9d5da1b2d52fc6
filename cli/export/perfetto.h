/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Writes the analysed events as a Perfetto trace while they pass, with a flow from each launch to
 * its work on the device, and on to the end of the wait for that work. Its memory grows with the
 * catalog and not with the events.
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "daemon/analysis/analysis.h"

struct perfetto;

/* Borrows all three. @rules may be NULL. */
struct perfetto *perfetto_new(FILE *out, const struct catalog *catalog,
			      const struct origin_rules *rules);
void perfetto_free(struct perfetto *perfetto);
DEFINE_AUTO(struct perfetto, perfetto_free)

struct analysis_client *perfetto_client(struct perfetto *perfetto);

/* Whether no event has come, as with a recording of summaries only. */
bool perfetto_is_empty(const struct perfetto *perfetto);
