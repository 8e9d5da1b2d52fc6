// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/analysis.h"

#include "daemon/analysis/devices.h"
#include "daemon/analysis/steps.h"
#include "daemon/analysis/waits.h"

#define SUMMARY_NS SECOND
/* One summary spans a longer time than this in which nothing happens. */
#define QUIET_NS (10 * SECOND)
/* A wait for a DataLoader's workers that is longer was not just the hand-over of a ready batch. */
#define STARVED_NS (2 * MILLISECOND)

struct analysed_process {
	struct waits *waits;
	struct steps *steps;
};

struct analysis {
	struct sink sink;
	struct order_client order_client;
	struct scope scope;
	struct order *order;
	struct host *host;
	struct activity *activity;
	struct devices *devices;
	VEC(struct analysed_process) processes;
	VEC(struct event) early_calls; /* open while their process was not being recorded */
	double kernel_factor;
	int64_t origin_ns, now_ns;
	int64_t summary_start_ns; /* 0 while nothing is being recorded */
	size_t covered_count;
};

static void count_coverage(struct analysis *analysis, uint32_t process, int64_t now_ns)
{
	struct coverage *coverage = scope_coverage(&analysis->scope, process);

	if (coverage->level != LEVEL_NONE)
		tally_row(analysis->scope.tally, processes, process, coverage->level,
			  coverage->reason)
			->covered_ns += now_ns - coverage->counted_ns;
	coverage->counted_ns = now_ns;
}

static Gpusampd__LineTime *line_row(struct scope *scope, uint32_t thread, uint32_t stack)
{
	return tally_row(scope->tally, lines, scope_process_of(scope, thread),
			 border_meaning(scope->border, stack).line);
}

static void sum_by_line(struct scope *scope)
{
	const Gpusampd__Summary *sum = &scope->tally->sum;

	rows_foreach(row, sum, stacks) {
		Gpusampd__LineTime *line = line_row(scope, row->thread, row->stack);

		line->waits += row->waits;
		line->blocked_ns += stack_blocked_ns(row);
		line->cpu_ns += row->cpu_ns;
		line->off_cpu_ns += stack_off_cpu_ns(row);
	}
	rows_foreach(row, sum, kernels) {
		Gpusampd__LineTime *line = line_row(scope, row->thread, row->stack);

		line->launches += row->launches;
		line->device_ns += row->device_ns;
	}
	rows_foreach(row, sum, blames)
		if (row->kind == GPUSAMPD__BLAME__KIND__LAUNCHED)
			line_row(scope, row->thread, row->launch_stack)->caused_blocked_ns +=
				row->blocked_ns;
	rows_foreach(row, sum, idles)
		line_row(scope, row->thread, row->stack)->caused_idle_ns += row->idle_ns;
}

static void end_summary(struct analysis *analysis, int64_t now_ns)
{
	struct scope *scope = &analysis->scope;

	host_advance(analysis->host, 0, now_ns);
	host_summarise(analysis->host);
	devices_summarise(analysis->devices, now_ns, now_ns - SECOND);
	activity_summarise(analysis->activity, now_ns - SECOND);
	for (uint32_t id = 1; id < analysis->processes.count; id++) {
		struct analysed_process *process = &analysis->processes.items[id];

		if (scope_coverage(scope, id)->level == LEVEL_NONE)
			continue;
		count_coverage(analysis, id, now_ns);
		steps_summarise(process->steps, now_ns);
		if (level_sees_device(scope_coverage(scope, id)->level))
			replay_summarise(waits_replay(process->waits), now_ns);
	}
	sum_by_line(scope);

	scope->tally->sum.start_ns = analysis->summary_start_ns;
	scope->tally->sum.end_ns = now_ns;
	scope->client->summary(scope->client, &scope->tally->sum);
	tally_clear(scope->tally);
	analysis->summary_start_ns = analysis->covered_count ? now_ns : 0;
	devices_begin_summary(analysis->devices, now_ns);
}

static void reach(struct order_client *client, int64_t now_ns)
{
	struct analysis *analysis = CONTAINER_OF(client, struct analysis, order_client);

	if (now_ns <= analysis->now_ns)
		return;

	while (analysis->summary_start_ns && now_ns - analysis->summary_start_ns > SUMMARY_NS) {
		int64_t behind_ns = now_ns - analysis->summary_start_ns;

		end_summary(analysis, behind_ns > QUIET_NS
					      ? now_ns - (behind_ns - 1) % SUMMARY_NS - 1
					      : analysis->summary_start_ns + SUMMARY_NS);
	}
	devices_advance(analysis->devices, now_ns);
	analysis->now_ns = now_ns;
}

/* The pause belongs to the window, which an empty summary at its end carries that far. */
static void end_window_in_pause(struct analysis *analysis)
{
	struct scope *scope = &analysis->scope;

	scope->tally->sum.start_ns = analysis->now_ns - 1;
	scope->tally->sum.end_ns = analysis->now_ns;
	scope->client->summary(scope->client, &scope->tally->sum);
	tally_clear(scope->tally);
}

static bool any_sees_devices(const struct scope *scope)
{
	vec_foreach(coverage, &scope->processes)
		if (level_sees_device(coverage->level))
			return true;
	return false;
}

static void set_coverage(struct analysis *analysis, uint32_t id, enum level level, uint32_t reason)
{
	struct analysed_process *process = vec_at(&analysis->processes, id);
	struct coverage *coverage = scope_coverage(&analysis->scope, id);
	enum level before = coverage->level;
	int64_t now_ns = analysis->now_ns;

	if (before == LEVEL_NONE && level == LEVEL_NONE)
		return;
	if (!process->waits) {
		analysis->origin_ns = analysis->origin_ns ?: now_ns;
		process->waits = waits_new(&analysis->scope, analysis->order, id,
					   analysis->origin_ns, analysis->kernel_factor);
		process->steps = steps_new(&analysis->scope);
	}

	host_advance(analysis->host, id, now_ns);
	count_coverage(analysis, id, now_ns);
	if (level_sees_device(before) && !level_sees_device(level))
		replay_summarise(waits_replay(process->waits), now_ns);
	if (!level_sees_device(before) && level_sees_device(level))
		waits_resume(process->waits);
	if (level == LEVEL_NONE)
		steps_pause(process->steps, now_ns);

	coverage = scope_coverage(&analysis->scope, id);
	coverage->level = level;
	coverage->reason = reason;
	if (before == LEVEL_NONE)
		coverage->since_ns = now_ns;
	analysis->covered_count += (level != LEVEL_NONE) - (before != LEVEL_NONE);
	devices_set_covered(analysis->devices, any_sees_devices(&analysis->scope), now_ns);

	if (!analysis->summary_start_ns)
		analysis->summary_start_ns = now_ns;
	else if (!analysis->covered_count)
		end_summary(analysis, now_ns);
}

static void visit(struct analysis *analysis, uint32_t process, const struct event *event,
		  struct actor actor)
{
	bool is_call = event->kind == EVENT_CALL;

	if (actor.timeline == scope_coverage(&analysis->scope, process)->lead_thread &&
	    !actor.is_standing_by && (actor.stack || is_call) && (is_call || !actor.is_in_call))
		steps_visit(analysis->processes.items[process].steps, actor.timeline,
			    event->start_ns, actor.stack, is_call);
}

static void take_call(struct analysis *analysis, const struct ordered *ordered,
		      const struct event *event, struct actor actor)
{
	uint32_t process = scope_process_of(&analysis->scope, event->owner);
	struct waits *waits = analysis->processes.items[process].waits;
	struct call call = {
		.event = event,
		.operations = ordered->operations,
		.operation_count = ordered->operation_count,
		.process = process,
		.thread = actor.thread,
		.stack = actor.stack,
		.window_end_ns = ordered->window_end_ns,
	};

	replay_switch_to(waits_replay(waits), actor.timeline);
	int64_t starved_ns = host_take_starvation(analysis->host, event->owner);
	if (starved_ns > STARVED_NS)
		replay_starve(waits_replay(waits), event->start_ns, starved_ns);

	waits_take_call(waits, &call, ordered->link);
	host_take_call(analysis->host, &call);
	if (level_sees_device(scope_coverage(&analysis->scope, process)->level)) {
		activity_take_call(analysis->activity, &call, actor,
				   order_call_has_overhead(analysis->order, OVERHEAD_MODULE_LOAD));
		devices_take_call(analysis->devices, &call, actor.timeline);
	}
	if (event->type != CALL_OTHER && event->type != CALL_QUERY)
		visit(analysis, process, event, actor);
	steps_count_call(analysis->processes.items[process].steps, &call);
	if (analysis->scope.client->call)
		analysis->scope.client->call(analysis->scope.client, &call);
}

static void keep_early_call(struct analysis *analysis, const struct event *call)
{
	vec_foreach(kept, &analysis->early_calls) {
		if (kept->owner == call->owner || kept->end_ns <= call->start_ns) {
			*kept = *call;
			return;
		}
	}
	vec_push(&analysis->early_calls, *call);
}

static void take_host_event(struct analysis *analysis, const struct ordered *ordered,
			    struct event *event)
{
	uint32_t process = scope_process_of(&analysis->scope, event->owner);
	bool is_covered = scope_coverage(&analysis->scope, process)->level != LEVEL_NONE;

	if (!is_covered && event->kind == EVENT_CALL)
		keep_early_call(analysis, event);
	if (!is_covered && event->kind != EVENT_STATE)
		return;
	/* Calls of one thread never overlap, so this is the driver call within a runtime call. */
	if (event->kind == EVENT_CALL) {
		event->start_ns = MAX(event->start_ns, host_call_end(analysis->host, event->owner));
		event->start_ns = MIN(event->start_ns, event->end_ns);
	}

	struct actor actor = host_reach(analysis->host, event);
	if (event->kind == EVENT_CALL) {
		take_call(analysis, ordered, event, actor);
		return;
	}

	if (event->kind == EVENT_STATE) {
		host_take_state(analysis->host, event, actor);
		activity_take_state(analysis->activity, event, actor);
	} else {
		host_take_sample(analysis->host, event, actor);
		activity_take_sample(analysis->activity, event, actor);
	}
	if (is_covered)
		visit(analysis, process, event, actor);
}

/* A wait that is open when the window opens is clipped, so that it never counts as CPU time. */
static void take_early_calls(struct analysis *analysis, uint32_t process)
{
	vec_foreach(kept, &analysis->early_calls) {
		struct event call = *kept;

		if (call.end_ns <= analysis->now_ns ||
		    scope_process_of(&analysis->scope, call.owner) != process)
			continue;
		kept->end_ns = 0;
		call.start_ns = analysis->now_ns;
		call.flags |= FLAG_CLIPPED | FLAG_NO_WORK;
		take_host_event(analysis,
				&(struct ordered){.event = &call, .window_end_ns = call.end_ns},
				&call);
	}
}

static void take(struct order_client *client, const struct ordered *ordered)
{
	struct analysis *analysis = CONTAINER_OF(client, struct analysis, order_client);
	struct scope *scope = &analysis->scope;
	struct event event = *ordered->event;
	uint32_t process = event_owner_is_thread(event.kind) ? scope_process_of(scope, event.owner)
							     : event.owner;
	enum level level = scope_coverage(scope, process)->level;

	if (!process || event.kind == EVENT_OVERHEAD)
		return;
	if (event.start_ns < analysis->now_ns) {
		if (event.kind != EVENT_COVERAGE && level != LEVEL_NONE)
			scope_count_loss(scope, process, LOSS_LATE, 1);
		event.start_ns = analysis->now_ns;
		if (event_has_duration(event.kind) && event.end_ns <= event.start_ns)
			return;
	}
	reach(client, event.start_ns);

	if (event.kind == EVENT_COVERAGE) {
		if (event.type == LEVEL_NONE && analysis->origin_ns && !analysis->covered_count)
			end_window_in_pause(analysis);
		set_coverage(analysis, process, event.type, event.name);
		if (event.type != LEVEL_NONE)
			take_early_calls(analysis, process);
	} else if (event.kind == EVENT_STEP) {
		if (level != LEVEL_NONE)
			steps_take_mark(analysis->processes.items[process].steps, &event);
	} else if (event.kind == EVENT_OPERATION) {
		if (!level_sees_device(level))
			return;
		waits_take_operation(analysis->processes.items[process].waits, &event);
		devices_take_operation(analysis->devices, &event);
	} else {
		take_host_event(analysis, ordered, &event);
	}
	if (scope->client->event && event.kind != EVENT_CALL)
		scope->client->event(scope->client, &event);
}

static void put(struct sink *sink, const struct event *event)
{
	order_put(analysis_of(sink)->order, event);
}

static void add_summary(struct analysis_client *client, const Gpusampd__Summary *summary)
{
	tally_add(CONTAINER_OF(client, struct analysis_adder, client)->tally, summary);
}

struct analysis_adder analysis_adder(struct tally *tally)
{
	return (struct analysis_adder){{.summary = add_summary}, tally};
}

struct analysis *analysis_new(struct catalog *catalog, const struct origin_rules *rules,
			      struct analysis_client *client)
{
	struct analysis *analysis = xcalloc(1, sizeof(*analysis));
	struct scope *scope = &analysis->scope;

	*scope = (struct scope){catalog, border_new(catalog, rules), client, tally_new(), {0}};
	analysis->sink.put = put;
	analysis->order_client = (struct order_client){take, reach};
	analysis->order = order_new(scope, &analysis->order_client);
	analysis->host = host_new(scope);
	analysis->activity = activity_new(scope);
	analysis->devices = devices_new(scope, analysis->activity);
	analysis->kernel_factor = 1;
	/* Time 0 stands for "never" throughout. */
	analysis->now_ns = 1;
	return analysis;
}

void analysis_free(struct analysis *analysis)
{
	if (!analysis)
		return;

	vec_foreach(process, &analysis->processes) {
		waits_free(process->waits);
		steps_free(process->steps);
	}
	vec_free(&analysis->processes);
	vec_free(&analysis->early_calls);
	devices_free(analysis->devices);
	activity_free(analysis->activity);
	host_free(analysis->host);
	order_free(analysis->order);
	vec_free(&analysis->scope.processes);
	tally_free(analysis->scope.tally);
	border_free(analysis->scope.border);
	free(analysis);
}

void analysis_scale_kernels(struct analysis *analysis, double factor)
{
	analysis->kernel_factor = factor;
}

struct sink *analysis_sink(struct analysis *analysis)
{
	return &analysis->sink;
}

struct analysis *analysis_of(struct sink *sink)
{
	return CONTAINER_OF(sink, struct analysis, sink);
}

void analysis_finish(struct analysis *analysis)
{
	struct scope *scope = &analysis->scope;

	order_finish(analysis->order);
	for (uint32_t process = 1; process < scope->processes.count; process++)
		set_coverage(analysis, process, LEVEL_NONE, 0);

	/* These are counted as they come, which can be after the window has closed. */
	if (scope->tally->sum.n_losses || scope->tally->sum.n_costs) {
		scope->tally->sum.start_ns = scope->tally->sum.end_ns = analysis->now_ns;
		scope->client->summary(scope->client, &scope->tally->sum);
		tally_clear(scope->tally);
	}
}
