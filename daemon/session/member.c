// SPDX-License-Identifier: Apache-2.0
#include <errno.h>
#include <stdio.h>

#include "daemon/session/member_state.h"

/* Starting CUPTI takes seconds in a large job. */
#define AGENT_PATIENCE_NS (15 * SECOND)
/* An agent goes a moment before its process is seen to exit or to run another program. */
#define EXIT_PATIENCE_NS (2 * SECOND)
#define LAST_CALL_PATIENCE_NS (500 * MILLISECOND)
#define LEAVING_PATIENCE_NS (6 * SECOND)
/* Far more than loading PyTorch spends in NVIDIA's libraries. */
#define DRIVER_PROOF_NS (500 * MILLISECOND)
#define AGENT_POLL_PERIOD_NS (5 * MILLISECOND)

/* It may be dated from the start of tracing, which can be uncovered, or analysed by now. */
static void clip_start(const struct member *member, struct event *call)
{
	int64_t earliest_ns = MAX(member->stage->horizon_ns, member->edge.open_ns);

	call->start_ns = MAX(call->start_ns, MIN(earliest_ns, call->end_ns));
}

static void put_event(struct sink *sink, const struct event *event)
{
	struct member *member = CONTAINER_OF(sink, struct member, sink);
	struct event seen = *event;

	if (member->edge.traced_ns)
		edge_observe(&member->edge, &seen);
	if (seen.kind == EVENT_CALL && (seen.flags & FLAG_CLIPPED))
		clip_start(member, &seen);
	if (member->phase == PHASE_NO_CUDA && seen.kind == EVENT_SAMPLE &&
	    (seen.flags & FLAG_IN_DRIVER))
		member->in_driver_ns += seen.amount;
	if (seen.kind == EVENT_CALL) {
		governor_observe(&member->governor, &seen);
		member->meter.calls += member->phase == PHASE_AGENT;
	}
	if (seen.stack && member->listing)
		listing_note(member->listing, seen.stack, seen.kind == EVENT_CALL);
	sink_put(member->stage->options.sink, &seen);
}

static void put_beat(struct sink *sink, const struct event *call)
{
	governor_observe(&CONTAINER_OF(sink, struct member, beats)->governor, call);
}

static void enter(struct member *member, enum phase phase)
{
	member->phase = phase;
	member->phase_ns = monotonic_ns();
	windows_begin(member);
}

static void note_no_agent(struct member *member, const char *cause, const char *remedy)
{
	snprintf(member->why_no_agent, sizeof(member->why_no_agent), "%s%s%s", cause,
		 remedy[0] ? "; " : "", remedy);

	size_t length = strlen(member->why_no_agent);
	if (length && member->why_no_agent[length - 1] == '.')
		member->why_no_agent[length - 1] = '\0';
}

static void begin_agent(struct member *member, int64_t since_ns)
{
	enter(member, PHASE_AGENT);
	/* A process that is waiting to mark the window makes no call meanwhile. */
	if (member->agent_waited || (member->stage->options.marked && member->relative->root)) {
		coverage_set(member, coverage_traced_level(member), since_ns);
		return;
	}
	coverage_set(member, LEVEL_NONE, MIN(since_ns, member->relative->no_cuda_ns));
	edge_begin(&member->edge, since_ns, coverage_traced_level(member));
}

static void lose_agent(struct member *member, const struct link_status *status)
{
	if (status->state == LINK_EXITED)
		note_no_agent(member, "the agent has gone", "attach again");
	else
		note_no_agent(member, status->reason, "");
	if (member->phase == PHASE_AGENT) {
		coverage_pause(member, status->since_ns);
		enter(member, PHASE_WAKING);
	}
}

static void link_changed(void *context, const struct link_status *status)
{
	struct member *member = context;

	if (member->phase >= PHASE_PROBES)
		return;
	if (status->state == LINK_WAITING_FOR_CUDA) {
		member->agent_waited = true;
	} else if (status->state == LINK_ACTIVE) {
		member->relative->uses_cuda = true;
		member->active_ns = status->since_ns;
		if (member->phase == PHASE_NO_CUDA || member->phase == PHASE_WAKING)
			begin_agent(member, status->since_ns);
		else if (member->phase == PHASE_AGENT)
			edge_begin(&member->edge, status->since_ns, coverage_traced_level(member));
	} else if (status->state != LINK_IDLE &&
		   (status->state != LINK_STOPPING || governor_is_open(&member->governor))) {
		lose_agent(member, status);
	}
}

static void open_link(struct member *member, bool may_inject)
{
	const struct link_options options = {
		.pid = target_pid(member->relative->target),
		.catalog = member->stage->options.catalog,
		.process = member->process,
		.sink = &member->sink,
		.beats = &member->beats,
		.may_inject = may_inject,
		.changed = link_changed,
		.context = member,
	};
	struct error err = {0};

	if (member->link || member->why_no_agent[0] || (member->link_tried && !may_inject))
		return;
	member->link_tried = true;
	/* A launcher is linked only so that it does not wait for us when it starts CUDA. */
	bool trace = member->relative->kind != RELATIVE_LAUNCHER;
	if (link_open(&options, &member->link, &err) < 0) {
		if (may_inject)
			note_no_agent(member, err.message, err.hint);
		return;
	}
	link_request(member->link, trace ? LINK_TRACE : LINK_RELEASE);
	/* Such a process makes no call until it has been asked. */
	member->agent_waited = member->relative->has_agent && member->stage->options.launched &&
			       !member->stage->options.delay_ns;
}

struct member *member_new(struct stage *stage, struct relative *relative)
{
	struct member *member = xcalloc(1, sizeof(*member));
	struct catalog *catalog = stage->options.catalog;
	struct process process = identity_to_process(&relative->identity, catalog);

	if (relative->readable)
		process.python = catalog_string(catalog, relative->python.version);
	member->sink.put = put_event;
	member->beats.put = put_beat;
	member->stage = stage;
	member->relative = relative;
	member->process = stage->options.process ?: catalog_process(catalog, process);
	member->listing = listing_new(catalog, stage->options.rules, relative->target,
				      relative->readable ? &relative->python : NULL);
	if (stage->options.no_inject && stage->options.why_no_inject)
		note_no_agent(member, stage->options.why_no_inject, "");
	else if (stage->options.no_inject)
		note_no_agent(member, "--no-inject was given",
			      "leave it out to see kernels, blame and every kind of wait");
	return member;
}

static void stop_sampling(struct member *member)
{
	if (member->sampled)
		sampler_remove(member->stage->sampler, MOVE(member->sampled));
	else if (member->link)
		link_poll_stacks(member->link, 0);
}

void member_free(struct member *member)
{
	if (!member)
		return;
	stop_sampling(member);
	link_close(member->link);
	listing_free(member->listing);
	edge_free(&member->edge);
	governor_free(&member->governor);
	free(member);
}

static int start_sampling(struct member *member, struct error *err)
{
	const struct stage *stage = member->stage;
	const struct relative *relative = member->relative;
	int rc = relative->refusal_rc;

	*err = relative->refusal;
	if (relative->readable)
		rc = sampler_add(stage->sampler, &relative->python, stage->options.catalog,
				 member->process, &member->sink, &member->sampled, err);
	if (rc == 0 || (rc == -ESRCH && !member->link))
		return rc;
	if (!member->link) {
		open_link(member, relative->has_agent);
		if (!member->link && relative->has_agent) {
			error_say(err, rc, "%s", member->why_no_agent);
			return rc;
		}
	}
	if (!member->link)
		return rc;
	link_poll_stacks(member->link, AGENT_POLL_PERIOD_NS);
	return 0;
}

/* Until its calls are traced, nothing is covered: the waits among them would be CPU time. */
static void step_up(struct member *member)
{
	coverage_set(member, LEVEL_NONE, member->relative->no_cuda_ns);
	open_link(member, true);
	enter(member, PHASE_WAKING);
}

int member_admit(struct member *member, struct error *err)
{
	int rc = start_sampling(member, err);

	if (rc < 0)
		return rc;

	/*
	 * Starting the sampler can take longer than a short job runs. So a job that waits for the
	 * link is let go only now, and one that was linked already may have moved on.
	 */
	int64_t sampled_ns = monotonic_ns();
	if (member->link)
		link_drain(member->link);
	else if (member->relative->has_agent)
		open_link(member, false);

	if (member->active_ns) {
		/* Its calls have been traced for a moment already, but its threads only from now.
		 */
		begin_agent(member, member->active_ns);
		if (member->why_no_agent[0])
			lose_agent(member, link_status(member->link));
	} else if (member->relative->uses_cuda) {
		step_up(member);
	} else {
		enter(member, PHASE_NO_CUDA);
		coverage_set(member, LEVEL_CPU_ONLY, sampled_ns);
	}
	return 0;
}

bool member_is_ready(const struct member *member)
{
	if (member->phase == PHASE_NO_CUDA)
		return !member->link || member->agent_waited || member->why_no_agent[0];
	return member->phase >= PHASE_AGENT && member->phase <= PHASE_UNTRACED;
}

void member_open(struct member *member, int64_t at_ns)
{
	if (member->ready_level != LEVEL_NONE)
		coverage_set(member, member->ready_level, at_ns);
	else if (member->relative->root && member->edge.traced_ns)
		member->edge.open_ns = coverage_set(member, coverage_traced_level(member), at_ns);
}

void member_dismiss(struct member *member)
{
	windows_report_cost(member, coverage_set(member, LEVEL_NONE, monotonic_ns()));
	member->meter.reported_until_ns = 0;
	member->meter.usage = (struct sampler_usage){0};
	stop_sampling(member);
	enter(member, PHASE_WATCHED);
}

static void give_up_on_calls(struct member *member)
{
	enter(member, PHASE_UNTRACED);
	coverage_set(member, LEVEL_CPU_ONLY, member->phase_ns);
}

static void step_down(struct member *member)
{
	if (member->link)
		link_request(member->link, LINK_RELEASE);
	if (!has_ebpf(member) || windows_start_probes(member) < 0) {
		give_up_on_calls(member);
		return;
	}
	enter(member, PHASE_PROBES);
}

static void await_agent(struct member *member, int64_t now_ns)
{
	if (!member->why_no_agent[0] && now_ns - member->phase_ns > AGENT_PATIENCE_NS)
		note_no_agent(member, "the agent did not answer",
			      "if the job is stopped, continue it and attach again");
	bool exiting = member->link && link_status(member->link)->state == LINK_EXITED &&
		       now_ns - member->phase_ns < EXIT_PATIENCE_NS;
	if (member->why_no_agent[0] && !exiting && target_alive(member->relative->target))
		step_down(member);
}

static void await_cuda(struct member *member)
{
	/* An agent that stands by will say when, and misses nothing. */
	bool standing_by = member->agent_waited && !member->why_no_agent[0];

	/* The signs that CUDA has started are undocumented, so what the job does counts too. */
	if (member->in_driver_ns >= DRIVER_PROOF_NS && !standing_by)
		member->relative->uses_cuda = true;
	if (member->relative->uses_cuda && !standing_by)
		step_up(member);
	else if (member->relative->has_agent)
		open_link(member, false);
}

void member_leave(struct member *member, int64_t end_ns)
{
	if (member->phase >= PHASE_LEAVING)
		return;

	if (member->link)
		link_drain(member->link);
	coverage_open_edge(member, INT64_MAX);

	/* A window that ends in a pause has its full length all the same. */
	bool paused = member->level == LEVEL_NONE && member->last_level != LEVEL_NONE;
	member->end_ns = coverage_set(member, LEVEL_NONE, end_ns);
	if (paused &&
	    (member->rationed || (target_alive(member->relative->target) && member->stage->closed)))
		coverage_send(member, LEVEL_NONE, member->end_ns);
	if (member->phase != PHASE_WATCHED)
		windows_report_cost(member, member->end_ns);
	member->stage->debt_ns = MAX(member->stage->debt_ns, governor_debt_ns(&member->governor));
	stop_sampling(member);
	enter(member, PHASE_LEAVING);
}

static void finish_leaving(struct member *member, int64_t now_ns)
{
	/* Whether a launch, a free or a copy was a wait shows only once it has returned. */
	if (member->link && !member->released) {
		if (link_drain(member->link) < member->end_ns &&
		    now_ns - member->phase_ns < LAST_CALL_PATIENCE_NS)
			return;
		link_request(member->link, LINK_RELEASE);
		member->released = true;
	}
	if (member->link && !link_settled(member->link) &&
	    now_ns - member->phase_ns < LEAVING_PATIENCE_NS)
		return;
	edge_finish(&member->edge, member->end_ns, member->stage->options.sink);
	link_close(MOVE(member->link));
	enter(member, PHASE_DONE);
}

bool member_is_traced(const struct member *member)
{
	return member->active_ns != 0;
}

bool member_done(const struct member *member)
{
	return member->phase == PHASE_DONE;
}

static void advance(struct member *member, int64_t now_ns)
{
	if (member->phase == PHASE_WATCHED && member->relative->has_agent)
		open_link(member, false);
	if (member->phase == PHASE_NO_CUDA)
		await_cuda(member);
	if (member->phase == PHASE_WAKING)
		await_agent(member, now_ns);
	else if (member->phase == PHASE_LEAVING)
		finish_leaving(member, now_ns);
	coverage_open_edge(member, now_ns);
	if (member->phase == PHASE_WATCHED || member->phase >= PHASE_LEAVING)
		return;

	enum windows_result result = windows_advance(member, now_ns);

	if (result == WINDOWS_NO_PROBES)
		give_up_on_calls(member);
	else if (result == WINDOWS_NO_SAMPLER)
		member_leave(member, now_ns);
}

int64_t member_poll(struct member *member, int64_t sampled_ns)
{
	int64_t complete_ns = member->sampled ? sampled_ns : monotonic_ns();

	if (member->link) {
		int64_t drained_ns = link_drain(member->link);

		/* An agent that has been given up on must not hold the stream up. */
		if (!member->why_no_agent[0] || !member->sampled)
			complete_ns = MIN(complete_ns, drained_ns);
	}
	advance(member, monotonic_ns());

	if (member->phase == PHASE_WATCHED && member->active_ns)
		complete_ns = MIN(complete_ns, member->active_ns);
	/* If CUDA turns out to have started, its coverage ends when it was last seen without. */
	if (member->phase == PHASE_NO_CUDA && !member->agent_waited)
		complete_ns = MIN(complete_ns, member->relative->no_cuda_ns);
	return edge_settle(&member->edge, complete_ns, member->stage->options.sink);
}

enum level member_level(const struct member *member)
{
	return member->last_level;
}

void member_fetch_source(struct member *member, int64_t deadline_ns)
{
	listing_fetch(member->listing, deadline_ns);
}
