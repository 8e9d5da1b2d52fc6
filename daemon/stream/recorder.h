/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Where live events go. The recorder analyses them, writes them to a stream with their definitions
 * and one summary a second, and keeps the running totals that a report is made from. It takes
 * CLOCK_MONOTONIC times and gives Unix times. Send it an EVENT_HORIZON a few times a second: that
 * is what moves the analysis on and flushes the stream. One thread at a time.
 */
#pragma once

#include "daemon/analysis/origin.h"
#include "daemon/model/catalog.h"
#include "daemon/model/event.h"
#include "proto/framing.h"

struct recorder;
struct tally;

struct recorder_options {
	const struct origin_rules *rules; /* may be NULL */
	struct outlet *outlet;		  /* NULL if no stream is wanted */
	bool summaries_only;		  /* leave the events out of the stream */
};

/* Borrows @catalog and what @options points to. Writes nothing before the first horizon. */
struct recorder *recorder_new(struct catalog *catalog, const struct recorder_options *options);
void recorder_free(struct recorder *recorder);
DEFINE_AUTO(struct recorder, recorder_free)

struct sink *recorder_sink(struct recorder *recorder);

/* Analyses and writes all that is left, and ends the stream. */
void recorder_finish(struct recorder *recorder);

/* The totals of the summaries so far. */
const struct tally *recorder_tally(const struct recorder *recorder);
