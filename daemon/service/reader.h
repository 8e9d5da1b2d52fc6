/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One reader's stream of the node's jobs, each on a channel with an encoder of its own. While the
 * reader is behind, whole summaries are left out and counted, and nothing is queued for it.
 */
#pragma once

#include "daemon/service/node.h"
#include "proto/framing.h"

/* A reader that takes nothing for this long is dropped. */
#define READER_PATIENCE_S 600

/* Embed it, fill in the first part, and get back with CONTAINER_OF(). */
struct reader {
	struct outlet outlet;
	size_t (*backlog_bytes)(struct reader *reader);
	uid_t uid;
	pid_t only_pid; /* or 0 for every job that @uid may see */

	/* Private. */
	struct node *node;
	VEC(struct feed) feeds;
	int64_t unseen; /* summaries of jobs that came and went while it was behind */
};

/* Whether @uid may have one more reader. Counts a refusal. */
bool readers_have_room(struct node *node, uid_t uid);

/* Sends the greeting, and the definitions of the jobs that there are. */
void reader_join(struct reader *reader, struct node *node);
void reader_leave(struct reader *reader);

void readers_publish(struct node *node, const struct job *job, const Gpusampd__Summary *summary);

/* Closes the job's channels. Call it before the job is freed. */
void readers_end_job(struct node *node, const struct job *job);

/* Sends an empty record, by which both sides can tell a quiet node from a lost connection. */
void readers_keep_alive(struct node *node);
