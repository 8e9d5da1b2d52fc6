/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A session that the service runs for an ordinary user, on that user's own processes. It only
 * encodes the events: the analysis is the client's work.
 */
#pragma once

#include <event2/buffer.h>

#include "daemon/service/control.h"

struct attachment;

struct attach_request {
	struct ucred peer;
	pid_t pids[CONTROL_PID_LIMIT];
	size_t pid_count;
	int64_t delay_ns, duration_ns;
	double max_overhead;
	bool no_inject;
};

/* Fails unless the peer may have every process traced. Borrows @node and @out. */
int attachment_new(struct node *node, const struct attach_request *request, struct evbuffer *out,
		   struct attachment **ret_attachment, struct error *err);

/* Lets go of the job at once. Accepts NULL. */
void attachment_free(struct attachment *attachment);

/* Returns 1 while it goes on, 0 once the stream is whole, or why nothing was recorded. */
int attachment_poll(struct attachment *attachment, struct error *err);

void attachment_stop(struct attachment *attachment);
