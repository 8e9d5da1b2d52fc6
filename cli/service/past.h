/* SPDX-License-Identifier: Apache-2.0 */
/* The service's history as `report` reads it: through the socket, or from the state folder. */
#pragma once

#include "cli/service/choice.h"
#include "daemon/analysis/tally.h"
#include "daemon/base/error.h"

/* A zeroed one holds the defaults. The strings belong to argv. */
struct past_options {
	bool wanted; /* one of these options was given */
	struct choice choice;
	int64_t since_ns, until_ns; /* Unix times; 0 for no limit */
	bool full_windows;
	const char *state_dir;
};

enum {
	PAST_OPTION_SINCE = 1100,
	PAST_OPTION_UNTIL,
	PAST_OPTION_JOB,
	PAST_OPTION_USER,
	PAST_OPTION_FULL_WINDOWS,
	PAST_OPTION_STATE_DIR,
};

/* clang-format off */
#define PAST_LONG_OPTIONS \
	{"since", required_argument, NULL, PAST_OPTION_SINCE}, \
	{"until", required_argument, NULL, PAST_OPTION_UNTIL}, \
	{"job", required_argument, NULL, PAST_OPTION_JOB}, \
	{"user", required_argument, NULL, PAST_OPTION_USER}, \
	{"full-windows", no_argument, NULL, PAST_OPTION_FULL_WINDOWS}, \
	{"state-dir", required_argument, NULL, PAST_OPTION_STATE_DIR}

#define PAST_HELP \
	"\nIn place of files, the history of 'gpusampd serve':\n" \
	"  --since TIME       from this long ago, such as 2h, or from a local '2026-03-01 22:00'\n" \
	"  --until TIME       up to this long ago, or to such a date (default: now)\n" \
	"  --job ID           only this Slurm job or PID\n" \
	"  --user NAME        only this user's jobs\n" \
	"  --full-windows     only the windows at the full level, in place of the rest\n" \
	"  --state-dir DIR    read this state folder instead of asking the service\n"
/* clang-format on */

/* Takes what getopt_long() returned. Returns 1 if it is one of these, 0 if not, or -EINVAL. */
int past_take_option(struct past_options *options, int option, const char *value,
		     struct error *err);

/* Adds the chosen summaries to @tally, and prints hints. Fails if there are none. */
int past_load(const struct past_options *options, struct catalog *catalog, struct tally *tally,
	      struct error *err);
