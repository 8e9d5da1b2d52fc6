/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Turns the agent's records into events and changes of state. It does no I/O and reads no clock,
 * takes any bytes as a record, and bounds what it keeps. One thread at a time.
 */
#pragma once

#include "daemon/link/link.h"
#include "daemon/link/ring.h"

struct translator_options {
	struct catalog *catalog;
	uint32_t process;
	struct sink *sink;
	struct sink *beats;	 /* for calls between windows; may be NULL */
	uint32_t owner;		 /* records count from the greeting that bears this */
	int64_t clock_offset_ns; /* how far the job's CLOCK_MONOTONIC is ahead of ours */

	/* The catalog's thread for an id in the job's namespace. @name may be NULL. */
	uint32_t (*find_thread)(void *context, uint32_t tid, const char *name);
	/* Asks for translator_clip() of each call that is open, as a window closes. */
	void (*closing)(void *context);
	void (*changed)(void *context, const struct link_status *status);
	void *context;
};

struct translator *translator_new(const struct translator_options *options);
void translator_free(struct translator *translator);
DEFINE_AUTO(struct translator, translator_free)

/* Tells it the time. A record from well after that is invalid. */
void translator_set_time(struct translator *translator, int64_t now_ns);

void translator_put(struct translator *translator, const struct ring_record *record);

/* Delivers a call that is open as the window closes. Its own record, if one comes, is ignored. */
void translator_clip(struct translator *translator, const struct record_call *call);

/* Takes note of a call that has begun, for the status's first call. */
void translator_note_call(struct translator *translator, int64_t start_ns);

/* A change of state that the agent could not report itself. */
void translator_enter(struct translator *translator, enum link_state state, int64_t time_ns,
		      const char *reason);

/* Adds to the losses, which translator_report_losses() delivers. */
void translator_lose(struct translator *translator, enum loss_type type, uint64_t amount);
void translator_report_losses(struct translator *translator);

const struct link_status *translator_status(const struct translator *translator);

/* The row of calls.def that a delivered call with this @name came from, or -1. */
int translator_function(const struct translator *translator, uint32_t name);

/* The latest time at which a record shows the job alive. */
int64_t translator_latest_ns(const struct translator *translator);
