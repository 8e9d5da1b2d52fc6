/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/agent/activity.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/agent/channel.h"
#include "daemon/agent/libraries.h"
#include "daemon/agent/x86_64.h"
#include "daemon/base/clock.h"
#include "daemon/base/macros.h"
#include "daemon/model/event.h"

/*
 * One unfinished kernel withholds its whole buffer, so buffers are small: about 150 kernels. Only
 * the first few stay resident. The rest are address space, for a deep queue of graph replays.
 */
#define BUFFER_BYTES (32 << 10)
#define RESIDENT_BUFFERS 128
#define BUFFERS 4096
#define NAME_LIMIT_BYTES 16384
#define DEVICE_LIMIT 256
#define CLOCK_READINGS 5

struct activity_status activity;

static uint8_t *pool;
static _Atomic uint64_t lent[BUFFERS / 64];

static const struct {
	uint32_t kind;
	bool needed;
	bool kineto_uses;
} kinds[] = {
	{KIND_KERNEL, true, true},    {KIND_COPY, true, true},	 {KIND_MEMSET, true, true},
	{KIND_OVERHEAD, false, true}, {KIND_PEER, false, false}, {KIND_SYNC, false, false},
	{KIND_EVENT, false, false},
};

static uint8_t *take_buffer(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(lent); i++) {
		for (uint64_t bits = lent[i]; ~bits;) {
			int bit = __builtin_ctzll(~bits);

			if (atomic_compare_exchange_weak(&lent[i], &bits,
							 bits | UINT64_C(1) << bit)) {
				activity.buffers_lent++;
				return pool + (i * 64 + bit) * BUFFER_BYTES;
			}
		}
	}
	/* A refusal can crash CUPTI before 12.9. This one is never freed. */
	return cupti.version < CUPTI_12_9 ? calloc(1, BUFFER_BYTES) : NULL;
}

/* One that another profiler lent is left alone: only it knows how to free that. */
static void return_buffer(uint8_t *buffer)
{
	size_t index = ((uintptr_t)buffer - (uintptr_t)pool) / BUFFER_BYTES;

	if (index >= BUFFERS)
		return;
	if (index >= RESIDENT_BUFFERS)
		madvise(buffer, BUFFER_BYTES, MADV_DONTNEED);
	lent[index / 64] &= ~(UINT64_C(1) << index % 64);
	activity.buffers_lent--;
}

static void on_request(uint8_t **ret_buffer, size_t *ret_size_bytes, size_t *ret_record_limit)
{
	*ret_buffer = take_buffer();
	*ret_size_bytes = *ret_buffer ? BUFFER_BYTES : 0;
	*ret_record_limit = 0;
	activity.last_buffer_ns = monotonic_ns();
}

/* NCCL's sends and receives share one kernel. NVSHMEM and DeepEP signal from their own. */
static void note_communication(const char *name)
{
	bool is_nccl = strstr(name, "nccl");

	if (is_nccl)
		activity.collectives = true;
	if ((is_nccl && strstr(name, "SendRecv")) || strstr(name, "nvshmem") ||
	    strstr(name, "deep_ep"))
		activity.exchanges = true;
}

/* By its text, since the address may serve another kernel once a module is unloaded. */
static uint64_t name_key(const char *name)
{
	if (!name)
		return 0;

	size_t size_bytes = strnlen(name, NAME_LIMIT_BYTES);
	uint64_t key = hash_bytes(channel_salt, name, size_bytes) | 1;

	if (channel_knows(key))
		return key;
	note_communication(name);

	struct reservation reservation =
		channel_reserve(RECORD_NAME, sizeof(struct record_name) + size_bytes);
	struct record_name *record = reservation.body;
	if (!record)
		return 0;

	record->key = key;
	memcpy(record->text, name, size_bytes);
	channel_commit(reservation);
	channel_remember(key);
	return key;
}

static void write_operation(const struct record_operation *operation)
{
	if (activity.context != operation->context) {
		if (activity.context)
			activity.several_contexts = true;
		activity.context = operation->context;
	}
	if (!operation->end)
		activity.unfinished = true;
	channel_write(RECORD_OPERATION, operation, sizeof(*operation));
}

/* The fields that every record of device work has. */
#define OPERATION(record, ...)                                                                     \
	(struct record_operation)                                                                  \
	{                                                                                          \
		.start = (record)->start, .end = (record)->end, .device = (record)->deviceId,      \
		.context = (record)->contextId, .stream = (record)->streamId,                      \
		.correlation = (record)->correlationId, __VA_ARGS__                                \
	}

static void read_kernel(const struct cupti_kernel *kernel)
{
	write_operation(
		&OPERATION(kernel, .type = OPERATION_KERNEL, .name = name_key(kernel->name)));
}

static void read_copy(const struct cupti_copy *copy)
{
	struct record_operation operation =
		OPERATION(copy, .type = OPERATION_DEVICE_COPY, .bytes = copy->bytes);

	if (copy->copyKind == COPY_HOST_TO_HOST)
		return;
	if (copy->copyKind == COPY_HOST_TO_DEVICE || copy->copyKind == COPY_HOST_TO_ARRAY)
		operation.type = OPERATION_UPLOAD;
	if (copy->copyKind == COPY_DEVICE_TO_HOST || copy->copyKind == COPY_ARRAY_TO_HOST)
		operation.type = OPERATION_DOWNLOAD;
	if (copy->srcKind == MEMORY_PAGEABLE || copy->dstKind == MEMORY_PAGEABLE)
		operation.flags = FLAG_PAGEABLE;
	if (copy->runtimeCorrelationId != copy->correlationId)
		operation.alias = copy->runtimeCorrelationId;
	write_operation(&operation);
}

static void read_peer(const struct cupti_peer *copy)
{
	write_operation(&OPERATION(copy, .type = OPERATION_DEVICE_COPY, .bytes = copy->bytes));
}

static void read_memset(const struct cupti_memset *set)
{
	write_operation(&OPERATION(set, .type = OPERATION_MEMSET, .bytes = set->bytes));
}

static void read_sync(const struct cupti_sync *sync)
{
	struct record_link link = {sync->start + (sync->end - sync->start) / 2, sync->correlationId,
				   sync->contextId, sync->streamId, sync->cudaEventId};

	channel_write(RECORD_LINK, &link, sizeof(link));
}

static void read_event(const struct cupti_event *event)
{
	struct record_link link = {0, event->correlationId, event->contextId, event->streamId,
				   event->eventId};

	channel_write(RECORD_LINK, &link, sizeof(link));
}

static enum overhead_type overhead_type_of(uint32_t kind)
{
	switch (kind) {
	case COST_QUEUE_FULL:
		return OVERHEAD_QUEUE_FULL;
	case COST_COMPILER:
	case COST_MODULE:
	case COST_FUNCTION:
		return OVERHEAD_MODULE_LOAD;
	case COST_FLUSH:
	case COST_INSTRUMENT:
	case COST_RESOURCE:
	case COST_BUFFER:
		return OVERHEAD_PROFILER;
	default:
		return OVERHEAD_OTHER;
	}
}

static void read_overhead(const struct cupti_overhead *cost)
{
	struct record_overhead overhead = {
		.start = cost->start,
		.end = cost->end,
		.thread = cost->objectKind == OBJECT_THREAD ? cost->objectId[1] : 0,
		.type = overhead_type_of(cost->overheadKind),
	};

	if (cupti.version >= CUPTI_12_4) {
		overhead.correlation = cost->correlationId;
		if (cost->overheadKind == COST_QUEUE_FULL)
			free(cost->overheadData);
	}
	channel_write(RECORD_OVERHEAD, &overhead, sizeof(overhead));
}

static void read_record(uint32_t kind, const void *record)
{
	switch (kind) {
	case KIND_KERNEL:
		return read_kernel(record);
	case KIND_COPY:
		return read_copy(record);
	case KIND_PEER:
		return read_peer(record);
	case KIND_MEMSET:
		return read_memset(record);
	case KIND_SYNC:
		return read_sync(record);
	case KIND_EVENT:
		return read_event(record);
	case KIND_OVERHEAD:
		return read_overhead(record);
	case KIND_DRIVER:
	case KIND_RUNTIME:
		activity.foreign_records = true;
		return;
	default:
		return;
	}
}

static void count_dropped(void *context, uint32_t stream)
{
	size_t dropped = 0;

	if (cupti.cuptiActivityGetNumDroppedRecords(context, stream, &dropped) == 0 && dropped)
		channel_count(LOST_BY_CUPTI, dropped);
}

static void on_completion(void *context, uint32_t stream, uint8_t *buffer, UNUSED size_t size_bytes,
			  size_t valid_bytes)
{
	uint32_t *record = NULL;
	int saved_errno = errno;
	int result = RESULT_END;

	if (!channel)
		return;
	while (valid_bytes &&
	       (result = cupti.cuptiActivityGetNextRecord(buffer, valid_bytes, &record)) == 0)
		read_record(*record, record);
	if (result != RESULT_END)
		channel_count(LOST_BY_CUPTI, 1);
	count_dropped(context, stream);
	return_buffer(buffer);
	activity.last_buffer_ns = monotonic_ns();
	errno = saved_errno;
}

/*
 * In 12.8 and 12.9, either kind has the device take a timestamp at every cudaEventRecord(), which
 * can make streams wait for each other. The calls' own handles tell nearly as much.
 */
static bool disturbs_streams(uint32_t kind)
{
	return (kind == KIND_SYNC || kind == KIND_EVENT) && cupti.version >= CUPTI_12_8 &&
	       cupti.version < CUPTI_13_0;
}

int activity_start(void)
{
	if (!pool) {
		void *memory = mmap(NULL, (size_t)BUFFERS * BUFFER_BYTES, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		if (memory == MAP_FAILED)
			return RESULT_NO_MEMORY;
		madvise(memory, (size_t)BUFFERS * BUFFER_BYTES, MADV_NOHUGEPAGE);
		pool = memory;
	}

	int result = cupti.cuptiActivityRegisterCallbacks(on_request, on_completion);

	activity.foreign_records = false;
	activity.context = 0;
	activity.last_buffer_ns = monotonic_ns();
	/* From 13.0, a job that polls an event would otherwise pay for a record each time. */
	if (!result && cupti.cuptiActivityEnableAllSyncRecords)
		cupti.cuptiActivityEnableAllSyncRecords(0);
	for (size_t i = 0; !result && i < ARRAY_SIZE(kinds); i++) {
		if (disturbs_streams(kinds[i].kind))
			continue;

		int enabled = cupti.cuptiActivityEnable(kinds[i].kind);

		if (kinds[i].needed)
			result = enabled;
	}
	return result;
}

void activity_stop(bool shared)
{
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if ((!shared || !kinds[i].kineto_uses) && !disturbs_streams(kinds[i].kind))
			cupti.cuptiActivityDisable(kinds[i].kind);
}

void activity_flush(bool forced)
{
	activity_calibrate();
	cupti.cuptiActivityFlushAll(forced ? FLUSH_FORCED : 0);
	count_dropped(NULL, 0);
}

/* Any one reading may have been preempted, so the quickest of several is taken. */
void activity_calibrate(void)
{
	struct record_clock best = {0};
	int64_t best_width_ns = INT64_MAX;

	for (int i = 0; i < CLOCK_READINGS; i++) {
		uint64_t ticks = 0;
		int64_t before_ns = monotonic_ns();
		int result = cupti.cuptiGetTimestamp(&ticks);
		int64_t width_ns = monotonic_ns() - before_ns;

		if (result == 0 && width_ns < best_width_ns) {
			best_width_ns = width_ns;
			best = (struct record_clock){before_ns + width_ns / 2, ticks};
		}
	}

	struct reservation reservation =
		best.ticks ? channel_reserve(RECORD_CLOCK, sizeof(best)) : (struct reservation){0};
	if (reservation.body) {
		*(struct record_clock *)reservation.body = best;
		channel_commit(reservation);
	}
}

bool activity_clock_replaced(void)
{
	/* The counters of two cores may differ a little. */
	const uint64_t slack = 1000000;
	uint64_t ticks = 0;
	uint64_t before = processor_ticks();

	return cupti.cuptiGetTimestamp(&ticks) == 0 && ticks + slack >= before &&
	       ticks <= processor_ticks() + slack;
}

bool activity_describe_devices(void)
{
	int count = 0;

	if (!libraries_find_driver() || driver.cuDeviceGetCount(&count) != 0)
		return false;
	for (int index = 0; index < MIN(count, DEVICE_LIMIT); index++) {
		struct record_device record = {.index = index};
		int device = 0;

		if (driver.cuDeviceGet(&device, index) != 0)
			continue;
		driver.cuDeviceGetName(record.name, sizeof(record.name) - 1, device);
		driver.cuDeviceGetUuid(record.uuid, device);
		channel_write(RECORD_DEVICE, &record, sizeof(record));
	}
	return true;
}
