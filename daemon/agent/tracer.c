/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/agent/tracer.h"

#include "daemon/agent/activity.h"
#include "daemon/agent/calls.h"
#include "daemon/agent/channel.h"
#include "daemon/agent/libraries.h"
#include "daemon/agent/lock.h"
#include "daemon/agent/stacks.h"
#include "daemon/base/macros.h"

#define FLUSH_PERIOD_NS (50 * MILLISECOND)
#define BRISK_PERIOD_NS (5 * MILLISECOND)
#define CUDA_POLL_NS (20 * MILLISECOND)
#define DORMANT_PERIOD_NS SECOND
/* How long queued work is given to end, when a window closes and when the job exits. */
#define DRAIN_NS (2 * SECOND)
#define EXIT_DRAIN_NS (250 * MILLISECOND)
/* How long the job is given to reach a call in which CUPTI can be finalised. */
#define FINALISE_WAIT_NS (400 * MILLISECOND)
#define FINALISE_OPEN_CALL_NS (30 * SECOND)
/* How long the job is watched for what would make that unsafe. */
#define WATCH_NS (300 * MILLISECOND)
/* How long launches may go without CUPTI asking for a buffer or returning one. */
#define SILENCE_AFTER_CLOCK_CHANGE_NS (300 * MILLISECOND)

enum phase {
	PHASE_OFF,
	PHASE_ACTIVE,
	PHASE_WATCHING, /* traces for its own sake, before it leaves after a pause */
	PHASE_DRAINING,
	PHASE_LEAVING,
};

static struct tracer {
	enum phase phase;
	int64_t phase_ns;
	uint32_t owner;
	uint32_t request;
	bool refused; /* this request has ended in AGENT_TAKEN or AGENT_FAILED */
	bool serving;
	bool told_waiting;
	bool told_devices;
	bool paused;		 /* since the last window, so that calls have gone unseen */
	bool work_outlasted;	 /* the patience of a drain since it subscribed */
	bool clock_was_replaced; /* before the window opened */
	int64_t clock_replaced_ns;
	int64_t unanswered_since_ns;
	int64_t flushed_ns, reaped_ns;
	uint32_t subscriptions;
} tracer;

static void enter(enum phase phase)
{
	tracer.phase = phase;
	tracer.phase_ns = monotonic_ns();
}

/*
 * The record is reserved before the time is read, so that the daemon sees it before any call of
 * the new window, and cannot pass its time without it.
 */
static void announce(enum agent_state state, enum agent_reason reason, uint32_t detail)
{
	struct reservation reservation = channel_reserve(RECORD_STATE, sizeof(struct record_state));
	int64_t time_ns = calls_record(state == AGENT_ACTIVE);

	if (!reservation.body)
		return;
	*(struct record_state *)reservation.body = (struct record_state){
		.time_ns = time_ns, .state = state, .reason = reason, .detail = detail};
	channel_commit(reservation);
}

static void refuse(enum agent_state state, enum agent_reason reason, uint32_t detail)
{
	announce(state, reason, detail);
	calls_unsubscribe();
	tracer.refused = true;
	enter(PHASE_OFF);
}

static void refuse_for(int result)
{
	if (result == RESULT_SUBSCRIBED)
		refuse(AGENT_TAKEN, REASON_SUBSCRIBED, 0);
	else
		refuse(AGENT_FAILED, REASON_CUPTI_ERROR, result);
}

/* Three readings give the daemon the clock's rate, and let it tell a rate from a step. */
static void calibrate_afresh(void)
{
	activity_calibrate();
	for (int i = 0; i < 2; i++) {
		nap(MILLISECOND);
		activity_calibrate();
	}
}

/*
 * A newer torch.profiler does not subscribe, and CUPTI would let us take its buffers. It leaves two
 * marks: its own clock, and callbacks without which a flush fails.
 */
static bool used_by_another(void)
{
	return activity_clock_replaced() && cupti.cuptiActivityFlushAll(0) == 0;
}

static void open_window(void)
{
	bool subscribed = calls_subscribed();
	int result = calls_subscribe();
	if (result)
		return refuse_for(result);

	tracer.subscriptions += !subscribed;
	tracer.work_outlasted &= subscribed;
	if (used_by_another())
		return refuse(AGENT_TAKEN, REASON_USED_BEFORE, 0);

	tracer.paused = false;
	tracer.clock_was_replaced = activity_clock_replaced();
	tracer.clock_replaced_ns = tracer.unanswered_since_ns = 0;
	calibrate_afresh();
	result = activity_start();
	if (!result)
		result = calls_enable();
	if (result) {
		activity_stop(result == RESULT_SUBSCRIBED);
		return refuse_for(result);
	}
	announce(AGENT_ACTIVE, REASON_NONE, 0);
	enter(PHASE_ACTIVE);
}

/* Asking for the count initialises nothing, so a job that means to fork first still can. */
static bool cuda_is_ready(enum cuda_moment moment)
{
	int count = 0;

	return moment == CUDA_INITIALISING ||
	       (libraries_find_driver() && driver.cuDeviceGetCount(&count) == 0);
}

static enum agent_reason find_obstacle(enum cuda_moment moment, uint32_t *ret_detail)
{
	if (!cuda_is_ready(moment))
		return REASON_NO_CUDA;
	if (!stacks_prepare())
		return REASON_PYTHON;
	/* Once Python has finalised, the libraries' destructors may be running. */
	return interpreter.is_initialised() ? libraries_find_cupti(ret_detail) : REASON_NO_CUDA;
}

static void start(enum cuda_moment moment)
{
	uint32_t detail = 0;
	enum agent_reason reason = find_obstacle(moment, &detail);

	if (reason == REASON_NO_CUDA) {
		if (!tracer.told_waiting)
			announce(AGENT_WAITING, reason, 0);
		tracer.told_waiting = true;
		return;
	}
	tracer.told_waiting = false;
	if (reason)
		return refuse(AGENT_FAILED, reason, detail);
	/* CUPTI's own thread can deliver a device's work before the next step. */
	if (!tracer.told_devices && moment == CUDA_ASK)
		tracer.told_devices = activity_describe_devices();
	open_window();
}

/* Whether torch.profiler may have started since the window opened. */
static bool clock_changed(int64_t now_ns)
{
	if (!tracer.clock_replaced_ns && !tracer.clock_was_replaced && activity_clock_replaced()) {
		tracer.clock_replaced_ns = now_ns;
		calibrate_afresh();
	}
	return tracer.clock_replaced_ns;
}

/* A new clock alone proves nothing. Buffers that stop coming while work is done do. */
static bool taken_over(int64_t now_ns)
{
	if (activity.foreign_records)
		return true;
	if (!clock_changed(now_ns) || activity.last_buffer_ns > tracer.unanswered_since_ns) {
		calls_seen.work = calls_seen.work_then_sync = false;
		tracer.unanswered_since_ns = now_ns;
		return false;
	}

	int64_t patience_ns = SILENCE_AFTER_CLOCK_CHANGE_NS * (calls_seen.work_then_sync ? 1 : 10);

	if (!calls_seen.work)
		tracer.unanswered_since_ns = now_ns;
	return now_ns - tracer.unanswered_since_ns > patience_ns;
}

/* Its kinds stay on and CUPTI is not finalised, either of which would spoil its profile. */
static void step_aside(void)
{
	activity_stop(true);
	refuse(AGENT_TAKEN, REASON_TAKEN_OVER, 0);
}

static void close_window(int64_t now_ns)
{
	if (clock_changed(now_ns) &&
	    activity.last_buffer_ns < tracer.clock_replaced_ns + SILENCE_AFTER_CLOCK_CHANGE_NS)
		return step_aside();

	announce(AGENT_STOPPING, REASON_NONE, 0);
	activity_stop(false);
	enter(PHASE_DRAINING);
}

static void keep_tracing(int64_t now_ns)
{
	if (!tracer.told_devices)
		tracer.told_devices = activity_describe_devices();
	/* Records on a new clock must not reach the daemon before that clock's rate does. */
	if (clock_changed(now_ns) || now_ns - tracer.flushed_ns >= FLUSH_PERIOD_NS) {
		tracer.flushed_ns = now_ns;
		activity_flush(false);
	}
	if (taken_over(now_ns))
		return step_aside();
	if (now_ns - tracer.reaped_ns >= SECOND) {
		tracer.reaped_ns = now_ns;
		calls_reap_threads();
	}
}

static void drain(int64_t now_ns, int64_t patience_ns)
{
	if (!tracer.told_devices)
		tracer.told_devices = activity_describe_devices();
	activity_flush(false);
	if (activity.buffers_lent > 0 && now_ns - tracer.phase_ns < patience_ns)
		return;
	activity.unfinished = false;
	/* A forced flush would cut short the records of a profiler that has started meanwhile. */
	if (tracer.clock_was_replaced || !activity_clock_replaced())
		activity_flush(true);
	tracer.work_outlasted |= patience_ns && activity.unfinished;
	announce(AGENT_IDLE, REASON_NONE, 0);
	enter(PHASE_OFF);
}

static bool may_finalise(void)
{
	return !calls_seen.graphs && !calls_seen.fatal && !activity_clock_replaced();
}

/* Nothing is seen in a pause, so finalising after one needs a last look at what the job does. */
static void start_watching(void)
{
	tracer.clock_was_replaced = false;
	tracer.paused = activity_start() != 0;
	if (tracer.paused)
		activity_stop(false);
	enter(tracer.paused ? PHASE_LEAVING : PHASE_WATCHING);
}

static void stop_watching(void)
{
	activity_stop(activity_clock_replaced());
	enter(PHASE_DRAINING);
}

/*
 * CUPTI that stays initialised slows the job, but finalising it has crashed jobs that use graphs
 * and hits its other users. It also synchronises every context while no thread can launch, which
 * never ends if a kernel is waiting for a launch that has yet to come: a receive that was posted
 * early, a collective among this process's own devices, or one that runs until it is told to stop.
 * Outside a wait it also needs work to have run, or a capture older than the window may be open.
 */
static enum finalise finalise_rule(int64_t waited_ns)
{
	if (tracer.paused || !may_finalise())
		return FINALISE_OFF;
	if (waited_ns > (calls_open() ? FINALISE_OPEN_CALL_NS : FINALISE_WAIT_NS))
		return FINALISE_OFF;
	if (activity.exchanges || tracer.work_outlasted)
		return activity.several_contexts ? FINALISE_OFF : FINALISE_AFTER_DEVICE_WAIT;
	if (activity.collectives && activity.several_contexts)
		return FINALISE_OFF;
	if (waited_ns > FINALISE_WAIT_NS / 2 && activity.context && !activity.several_contexts)
		return FINALISE_AFTER_ANY;
	return FINALISE_AFTER_WAIT;
}

/* An idle job makes no call. It is unsubscribed all the same, to let other profilers in. */
static void leave(int64_t now_ns, bool wanted_again)
{
	enum finalise state = calls_finalise(FINALISE_OFF);

	/* CUPTI is asked for its clock only while no thread can be finalising it. */
	if (state == FINALISE_OFF && !wanted_again)
		state = calls_finalise(finalise_rule(now_ns - tracer.phase_ns));
	if (state != FINALISE_OFF && state != FINALISE_DONE)
		return;
	if (!wanted_again)
		calls_unsubscribe();
	enter(PHASE_OFF);
}

static void rest(enum agent_mode mode)
{
	if (tracer.told_waiting)
		announce(AGENT_IDLE, REASON_NONE, 0);
	tracer.told_waiting = false;
	if (!calls_subscribed())
		return;
	if (mode == MODE_PAUSE) {
		tracer.paused = true;
		calls_disable();
		return calls_listen(tracer.serving ? channel->beat : 0);
	}
	calls_enable();
	if (tracer.paused && may_finalise())
		return start_watching();
	enter(PHASE_LEAVING);
}

static void greet(uint32_t owner)
{
	if (!channel_greet(owner))
		return;
	tracer.owner = owner;
	tracer.told_devices = tracer.told_waiting = tracer.refused = false;
}

static int64_t next_step_in(enum agent_mode mode, bool has_daemon)
{
	if (tracer.phase == PHASE_ACTIVE)
		return tracer.told_devices ? FLUSH_PERIOD_NS : BRISK_PERIOD_NS;
	if (tracer.phase != PHASE_OFF)
		return BRISK_PERIOD_NS;
	if (mode == MODE_TRACE && !tracer.refused)
		return CUDA_POLL_NS;
	return has_daemon ? 2 * FLUSH_PERIOD_NS : DORMANT_PERIOD_NS;
}

/* Each phase falls through to the next as it ends. */
static void advance(enum agent_mode mode, bool served, enum cuda_moment moment)
{
	int64_t now_ns = monotonic_ns();

	if (calls_seen.fatal && calls_subscribed() && tracer.phase != PHASE_LEAVING)
		refuse(AGENT_FAILED, REASON_CUPTI_FATAL, 0);
	if (tracer.phase == PHASE_ACTIVE && !(served && mode == MODE_TRACE))
		close_window(now_ns);
	if (tracer.phase == PHASE_ACTIVE && moment == CUDA_ASK)
		keep_tracing(now_ns);
	if (tracer.phase == PHASE_WATCHING && now_ns - tracer.phase_ns >= WATCH_NS)
		stop_watching();
	if (tracer.phase == PHASE_DRAINING)
		drain(monotonic_ns(), served ? DRAIN_NS : 0);
	if (tracer.phase == PHASE_LEAVING)
		leave(now_ns, mode != MODE_RELEASE);
	if (tracer.phase == PHASE_OFF && mode != MODE_TRACE)
		rest(mode);
	else if (tracer.phase == PHASE_OFF && served && !tracer.refused)
		start(moment);
}

int64_t tracer_step(enum cuda_moment moment)
{
	/* A new daemon writes the owner before its first request. */
	uint32_t request = channel->request;
	uint32_t owner = channel->owner;
	bool has_daemon = channel_has_daemon(monotonic_ns());
	enum agent_mode mode = has_daemon ? request & MODE_MASK : MODE_RELEASE;

	if (request != tracer.request)
		tracer.refused = false;
	tracer.request = request;
	if (has_daemon && owner != tracer.owner) {
		advance(mode, false, moment);
		if (tracer.phase == PHASE_OFF || tracer.phase == PHASE_LEAVING)
			greet(owner);
	}
	tracer.serving = has_daemon && owner == tracer.owner;
	advance(mode, tracer.serving, moment);

	bool lingering = tracer.phase == PHASE_LEAVING && mode == MODE_RELEASE &&
			 monotonic_ns() - tracer.phase_ns > FINALISE_WAIT_NS + FLUSH_PERIOD_NS;
	if (owner == tracer.owner && (tracer.phase <= PHASE_ACTIVE || lingering))
		channel->answered = request;
	if (!has_daemon && tracer.phase == PHASE_OFF && channel_descriptor() < 0) {
		channel_mend();
		tracer.owner = 0;
	}
	return monotonic_ns() + next_step_in(mode, has_daemon);
}

bool tracer_serving(void)
{
	return tracer.serving;
}

void tracer_finish(void)
{
	calls_finalise(FINALISE_OFF);
	if (calls_seen.fatal)
		return;
	if (tracer.phase == PHASE_ACTIVE)
		close_window(monotonic_ns());
	if (tracer.phase == PHASE_WATCHING)
		stop_watching();
	while (tracer.phase == PHASE_DRAINING) {
		drain(monotonic_ns(), EXIT_DRAIN_NS);
		nap(MILLISECOND);
	}
}

void tracer_forget(void)
{
	calls_forget();
	tracer = (struct tracer){.subscriptions = tracer.subscriptions};
}

uint32_t tracer_subscriptions(void)
{
	return tracer.subscriptions;
}
