/* SPDX-License-Identifier: Apache-2.0 */
/* What attach and run have in common: a session, its recorder and its output, up to the report. */
#pragma once

#include "cli/record/options.h"
#include "daemon/session/session.h"

struct record;

/* Borrows @options. @launched is as in session_options. Fails if the PIDs cannot be profiled. */
int record_start(const struct record_options *options, const pid_t *pids, size_t pid_count,
		 bool launched, struct record **ret_record, struct error *err);
void record_free(struct record *record);
DEFINE_AUTO(struct record, record_free)

/* Opens what --output names, if anything. Call it before the first step. */
int record_open_output(struct record *record, struct error *err);

/* As output_pipe(). */
int record_pipe(const struct record *record);

/* Waits a moment, and does what is due. Returns false once the session has ended. */
bool record_step(struct record *record);

/* As session_stop() and session_status(). */
void record_stop(struct record *record);
const struct session_status *record_status(const struct record *record);

const struct catalog *record_catalog(const struct record *record);

/* The totals so far. */
const struct tally *record_tally(const struct record *record);

/*
 * Ends the recording and prints the report to @out, and what else there is to say to standard
 * error. Returns the exit status: a failure if nothing was recorded or the output is cut short.
 */
int record_report(struct record *record, FILE *out);
