/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Streams, and the calls that wait for a stream or a whole context. A destroyed stream stays in
 * its context's list, because its work may still be pending.
 */
#include <pthread.h>
#include <stdlib.h>

#include "driver.h"

/* CUPTI usually numbers the first device's default stream 7, so a client must not assume 0. */
static uint32_t next_stream_id = 7;

void stream_init_legacy(CUcontext context)
{
	context->legacy.context = context;
	context->legacy.id = next_stream_id;
	next_stream_id += 6;
}

static CUstream stream_create(CUcontext context, unsigned int flags, int priority)
{
	CUstream stream = sim_alloc(sizeof(*stream));

	stream->context = context;
	stream->flags = flags;
	stream->priority = priority;

	driver_lock();
	stream->id = next_stream_id++;
	stream->next = context->legacy.next;
	context->legacy.next = stream;
	driver_unlock();
	return stream;
}

static CUstream resolve_in(CUcontext context, CUstream handle)
{
	static __thread CUstream per_thread[SIM_MAX_DEVICES];

	if ((uintptr_t)handle > (uintptr_t)CU_STREAM_PER_THREAD)
		return handle;
	if (!context)
		return NULL;
	if (handle != CU_STREAM_PER_THREAD)
		return &context->legacy;
	if (!per_thread[context->device])
		per_thread[context->device] = stream_create(context, CU_STREAM_DEFAULT, 0);
	return per_thread[context->device];
}

CUstream stream_resolve(CUstream handle)
{
	return resolve_in(sim_current_context(), handle);
}

static struct sim_stream_info describe(CUstream stream)
{
	struct sim_stream_info info = {stream->context->device, stream->id, stream->priority,
				       CUPTI_ACTIVITY_STREAM_CREATE_FLAG_DEFAULT};

	if (stream == &stream->context->legacy)
		info.flag = CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NULL;
	else if (stream->flags & CU_STREAM_NON_BLOCKING)
		info.flag = CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NON_BLOCKING;
	return info;
}

struct sim_stream_info sim_stream_info(CUcontext context, CUstream handle)
{
	CUstream stream = resolve_in(context ? context : sim_current_context(), handle);

	return stream ? describe(stream) : (struct sim_stream_info){.id = SIM_NO_ID};
}

void sim_each_stream(void (*visit)(const struct sim_stream_info *stream))
{
	for (int device = 0; device < sim_device_count(); device++) {
		CUcontext context = sim_active_context(device);

		for (CUstream stream = context ? &context->legacy : NULL; stream;) {
			struct sim_stream_info info = describe(stream);

			if (!stream->destroyed)
				visit(&info);
			driver_lock();
			stream = stream->next;
			driver_unlock();
		}
	}
}

static CUresult create(CUstream *ret_stream, unsigned int flags, int priority)
{
	CUcontext context = sim_current_context();
	if (!context)
		return CUDA_ERROR_INVALID_CONTEXT;

	*ret_stream = stream_create(context, flags, priority);

	const struct sim_tracer *watcher = tracer();
	if (watcher)
		watcher->resource(CUPTI_CBID_RESOURCE_STREAM_CREATED, context, *ret_stream);
	return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned int Flags)
{
	DRIVER_CALL(SIM_WORK, cuStreamCreate, phStream, Flags);
	DRIVER_RETURN(create(phStream, Flags, 0));
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned int flags, int priority)
{
	DRIVER_CALL(SIM_WORK, cuStreamCreateWithPriority, phStream, flags, priority);
	DRIVER_RETURN(create(phStream, flags, priority));
}

CUresult cuStreamDestroy_v2(CUstream hStream)
{
	DRIVER_CALL(SIM_WORK, cuStreamDestroy_v2, hStream);
	if (!hStream || stream_resolve(hStream) != hStream || hStream->destroyed)
		DRIVER_RETURN(CUDA_ERROR_INVALID_HANDLE);

	const struct sim_tracer *watcher = tracer();
	if (watcher)
		watcher->resource(CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING, hStream->context,
				  hStream);
	hStream->destroyed = true;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuStreamGetFlags(CUstream hStream, unsigned int *flags)
{
	DRIVER_CALL(SIM_QUERY, cuStreamGetFlags, hStream, flags);
	CUstream stream = stream_resolve(hStream);
	if (!stream)
		DRIVER_RETURN(CUDA_ERROR_INVALID_CONTEXT);
	*flags = stream->flags;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuStreamGetPriority(CUstream hStream, int *priority)
{
	DRIVER_CALL(SIM_QUERY, cuStreamGetPriority, hStream, priority);
	CUstream stream = stream_resolve(hStream);
	if (!stream)
		DRIVER_RETURN(CUDA_ERROR_INVALID_CONTEXT);
	*priority = stream->priority;
	DRIVER_RETURN(CUDA_SUCCESS);
}

void sync_wait(const struct sim_call *call, struct point cause, uint64_t idle_ns, bool sleep)
{
	uint64_t release_ns = max_u64(cause.end_ns + SYNC_RETURN_NS, call->start_ns + idle_ns);

	call_blocks(call, BLOCKED_SYNC, cause, 0, release_ns);
	call_wait_until(release_ns, sleep);
}

void sync_report(const struct sim_call *call, const struct sim_sync *sync)
{
	const struct sim_tracer *watcher = tracer();

	if (watcher)
		watcher->sync(call, sync);
}

static CUresult wait_or_query(const struct sim_call *call, CUstream handle, bool wait)
{
	CUstream stream = stream_resolve(handle);
	if (!stream)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (stream->capture)
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;

	/* The legacy stream is not idle until the blocking streams are; the reverse is not so. */
	driver_lock();
	struct point cause = stream == &stream->context->legacy
				     ? stream_frontier(stream, call->start_ns)
				     : stream->tail;
	driver_unlock();

	if (wait)
		sync_wait(call, cause, IDLE_STREAM_SYNC_NS, false);

	struct sim_sync sync = {
		.type = CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE,
		.device = stream->context->device,
		.stream_id = stream->id,
		.event_id = SIM_NO_ID,
		.event_sync_id = SIM_NO_ID,
		.result = cause.end_ns <= sim_now_ns() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY,
	};
	sync_report(call, &sync);
	return sync.result;
}

CUresult cuStreamSynchronize(CUstream hStream)
{
	DRIVER_CALL(SIM_WORK, cuStreamSynchronize, hStream);
	DRIVER_RETURN(wait_or_query(&call, hStream, true));
}

CUresult cuStreamQuery(CUstream hStream)
{
	DRIVER_CALL(SIM_WORK, cuStreamQuery, hStream);
	DRIVER_RETURN(wait_or_query(&call, hStream, false));
}

static CUresult wait_for_context(const struct sim_call *call, CUcontext context)
{
	if (!context)
		return CUDA_ERROR_INVALID_CONTEXT;

	struct sim_sync sync = {
		.type = CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE,
		.device = context->device,
		.stream_id = SIM_NO_ID,
		.event_id = SIM_NO_ID,
		.event_sync_id = SIM_NO_ID,
	};
	sync_wait(call, context_tail(context, call->start_ns), IDLE_DEVICE_SYNC_NS, false);
	sync_report(call, &sync);
	return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
	DRIVER_ENTER(SIM_WORK, cuCtxSynchronize, "cuCtxSynchronize", NULL, NULL);
	DRIVER_RETURN(wait_for_context(&call, sim_current_context()));
}

#if CUDA_VERSION >= 13000
CUresult cuCtxSynchronize_v2(CUcontext ctx)
{
	DRIVER_CALL(SIM_WORK, cuCtxSynchronize_v2, ctx);
	DRIVER_RETURN(wait_for_context(&call, ctx ? ctx : sim_current_context()));
}
#endif

struct host_function {
	CUhostFn function;
	void *data;
	uint64_t due_ns;
};

static void *run_host_function(void *argument)
{
	struct host_function *host = argument;

	call_wait_until(host->due_ns, true);
	host->function(host->data);
	free(host);
	return NULL;
}

/* The function runs when the stream gets there, but later work does not wait for it. */
CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData)
{
	DRIVER_CALL(SIM_WORK, cuLaunchHostFunc, hStream, fn, userData);
	CUstream stream = stream_resolve(hStream);
	if (!stream)
		DRIVER_RETURN(CUDA_ERROR_INVALID_CONTEXT);
	if (stream->capture)
		DRIVER_RETURN(CUDA_ERROR_NOT_SUPPORTED);

	struct host_function *host = sim_alloc(sizeof(*host));
	driver_lock();
	*host = (struct host_function){fn, userData, stream_frontier(stream, UINT64_MAX).end_ns};
	driver_unlock();

	pthread_t thread;
	if (pthread_create(&thread, NULL, run_host_function, host) != 0) {
		free(host);
		DRIVER_RETURN(CUDA_ERROR_OUT_OF_MEMORY);
	}
	pthread_detach(thread);
	DRIVER_RETURN(CUDA_SUCCESS);
}
