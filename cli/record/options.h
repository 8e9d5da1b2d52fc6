/* SPDX-License-Identifier: Apache-2.0 */
/* The command-line options that attach and run have in common. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "cli/command.h"
#include "cli/show.h"

/* A zeroed one holds the defaults. The strings belong to argv. */
struct record_options {
	struct show_options show;
	const char *output;
	int64_t duration_ns; /* 0 for no limit */
	int64_t delay_ns;
	double max_overhead; /* 0.01 for 1%; 0 for no limit */
	int marks_fd;	     /* see marks.h; 0 for none */
	bool no_inject;
	bool no_ebpf;
	bool standby;
	bool help;
};

/* clang-format off */
#define RECORD_HELP \
	"  --duration TIME    record for this long, such as 500ms, 10s or 2m (default: no limit)\n" \
	"  --delay TIME       wait this long before recording (default: 0)\n" \
	"  --output FILE      also save a recording; - is the standard output, and %h, %p, %r and\n" \
	"                     %j stand for the host, the PID, the rank and the Slurm job\n" \
	"  --max-overhead PERCENT\n" \
	"                     slow the job by no more than this, by recording it in windows\n" \
	"  --no-inject        load nothing into the job, and measure only syncs and copies\n" \
	"  --no-ebpf          poll the job's threads instead of using eBPF\n" \
	SHOW_HELP
/* clang-format on */

/*
 * Reads the options of @command and leaves optind at its first operand. With @takes_command the
 * options end there. Returns 0, or EXIT_MISUSE after saying why.
 */
int record_options_parse(struct record_options *options, const struct command *command,
			 bool takes_command, int argc, char **argv);

/* Returns 0 or -EINVAL. */
int record_parse_pid(const char *text, pid_t *ret_pid);

void record_options_free(struct record_options *options);

static inline void record_options_free_auto(struct record_options *options)
{
	record_options_free(options);
}
