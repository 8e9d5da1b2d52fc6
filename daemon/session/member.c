// SPDX-License-Identifier: Apache-2.0
#include "daemon/session/member.h"

#include <errno.h>
#include <stdio.h>

#include "daemon/link/link.h"
#include "daemon/session/edge.h"
#include "daemon/session/governor.h"
#include "daemon/session/listing.h"
#include "daemon/session/meter.h"

/* Starting CUPTI takes seconds in a large job. */
#define AGENT_PATIENCE_NS (15 * SECOND)
/* An agent goes a moment before its process is seen to exit or to run another program. */
#define EXIT_PATIENCE_NS (2 * SECOND)
#define LAST_CALL_PATIENCE_NS (500 * MILLISECOND)
#define LEAVING_PATIENCE_NS (6 * SECOND)
/* Far more than loading PyTorch spends in NVIDIA's libraries. */
#define DRIVER_PROOF_NS (500 * MILLISECOND)
#define AGENT_POLL_PERIOD_NS (5 * MILLISECOND)
/* Uprobes can cost most of a job's time, so they have a budget even where none is given. */
#define PROBE_BUDGET 0.02
#define COST_PERIOD_NS (500 * MILLISECOND)

/* Where the process's CUDA calls come from. */
enum phase {
	PHASE_WATCHED,	/* it is not being recorded */
	PHASE_NO_CUDA,	/* there are none yet */
	PHASE_WAKING,	/* the agent has been asked, and has yet to answer */
	PHASE_AGENT,	/* full or no-ebpf */
	PHASE_PROBES,	/* no-inject */
	PHASE_UNTRACED, /* nowhere, although it makes them */
	PHASE_LEAVING,
	PHASE_DONE,
};

struct member {
	struct sink sink, beats;
	struct stage *stage;
	struct relative *relative;
	uint32_t process;
	enum phase phase;
	int64_t phase_ns; /* when that began */

	struct sampler_process *sampled;
	struct listing *listing;
	struct link *link;
	bool link_tried, released;
	int64_t active_ns;	/* when the agent began to trace, or 0 */
	bool agent_waited;	/* it was in place before CUDA started */
	char why_no_agent[768]; /* a clause with the remedy; empty while there is hope */
	struct error why_no_probes;

	int64_t in_driver_ns; /* sampled while no sign of CUDA showed from outside */

	struct edge edge;
	struct governor governor;
	struct meter meter;
	enum level level, last_level;
	enum level ready_level; /* what it would have, while a marked window is still shut */
	int64_t level_ns;
	int64_t end_ns;
};

static bool has_ebpf(const struct member *member)
{
	return member->stage->ebpf && member->sampled;
}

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

static char *reason_for(const struct member *member, enum level level)
{
	const char *why_no_ebpf = member->stage->ebpf ? "eBPF cannot read the process: run as root"
						      : member->stage->why_no_ebpf;

	if (level == LEVEL_NO_EBPF)
		return xasprintf("%s.", why_no_ebpf);
	if (level == LEVEL_NO_INJECT)
		return xasprintf("%s.", member->why_no_agent);
	if (level == LEVEL_CPU_ONLY && member->phase == PHASE_UNTRACED) {
		const struct error *probes = &member->why_no_probes;

		return xasprintf("CUDA calls are not traced, so waits for the GPU look like CPU "
				 "time, because %s. Nor can eBPF time the waits: %s%s%s.",
				 member->why_no_agent,
				 has_ebpf(member) ? probes->message : why_no_ebpf,
				 probes->hint[0] ? "; " : "", probes->hint);
	}
	if (level == LEVEL_CPU_ONLY)
		return xstrdup("the process has not started CUDA: record it once it uses the GPU.");
	return NULL;
}

static void send_coverage(const struct member *member, enum level level, int64_t at_ns)
{
	const struct stage *stage = member->stage;
	AUTO_FREE char *reason = reason_for(member, level);

	sink_put(stage->options.sink,
		 &(struct event){.kind = EVENT_COVERAGE,
				 .type = level,
				 .owner = member->process,
				 .start_ns = at_ns,
				 .name = catalog_string(stage->options.catalog, reason)});
}

/* Has the window begin by @at_ns, unless it is too late to move it. Returns the time covered. */
static int64_t open_window(struct stage *stage, int64_t at_ns)
{
	int64_t duration_ns = stage->options.duration_ns;

	if (stage->start_ns && (at_ns >= stage->start_ns || stage->closed ||
				(duration_ns && at_ns + duration_ns < monotonic_ns())))
		return MAX(at_ns, stage->start_ns);
	if (stage->closed && at_ns >= stage->end_ns)
		return at_ns;

	stage->start_ns = at_ns;
	if (duration_ns)
		stage->end_ns = MIN(at_ns + duration_ns, stage->end_ns ?: INT64_MAX);
	return at_ns;
}

/* Changes the level at @at_ns, or as near to that as the stream allows. Returns the time taken. */
static int64_t cover(struct member *member, enum level level, int64_t at_ns)
{
	struct stage *stage = member->stage;

	if (stage->options.marked && !stage->start_ns) {
		member->ready_level = level;
		return at_ns;
	}
	at_ns = MAX(MAX(at_ns, member->level_ns), stage->horizon_ns);
	if (level != LEVEL_NONE)
		at_ns = open_window(stage, at_ns);
	if (stage->end_ns && at_ns >= stage->end_ns) {
		at_ns = stage->end_ns;
		level = LEVEL_NONE;
	}
	if (level == LEVEL_NONE && member->level == LEVEL_NONE)
		return at_ns;

	send_coverage(member, level, at_ns);
	member->level = level;
	member->level_ns = at_ns;
	if (level != LEVEL_NONE) {
		member->last_level = level;
		meter_begin(&member->meter, at_ns);
	}
	return at_ns;
}

/* Returns whether the sampler is now as asked. */
static bool pause_sampling(struct member *member, bool paused)
{
	return !member->sampled ||
	       sampler_pause(member->stage->sampler, member->sampled, paused, NULL) == 0;
}

static struct governor_reading take_reading(const struct member *member)
{
	return (struct governor_reading){
		.now_ns = monotonic_ns(),
		.unix_ns = clock_ns(CLOCK_REALTIME),
		.counted_ns = member->stage->options.max_overhead
				      ? meter_cost_ns(&member->meter)
				      : (int64_t)member->meter.usage.probe_hits * METER_PROBE_NS,
		.open_ns = member->level == LEVEL_NONE ? 0 : member->level_ns,
		.at_rest = member->phase != PHASE_AGENT || link_settled(member->link),
	};
}

static double budget_of(const struct member *member)
{
	double budget = member->stage->options.max_overhead;

	if (member->phase == PHASE_PROBES)
		return budget ?: PROBE_BUDGET;
	/* An agent that stands by begins to trace at a moment of the job's choosing. */
	if (member->phase == PHASE_NO_CUDA)
		return member->link ? 0 : budget;
	return member->phase == PHASE_AGENT || member->phase == PHASE_UNTRACED ? budget : 0;
}

/* Each phase begins with a window. */
static void enter(struct member *member, enum phase phase)
{
	pause_sampling(member, false);
	member->phase = phase;
	member->phase_ns = monotonic_ns();

	struct governor_reading reading = take_reading(member);

	governor_begin(&member->governor, budget_of(member), phase == PHASE_AGENT, &reading);
}

static enum level traced_level(const struct member *member)
{
	if (member->phase == PHASE_PROBES)
		return LEVEL_NO_INJECT;
	return has_ebpf(member) ? LEVEL_FULL : LEVEL_NO_EBPF;
}

static void open_edge(struct member *member, int64_t now_ns)
{
	struct edge *edge = &member->edge;

	if (!edge->traced_ns || edge->open_ns)
		return;
	/* The agent tells of a call that is still open, too. */
	int64_t call_ns =
		member->phase == PHASE_AGENT ? link_status(member->link)->first_call_ns : 0;
	if (call_ns && (!edge->first_call_ns || call_ns < edge->first_call_ns))
		edge->first_call_ns = call_ns;

	int64_t at_ns = edge_opening(edge, now_ns);
	if (at_ns)
		edge->open_ns = cover(member, traced_level(member), at_ns);
}

static void pause_coverage(struct member *member, int64_t at_ns)
{
	open_edge(member, INT64_MAX);
	edge_finish(&member->edge, cover(member, LEVEL_NONE, at_ns), member->stage->options.sink);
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
		cover(member, traced_level(member), since_ns);
		return;
	}
	cover(member, LEVEL_NONE, MIN(since_ns, member->relative->no_cuda_ns));
	edge_begin(&member->edge, since_ns, traced_level(member));
}

static void lose_agent(struct member *member, const struct link_status *status)
{
	if (status->state == LINK_EXITED)
		note_no_agent(member, "the agent has gone", "attach again");
	else
		note_no_agent(member, status->reason, "");
	if (member->phase == PHASE_AGENT) {
		pause_coverage(member, status->since_ns);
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
			edge_begin(&member->edge, status->since_ns, traced_level(member));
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
	if (relative->has_agent)
		open_link(member, false);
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
	cover(member, LEVEL_NONE, member->relative->no_cuda_ns);
	open_link(member, true);
	enter(member, PHASE_WAKING);
}

int member_admit(struct member *member, struct error *err)
{
	int rc = start_sampling(member, err);

	if (rc < 0)
		return rc;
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
		cover(member, LEVEL_CPU_ONLY, member->phase_ns);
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
		cover(member, member->ready_level, at_ns);
	else if (member->relative->root && member->edge.traced_ns)
		member->edge.open_ns = cover(member, traced_level(member), at_ns);
}

static void report_cost(struct member *member, int64_t until_ns)
{
	const struct governor *governor = &member->governor;

	meter_report(&member->meter, until_ns,
		     meter_cost_ns(&member->meter) + governor_correction_ns(governor),
		     governor_knows_cost(governor) ? COST_PACED : COST_COUNTED, member->process,
		     member->stage->options.sink);
}

void member_dismiss(struct member *member)
{
	report_cost(member, cover(member, LEVEL_NONE, monotonic_ns()));
	member->meter.reported_until_ns = 0;
	member->meter.usage = (struct sampler_usage){0};
	stop_sampling(member);
	enter(member, PHASE_WATCHED);
}

static void give_up_on_calls(struct member *member)
{
	enter(member, PHASE_UNTRACED);
	cover(member, LEVEL_CPU_ONLY, member->phase_ns);
}

static int switch_probes_on(struct member *member)
{
	int rc = sampler_probe_calls(member->stage->sampler, member->sampled, true,
				     &member->why_no_probes);

	if (rc == 0)
		edge_begin(&member->edge, monotonic_ns(), LEVEL_NO_INJECT);
	return rc;
}

static void step_down(struct member *member)
{
	if (member->link)
		link_request(member->link, LINK_RELEASE);
	if (!has_ebpf(member) || switch_probes_on(member) < 0) {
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

static void close_window(struct member *member)
{
	if (member->phase == PHASE_PROBES)
		sampler_probe_calls(member->stage->sampler, member->sampled, false, NULL);
	pause_coverage(member, member->governor.close_ns);
	if (member->phase == PHASE_AGENT) {
		link_listen(member->link, member->governor.beat.function);
		link_request(member->link, LINK_PAUSE);
	}
	pause_sampling(member, true);
}

static void open_next_window(struct member *member)
{
	if (!pause_sampling(member, false))
		member_leave(member, monotonic_ns());
	else if (member->phase == PHASE_AGENT)
		link_request(member->link, LINK_TRACE);
	else if (member->phase != PHASE_PROBES)
		cover(member, LEVEL_CPU_ONLY, monotonic_ns());
	else if (switch_probes_on(member) < 0)
		give_up_on_calls(member);
}

static void govern(struct member *member)
{
	struct governor *governor = &member->governor;
	struct governor_reading reading = take_reading(member);
	enum governor_phase before = governor->phase;
	bool was_open = governor_is_open(governor);

	if (governor_update(governor, &reading) == before)
		return;
	if (was_open && !governor_is_open(governor))
		close_window(member);
	else if (before == GOVERNOR_BASELINE)
		link_listen(member->link, 0);
	else if (before == GOVERNOR_PAUSED)
		open_next_window(member);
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
	open_edge(member, INT64_MAX);

	/* A window that ends in a pause has its full length all the same. */
	bool paused = member->level == LEVEL_NONE && member->last_level != LEVEL_NONE;
	member->end_ns = cover(member, LEVEL_NONE, end_ns);
	if (paused && target_alive(member->relative->target) && member->stage->closed)
		send_coverage(member, LEVEL_NONE, member->end_ns);
	if (member->phase != PHASE_WATCHED)
		report_cost(member, member->end_ns);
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
	open_edge(member, now_ns);
	if (member->phase == PHASE_WATCHED || member->phase >= PHASE_LEAVING)
		return;

	if (member->sampled)
		meter_advance(&member->meter, now_ns, sampler_usage(member->sampled));
	govern(member);
	if (now_ns - member->meter.reported_until_ns >= COST_PERIOD_NS)
		report_cost(member, now_ns);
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
