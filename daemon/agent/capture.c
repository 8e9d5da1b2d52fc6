/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/agent/capture.h"

#include "daemon/base/macros.h"
#include "daemon/model/event.h"

/* A stream or an event that is part of the capture that began on the stream @origin. */
struct member {
	_Atomic uint64_t handle, origin;
};

/* Beyond these sizes the oldest is forgotten. An event is normally waited for at once. */
static struct member streams[256], events[256];
static _Atomic uint32_t next_stream, next_event;
static _Atomic int open_captures;

#define ORIGIN_OF(members, handle) origin_of(members, ARRAY_SIZE(members), handle)

static uint64_t origin_of(const struct member *members, size_t count, uint64_t handle)
{
	for (size_t i = 0; handle && i < count; i++)
		if (members[i].handle == handle)
			return members[i].origin;
	return 0;
}

static void join(struct member *member, uint64_t handle, uint64_t origin)
{
	member->origin = origin;
	member->handle = handle;
}

static void add_stream(uint64_t stream, uint64_t origin)
{
	join(&streams[next_stream++ % ARRAY_SIZE(streams)], stream, origin);
}

static void forget_event(uint64_t event)
{
	for (size_t i = 0; i < ARRAY_SIZE(events); i++)
		if (events[i].handle == event)
			events[i].handle = 0;
}

/* An @origin of 0 ends them all. */
static void end(uint64_t origin)
{
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++)
		if (!origin || streams[i].origin == origin)
			streams[i].handle = 0;
	for (size_t i = 0; i < ARRAY_SIZE(events); i++)
		if (!origin || events[i].origin == origin)
			events[i].handle = 0;
}

bool capture_follow(const struct function *function, const struct record_call *call, bool failed)
{
	uint64_t stream = call->stream;

	if (stream == STREAM_PER_THREAD)
		stream |= (uint64_t)call->tid << 32;
	if (function->shape == SHAPE_BEGIN_CAPTURE && !failed) {
		add_stream(stream, stream);
		open_captures++;
		return false;
	}
	if (!capture_in_progress())
		return false;

	uint64_t origin = ORIGIN_OF(streams, stream);

	/* A capture that was invalidated ends too, with an error. */
	if (function->shape == SHAPE_END_CAPTURE && origin && origin == stream) {
		end(origin);
		open_captures--;
		return false;
	}
	if (function->type == CALL_EVENT_RECORD && !failed) {
		forget_event(call->argument);
		if (origin)
			join(&events[next_event++ % ARRAY_SIZE(events)], call->argument, origin);
	} else if (function->type == CALL_STREAM_WAIT_EVENT && !failed && !origin) {
		origin = ORIGIN_OF(events, call->argument);
		if (origin)
			add_stream(stream, origin);
	}
	return origin != 0;
}

bool capture_in_progress(void)
{
	return atomic_load_explicit(&open_captures, memory_order_relaxed) > 0;
}

void capture_reset(void)
{
	end(0);
	open_captures = 0;
}
