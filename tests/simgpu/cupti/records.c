/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Turns what the driver reports into NVIDIA's activity records, in the versions that this flavour's
 * real library writes. A call that began before CUPTI attached has no correlation id, and its work
 * gives no record.
 */
#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

#include "internal.h"

#define TIMED(type, device)                                                                        \
	{                                                                                          \
		sizeof(type), offsetof(type, start), offsetof(type, end), device                   \
	}

static const struct record_layout layouts[CUPTI_ACTIVITY_KIND_COUNT] = {
	[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL] = TIMED(KERNEL_RECORD, true),
	[CUPTI_ACTIVITY_KIND_MEMCPY] = TIMED(CUpti_ActivityMemcpy6, true),
	[CUPTI_ACTIVITY_KIND_MEMCPY2] = TIMED(CUpti_ActivityMemcpyPtoP4, true),
	[CUPTI_ACTIVITY_KIND_MEMSET] = TIMED(CUpti_ActivityMemset4, true),
	[CUPTI_ACTIVITY_KIND_GRAPH_TRACE] = TIMED(CUpti_ActivityGraphTrace2, true),
	[CUPTI_ACTIVITY_KIND_SYNCHRONIZATION] = TIMED(CUpti_ActivitySynchronization2, false),
	[CUPTI_ACTIVITY_KIND_OVERHEAD] = TIMED(CUpti_ActivityOverhead3, false),
	[CUPTI_ACTIVITY_KIND_RUNTIME] = TIMED(CUpti_ActivityAPI, false),
	[CUPTI_ACTIVITY_KIND_DRIVER] = TIMED(CUpti_ActivityAPI, false),
	[CUPTI_ACTIVITY_KIND_CUDA_EVENT] = {sizeof(CUpti_ActivityCudaEvent2), 0,
					    offsetof(CUpti_ActivityCudaEvent2, deviceTimestamp),
					    true},
	[CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION] = {sizeof(CUpti_ActivityExternalCorrelation)},
	[CUPTI_ACTIVITY_KIND_DEVICE] = {sizeof(CUpti_ActivityDevice5)},
	[CUPTI_ACTIVITY_KIND_CONTEXT] = {sizeof(CUpti_ActivityContext3)},
	[CUPTI_ACTIVITY_KIND_STREAM] = {sizeof(CUpti_ActivityStream)},
};

const struct record_layout *record_layout(CUpti_ActivityKind kind)
{
	return kind < ARRAY_SIZE(layouts) && layouts[kind].size_bytes ? &layouts[kind] : NULL;
}

static bool add(const void *record)
{
	return kind_enabled(*(const CUpti_ActivityKind *)record) && buffers_add(record);
}

void record_api(const struct sim_call *call, int result)
{
	buffers_add(&(CUpti_ActivityAPI){
		.kind = call->domain == CUPTI_CB_DOMAIN_DRIVER_API ? CUPTI_ACTIVITY_KIND_DRIVER
								   : CUPTI_ACTIVITY_KIND_RUNTIME,
		.cbid = call->cbid,
		.start = call->traced_ns,
		.end = sim_now_ns(),
		.processId = (uint32_t)getpid(),
		.threadId = record_thread_id(),
		.correlationId = call->correlation,
		.returnValue = (uint32_t)result,
	});
}

void record_external_ids(const struct sim_call *call)
{
	if (!kind_enabled(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION))
		return;

	for (int kind = 0; kind < CUPTI_EXTERNAL_CORRELATION_KIND_SIZE; kind++) {
		uint64_t id = 0;

		if (external_id((CUpti_ExternalCorrelationKind)kind, &id))
			add(&(CUpti_ActivityExternalCorrelation){
				.kind = CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION,
				.externalKind = (CUpti_ExternalCorrelationKind)kind,
				.externalId = id,
				.correlationId = call->correlation,
			});
	}
}

/* The fields that every record of device work has. */
#define PLACE(call, op)                                                                            \
	.start = (op)->start_ns, .end = (op)->end_ns, .deviceId = (op)->device,                    \
	.contextId = sim_context_id((op)->device), .streamId = (op)->stream_id,                    \
	.correlationId = (call)->correlation, .graphId = (op)->graph_id

static uint64_t node_id(const struct sim_op *op)
{
	return (uint64_t)op->graph_id << 32 | op->graph_node;
}

static void record_kernel(const struct sim_call *call, const struct sim_op *op)
{
	static _Atomic int64_t last_grid_id;
	KERNEL_RECORD record = {
		.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
		PLACE(call, op),
		.graphNodeId = node_id(op),
		.name = op->name,
		.gridId = ++last_grid_id,
		.gridX = (int32_t)op->grid[0],
		.gridY = (int32_t)op->grid[1],
		.gridZ = (int32_t)op->grid[2],
		.blockX = (int32_t)op->block[0],
		.blockY = (int32_t)op->block[1],
		.blockZ = (int32_t)op->block[2],
		.dynamicSharedMemory = (int32_t)op->shared_bytes,
		.registersPerThread = SIM_REGISTERS_PER_THREAD,
	};

	if (kind_enabled(record.kind) && clock_corrupts_kernel())
		record.start = record.end + op->duration_ns + 1;
	add(&record);
}

#define COPY(op)                                                                                   \
	.copyKind = (uint8_t)(op)->copy_kind, .srcKind = (uint8_t)(op)->source_kind,               \
	.dstKind = (uint8_t)(op)->target_kind, .bytes = (op)->size_bytes,                          \
	.flags = (op)->asynchronous ? CUPTI_ACTIVITY_FLAG_MEMCPY_ASYNC : 0,                        \
	.graphNodeId = node_id(op)

static void record_copy(const struct sim_call *call, const struct sim_op *op)
{
	if (op->copy_kind == CUPTI_ACTIVITY_MEMCPY_KIND_PTOP) {
		add(&(CUpti_ActivityMemcpyPtoP4){
			.kind = CUPTI_ACTIVITY_KIND_MEMCPY2,
			PLACE(call, op),
			COPY(op),
			.srcDeviceId = op->source_device,
			.srcContextId = sim_context_id(op->source_device),
			.dstDeviceId = op->target_device,
			.dstContextId = sim_context_id(op->target_device),
		});
		return;
	}

	/* When the two ids are one, a client cannot count on finding it in both fields. */
	bool distinct = call->outer && call->outer->correlation != call->correlation;
	add(&(CUpti_ActivityMemcpy6){
		.kind = CUPTI_ACTIVITY_KIND_MEMCPY,
		PLACE(call, op),
		COPY(op),
		.runtimeCorrelationId = distinct ? call->outer->correlation : 0,
		.copyCount = 1,
	});
}

void record_operation(const struct sim_call *call, const struct sim_op *op)
{
	if (!call->correlation)
		return;

	if (op->kind == SIM_GRAPH) {
		add(&(CUpti_ActivityGraphTrace2){
			.kind = CUPTI_ACTIVITY_KIND_GRAPH_TRACE,
			PLACE(call, op),
			.endDeviceId = op->device,
			.endContextId = sim_context_id(op->device),
		});
	} else if (op->graph_id && kind_enabled(CUPTI_ACTIVITY_KIND_GRAPH_TRACE)) {
		return;
	} else if (op->kind == SIM_KERNEL) {
		record_kernel(call, op);
	} else if (op->kind == SIM_COPY) {
		record_copy(call, op);
	} else {
		add(&(CUpti_ActivityMemset4){
			.kind = CUPTI_ACTIVITY_KIND_MEMSET,
			PLACE(call, op),
			.graphNodeId = node_id(op),
			.value = op->value,
			.bytes = op->size_bytes,
			.flags = op->asynchronous ? CUPTI_ACTIVITY_FLAG_MEMSET_ASYNC : 0,
			.memoryKind = (uint16_t)op->target_kind,
		});
	}
}

void record_sync(const struct sim_call *call, const struct sim_sync *sync)
{
	if (!call->correlation || (sync->result != CUDA_SUCCESS && !records_failed_queries()))
		return;

	add(&(CUpti_ActivitySynchronization2){
		.kind = CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
		.type = sync->type,
		.start = call->start_ns,
		.end = sim_now_ns(),
		.correlationId = call->correlation,
		.contextId = sim_context_id(sync->device),
		.streamId = sync->stream_id,
		.cudaEventId = sync->event_id,
		.cudaEventSyncId = sync->event_sync_id,
		.returnValue = sync->result,
	});
}

void record_event(const struct sim_call *call, const struct sim_sync *event)
{
	bool implied = sim_settings()->event_records_implied &&
		       kind_enabled(CUPTI_ACTIVITY_KIND_SYNCHRONIZATION);

	if (!call->correlation || !(implied || kind_enabled(CUPTI_ACTIVITY_KIND_CUDA_EVENT)))
		return;

	buffers_add(&(CUpti_ActivityCudaEvent2){
		.kind = CUPTI_ACTIVITY_KIND_CUDA_EVENT,
		.correlationId = call->correlation,
		.contextId = sim_context_id(event->device),
		.streamId = event->stream_id,
		.eventId = event->event_id,
		.deviceId = event->device,
		.deviceTimestamp = records_event_times() ? event->event_ns : 0,
		.cudaEventSyncId = event->event_sync_id,
	});
}

void record_overhead(const struct sim_call *call, CUpti_ActivityOverheadKind kind,
		     uint64_t start_ns, uint64_t end_ns)
{
	if (!call->correlation || !kind_enabled(CUPTI_ACTIVITY_KIND_OVERHEAD))
		return;

	CUpti_ActivityOverheadCommandBufferFullData *data = NULL;
	if (kind == CUPTI_ACTIVITY_OVERHEAD_COMMAND_BUFFER_FULL) {
		data = sim_alloc(sizeof(*data));
		data->commandBufferLength = (uint32_t)sim_settings()->queue_depth;
	}

	CUpti_ActivityOverhead3 record = {
		.kind = CUPTI_ACTIVITY_KIND_OVERHEAD,
		.overheadKind = kind,
		.objectKind = CUPTI_ACTIVITY_OBJECT_THREAD,
		.objectId.pt = {(uint32_t)getpid(), record_thread_id()},
		.start = start_ns,
		.end = end_ns,
		.correlationId = call->correlation,
		.overheadData = data, /* the client's to free */
	};
	if (!add(&record))
		free(data);
}

void record_device(int device)
{
#define ATTRIBUTE(name) (uint32_t) sim_device_attribute(CU_DEVICE_ATTRIBUTE_##name, device)
	add(&(CUpti_ActivityDevice5){
		.kind = CUPTI_ACTIVITY_KIND_DEVICE,
		.id = (uint32_t)device,
		.name = SIM_DEVICE_NAME,
		.uuid = sim_device_uuid(device),
		.isCudaVisible = 1,
		.globalMemorySize = (uint64_t)sim_settings()->memory_mib << 20,
		.numThreadsPerWarp = ATTRIBUTE(WARP_SIZE),
		.numMultiprocessors = ATTRIBUTE(MULTIPROCESSOR_COUNT),
		.computeCapabilityMajor = ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR),
		.computeCapabilityMinor = ATTRIBUTE(COMPUTE_CAPABILITY_MINOR),
	});
#undef ATTRIBUTE
}

void record_context(int device)
{
	add(&(CUpti_ActivityContext3){
		.kind = CUPTI_ACTIVITY_KIND_CONTEXT,
		.contextId = sim_context_id((uint32_t)device),
		.deviceId = (uint32_t)device,
		.computeApiKind = CUPTI_ACTIVITY_COMPUTE_API_CUDA,
		.nullStreamId = (uint16_t)sim_stream_info(sim_active_context(device), NULL).id,
	});
}

void record_stream(const struct sim_stream_info *stream)
{
	add(&(CUpti_ActivityStream){
		.kind = CUPTI_ACTIVITY_KIND_STREAM,
		.contextId = sim_context_id(stream->device),
		.streamId = stream->id,
		.priority = (uint32_t)stream->priority,
		.flag = stream->flag,
	});
}
