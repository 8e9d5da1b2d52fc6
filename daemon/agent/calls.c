/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/agent/calls.h"

#include <errno.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/agent/arguments.h"
#include "daemon/agent/capture.h"
#include "daemon/agent/channel.h"
#include "daemon/agent/libraries.h"
#include "daemon/agent/stacks.h"
#include "daemon/base/clock.h"
#include "daemon/base/macros.h"
#include "daemon/model/event.h"

struct caller {
	uint32_t tid;
	uint32_t generation; /* in which @depth was counted */
	uint32_t depth;
	int64_t window_ns; /* the last window in which it made a call */
	uint64_t introduced_with_salt;
	struct thread_slot *slot;
	struct thread_slot spare; /* for when all are taken */
};

struct sightings calls_seen;

static __thread struct caller this_thread;
static void *_Atomic subscriber;
static bool enabled;
static uint32_t listened; /* as given to calls_listen() */
/* Exits go unseen while callbacks are off, so depths start again each time they are turned on. */
static _Atomic uint32_t generation;
/* When recording began, or 0. */
static _Atomic int64_t window_ns;
static int64_t last_window_ns;
static _Atomic enum finalise finalise;

#define RELAXED(variable) atomic_load_explicit(&(variable), memory_order_relaxed)

/* Writes only a change, so that the threads can share the cache line. */
static void sight(_Atomic bool *sighting)
{
	if (!RELAXED(*sighting))
		*sighting = true;
}

static struct thread_slot *claim_slot(struct caller *caller)
{
	for (uint32_t i = 0; i < THREAD_SLOTS; i++) {
		struct thread_slot *slot = &channel->slots[i];
		uint32_t nobody = 0;

		if (slot->tid || !atomic_compare_exchange_strong(&slot->tid, &nobody, caller->tid))
			continue;
		for (uint32_t used = channel->slots_used; used <= i;)
			atomic_compare_exchange_weak(&channel->slots_used, &used, i + 1);
		return slot;
	}
	caller->spare.tid = caller->tid;
	return &caller->spare;
}

/* Once for each thread and daemon, and the only system calls that a callback makes. */
static __attribute__((cold)) void introduce(struct caller *caller)
{
	struct record_thread thread = {.pthread = (uint32_t)pthread_self()};
	uint64_t salt = channel_salt;
	int saved_errno = errno;

	thread.tid = caller->tid = (uint32_t)syscall(SYS_gettid);
	prctl(PR_GET_NAME, thread.name);
	if (!caller->slot || caller->slot->tid != caller->tid)
		caller->slot = claim_slot(caller);

	struct reservation reservation = channel_reserve(RECORD_THREAD, sizeof(thread));
	if (reservation.body) {
		*(struct record_thread *)reservation.body = thread;
		channel_commit(reservation);
	}
	/* Without this record the daemon still knows the thread, by its id alone. */
	caller->introduced_with_salt = salt;
	errno = saved_errno;
}

static void describe_call(struct caller *caller, const struct function *function, uint32_t id,
			  const struct cupti_callback *data)
{
	if (caller->introduced_with_salt != RELAXED(channel_salt))
		introduce(caller);

	struct record_call *call = &caller->slot->call;

	atomic_store_explicit(&caller->slot->open_ns, 0, memory_order_relaxed);
	atomic_thread_fence(memory_order_release);
	arguments_read(function, id, data->functionParams, call);
	call->tid = caller->tid;
	call->context = data->context ? data->contextUid : 0;
	call->correlation = data->correlationId;
	call->alias = 0;
	call->start_ns = 0;
}

static void begin_call(struct caller *caller, const struct function *function, uint32_t id,
		       const struct cupti_callback *data)
{
	describe_call(caller, function, id, data);

	struct thread_slot *slot = caller->slot;
	int64_t since_ns = atomic_load_explicit(&window_ns, memory_order_acquire);

	if (!since_ns)
		return;
	caller->window_ns = since_ns;
	slot->call.stack = stacks_take_own();
	/* The daemon must not pass a time that this thread has read and not yet published. */
	atomic_store_explicit(&slot->open_ns, SLOT_OPENING, memory_order_relaxed);
	slot->call.start_ns = monotonic_ns();
	atomic_store_explicit(&slot->open_ns, slot->call.start_ns, memory_order_release);
}

/* The driver call that does a runtime call's work may know more than the runtime call did. */
static void note_nested(struct record_call *call, const struct function *function, uint32_t id,
			const struct cupti_callback *data)
{
	const struct function *outer = &functions[call->function];
	bool same_work = function->type == outer->type;

	if (data->correlationId != call->correlation && (same_work || !call->alias))
		call->alias = data->correlationId;
	if (!call->context && data->context)
		call->context = data->contextUid;
	if (!same_work || (call->stream != STREAM_NONE && outer->type != CALL_COPY))
		return;

	struct record_call nested;

	arguments_read(function, id, data->functionParams, &nested);
	if (call->stream == STREAM_NONE)
		call->stream = nested.stream;
	if (!(call->flags & (FLAG_UPLOAD | FLAG_DOWNLOAD)))
		call->flags |= nested.flags & (FLAG_UPLOAD | FLAG_DOWNLOAD);
}

static bool is_wait(enum call_type type)
{
	return type == CALL_STREAM_SYNC || type == CALL_EVENT_SYNC || type == CALL_DEVICE_SYNC;
}

static bool suits(enum finalise asked, enum call_type type)
{
	if (asked == FINALISE_AFTER_DEVICE_WAIT)
		return type == CALL_DEVICE_SYNC;
	return asked == FINALISE_AFTER_ANY || (asked == FINALISE_AFTER_WAIT && is_wait(type));
}

static void finalise_if_asked(const struct function *function)
{
	enum finalise asked = RELAXED(finalise);

	if (!suits(asked, function->type))
		return;
	/* It synchronises every context, which would spoil a capture. */
	if (calls_seen.graphs ||
	    !atomic_compare_exchange_strong(&finalise, &asked, FINALISE_RUNNING))
		return;

	int saved_errno = errno;

	cupti.cuptiUnsubscribe(subscriber);
	cupti.cuptiFinalize();
	finalise = FINALISE_DONE;
	errno = saved_errno;
}

static void note_result(const struct function *function, struct record_call *call, bool failed)
{
	if (function->type == CALL_GRAPH_LAUNCH || function->shape == SHAPE_BEGIN_CAPTURE ||
	    function->shape == SHAPE_END_CAPTURE)
		sight(&calls_seen.graphs);
	if (capture_follow(function, call, failed) || failed)
		call->flags |= FLAG_NO_WORK;
	else if (function->type == CALL_LAUNCH)
		sight(&calls_seen.work);
	else if (is_wait(function->type) && RELAXED(calls_seen.work))
		sight(&calls_seen.work_then_sync);
}

static void end_call(struct caller *caller, const struct function *function,
		     const struct cupti_callback *data, int64_t end_ns)
{
	struct record_call *call = &caller->slot->call;
	int64_t since_ns = atomic_load_explicit(&window_ns, memory_order_acquire);
	bool failed = data->functionReturnValue && *data->functionReturnValue != 0;

	/* A call that was already open. If its nested call was recorded, that stands for it. */
	if (since_ns && caller->window_ns != since_ns && end_ns >= since_ns) {
		caller->window_ns = since_ns;
		call->start_ns = since_ns;
		call->stack = stacks_take_own();
		call->flags |= FLAG_CLIPPED;
	}
	if (!call->context && data->context)
		call->context = data->contextUid;
	note_result(function, call, failed);
	if (call->start_ns) {
		call->end_ns = end_ns;
		channel_write(RECORD_CALL, call, sizeof(*call));
	}
	atomic_store_explicit(&caller->slot->open_ns, 0, memory_order_release);
	if (!failed)
		finalise_if_asked(function);
}

static void on_callback(UNUSED void *context, uint32_t domain, uint32_t id, const void *details)
{
	const struct function *function = arguments_function(domain, id);
	const struct cupti_callback *data = details;

	if (domain == DOMAIN_STATE && id == STATE_FATAL)
		calls_seen.fatal = true;
	if (!function || !RELAXED(subscriber))
		return;

	struct caller *caller = &this_thread;

	/* Makes the compiler look the address up once, and not at each use. */
	__asm__("" : "+r"(caller));
	if (caller->generation != RELAXED(generation)) {
		caller->generation = RELAXED(generation);
		caller->depth = 0;
	}
	if (data->callbackSite == SITE_ENTER) {
		if (caller->depth++)
			note_nested(&caller->slot->call, function, id, data);
		else
			begin_call(caller, function, id, data);
		return;
	}
	if (caller->depth > 1) {
		caller->depth--;
		return;
	}

	/* A nested call whose callback was enabled while it ran. */
	if (caller->depth && function != &functions[caller->slot->call.function])
		return;

	int64_t end_ns = monotonic_ns();

	if (!caller->depth)
		describe_call(caller, function, id, data);
	caller->depth = 0;
	end_call(caller, function, data, end_ns);
}

int calls_subscribe(void)
{
	void *handle = NULL;

	if (subscriber)
		return 0;

	int result = cupti.cuptiSubscribe(&handle, on_callback, NULL);
	if (result)
		return result;

	arguments_index();
	subscriber = handle;
	calls_seen.fatal = false;
	cupti.cuptiEnableCallback(1, handle, DOMAIN_STATE, STATE_FATAL);
	return 0;
}

static int switch_callback(const struct function *function, bool on)
{
	int result = cupti.cuptiEnableCallback(on, subscriber, function->domain, function->id);

	if (function->per_thread_id)
		cupti.cuptiEnableCallback(on, subscriber, function->domain,
					  function->per_thread_id);
	return result;
}

/* Returns the result for the first row. Others may be newer than this CUPTI. */
static int switch_callbacks(bool on)
{
	int result = switch_callback(&functions[0], on);

	for (size_t row = 1; row < function_count; row++)
		switch_callback(&functions[row], on);
	enabled = on;
	return result;
}

void calls_listen(uint32_t beat)
{
	if (beat == listened || beat > function_count)
		return;
	if (listened) {
		window_ns = 0;
		switch_callback(&functions[listened - 1], false);
	}
	listened = beat;
	if (beat) {
		generation++;
		calls_record(true);
		switch_callback(&functions[beat - 1], true);
	}
}

int calls_enable(void)
{
	if (enabled)
		return 0;
	calls_listen(0);
	generation++;
	capture_reset();
	return switch_callbacks(true);
}

void calls_disable(void)
{
	if (enabled)
		switch_callbacks(false);
}

void calls_unsubscribe(void)
{
	if (subscriber && !calls_seen.fatal) {
		calls_listen(0);
		calls_disable();
		cupti.cuptiUnsubscribe(subscriber);
	}
	subscriber = NULL;
	enabled = false;
	listened = 0;
}

bool calls_subscribed(void)
{
	return subscriber;
}

int64_t calls_record(bool on)
{
	if (!on) {
		/* The time comes first: every call that began before it has been recorded. */
		int64_t now_ns = monotonic_ns();

		window_ns = 0;
		return now_ns;
	}
	last_window_ns = monotonic_ns();
	window_ns = last_window_ns;
	return last_window_ns;
}

bool calls_open(void)
{
	for (uint32_t i = 0; i < channel->slots_used; i++)
		if (channel->slots[i].open_ns >= last_window_ns)
			return true;
	return false;
}

void calls_reap_threads(void)
{
	pid_t pid = getpid();

	for (uint32_t i = 0; i < channel->slots_used; i++) {
		struct thread_slot *slot = &channel->slots[i];
		uint32_t tid = slot->tid;

		if (tid && syscall(SYS_tgkill, pid, tid, 0) < 0 && errno == ESRCH) {
			slot->open_ns = 0;
			slot->tid = 0;
		}
	}
}

enum finalise calls_finalise(enum finalise wanted)
{
	enum finalise now = finalise;

	while (now < FINALISE_RUNNING)
		if (atomic_compare_exchange_weak(&finalise, &now, wanted))
			return wanted;
	if (now == FINALISE_DONE) {
		subscriber = NULL;
		enabled = false;
		finalise = FINALISE_OFF;
	}
	return now;
}

void calls_forget(void)
{
	subscriber = NULL;
	enabled = false;
	listened = 0;
	window_ns = 0;
	finalise = FINALISE_OFF;
	this_thread = (struct caller){0};
}
