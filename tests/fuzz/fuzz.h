/* SPDX-License-Identifier: Apache-2.0 */
/* What the fuzz targets share. A target aborts where a reader breaks its contract. */
#pragma once

#include <assert.h>

#include "daemon/analysis/analysis.h"
#include "daemon/base/clock.h"

/* The input of the ring's target is a run of these, each followed by its body. */
struct ring_piece {
	uint8_t kind; /* a record_kind, or RING_PIECE_RAW for bytes with no word in front */
	uint8_t body_bytes;
};

#define RING_PIECE_RAW 0
#define RING_OWNER 1
#define RING_NOW_NS (10 * SECOND)

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes);

/* Makes the report with all its parts, and frees it. */
void make_report(const struct catalog *catalog, const struct tally *tally);

/* Checks that each event refers only to what the catalog holds, and analyses it. */
struct checked_analysis {
	struct sink sink;
	struct analysis_client client;
	struct catalog *catalog;
	struct analysis *analysis;
	struct tally *tally;
};

struct checked_analysis *checked_analysis_new(struct catalog *catalog);

/* Finishes the analysis, makes its report, and frees both. */
void checked_analysis_end(struct checked_analysis *checked);
