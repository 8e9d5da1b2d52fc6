// SPDX-License-Identifier: Apache-2.0
#include "daemon/session/edge.h"

/* A thread that spins has been sampled by then, even on a crowded machine. */
#define FIRST_SAMPLE_NS (500 * MILLISECOND)

/* CUPTI may report the end of a call whose start it missed, so a run that may be one is awaited. */
#define BLIND_PATIENCE_NS (10 * SECOND)

/* What one thread did first: its run of samples at one stack, outside the interpreter. */
struct lead {
	uint32_t thread;
	uint32_t stack;
	uint32_t samples, driver_samples;
	int64_t first_spin_ns, last_spin_ns;
	int64_t period_ns;
	int64_t over_ns; /* the earliest sign of its doing something else; INT64_MAX if none */
	bool queued;	 /* it was preempted while it spun, and has not run since */
	bool sent;
};

void edge_begin(struct edge *edge, int64_t traced_ns, enum level level)
{
	edge_free(edge);
	edge->traced_ns = traced_ns;
	edge->level = level;
}

void edge_free(struct edge *edge)
{
	vec_free(&edge->leads);
	*edge = (struct edge){0};
}

static bool is_blind(const struct edge *edge)
{
	return edge->level == LEVEL_NO_EBPF;
}

bool edge_drains(const struct event *call)
{
	return call->type == CALL_STREAM_SYNC || call->type == CALL_DEVICE_SYNC;
}

static void observe_call(struct edge *edge, const struct event *call)
{
	if (!edge->first_call_ns || call->start_ns < edge->first_call_ns)
		edge->first_call_ns = call->start_ns;
	if (edge->drained_ns && !edge->resumed_ns && call->start_ns >= edge->drained_ns)
		edge->resumed_ns = call->start_ns;
	if (edge_drains(call) && !edge->drained_ns) {
		edge->drained_ns = call->end_ns;
		edge->drained_unseen = call->flags & FLAG_CLIPPED;
	}
}

static struct lead *lead_of(struct edge *edge, uint32_t thread)
{
	vec_foreach(lead, &edge->leads)
		if (lead->thread == thread)
			return lead;
	vec_push(&edge->leads, (struct lead){.thread = thread, .over_ns = INT64_MAX});
	return vec_last(&edge->leads);
}

static void observe_sample(const struct edge *edge, struct lead *lead, struct event *sample)
{
	/* A spinning driver also reads the clock and yields, which is native code outside it. */
	bool native = is_blind(edge) || (sample->flags & (FLAG_NATIVE | FLAG_IN_DRIVER));

	if (sample->type != HOST_CPU || !native ||
	    (lead->samples && sample->stack != lead->stack)) {
		lead->over_ns = sample->start_ns;
		return;
	}
	lead->stack = sample->stack;
	lead->samples++;
	if (sample->flags & FLAG_IN_DRIVER) {
		if (!lead->driver_samples++)
			lead->first_spin_ns = sample->start_ns;
		lead->last_spin_ns = sample->start_ns;
		lead->period_ns = sample->amount;
	} else if (is_blind(edge)) {
		sample->type = HOST_UNDETERMINED;
	}
}

static bool spun_until(const struct lead *lead, int64_t at_ns)
{
	return lead->queued || at_ns <= lead->last_spin_ns + 4 * lead->period_ns;
}

/* A thread gives no samples while it waits for a CPU, but is still where it was. */
static void observe_turn(struct lead *lead, const struct event *state)
{
	if (!lead->driver_samples || !spun_until(lead, state->start_ns))
		return;
	if (lead->queued)
		lead->last_spin_ns = MAX(lead->last_spin_ns, state->start_ns);
	lead->queued = state->type == HOST_RUN_QUEUE;
}

void edge_observe(struct edge *edge, struct event *event)
{
	if (!edge->traced_ns || !event_owner_is_thread(event->kind))
		return;
	if (event->kind != EVENT_CALL && event->start_ns < edge->traced_ns)
		return;
	if (event->kind == EVENT_CALL)
		observe_call(edge, event);

	struct lead *lead = lead_of(edge, event->owner);
	bool preempted = event->kind != EVENT_CALL && event->type == HOST_RUN_QUEUE;

	if (event->kind == EVENT_STATE && event->start_ns < lead->over_ns)
		observe_turn(lead, event);
	if (event->start_ns >= lead->over_ns || preempted)
		return;
	if (event->kind == EVENT_SAMPLE)
		observe_sample(edge, lead, event);
	else if (event->kind == EVENT_CALL ||
		 (event->kind == EVENT_STATE && event->type != HOST_CPU))
		lead->over_ns = event->start_ns;
}

/* Of an unseen sync only the nested call's end is known, and the first callback is a slow one. */
static int64_t between_calls(const struct edge *edge)
{
	int64_t lead_ns = (edge->resumed_ns - edge->drained_ns) / 2;

	return edge->resumed_ns - (edge->drained_unseen ? MIN(lead_ns, 2 * MICROSECOND) : lead_ns);
}

int64_t edge_opening(const struct edge *edge, int64_t now_ns)
{
	int64_t limit_ns = edge->traced_ns + EDGE_PATIENCE_NS;

	if (edge->level != LEVEL_NO_INJECT) {
		/*
		 * Midway, no call is in doubt for whoever compares the window with another clock. A
		 * recording that is cut short keeps the little that it has.
		 */
		if (edge->resumed_ns && edge->resumed_ns <= limit_ns && now_ns != INT64_MAX)
			return between_calls(edge);
		if (now_ns < limit_ns)
			return 0;
	}
	if (edge->first_call_ns && edge->first_call_ns <= limit_ns)
		return MAX(edge->first_call_ns, edge->traced_ns);
	return now_ns >= limit_ns ? edge->traced_ns : 0;
}

static bool is_spinning(const struct lead *lead)
{
	return !lead->sent && lead->driver_samples && lead->first_spin_ns < lead->over_ns &&
	       lead->driver_samples * 4 >= lead->samples * 3;
}

static void send_wait(const struct edge *edge, struct lead *lead, int64_t end_ns, struct sink *sink)
{
	/* It ended at some moment after the last sample, which the next sign of life bounds. */
	if (!spun_until(lead, end_ns))
		end_ns = lead->last_spin_ns + lead->period_ns;

	lead->sent = true;
	/* One sample may be any passing call of the driver. */
	if (lead->driver_samples < 2 || end_ns <= edge->open_ns)
		return;
	sink_put(sink, &(struct event){.kind = EVENT_CALL,
				       .type = CALL_DEVICE_SYNC,
				       .flags = FLAG_CLIPPED,
				       .owner = lead->thread,
				       .stack = lead->stack,
				       .start_ns = edge->open_ns,
				       .end_ns = end_ns});
}

int64_t edge_settle(struct edge *edge, int64_t complete_ns, struct sink *sink)
{
	if (!edge->traced_ns)
		return complete_ns;
	if (!edge->open_ns)
		return MIN(complete_ns, edge->traced_ns);

	bool undecided = complete_ns < edge->traced_ns + FIRST_SAMPLE_NS;
	bool blind_run = false;

	vec_foreach(lead, &edge->leads) {
		blind_run |= is_blind(edge) && lead->samples && lead->over_ns == INT64_MAX;
		if (!is_spinning(lead))
			continue;
		if (lead->over_ns <= complete_ns)
			send_wait(edge, lead, lead->over_ns, sink);
		else
			undecided = true;
	}
	if (undecided || (blind_run && complete_ns < edge->traced_ns + BLIND_PATIENCE_NS))
		return MIN(complete_ns, edge->open_ns);
	if (!blind_run)
		edge_free(edge);
	return complete_ns;
}

void edge_finish(struct edge *edge, int64_t end_ns, struct sink *sink)
{
	vec_foreach(lead, &edge->leads)
		if (edge->open_ns && is_spinning(lead))
			send_wait(edge, lead, MIN(lead->over_ns, end_ns), sink);
	edge_free(edge);
}
