/* SPDX-License-Identifier: Apache-2.0 */
/* What the parts of the service have in common. service.c owns it, and one thread uses it. */
#pragma once

#include <event2/event.h>

#include "daemon/base/clock.h"
#include "daemon/service/job.h"
#include "daemon/service/service.h"

struct node {
	struct event_base *base;
	struct config *config; /* replaced by a reload, so keep no pointer into it */
	struct service_views views;
	char hostname[65];
	char *token;
	VEC(struct job *) jobs;
	VEC(struct reader *) readers;
	struct history *history;
	struct nvml *nvml; /* NULL without that library */

	/* For /metrics. */
	int64_t jobs_passed_over; /* in the last scan, for want of room */
	int64_t summaries_lost, readers_refused;
	bool reload_failed;
};

static inline struct timeval to_timeval(int64_t ns)
{
	return (struct timeval){ns / SECOND, ns % SECOND / MICROSECOND};
}
