/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The life of an API call on the host: nesting, the tracer's callbacks, waiting, and how much of
 * it counts as blocked. Only the outermost call is logged. Its times lie just inside the two
 * callbacks, so that a client's own cost in them is not part of the truth.
 */
#include <errno.h>
#include <stdatomic.h>
#include <time.h>

#include "driver.h"

#define NS_PER_S 1000000000

static _Atomic(const struct sim_tracer *) attached;
static __thread struct sim_call *innermost;

/* What call_blocks() and call_was_queued() said of this thread's outermost call. */
static __thread struct {
	uint64_t mark_ns;
	uint64_t queued_start_ns;
	uint64_t queued_end_ns;
	uint32_t queued_cause;
} verdict;

void sim_set_tracer(const struct sim_tracer *tracer)
{
	attached = tracer;
}

const struct sim_tracer *tracer(void)
{
	return attached;
}

static uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

uint64_t sim_now_ns(void)
{
	return clock_ns(CLOCK_MONOTONIC);
}

int64_t sim_realtime_offset_ns(void)
{
	uint64_t best_width_ns = UINT64_MAX;
	int64_t offset_ns = 0;

	/* Any one reading may have been preempted. */
	for (int i = 0; i < 5; i++) {
		uint64_t before_ns = sim_now_ns();
		uint64_t real_ns = clock_ns(CLOCK_REALTIME);
		uint64_t width_ns = sim_now_ns() - before_ns;

		if (width_ns < best_width_ns) {
			best_width_ns = width_ns;
			offset_ns = (int64_t)(real_ns - before_ns - width_ns / 2);
		}
	}
	return offset_ns;
}

void sim_spin_until(uint64_t deadline_ns)
{
	for (uint64_t now_ns = sim_now_ns(); now_ns < deadline_ns; now_ns = sim_now_ns()) {
		/* Read the clock seldom, so that a sampler finds us here and not in the vDSO. */
		uint64_t turns = (deadline_ns - now_ns) / 8;

		for (uint64_t i = turns < 20000 ? turns : 20000; i > 0; i--)
			__asm__ volatile("");
	}
}

void call_wait_until(uint64_t deadline_ns, bool sleep)
{
	CUcontext context = sim_current_context();

	if (sleep || !sim_settings()->spin ||
	    (context && context->flags & CU_CTX_SCHED_BLOCKING_SYNC)) {
		struct timespec until = {(time_t)(deadline_ns / NS_PER_S),
					 (long)(deadline_ns % NS_PER_S)};

		while (sim_now_ns() + IDLE_DEVICE_SYNC_NS < deadline_ns &&
		       clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
			;
	}
	sim_spin_until(deadline_ns);
}

static struct log_call *outermost_log(const struct sim_call *call)
{
	while (call->outer)
		call = call->outer;
	return call->log;
}

uint32_t call_id(const struct sim_call *call)
{
	return log_call_id(outermost_log(call));
}

void call_blocks(const struct sim_call *call, enum log_blocked kind, struct point cause,
		 uint64_t mark_ns, uint64_t release_ns)
{
	struct log_call *log = outermost_log(call);
	if (!log)
		return;

	verdict.mark_ns = mark_ns;
	log->cause = cause.id;
	log->release_ns = release_ns;
	log->blocked_start_ns = kind == BLOCKED_QUEUE_FULL ? mark_ns : log->start_ns;
	log->blocked_end_ns = kind == BLOCKED_MEMORY ? mark_ns : release_ns;
	log->blocked = kind;
}

void call_was_queued(const struct sim_call *call, uint64_t start_ns, uint64_t end_ns)
{
	const struct log_call *log = outermost_log(call);
	if (!log)
		return;

	if (!verdict.queued_start_ns)
		verdict.queued_start_ns = start_ns;
	verdict.queued_end_ns = end_ns;
	verdict.queued_cause = log->cause;
}

/* Applies the definition of each kind of blocked time, now that the call's end is known. */
static void finish_log(struct log_call *log)
{
	uint64_t end_ns = sim_now_ns();

	if (log->blocked == BLOCKED_SYNC ||
	    (log->blocked == BLOCKED_COPY && verdict.mark_ns < end_ns)) {
		log->blocked_end_ns = end_ns;
	} else if (log->blocked == BLOCKED_MEMORY && verdict.mark_ns > log->start_ns &&
		   verdict.mark_ns <= end_ns) {
		log->blocked_end_ns = verdict.mark_ns;
	} else {
		log->blocked = verdict.queued_start_ns ? BLOCKED_QUEUE_FULL : BLOCKED_NONE;
		log->blocked_start_ns = verdict.queued_start_ns;
		log->blocked_end_ns = verdict.queued_end_ns;
		log->cause = verdict.queued_cause;
	}
	atomic_thread_fence(memory_order_release);
	log->end_ns = end_ns;
}

void sim_call_enter(struct sim_call *call)
{
	if (sim_forked())
		return;

	call->outer = innermost;
	if (call->class == SIM_WORK && !call->outer)
		call->log = log_call(call->name);

	const struct sim_tracer *watcher = attached;
	if (watcher)
		watcher->enter(call);

	innermost = call;
	if (call->class == SIM_WORK)
		call->start_ns = sim_now_ns();
	if (call->log) {
		call->log->start_ns = call->start_ns;
		verdict = (__typeof__(verdict)){0};
	}
	if (call->class == SIM_WORK)
		collective_settle();
}

int sim_call_exit(struct sim_call *call, int result)
{
	if (sim_forked())
		return result;

	if (call->log)
		finish_log(call->log);
	innermost = call->outer;

	const struct sim_tracer *watcher = attached;
	if (watcher)
		watcher->exit(call, &result);
	return result;
}
