/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The streams and CUDA events of one process: the work that is queued on them, and what that work
 * depends on. Times of the replay travel with the recorded ones, in one lane for each scenario.
 */
#pragma once

#include "daemon/analysis/scope.h"

#define LANES 24
/* How many streams one point can depend on. Those whose work ends first are forgotten. */
#define POINT_MARKS 12
/* A launch blocks when its stream has about this much pending. */
#define QUEUE_DEPTH 1022

/* A time in each scenario of the replay, counted from the start of the recording. */
struct lanes {
	double ns[LANES];
};

/* The moment at which some work is done, and which work that is. */
struct point {
	int64_t ready_ns;     /* 0 if there is no such work */
	uint32_t correlation; /* of the call whose work ends last */
	uint32_t mark_count;
	struct mark {
		struct stream *stream;
		uint64_t submissions; /* its first this many */
		int64_t end_ns;
	} marks[POINT_MARKS];
	struct lanes lanes;
};

struct work {
	int64_t start_ns, end_ns;
	uint64_t submission; /* a graph's operations are one submission */
	uint32_t stack, name;
};

struct submission {
	int64_t end_ns;
	struct lanes end;
};

struct stream {
	uint32_t device;
	bool is_default;
	bool is_non_blocking; /* it was seen not to wait for the default stream, or the reverse */
	/* When its first recorded work began, and whether the host has waited for it since then. */
	int64_t first_start_ns;
	bool was_drained;
	struct point tail;
	VEC(struct work) work; /* that before @head has ended */
	size_t head;
	uint64_t submissions;
	VEC(struct submission) recent; /* a ring; see stream_recent() */
};

struct queues {
	VEC(struct stream *) streams;
	struct map by_handle, by_id;
	VEC(struct cuda_event) events;
	bool was_drained; /* the host has waited for any of them */
};

void queues_free(struct queues *queues);

/*
 * The stream with a call's @handle, or else with CUPTI's @id on @device. Each may be 0. Returns
 * NULL if that is too little to tell.
 */
struct stream *queues_stream(struct queues *queues, uint32_t handle, uint32_t device, uint32_t id);

/* Adds one call's operations to @stream, where they end at @end in the replay. */
void stream_submit(struct stream *stream, const struct call *call, const struct lanes *end);

/* How many submissions have not ended at @now_ns, which never goes back. */
size_t stream_backlog(struct stream *stream, int64_t now_ns);

/* The submission @back places from the end, where 1 is the last, or NULL if it is forgotten. */
const struct submission *stream_recent(const struct stream *stream, size_t back);

/* Makes @point depend on @other too. */
void point_merge(struct point *point, const struct point *other);

/*
 * The legacy default stream and blocking streams wait for each other, but nothing says which
 * streams are blocking. Makes @stream wait for those that explain why it went on only at
 * @went_on_ns.
 */
void queues_apply_default_rule(struct queues *queues, struct stream *stream, int64_t went_on_ns);

void queues_record_event(struct queues *queues, uint32_t id, const struct point *point);

/* The latest record of an event, or NULL. */
const struct point *queues_event(const struct queues *queues, uint32_t id);

/* All work on @device, or on every device if that is 0. */
void queues_all_work(const struct queues *queues, uint32_t device, struct point *ret_point);

/* For a wait on an unknown stream or event: the work that ended last before it returned. */
void queues_guess_awaited(const struct queues *queues, const struct event *wait,
			  struct point *ret_point);

/* Makes @lane the same as lane 0 again. */
void queues_reset_lane(struct queues *queues, size_t lane);
