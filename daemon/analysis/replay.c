// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/replay.h"

#include <math.h>

#define LANE_ALL 1
#define FIRST_LINE_LANE 2

/*
 * How much of a recorded delay belongs to the dependency before it, by the timings of real GPUs.
 * Whatever is longer stays where it was, whichever dependency comes last in the replay.
 */
#define LAUNCH_LATENCY_NS (15 * MICROSECOND)
#define QUEUED_GAP_NS (3 * MICROSECOND)
#define IDLE_SYNC_NS (5 * MICROSECOND)
#define WAKE_UP_NS (10 * MICROSECOND)
/* A wait that is longer, with no recorded work pending, was for work that has no record. */
#define ROUND_TRIP_LIMIT_NS (100 * MICROSECOND)

struct scenario {
	uint32_t line;
	double removed_ns; /* since the last summary */
	double recent_ns;  /* the same, halved at each summary */
	double saved_ns;   /* what the summaries have told so far */
};

struct replay_thread {
	struct lanes ahead; /* of the recorded time */
	struct lanes ahead_when_starved;
	int64_t starved_ns, busy_until_ns;
};

struct moved {
	uint32_t stack;
	struct lanes blocked; /* beyond lane 0 */
};

struct replay {
	struct scope *scope;
	struct queues *queues;
	uint32_t process;
	int64_t origin_ns;
	double kernel_factor;
	struct scenario scenarios[LANES];
	VEC(struct replay_thread) threads;
	struct map thread_numbers;
	struct replay_thread *thread;
	/* The end of work that was waited for but has no record. Later work stays behind it. */
	int64_t floor_ns;
	struct lanes floor;
	VEC(struct moved) moved;
	struct map moved_numbers;
};

/* A dependency: when it was met in the recording and in the replay, and the delay that it has. */
struct cause {
	int64_t recorded_ns;
	const struct lanes *lanes;
	int64_t usual_delay_ns;
};

struct replay *replay_new(struct scope *scope, struct queues *queues, uint32_t process,
			  int64_t origin_ns, double kernel_factor)
{
	struct replay *replay = xcalloc(1, sizeof(*replay));

	replay->scope = scope;
	replay->queues = queues;
	replay->process = process;
	replay->origin_ns = origin_ns;
	replay->kernel_factor = kernel_factor;
	return replay;
}

void replay_free(struct replay *replay)
{
	if (!replay)
		return;

	vec_free(&replay->threads);
	vec_free(&replay->moved);
	map_free(&replay->thread_numbers);
	map_free(&replay->moved_numbers);
	free(replay);
}

static size_t thread_index(struct replay *replay, uint32_t thread)
{
	uint64_t *number = map_at(&replay->thread_numbers, thread);

	if (!*number) {
		vec_push(&replay->threads, (struct replay_thread){0});
		*number = replay->threads.count;
	}
	return *number - 1;
}

static size_t lead_index(struct replay *replay)
{
	return thread_index(replay, scope_coverage(replay->scope, replay->process)->lead_thread);
}

void replay_switch_to(struct replay *replay, uint32_t thread)
{
	size_t own = thread_index(replay, thread);
	bool leads = thread == scope_coverage(replay->scope, replay->process)->lead_thread;
	size_t lead = leads ? own : lead_index(replay);

	replay->thread = &replay->threads.items[own];
	if (leads)
		return;

	/* Other threads mostly serve the leading one, so they keep up with it. */
	const struct lanes *lead_ahead = &replay->threads.items[lead].ahead;
	for (size_t lane = 0; lane < LANES; lane++)
		replay->thread->ahead.ns[lane] =
			MAX(replay->thread->ahead.ns[lane], lead_ahead->ns[lane]);
}

void replay_starve(struct replay *replay, int64_t until_ns, int64_t duration_ns)
{
	struct replay_thread *thread = replay->thread;

	/* Workers that are always behind set the pace: time gained since the last batch is lost. */
	if (until_ns - thread->starved_ns < 20 * duration_ns)
		for (size_t lane = 0; lane < LANES; lane++)
			thread->ahead.ns[lane] =
				MIN(thread->ahead.ns[lane], thread->ahead_when_starved.ns[lane]);
	thread->ahead_when_starved = thread->ahead;
	thread->starved_ns = until_ns;
}

static void host_time(const struct replay *replay, int64_t recorded_ns, struct lanes *restrict ret)
{
	double time_ns = recorded_ns - replay->origin_ns;

	for (size_t lane = 0; lane < LANES; lane++)
		ret->ns[lane] = time_ns - replay->thread->ahead.ns[lane];
}

int64_t replay_time(const struct replay *replay, int64_t time_ns)
{
	return time_ns - llround(replay->thread->ahead.ns[0]);
}

/* When something happens that was recorded at @recorded_ns and depends on @host and @device. */
static void follow(int64_t recorded_ns, struct cause host, struct cause device,
		   struct lanes *restrict ret)
{
	int64_t host_delay_ns = MIN(host.usual_delay_ns, recorded_ns - host.recorded_ns);
	int64_t device_delay_ns = MIN(device.usual_delay_ns, recorded_ns - device.recorded_ns);
	int64_t rest_ns = recorded_ns - MAX(host.recorded_ns + host_delay_ns,
					    device.recorded_ns + device_delay_ns);
	double after_host_ns = host_delay_ns + rest_ns;
	double after_device_ns = device.recorded_ns ? device_delay_ns + rest_ns : -INFINITY;

	for (size_t lane = 0; lane < LANES; lane++)
		ret->ns[lane] = MAX(host.lanes->ns[lane] + after_host_ns,
				    device.lanes->ns[lane] + after_device_ns);
}

void replay_submit(struct replay *replay, const struct call *call, const struct stream *stream,
		   struct lanes *ret_end)
{
	const struct event *first = &call->operations[0];
	int64_t end_ns = 0;
	int64_t submit_ns = call->wait == WAIT_COPY ? call->event->start_ns
						    : MIN(call->event->end_ns, first->start_ns);
	struct cause device = {stream->tail.ready_ns, &stream->tail.lanes, QUEUED_GAP_NS};
	struct lanes submit;

	if (replay->floor_ns > device.recorded_ns && replay->floor_ns <= first->start_ns)
		device = (struct cause){replay->floor_ns, &replay->floor, QUEUED_GAP_NS};
	host_time(replay, submit_ns, &submit);
	follow(first->start_ns, (struct cause){submit_ns, &submit, LAUNCH_LATENCY_NS}, device,
	       ret_end);

	for (size_t i = 0; i < call->operation_count; i++)
		end_ns = MAX(end_ns, call->operations[i].end_ns);
	double duration_ns = (double)(end_ns - first->start_ns) *
			     (first->type == OPERATION_KERNEL ? replay->kernel_factor : 1);
	for (size_t lane = 0; lane < LANES; lane++)
		ret_end->ns[lane] += duration_ns;
}

static void reset_lane(struct replay *replay, size_t lane)
{
	queues_reset_lane(replay->queues, lane);
	vec_foreach(thread, &replay->threads) {
		thread->ahead.ns[lane] = thread->ahead.ns[0];
		thread->ahead_when_starved.ns[lane] = thread->ahead_when_starved.ns[0];
	}
	vec_foreach(moved, &replay->moved)
		moved->blocked.ns[lane] = 0;
	replay->floor.ns[lane] = replay->floor.ns[0];
}

/* The lane of @line. When all are taken, a line that waits more takes the least used. Or 0. */
static size_t lane_for(struct replay *replay, uint32_t line, double blocked_ns)
{
	size_t least = FIRST_LINE_LANE;

	for (size_t lane = FIRST_LINE_LANE; lane < LANES; lane++) {
		struct scenario *scenario = &replay->scenarios[lane];

		if (!scenario->line)
			scenario->line = line;
		if (scenario->line == line)
			return lane;
		if (scenario->recent_ns < replay->scenarios[least].recent_ns)
			least = lane;
	}
	if (replay->scenarios[least].recent_ns >= blocked_ns)
		return 0;

	reset_lane(replay, least);
	replay->scenarios[least] = (struct scenario){.line = line};
	return least;
}

/* The lanes that leave out the wait of @call, as bits. */
static uint32_t removing_lanes(struct replay *replay, const struct call *call)
{
	if (call->wait == WAIT_QUEUE_FULL)
		return 0;

	double blocked_ns = call->blocked_until_ns - call->blocked_from_ns;
	uint32_t lines[BORDER_CANDIDATES], bits = 1 << LANE_ALL;
	size_t count = border_candidates(replay->scope->border, call->stack, lines);

	replay->scenarios[LANE_ALL].removed_ns += blocked_ns;
	for (size_t i = 0; i < count; i++) {
		size_t lane = lane_for(replay, lines[i], blocked_ns);

		if (!lane || bits >> lane & 1)
			continue;
		bits |= 1 << lane;
		replay->scenarios[lane].removed_ns += blocked_ns;
		replay->scenarios[lane].recent_ns += blocked_ns;
	}
	return bits;
}

/* The thread went from @from to @until within @call, and that is the recorded time @until_ns. */
static void move_host(struct replay *replay, const struct call *call, const struct lanes *from,
		      const struct lanes *until, int64_t until_ns)
{
	uint64_t *number = map_at(&replay->moved_numbers, call->stack);
	if (!*number) {
		vec_push(&replay->moved, (struct moved){.stack = call->stack});
		*number = replay->moved.count;
	}

	struct lanes *blocked = &replay->moved.items[*number - 1].blocked;
	double baseline_ns = until->ns[0] - from->ns[0], time_ns = until_ns - replay->origin_ns;
	for (size_t lane = 0; lane < LANES; lane++) {
		blocked->ns[lane] += until->ns[lane] - from->ns[lane] - baseline_ns;
		replay->thread->ahead.ns[lane] = time_ns - until->ns[lane];
	}
	replay->thread->busy_until_ns = until_ns;
}

void replay_wait(struct replay *replay, const struct call *call, int64_t ready_ns,
		 const struct lanes *ready)
{
	int64_t from_ns = call->blocked_from_ns, until_ns = call->blocked_until_ns;
	uint32_t removing = removing_lanes(replay, call);
	struct lanes from, until;

	host_time(replay, from_ns, &from);
	struct cause host = {from_ns, &from, IDLE_SYNC_NS};
	if (ready_ns <= from_ns && until_ns - from_ns > ROUND_TRIP_LIMIT_NS) {
		struct cause device = {ready_ns, ready, WAKE_UP_NS};

		if (replay->floor_ns > ready_ns)
			device = (struct cause){replay->floor_ns, &replay->floor, WAKE_UP_NS};
		follow(until_ns, host, device, &until);
		replay->floor = until;
		replay->floor_ns = until_ns;
	} else {
		follow(until_ns, host, (struct cause){ready_ns, ready, WAKE_UP_NS}, &until);
	}

	for (size_t lane = 0; lane < LANES; lane++)
		if (removing >> lane & 1)
			until.ns[lane] = from.ns[lane] + MIN(IDLE_SYNC_NS, until_ns - from_ns);
	move_host(replay, call, &from, &until, until_ns);
}

void replay_hold(struct replay *replay, const struct call *call, const struct lanes *ready)
{
	struct lanes from, until;
	size_t lane = 0;

	host_time(replay, call->event->end_ns, &from);
	while (lane < LANES && ready->ns[lane] <= from.ns[lane])
		lane++;
	if (lane == LANES)
		return;

	for (lane = 0; lane < LANES; lane++)
		until.ns[lane] = MAX(from.ns[lane], ready->ns[lane]);
	move_host(replay, call, &from, &until, call->event->end_ns);
}

void replay_summarise(struct replay *replay, int64_t now_ns)
{
	struct tally *tally = replay->scope->tally;
	size_t lead = lead_index(replay);
	struct point device;
	struct lanes finish;

	replay->thread = &replay->threads.items[lead];
	host_time(replay, MAX(now_ns, replay->thread->busy_until_ns), &finish);
	queues_all_work(replay->queues, 0, &device);
	for (size_t lane = 0; lane < LANES; lane++)
		finish.ns[lane] =
			MAX(MAX(finish.ns[lane], device.lanes.ns[lane]), replay->floor.ns[lane]);

	for (size_t lane = LANE_ALL; lane < LANES; lane++) {
		struct scenario *scenario = &replay->scenarios[lane];
		double saved_ns = finish.ns[0] - finish.ns[lane];

		if (lane != LANE_ALL && !scenario->line)
			break;
		if (scenario->removed_ns > 0 || saved_ns != scenario->saved_ns) {
			Gpusampd__Removal *row =
				tally_row(tally, removals, replay->process, scenario->line);

			row->removed_ns += llround(scenario->removed_ns);
			row->saving_ns += llround(saved_ns - scenario->saved_ns);
		}
		vec_foreach(moved, &replay->moved)
			if (lane != LANE_ALL && fabs(moved->blocked.ns[lane]) > IDLE_SYNC_NS)
				tally_row(tally, moves, replay->process, scenario->line,
					  moved->stack)
					->blocked_ns += llround(moved->blocked.ns[lane]);
		scenario->saved_ns = saved_ns;
		scenario->removed_ns = 0;
		scenario->recent_ns /= 2;
	}
	replay->moved.count = 0;
	map_clear(&replay->moved_numbers);
}
