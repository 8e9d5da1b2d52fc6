/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Activity buffers. A record takes its place when its work is submitted, and the buffer is withheld
 * until all of that work has ended. Records wait in a private copy, and reach the client's memory
 * only on delivery: host records in order, then device records shuffled.
 */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "internal.h"

#define PER_THREAD_BUFFERS (CUPTI_API_VERSION >= 130000)

enum {
	RECORD_ALIGNMENT = 8,
	DEFAULT_PERIOD_MS = 100,
};

enum buffer_state {
	BUFFER_OPEN,
	BUFFER_SEALED, /* a flush found it incomplete; only another flush delivers it */
	BUFFER_FULL,
};

struct buffer {
	struct buffer *next;
	enum buffer_state state;
	pthread_t owner; /* zero when all threads share it */
	uint8_t *client;
	size_t capacity_bytes;
	size_t max_records;
	uint8_t *records;
	size_t used_bytes;
	size_t record_count;
	uint64_t complete_ns;
};

/* @delivery is held while buffers go back, so a flush returns after the worker's too. */
static pthread_mutex_t delivery = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
static struct buffer *buffers; /* newest first, which is also the order of delivery */
static CUpti_BuffersCallbackRequestFunc request;
static _Atomic(CUpti_BuffersCallbackCompleteFunc) complete;
static _Atomic bool per_thread = PER_THREAD_BUFFERS;
static _Atomic uint32_t period_ms;
static _Atomic size_t dropped_count;

static const struct record_layout *layout_of(const void *record)
{
	return record_layout(*(const CUpti_ActivityKind *)record);
}

static uint64_t time_at(const void *record, size_t offset)
{
	uint64_t time = 0;

	if (offset)
		memcpy(&time, (const uint8_t *)record + offset, sizeof(time));
	return time;
}

static bool is_nth(uint64_t *counter, int64_t every)
{
	return every && ++*counter % (uint64_t)every == 0;
}

static struct buffer *request_buffer(pthread_t owner)
{
	struct buffer wanted = {.next = buffers, .owner = owner};
	enum callback_site site = current_site;

	current_site = IN_BUFFER_REQUEST;
	request(&wanted.client, &wanted.capacity_bytes, &wanted.max_records);
	current_site = site;

	if (!wanted.client || !wanted.capacity_bytes) {
		if (sim_settings()->decline_crashes)
			sim_abort(
				"a buffer request was declined, which can crash CUPTI before 12.9");
		return NULL;
	}
	if ((uintptr_t)wanted.client % RECORD_ALIGNMENT)
		sim_abort("an activity buffer is not aligned to %d bytes", RECORD_ALIGNMENT);
	for (const struct buffer *held = buffers; held; held = held->next)
		if (held->client == wanted.client)
			sim_abort("an activity buffer was handed over before it had been returned");

	wanted.records = sim_alloc(wanted.capacity_bytes);
	buffers = memcpy(sim_alloc(sizeof(wanted)), &wanted, sizeof(wanted));
	return buffers;
}

static bool has_room(const struct buffer *buffer, size_t size_bytes)
{
	return buffer->used_bytes + size_bytes <= buffer->capacity_bytes &&
	       (!buffer->max_records || buffer->record_count < buffer->max_records);
}

static struct buffer *buffer_with_room(size_t size_bytes)
{
	pthread_t owner = per_thread ? pthread_self() : 0;
	struct buffer *buffer = buffers;

	while (buffer && (buffer->state != BUFFER_OPEN || buffer->owner != owner))
		buffer = buffer->next;
	if (buffer && has_room(buffer, size_bytes))
		return buffer;
	if (buffer) {
		buffer->state = BUFFER_FULL;
		pthread_cond_signal(&filled);
	}

	buffer = request ? request_buffer(owner) : NULL;
	return buffer && has_room(buffer, size_bytes) ? buffer : NULL;
}

bool buffers_add(const void *record)
{
	static uint64_t device_records;
	const struct sim_settings *settings = sim_settings();
	const struct record_layout *layout = layout_of(record);

	if (settings->record_cost_ns)
		sim_spin_until(sim_now_ns() + (uint64_t)settings->record_cost_ns);

	pthread_mutex_lock(&lock);
	bool lost = layout->on_device && is_nth(&device_records, settings->drop_every);
	struct buffer *buffer = lost ? NULL : buffer_with_room(layout->size_bytes);
	if (buffer) {
		memcpy(buffer->records + buffer->used_bytes, record, layout->size_bytes);
		buffer->used_bytes += layout->size_bytes;
		buffer->record_count++;
		buffer->complete_ns =
			max_u64(buffer->complete_ns, time_at(record, layout->end_offset));
	} else {
		dropped_count++;
	}
	pthread_mutex_unlock(&lock);
	return buffer;
}

/* Copies @record to the client, on its clock. What has not happened by @now_ns reads as zero. */
static size_t write_record(uint8_t *to, const uint8_t *record, const struct clock_map *map,
			   uint64_t now_ns)
{
	static uint64_t device_records;
	const struct sim_settings *settings = sim_settings();
	const struct record_layout *layout = layout_of(record);
	const size_t offsets[] = {layout->start_offset, layout->end_offset};
	bool untimed = layout->on_device && is_nth(&device_records, settings->untimed_every);
	uint64_t skew_ns = layout->on_device ? (uint64_t)settings->device_skew_ns : 0;

	memcpy(to, record, layout->size_bytes);
	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
		uint64_t time = time_at(record, offsets[i]);

		if (!time)
			continue;
		time = untimed || time > now_ns ? 0 : clock_convert(map, time + skew_ns);
		memcpy(to + offsets[i], &time, sizeof(time));
	}
	return layout->size_bytes;
}

static void deliver(struct buffer *buffer, uint64_t now_ns)
{
	static unsigned int seed;
	struct clock_map map = clock_map_now();
	size_t *shuffled = sim_alloc(buffer->record_count * sizeof(*shuffled));
	size_t count = 0;
	uint8_t *to = buffer->client;

	for (size_t at = 0; at < buffer->used_bytes;) {
		const struct record_layout *layout = layout_of(buffer->records + at);

		if (layout->on_device) {
			size_t place = (size_t)rand_r(&seed) % (count + 1);

			shuffled[count++] = shuffled[place];
			shuffled[place] = at;
		} else {
			to += write_record(to, buffer->records + at, &map, now_ns);
		}
		at += layout->size_bytes;
	}
	for (size_t i = 0; i < count; i++)
		to += write_record(to, buffer->records + shuffled[i], &map, now_ns);
	free(shuffled);

	/* Whoever registered last gets it, even if somebody else supplied it. */
	CUpti_BuffersCallbackCompleteFunc callback = complete;
	enum callback_site site = current_site;
	current_site = IN_BUFFER_COMPLETION;
	callback(NULL, 0, buffer->client, buffer->capacity_bytes, buffer->used_bytes);
	current_site = site;

	free(buffer->records);
	free(buffer);
}

enum occasion {
	PERIODIC,
	FLUSH,
	FORCED_FLUSH,
};

static bool is_due(const struct buffer *buffer, enum occasion occasion, uint64_t now_ns)
{
	if (occasion == FORCED_FLUSH)
		return true;
	return buffer->complete_ns <= now_ns && (occasion == FLUSH || buffer->state == BUFFER_FULL);
}

static void deliver_due(enum occasion occasion)
{
	struct buffer *due = NULL;
	struct buffer **last = &due;

	if (current_site == IN_BUFFER_COMPLETION)
		sim_abort("a flush inside a buffer's completion would deadlock");

	pthread_mutex_lock(&delivery);
	pthread_mutex_lock(&lock);
	uint64_t now_ns = sim_now_ns();
	for (struct buffer **link = &buffers; *link;) {
		struct buffer *buffer = *link;

		if (is_due(buffer, occasion, now_ns)) {
			*link = buffer->next;
			buffer->next = NULL;
			*last = buffer;
			last = &buffer->next;
			continue;
		}
		if (occasion == FLUSH && buffer->state == BUFFER_OPEN &&
		    !sim_settings()->flush_starves)
			buffer->state = BUFFER_SEALED;
		link = &buffer->next;
	}
	pthread_mutex_unlock(&lock);

	while (due) {
		struct buffer *next = due->next;

		deliver(due, now_ns);
		due = next;
	}
	pthread_mutex_unlock(&delivery);
}

static bool any_full(void)
{
	for (const struct buffer *buffer = buffers; buffer; buffer = buffer->next)
		if (buffer->state == BUFFER_FULL)
			return true;
	return false;
}

static void *work(void *unused)
{
	pthread_setname_np(pthread_self(), "cupti_worker");
	for (;;) {
		pthread_mutex_lock(&lock);
		while (!any_full())
			pthread_cond_wait(&filled, &lock);
		pthread_mutex_unlock(&lock);

		uint32_t wait_ms = period_ms ? period_ms : DEFAULT_PERIOD_MS;
		nanosleep(&(struct timespec){wait_ms / 1000, wait_ms % 1000 * 1000000L}, NULL);
		deliver_due(PERIODIC);
	}
	return NULL;
}

static void start_worker(void)
{
	pthread_t worker;

	if (pthread_create(&worker, NULL, work, NULL) != 0)
		sim_abort("cannot start CUPTI's worker thread");
	pthread_detach(worker);
}

void buffers_set_per_thread(bool enable)
{
	per_thread = enable;
}

bool buffers_per_thread(void)
{
	return per_thread;
}

void buffers_reset(void)
{
	pthread_mutex_lock(&lock);
	request = NULL;
	pthread_mutex_unlock(&lock);

	deliver_due(FORCED_FLUSH);
	complete = NULL;
	per_thread = PER_THREAD_BUFFERS;
	period_ms = 0;
	dropped_count = 0;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc funcBufferRequested,
					   CUpti_BuffersCallbackCompleteFunc funcBufferCompleted)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	cupti_start(__func__);
	if (!funcBufferRequested || !funcBufferCompleted)
		return CUPTI_ERROR_INVALID_PARAMETER;

	pthread_mutex_lock(&lock);
	request = funcBufferRequested;
	complete = funcBufferCompleted;
	pthread_mutex_unlock(&lock);
	pthread_once(&once, start_worker);
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag)
{
	cupti_start(__func__);
	if (!complete)
		return CUPTI_ERROR_INVALID_OPERATION;
	deliver_due(flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED ? FORCED_FLUSH : FLUSH);
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushPeriod(uint32_t time)
{
	cupti_start(__func__);
	period_ms = time;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t streamId, size_t *dropped)
{
	if (!dropped)
		return CUPTI_ERROR_INVALID_PARAMETER;
	*dropped = atomic_exchange(&dropped_count, 0);
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t validBufferSizeBytes,
				       CUpti_Activity **record)
{
	if (!buffer || !record)
		return CUPTI_ERROR_INVALID_PARAMETER;

	size_t at = 0;
	if (*record) {
		if (!layout_of(*record))
			return CUPTI_ERROR_INVALID_KIND;
		at = (size_t)((uint8_t *)*record - buffer) + layout_of(*record)->size_bytes;
	}
	if (at + sizeof(CUpti_Activity) > validBufferSizeBytes)
		return CUPTI_ERROR_MAX_LIMIT_REACHED;

	const struct record_layout *layout = layout_of(buffer + at);
	if (!layout)
		return CUPTI_ERROR_INVALID_KIND;
	if (at + layout->size_bytes > validBufferSizeBytes)
		return CUPTI_ERROR_MAX_LIMIT_REACHED;
	*record = (CUpti_Activity *)(buffer + at);
	return CUPTI_SUCCESS;
}
