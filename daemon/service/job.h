/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One process that the service records: a run of sessions, at the no-inject level with a window at
 * the full level now and then, and what is kept of their summaries. Each job has a catalog of its
 * own, so all its memory goes with it. One thread at a time.
 */
#pragma once

#include "daemon/service/config.h"
#include "daemon/service/counters.h"

/* How far back job_add_recent() reaches. */
#define JOB_RECENT_MINUTES 5
#define JOB_INJECTION_FORBIDDEN "the service's settings forbid loading anything into a job"

struct job {
	uint32_t id; /* its channel in every stream */
	struct target *target;
	struct identity identity;
	uid_t owner; /* who may see it: its user, or root if it has more rights than its user */
	struct catalog *catalog;
	uint32_t
		process; /* in @catalog; 0 until it has a summary, and until then it is not shown */
	int64_t start_ns; /* Unix time */
	struct counters counters;
};

/* Embed it, and get back with CONTAINER_OF(). */
struct job_client {
	void (*summary)(struct job_client *client, const struct job *job,
			const Gpusampd__Summary *summary);
};

/* Takes over @target and borrows @client. Touches nothing before the first job_poll(). */
struct job *job_new(uint32_t id, struct target *target, const struct identity *identity,
		    struct job_client *client);

/* Lets go of the process at once. */
void job_free(struct job *job);

/*
 * Call it every SESSION_POLL_MS. Without @may_inject it keeps to the no-inject level. Returns false
 * once the job is over and its last summary has been delivered.
 */
bool job_poll(struct job *job, const struct config *config, bool may_inject);

/* Starts to let go. Keep polling until it is over. */
void job_stop(struct job *job);

/* Whether it may be holding the process's agent. */
bool job_in_full_window(const struct job *job);

/* Adds the summaries of its last minutes to @tally: those of its full windows, or the others. */
void job_add_recent(const struct job *job, bool full, struct tally *tally);
