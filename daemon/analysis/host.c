// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/host.h"

/* A thread first seen this soon after its process's window opened was there all along. */
#define FIRST_SAMPLE_NS (100 * MILLISECOND)
#define FIRST_STATE_NS (20 * MILLISECOND)
/* In place of the stack that called backward(), for a caller's total. */
#define ANY_CALL UINT32_MAX

enum share {
	SHARE_BLOCKED,
	SHARE_CALL,
	SHARE_CPU,
	SHARE_OFF_CPU,
	SHARE_UNDETERMINED,
	SHARES
};

struct place {
	uint32_t thread, stack;
};

struct sampled {
	struct place place;
	enum host_state state;
	double weight;
};

struct host_thread {
	uint32_t id;
	bool is_alive, has_states;
	int64_t cursor_ns;

	enum host_state state;
	struct place state_place;

	struct place call_place;
	enum wait_kind wait;
	int64_t blocked_from_ns, blocked_until_ns, call_end_ns;
	uint32_t call_kernel;
	bool in_allocator;

	/* Time that only samples can place, those samples, and where it goes if there are none. */
	int64_t unplaced_ns;
	VEC(struct sampled) samples;
	struct map sample_numbers;
	struct sampled fallback;

	uint32_t backward; /* the stack up to backward(), while it is inside that */
	uint32_t borrower; /* of an autograd thread: the last caller that it worked for */
	int64_t own_ns[SHARES], lent_ns[SHARES];
	int64_t starved_ns;
	int64_t launches;
	bool is_compiling;
};

struct host_process {
	VEC(uint32_t) threads;
	uint32_t caller_count; /* how many are inside backward() */
	uint32_t caller_sum;   /* the sum of their ids, which is the caller if there is one */
	/* The only thread that has called backward() and where, for when it is seen there late. */
	struct place last_caller;
	bool had_several_callers;
};

struct host {
	struct scope *scope;
	VEC(struct host_thread *) threads;
	VEC(struct host_process) processes;
	struct map joined_stacks;
	struct map lent_ns; /* by caller and by the stack that called backward() */
};

struct host *host_new(struct scope *scope)
{
	struct host *host = xcalloc(1, sizeof(*host));

	host->scope = scope;
	return host;
}

static void free_thread(struct host_thread *thread)
{
	if (!thread)
		return;

	vec_free(&thread->samples);
	map_free(&thread->sample_numbers);
	free(thread);
}

void host_free(struct host *host)
{
	if (!host)
		return;

	vec_foreach(thread, &host->threads)
		free_thread(*thread);
	vec_foreach(process, &host->processes)
		vec_free(&process->threads);
	vec_free(&host->threads);
	vec_free(&host->processes);
	map_free(&host->joined_stacks);
	map_free(&host->lent_ns);
	free(host);
}

static struct host_process *process_of(struct host *host, uint32_t thread)
{
	return vec_at(&host->processes, scope_process_of(host->scope, thread));
}

/* A caller's place and its autograd thread's places have this key in common. */
static uint64_t backward_key(struct host *host, uint32_t thread, uint32_t stack)
{
	uint32_t backward = border_meaning(host->scope->border, stack).backward;

	return backward ? map_key(thread, host->scope->catalog->stacks.items[backward].parent) : 0;
}

static Gpusampd__StackTime *charge(struct host *host, struct host_thread *thread,
				   struct place place, enum share share, int64_t ns)
{
	if (place.thread == thread->id) {
		thread->own_ns[share] += ns;
	} else {
		thread->lent_ns[share] += ns;
		*map_at(&host->lent_ns, backward_key(host, place.thread, place.stack)) += ns;
		*map_at(&host->lent_ns, map_key(place.thread, ANY_CALL)) += ns;
	}
	return tally_row(host->scope->tally, stacks, place.thread, place.stack);
}

static void charge_state(struct host *host, struct host_thread *thread, struct place place,
			 enum host_state state, int64_t ns)
{
	enum share share = state == HOST_CPU		? SHARE_CPU
			   : state == HOST_UNDETERMINED ? SHARE_UNDETERMINED
							: SHARE_OFF_CPU;
	Gpusampd__StackTime *row = charge(host, thread, place, share, ns);
	int64_t *const fields[] = {
		[HOST_CPU] = &row->cpu_ns,
		[HOST_GIL] = &row->gil_ns,
		[HOST_LOCK] = &row->lock_ns,
		[HOST_IO] = &row->io_ns,
		[HOST_SLEEP] = &row->sleep_ns,
		[HOST_RUN_QUEUE] = &row->run_queue_ns,
		[HOST_OFF_CPU] = &row->other_off_cpu_ns,
		[HOST_UNDETERMINED] = &row->undetermined_ns,
	};

	*fields[state] += ns;
}

static void charge_call(struct host *host, struct host_thread *thread, int64_t from_ns,
			int64_t until_ns)
{
	int64_t blocked_ns = MAX(0, MIN(until_ns, thread->blocked_until_ns) -
					    MAX(from_ns, thread->blocked_from_ns));
	int64_t other_ns = until_ns - from_ns - blocked_ns;

	if (other_ns) {
		Gpusampd__StackTime *row =
			charge(host, thread, thread->call_place, SHARE_CALL, other_ns);

		row->cuda_call_ns += other_ns;
		row->allocator_ns += thread->in_allocator ? other_ns : 0;
	}
	if (blocked_ns) {
		Gpusampd__StackTime *row =
			charge(host, thread, thread->call_place, SHARE_BLOCKED, blocked_ns);

		*(thread->wait == WAIT_SYNC	    ? &row->sync_ns
		  : thread->wait == WAIT_COPY	    ? &row->copy_ns
		  : thread->wait == WAIT_QUEUE_FULL ? &row->queue_full_ns
						    : &row->memory_ns) += blocked_ns;
	}
}

static void advance(struct host *host, struct host_thread *thread, int64_t now_ns)
{
	int64_t from_ns = thread->cursor_ns;
	uint32_t process = scope_process_of(host->scope, thread->id);

	if (now_ns <= from_ns)
		return;
	thread->cursor_ns = now_ns;
	if (!thread->is_alive || scope_coverage(host->scope, process)->level == LEVEL_NONE)
		return;

	if (from_ns < thread->call_end_ns) {
		charge_call(host, thread, from_ns, MIN(now_ns, thread->call_end_ns));
		from_ns = thread->call_end_ns;
	}
	if (from_ns >= now_ns)
		return;

	if (thread->state == HOST_CPU) {
		thread->unplaced_ns += now_ns - from_ns;
		return;
	}
	charge_state(host, thread, thread->state_place, thread->state, now_ns - from_ns);
	if ((thread->state == HOST_LOCK || thread->state == HOST_IO) &&
	    border_meaning(host->scope->border, thread->state_place.stack).inside &
		    INSIDE_WORKER_WAIT)
		thread->starved_ns += now_ns - from_ns;
}

static struct host_thread *begin_thread(struct host *host, const struct event *first)
{
	struct host_thread *thread = xcalloc(1, sizeof(*thread));
	const struct coverage *coverage =
		scope_coverage(host->scope, scope_process_of(host->scope, first->owner));
	int64_t grace_ns = first->kind == EVENT_STATE ? FIRST_STATE_NS : FIRST_SAMPLE_NS;

	thread->id = first->owner;
	thread->state_place.thread = thread->fallback.place.thread = thread->id;
	thread->fallback.state = HOST_UNDETERMINED;
	thread->is_alive = true;
	thread->cursor_ns = first->start_ns;
	if (coverage->level == LEVEL_TRACE)
		thread->state = HOST_UNDETERMINED;
	else if (first->kind == EVENT_STATE && first->type != HOST_EXITED)
		thread->state = first->type;
	if (coverage->level == LEVEL_TRACE || first->start_ns - coverage->since_ns < grace_ns)
		thread->cursor_ns = MIN(first->start_ns, coverage->since_ns);

	vec_push(&process_of(host, thread->id)->threads, thread->id);
	return *vec_at(&host->threads, thread->id) = thread;
}

/* The stack of @inner's frames called from @outer. */
static uint32_t join_stacks(struct host *host, uint32_t outer, uint32_t inner)
{
	if (!inner)
		return outer;

	uint32_t joined = map_get(&host->joined_stacks, map_key(outer, inner));
	if (joined)
		return joined;

	struct stack top = host->scope->catalog->stacks.items[inner];
	joined = catalog_stack(host->scope->catalog, join_stacks(host, outer, top.parent),
			       top.frame);
	return *map_at(&host->joined_stacks, map_key(outer, inner)) = joined;
}

static void note_backward(struct host *host, struct host_thread *thread, uint32_t backward)
{
	struct host_process *process = process_of(host, thread->id);
	int change = (backward != 0) - (thread->backward != 0);

	process->caller_count += change;
	process->caller_sum += change * thread->id;
	thread->backward = backward;
	if (!backward)
		return;

	process->had_several_callers |=
		process->last_caller.thread && process->last_caller.thread != thread->id;
	process->last_caller = (struct place){thread->id, backward};
}

static struct actor stand_in(struct host *host, struct host_thread *thread,
			     const struct event *event)
{
	const struct host_process *process = process_of(host, thread->id);
	uint32_t lead =
		scope_coverage(host->scope, scope_process_of(host->scope, thread->id))->lead_thread;
	struct actor actor = {
		.thread = thread->id, .stack = event->stack, .timeline = lead ?: thread->id};
	struct place caller = {0};

	if (process->caller_count == 1)
		caller = (struct place){process->caller_sum,
					host->threads.items[process->caller_sum]->backward};
	else if (process->caller_count == 0 && !process->had_several_callers)
		caller = process->last_caller;
	if (caller.thread)
		actor.timeline = caller.thread;

	/* With no work it sleeps on its queue, in no Python frame and no operator. */
	actor.is_standing_by = event->kind != EVENT_CALL && !event->stack &&
			       event->type != HOST_CPU && event->type != HOST_GIL &&
			       event->type != HOST_RUN_QUEUE;
	if (caller.thread && !actor.is_standing_by) {
		actor.thread = thread->borrower = caller.thread;
		actor.stack = join_stacks(host, caller.stack, event->stack);
	}
	return actor;
}

static void note_compilation(struct host *host, struct host_thread *thread,
			     const struct meaning *meaning)
{
	bool is_compiling = meaning->inside & INSIDE_COMPILATION;

	if (is_compiling && !thread->is_compiling)
		tally_row(host->scope->tally, stacks, thread->id, meaning->line_stack)
			->compilations++;
	thread->is_compiling = is_compiling;
}

struct actor host_reach(struct host *host, const struct event *event)
{
	struct host_thread *thread =
		*vec_at(&host->threads, event->owner) ?: begin_thread(host, event);
	struct actor actor = {.thread = thread->id, .stack = event->stack, .timeline = thread->id};

	advance(host, thread, event->start_ns);
	if (host->scope->catalog->threads.items[thread->id].autograd) {
		if (thread->backward)
			note_backward(host, thread, 0);
		actor = stand_in(host, thread, event);
	} else if (event->stack || event->type == HOST_UNDETERMINED) {
		struct meaning meaning = border_meaning(host->scope->border, event->stack);

		note_backward(host, thread, meaning.backward);
		note_compilation(host, thread, &meaning);
		actor.is_standing_by = meaning.backward && event->kind != EVENT_CALL &&
				       (event->type == HOST_LOCK || event->type == HOST_OFF_CPU);
	}
	actor.is_in_call = event->start_ns < thread->call_end_ns;
	return actor;
}

static void count_launch(struct host *host, uint32_t id)
{
	struct coverage *coverage = scope_coverage(host->scope, scope_process_of(host->scope, id));
	struct host_thread *thread = host->threads.items[id];
	const struct host_thread *lead = *vec_at(&host->threads, coverage->lead_thread);

	if (host->scope->catalog->threads.items[id].autograd)
		return;
	thread->launches++;
	if (!lead || thread->launches > lead->launches)
		coverage->lead_thread = id;
}

void host_take_call(struct host *host, const struct call *call)
{
	const struct event *event = call->event;
	struct host_thread *thread = host->threads.items[event->owner];

	thread->is_alive = true;
	thread->call_place = (struct place){call->thread, call->stack};
	thread->call_end_ns = event->end_ns;
	thread->call_kernel = call->operation_count ? call->operations->name : 0;
	thread->wait = call->wait;
	thread->blocked_from_ns = call->blocked_from_ns;
	thread->blocked_until_ns = call->blocked_until_ns;
	thread->in_allocator = event->type == CALL_ALLOC || event->type == CALL_FREE;
	if (call->thread != thread->id && thread->fallback.state == HOST_CPU)
		thread->fallback.place = thread->call_place;
	/* The record of its waking up was lost. */
	if (thread->state != HOST_UNDETERMINED)
		thread->state = HOST_CPU;
	if (call_submits_work(event) || call->wait)
		count_launch(host, call->thread);
	if (!call->wait && !thread->in_allocator)
		return;

	Gpusampd__StackTime *row = tally_row(host->scope->tally, stacks, call->thread, call->stack);
	row->waits += call->wait && !call->continues_wait;
	row->allocations += event->type == CALL_ALLOC;
	row->frees += event->type == CALL_FREE;
}

void host_take_state(struct host *host, const struct event *state, struct actor actor)
{
	struct host_thread *thread = host->threads.items[state->owner];

	thread->is_alive = state->type != HOST_EXITED;
	if (!thread->is_alive) {
		note_backward(host, thread, 0);
		return;
	}
	thread->state = state->type;
	thread->state_place = (struct place){actor.thread, actor.stack};
	if (state->type != HOST_UNDETERMINED) {
		thread->has_states = true;
		thread->fallback.state = HOST_CPU;
	}
}

static void count_operator(struct host *host, const struct host_thread *thread,
			   const struct event *sample, struct actor actor)
{
	struct place place =
		actor.is_in_call ? thread->call_place : (struct place){actor.thread, actor.stack};
	Gpusampd__OperatorSamples *row =
		tally_row(host->scope->tally, operators, place.thread, place.stack, sample->name,
			  actor.is_in_call ? thread->call_kernel : 0);

	if (!actor.is_in_call)
		row->cpu_samples++;
	else if (sample->start_ns >= thread->blocked_from_ns &&
		 sample->start_ns < thread->blocked_until_ns)
		row->blocked_samples++;
	else
		row->call_samples++;
}

void host_take_sample(struct host *host, const struct event *sample, struct actor actor)
{
	struct host_thread *thread = host->threads.items[sample->owner];
	struct sampled seen = {{actor.thread, actor.stack}, sample->type, 0};

	thread->is_alive = true;
	if (sample->flags & FLAG_UNWOUND)
		count_operator(host, thread, sample, actor);
	if (actor.is_in_call)
		return;

	/* Where states are measured, it is on the CPU whatever the last of them said. */
	thread->state = HOST_CPU;
	if (!thread->has_states)
		thread->fallback = (struct sampled){{thread->id, 0}, sample->type, 0};

	uint64_t key = map_key(actor.thread << 4 | sample->type, actor.stack);
	uint64_t *number = map_at(&thread->sample_numbers, key);
	if (!*number) {
		vec_push(&thread->samples, seen);
		*number = thread->samples.count;
	}
	thread->samples.items[*number - 1].weight += MAX(sample->amount, 1);
	tally_row(host->scope->tally, stacks, actor.thread, actor.stack)->samples++;
}

int64_t host_call_end(struct host *host, uint32_t thread)
{
	const struct host_thread *known = *vec_at(&host->threads, thread);

	return known ? known->call_end_ns : 0;
}

int64_t host_take_starvation(struct host *host, uint32_t thread)
{
	int64_t starved_ns = host->threads.items[thread]->starved_ns;

	host->threads.items[thread]->starved_ns = 0;
	return starved_ns;
}

void host_advance(struct host *host, uint32_t process, int64_t now_ns)
{
	for (size_t id = 0; id < host->processes.count; id++)
		if (!process || id == process)
			vec_foreach(thread, &host->processes.items[id].threads)
				advance(host, host->threads.items[*thread], now_ns);
}

static void place_by_samples(struct host *host, struct host_thread *thread)
{
	int64_t left_ns = thread->unplaced_ns;
	double weight = 0;

	vec_foreach(sampled, &thread->samples)
		weight += sampled->weight;
	vec_foreach(sampled, &thread->samples) {
		int64_t ns = sampled == vec_last(&thread->samples)
				     ? left_ns
				     : MIN(left_ns, (int64_t)(sampled->weight / weight *
							      thread->unplaced_ns));

		charge_state(host, thread, sampled->place, sampled->state, ns);
		left_ns -= ns;
	}
	if (left_ns)
		charge_state(host, thread, thread->fallback.place, thread->fallback.state, left_ns);

	thread->unplaced_ns = 0;
	thread->samples.count = 0;
	map_clear(&thread->sample_numbers);
}

/*
 * Takes the time that autograd threads worked for a caller out of that caller's sleep, at the same
 * line or else, with @at_any_line, at its other calls of backward(). Adds the sleep that was given
 * up to @given_ns, by caller, for the autograd threads to fill.
 */
static void give_up_sleep(struct host *host, bool at_any_line, struct map *given_ns)
{
	if (!map_count(&host->lent_ns))
		return;

	rows_foreach(row, &host->scope->tally->sum, stacks) {
		uint64_t key = backward_key(host, row->thread, row->stack);
		struct host_thread *caller = *vec_at(&host->threads, row->thread);
		bool is_autograds =
			catalog_top(host->scope->catalog, row->stack)->kind == FRAME_OPERATOR;
		if (!key || !caller || is_autograds)
			continue;

		uint64_t *lent_ns =
			map_at(&host->lent_ns, at_any_line ? map_key(row->thread, ANY_CALL) : key);
		uint64_t *total_ns = map_at(given_ns, row->thread);
		int64_t *const sleeps[] = {&row->lock_ns, &row->other_off_cpu_ns,
					   &row->undetermined_ns, &row->run_queue_ns};
		for (size_t i = 0; i < ARRAY_SIZE(sleeps); i++) {
			int64_t *own_ns = &caller->own_ns[sleeps[i] == &row->undetermined_ns
								  ? SHARE_UNDETERMINED
								  : SHARE_OFF_CPU];
			int64_t ns = MIN(MIN(*sleeps[i], *own_ns),
					 (int64_t)(*lent_ns - (at_any_line ? *total_ns : 0)));

			*sleeps[i] -= ns;
			*own_ns -= ns;
			*total_ns += ns;
			*lent_ns -= at_any_line ? 0 : ns;
		}
	}
}

/* What does not fit in the caller's sleep ran beside the caller, and stays the autograd thread's.
 */
static void settle_loan(struct host *host, struct host_thread *thread, struct map *given_ns)
{
	struct host_thread *caller =
		thread->borrower ? host->threads.items[thread->borrower] : NULL;

	for (size_t share = 0; share < SHARES; share++) {
		int64_t ns =
			caller ? MIN(thread->lent_ns[share], (int64_t)map_get(given_ns, caller->id))
			       : 0;

		if (caller && ns) {
			*map_at(given_ns, caller->id) -= ns;
			caller->own_ns[share] += ns;
			tally_row(host->scope->tally, threads, thread->id)->lent_ns += ns;
		}
		thread->own_ns[share] += thread->lent_ns[share] - ns;
		thread->lent_ns[share] = 0;
	}
}

static void add_thread_row(struct host *host, struct host_thread *thread, int64_t unfilled_ns)
{
	static const int64_t none[SHARES];

	thread->own_ns[thread->state == HOST_UNDETERMINED ? SHARE_UNDETERMINED : SHARE_OFF_CPU] +=
		unfilled_ns;
	if (memcmp(thread->own_ns, none, sizeof(none)) == 0)
		return;

	Gpusampd__ThreadTime *row = tally_row(host->scope->tally, threads, thread->id);
	row->blocked_ns = thread->own_ns[SHARE_BLOCKED];
	row->cuda_call_ns = thread->own_ns[SHARE_CALL];
	row->cpu_ns = thread->own_ns[SHARE_CPU];
	row->off_cpu_ns = thread->own_ns[SHARE_OFF_CPU];
	row->undetermined_ns = thread->own_ns[SHARE_UNDETERMINED];
	memset(thread->own_ns, 0, sizeof(thread->own_ns));
}

void host_summarise(struct host *host)
{
	struct map given_ns = {0};

	vec_foreach(thread, &host->threads)
		if (*thread)
			place_by_samples(host, *thread);
	/* Their CPU time is placed by samples, so a line's share can exceed its measured sleep. */
	give_up_sleep(host, false, &given_ns);
	give_up_sleep(host, true, &given_ns);
	map_clear(&host->lent_ns);
	vec_foreach(thread, &host->threads)
		if (*thread)
			settle_loan(host, *thread, &given_ns);
	vec_foreach(thread, &host->threads)
		if (*thread)
			add_thread_row(host, *thread, map_get(&given_ns, (*thread)->id));
	map_free(&given_ns);
}
