/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Turns the events of one recording into a summary for each second. It makes one pass in bounded
 * memory, does no I/O and reads no clock. docs/architecture.md explains the method.
 */
#pragma once

#include "daemon/analysis/origin.h"
#include "daemon/analysis/tally.h"
#include "daemon/model/catalog.h"
#include "daemon/model/event.h"

struct analysis;

enum wait_kind {
	WAIT_NONE,
	WAIT_SYNC,
	WAIT_COPY,
	WAIT_QUEUE_FULL,
	WAIT_MEMORY
};

/* A CUDA call as the analysis understood it. */
struct call {
	const struct event *event;
	const struct event *operations; /* what it put on a device, in order */
	size_t operation_count;
	uint32_t process;
	/* The autograd thread's calls have the thread and the stack of backward()'s caller here. */
	uint32_t thread, stack;
	enum wait_kind wait;
	int64_t blocked_from_ns, blocked_until_ns;
	int64_t window_end_ns; /* where its process's recording stops, or else its own end */
	bool continues_wait;   /* it is the sync of a copy that was blocked already */
	/* The operation whose end the wait depended on last, if there was one. */
	int64_t awaited_end_ns;
	uint32_t awaited_correlation;
	int64_t replayed_end_ns; /* in the replay that removes nothing */
};

/* The stacks are those of a summary's StepTime. */
struct step {
	int64_t start_ns, end_ns;
	uint32_t thread, anchor_stack, loop_stack;
	uint32_t slow_stack; /* 0 unless the step was slow */
};

/* Embed it, and get back with CONTAINER_OF(). All but summary() may be NULL. */
struct analysis_client {
	void (*summary)(struct analysis_client *client, const Gpusampd__Summary *summary);
	/* For timelines. Calls come in the order of their starts. */
	void (*call)(struct analysis_client *client, const struct call *call);
	/* Every other event, in the same order. Operations here have no launch record. */
	void (*event)(struct analysis_client *client, const struct event *event);
	/* The first steps come late. */
	void (*step)(struct analysis_client *client, const struct step *step);
};

/* A client that adds each summary to a tally. */
struct analysis_adder {
	struct analysis_client client;
	struct tally *tally;
};

struct analysis_adder analysis_adder(struct tally *tally);

/* Borrows all three. @rules may be NULL. It adds stacks to @catalog. */
struct analysis *analysis_new(struct catalog *catalog, const struct origin_rules *rules,
			      struct analysis_client *client);
void analysis_free(struct analysis *analysis);
DEFINE_AUTO(struct analysis, analysis_free)

/* Makes kernels take @factor times as long in the replay behind replayed_end_ns. */
void analysis_scale_kernels(struct analysis *analysis, double factor);

struct sink *analysis_sink(struct analysis *analysis);

/* The analysis that analysis_sink() gave @sink for. */
struct analysis *analysis_of(struct sink *sink);

/* Analyses all that is still held, and closes the window if it is open. */
void analysis_finish(struct analysis *analysis);
