/* SPDX-License-Identifier: Apache-2.0 */
/* Reads recordings and PyTorch profiler traces, told apart by content, through the analysis. */
#pragma once

#include "cli/input.h"
#include "daemon/analysis/analysis.h"

/*
 * Adds the definitions of @input to @catalog and gives @client its summaries. Events are analysed
 * anew, so @rules apply in full. Returns 0; 1 if only part could be read, with a warning in @err;
 * or a negative errno.
 */
int load_input(struct input *input, struct catalog *catalog, const struct origin_rules *rules,
	       struct analysis_client *client, struct error *err);

/* The same for each of @paths. It prints warnings, and stops at the first failure. */
int load_files(char *const *paths, size_t count, struct catalog *catalog,
	       const struct origin_rules *rules, struct analysis_client *client, struct error *err);

/* The same, adding the summaries to @tally. */
int load_tally(char *const *paths, size_t count, struct catalog *catalog,
	       const struct origin_rules *rules, struct tally *tally, struct error *err);
