/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Events. Recording one copies its stream's frontier, so a later record never changes what an
 * earlier wait depended on.
 */
#include <stdatomic.h>
#include <stdlib.h>

#include "driver.h"

struct CUevent_st {
	uint32_t id;
	uint32_t device;
	unsigned int flags;
	uint64_t sync_id; /* numbers its latest record; 0 before the first */
	struct point point;
	CUgraph capture; /* set when that record was captured; point.id is then a node */
};

CUresult cuEventCreate(CUevent *phEvent, unsigned int Flags)
{
	static _Atomic uint32_t last_id;

	DRIVER_CALL(SIM_QUERY, cuEventCreate, phEvent, Flags);
	if (!sim_current_context())
		DRIVER_RETURN(CUDA_ERROR_INVALID_CONTEXT);

	CUevent event = sim_alloc(sizeof(*event));
	event->id = ++last_id;
	event->device = sim_current_context()->device;
	event->flags = Flags;
	*phEvent = event;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuEventDestroy_v2(CUevent hEvent)
{
	DRIVER_CALL(SIM_QUERY, cuEventDestroy_v2, hEvent);
	free(hEvent);
	DRIVER_RETURN(CUDA_SUCCESS);
}

static struct CUevent_st snapshot(CUevent event)
{
	driver_lock();
	struct CUevent_st copy = *event;
	driver_unlock();
	return copy;
}

static struct sim_sync describe(const struct CUevent_st *event, CUstream stream,
				CUpti_ActivitySynchronizationType type)
{
	return (struct sim_sync){
		.type = type,
		.device = stream ? stream->context->device : event->device,
		.stream_id = stream ? stream->id : SIM_NO_ID,
		.event_id = event->id,
		.event_sync_id = event->sync_id,
		.event_ns = event->point.end_ns,
	};
}

static CUresult record(const struct sim_call *call, CUevent event, CUstream handle)
{
	static uint64_t last_sync_id;

	CUstream stream = stream_resolve(handle);
	if (!stream)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!event)
		return CUDA_ERROR_INVALID_HANDLE;

	driver_lock();
	event->sync_id = ++last_sync_id;
	event->capture = stream->capture;
	if (stream->capture) {
		event->point = (struct point){.id = stream->capture_tail};
		driver_unlock();
		return CUDA_SUCCESS;
	}
	stream->tail = stream_frontier(stream, call->start_ns);
	event->point = stream->tail;
	event->point.end_ns = max_u64(event->point.end_ns, call->start_ns);
	struct sim_sync sync = describe(event, stream, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_UNKNOWN);
	driver_unlock();

	sim_spin_until(call->start_ns + EVENT_CALL_NS);

	const struct sim_tracer *watcher = tracer();
	if (watcher)
		watcher->event(call, &sync);
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
	DRIVER_CALL(SIM_WORK, cuEventRecord, hEvent, hStream);
	DRIVER_RETURN(record(&call, hEvent, hStream));
}

CUresult cuEventRecordWithFlags(CUevent hEvent, CUstream hStream, unsigned int flags)
{
	DRIVER_CALL(SIM_WORK, cuEventRecordWithFlags, hEvent, hStream, flags);
	DRIVER_RETURN(record(&call, hEvent, hStream));
}

static CUresult wait_or_query(const struct sim_call *call, CUevent handle, bool wait)
{
	if (!handle)
		return CUDA_ERROR_INVALID_HANDLE;

	struct CUevent_st event = snapshot(handle);
	if (event.capture)
		return CUDA_ERROR_CAPTURED_EVENT;
	if (wait)
		sync_wait(call, event.point, IDLE_STREAM_SYNC_NS,
			  event.flags & CU_EVENT_BLOCKING_SYNC);

	struct sim_sync sync =
		describe(&event, NULL, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE);
	sync.result = event.point.end_ns <= sim_now_ns() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
	sync_report(call, &sync);
	return sync.result;
}

CUresult cuEventSynchronize(CUevent hEvent)
{
	DRIVER_CALL(SIM_WORK, cuEventSynchronize, hEvent);
	DRIVER_RETURN(wait_or_query(&call, hEvent, true));
}

CUresult cuEventQuery(CUevent hEvent)
{
	DRIVER_CALL(SIM_WORK, cuEventQuery, hEvent);
	DRIVER_RETURN(wait_or_query(&call, hEvent, false));
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned int Flags)
{
	DRIVER_CALL(SIM_WORK, cuStreamWaitEvent, hStream, hEvent, Flags);
	CUstream stream = stream_resolve(hStream);
	if (!stream)
		DRIVER_RETURN(CUDA_ERROR_INVALID_CONTEXT);
	if (!hEvent)
		DRIVER_RETURN(CUDA_ERROR_INVALID_HANDLE);

	driver_lock();
	struct CUevent_st event = *hEvent;
	if (event.capture)
		capture_join(stream, event.capture, event.point.id);
	else if (!stream->capture)
		stream->tail = point_join(stream->tail, event.point, call.start_ns);
	driver_unlock();

	sim_spin_until(call.start_ns + EVENT_CALL_NS);
	if (!event.capture) {
		struct sim_sync sync = describe(
			&event, stream, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT);
		sync_report(&call, &sync);
	}
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuEventElapsedTime_v2(float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
	DRIVER_CALL(SIM_QUERY, cuEventElapsedTime_v2, pMilliseconds, hStart, hEnd);
	if (!hStart || !hEnd)
		DRIVER_RETURN(CUDA_ERROR_INVALID_HANDLE);

	struct CUevent_st start = snapshot(hStart);
	struct CUevent_st end = snapshot(hEnd);
	if (!start.sync_id || !end.sync_id || (start.flags | end.flags) & CU_EVENT_DISABLE_TIMING)
		DRIVER_RETURN(CUDA_ERROR_INVALID_HANDLE);
	if (max_u64(start.point.end_ns, end.point.end_ns) > sim_now_ns())
		DRIVER_RETURN(CUDA_ERROR_NOT_READY);

	*pMilliseconds = (float)((double)(int64_t)(end.point.end_ns - start.point.end_ns) / 1e6);
	DRIVER_RETURN(CUDA_SUCCESS);
}

#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd)
	__attribute__((alias("cuEventElapsedTime_v2")));
