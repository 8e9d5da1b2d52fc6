/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/agent/poll.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/agent/channel.h"
#include "daemon/agent/stacks.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/base/macros.h"
#include "daemon/model/event.h"
#include "daemon/python/walk.h"
#include "daemon/python/x86_64.h"

#define THREAD_LIMIT 4096
#define WATCHED_THREADS 1024
#define SHORTEST_PERIOD_NS MILLISECOND
/* The period stretches so that polling takes at most one part in this many of a core. */
#define DUTY_DIVISOR 20
/* After a longer gap, such as a stop of the process, a sample says little about the time before. */
#define WEIGHT_LIMIT_PERIODS 8
#define WALK_ATTEMPTS 2

struct python_reader {
	int fd;
	_Alignas(8) char views[PYTHON_SLOTS][PYTHON_VIEW_BYTES];
};

/* A thread that has used no CPU time since its last sample is where it was. */
struct watched {
	uint32_t tid;
	int64_t cpu_ns;
	uint64_t stack, salt;
};

static struct python_reader own;
static struct watched watched[WATCHED_THREADS];

/*
 * Writing to a file fails with EFAULT where reading would crash. process_vm_readv() would do, but
 * the sandboxes in which this is needed forbid it, some by killing the caller.
 */
static bool copy_safely(void *to, uint64_t address, size_t size_bytes)
{
	for (size_t done = 0; done < size_bytes;) {
		size_t part = MIN(size_bytes - done, SCRATCH_BYTES);

		if (pwrite(own.fd, (const char *)address + done, part,
			   offsetof(struct channel, scratch)) != (ssize_t)part)
			return false;
		memcpy((char *)to + done, channel->scratch, part);
		done += part;
	}
	return true;
}

PYTHON_INLINE const char *python_view(struct python_reader *reader, enum python_slot slot,
				      uint64_t address, uint32_t size_bytes)
{
	if (size_bytes > PYTHON_VIEW_BYTES ||
	    !copy_safely(reader->views[slot], address, size_bytes))
		return NULL;
	return reader->views[slot];
}

static bool locate_safely(const struct python_frame *frame, struct python_code_spans *ret_spans)
{
	const struct python_layout *layout = &interpreter.layout;

	return python_word(&own, frame->code + layout->object_type) ==
		       (uint64_t)interpreter.code_type &&
	       python_locate_code(layout, &own, frame->code, ret_spans) &&
	       ret_spans->tag == frame->tag;
}

static bool take_stack(uint64_t thread_state, uint64_t *ret_key)
{
	static const struct code_access safe = {locate_safely, copy_safely};
	static struct python_frame frames[PYTHON_DEPTH_LIMIT];

	for (int attempt = 0; attempt < WALK_ATTEMPTS; attempt++) {
		enum python_walk_end end;
		uint32_t depth = python_walk(&interpreter.layout, &own, thread_state, frames,
					     PYTHON_DEPTH_LIMIT, &end);

		if (end == PYTHON_WALK_FAILED)
			continue;
		*ret_key = depth ? stacks_intern(frames, depth, end == PYTHON_WALK_CUT, &safe) : 0;
		if (*ret_key || !depth)
			return true;
	}
	return false;
}

/* The kernel's encoding of a thread's CPU clock. It fails for a thread of another process. */
static int64_t cpu_time_ns(uint32_t tid)
{
	struct timespec used;

	if (clock_gettime((clockid_t)(~tid << 3 | 6), &used) < 0)
		return -1;
	return used.tv_sec * SECOND + used.tv_nsec;
}

static bool is_running(uint32_t tid)
{
	char text[128];

	snprintf(text, sizeof(text), "/proc/self/task/%u/stat", tid);

	AUTO_CLOSE int fd = open(text, O_RDONLY | O_CLOEXEC);
	ssize_t size_bytes = fd < 0 ? -1 : read(fd, text, sizeof(text) - 1);
	const char *name_end = size_bytes > 0 ? memrchr(text, ')', size_bytes) : NULL;

	if (name_end && name_end + 2 < text + size_bytes)
		return name_end[2] == 'R';

	int64_t before_ns = cpu_time_ns(tid);
	return cpu_time_ns(tid) != before_ns;
}

static void sample(uint64_t thread_state, uint32_t tid, int64_t period_ns)
{
	struct watched *last = &watched[tid % WATCHED_THREADS];
	struct watched now = {tid, cpu_time_ns(tid), last->stack, channel_salt};
	struct record_sample record = {.time_ns = monotonic_ns(),
				       .period_ns = period_ns,
				       .tid = tid,
				       .state = HOST_OFF_CPU};

	if (now.cpu_ns < 0)
		return;
	if (last->tid != tid || last->cpu_ns != now.cpu_ns || last->salt != now.salt) {
		if (is_running(tid))
			record.state = HOST_CPU;
		if (!take_stack(thread_state, &now.stack)) {
			channel_count(LOST_STACKS, 1);
			now = (struct watched){0};
		}
		*last = now;
	}
	record.stack = now.stack;
	channel_write(RECORD_SAMPLE, &record, sizeof(record));
}

static uint32_t tid_of(uint64_t thread_state)
{
	uint64_t pthread = python_word(&own, thread_state + interpreter.layout.thread_id);
	uint32_t tid = 0;

	return pthread && copy_safely(&tid, pthread + PTHREAD_TID_OFFSET, sizeof(tid)) ? tid : 0;
}

static void sample_all(int64_t period_ns)
{
	static uint64_t states[THREAD_LIMIT];
	static uint32_t tids[THREAD_LIMIT];
	const struct python_layout *layout = &interpreter.layout;
	uint64_t owner =
		python_word(&own, (uint64_t)interpreter.runtime + layout->runtime_interpreters);
	size_t count = 0;

	for (int n = 0; owner && n < THREAD_LIMIT; n++) {
		uint64_t state = python_word(&own, owner + layout->interpreter_threads);

		for (; state && count < THREAD_LIMIT; count++) {
			states[count] = state;
			tids[count] = tid_of(state);
			state = python_word(&own, state + layout->thread_next);
		}
		owner = python_word(&own, owner + layout->interpreter_next);
	}
	/* Up to 3.11 a thread that is about to start bears its maker's id. The older one wins. */
	for (size_t i = 0; i < count; i++) {
		size_t older = i + 1;

		while (older < count && tids[older] != tids[i])
			older++;
		if (tids[i] && older == count)
			sample(states[i], tids[i], period_ns);
	}
}

int64_t poll_step(bool served)
{
	static int64_t last_ns, due_ns;
	int64_t period_ns = served ? channel->poll_period_ns : 0;
	int64_t now_ns = monotonic_ns();

	if (period_ns <= 0) {
		last_ns = due_ns = 0;
		return INT64_MAX;
	}
	if (now_ns < due_ns)
		return due_ns;

	int64_t used_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	own.fd = channel_descriptor();
	if (last_ns && own.fd >= 0 && stacks_prepare() && interpreter.is_initialised())
		sample_all(MIN(now_ns - last_ns, WEIGHT_LIMIT_PERIODS * (due_ns - last_ns)));
	used_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - used_ns;

	/* A period that varies cannot fall into step with the job's loop. */
	period_ns = MAX(MAX(period_ns, SHORTEST_PERIOD_NS), used_ns * DUTY_DIVISOR);
	last_ns = now_ns;
	due_ns = now_ns + period_ns / 2 + (int64_t)(hash_mix(now_ns, 0) % period_ns);
	return due_ns;
}
