/* SPDX-License-Identifier: Apache-2.0 */
/*
 * CUPTI's look-ups: the names of callback ids and results, and the ids of the driver's handles.
 * The build makes the three tables from NVIDIA's headers.
 */
#include "internal.h"

static const char *const driver_names[MAX_CALLBACK_ID] = {
#define NAME(name) [CUPTI_DRIVER_TRACE_CBID_##name] = #name,
#include "driver_names.inc"
#undef NAME
};

static const char *const runtime_names[MAX_CALLBACK_ID] = {
#define NAME(name) [CUPTI_RUNTIME_TRACE_CBID_##name] = #name,
#include "runtime_names.inc"
#undef NAME
};

static const char *const result_names[CUPTI_ERROR_UNKNOWN + 1] = {
#define NAME(name) [name] = #name,
#include "result_names.inc"
#undef NAME
};

bool is_callback_id(CUpti_CallbackDomain domain, CUpti_CallbackId cbid)
{
	static const CUpti_CallbackId sizes[CUPTI_CB_DOMAIN_SIZE] = {
		[CUPTI_CB_DOMAIN_DRIVER_API] = CUPTI_DRIVER_TRACE_CBID_SIZE,
		[CUPTI_CB_DOMAIN_RUNTIME_API] = CUPTI_RUNTIME_TRACE_CBID_SIZE,
		[CUPTI_CB_DOMAIN_RESOURCE] = CUPTI_CBID_RESOURCE_SIZE,
		[CUPTI_CB_DOMAIN_SYNCHRONIZE] = CUPTI_CBID_SYNCHRONIZE_SIZE,
		[CUPTI_CB_DOMAIN_NVTX] = CUPTI_CBID_NVTX_SIZE,
		[CUPTI_CB_DOMAIN_STATE] = CUPTI_CBID_STATE_SIZE,
	};
	_Static_assert(CUPTI_DRIVER_TRACE_CBID_SIZE <= MAX_CALLBACK_ID, "raise MAX_CALLBACK_ID");

	return domain < CUPTI_CB_DOMAIN_SIZE && cbid > 0 && cbid < sizes[domain];
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t cbid, const char **name)
{
	if (!name || !is_callback_id(domain, cbid) || domain > CUPTI_CB_DOMAIN_RUNTIME_API)
		return CUPTI_ERROR_INVALID_PARAMETER;
	*name = (domain == CUPTI_CB_DOMAIN_DRIVER_API ? driver_names : runtime_names)[cbid];
	return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **str)
{
	if (!str || result >= ARRAY_SIZE(result_names) || !result_names[result])
		return CUPTI_ERROR_INVALID_PARAMETER;
	*str = result_names[result];
	return CUPTI_SUCCESS;
}

CUptiResult cuptiGetErrorMessage(CUptiResult result, const char **str)
{
	return cuptiGetResultString(result, str);
}

CUptiResult cuptiGetVersion(uint32_t *version)
{
	if (!version)
		return CUPTI_ERROR_INVALID_PARAMETER;
	*version = CUPTI_API_VERSION;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *deviceId)
{
	if (!context)
		context = sim_current_context();
	if (!context)
		return CUPTI_ERROR_INVALID_CONTEXT;
	*deviceId = (uint32_t)sim_context_device(context);
	return CUPTI_SUCCESS;
}

CUptiResult cuptiGetContextId(CUcontext context, uint32_t *contextId)
{
	if (!context)
		return CUPTI_ERROR_INVALID_CONTEXT;
	*contextId = sim_context_id((uint32_t)sim_context_device(context));
	return CUPTI_SUCCESS;
}

CUptiResult cuptiGetStreamIdEx(CUcontext context, CUstream stream, uint8_t perThreadStream,
			       uint32_t *streamId)
{
	if (!stream && perThreadStream)
		stream = CU_STREAM_PER_THREAD;

	struct sim_stream_info info = sim_stream_info(context, stream);
	if (info.id == SIM_NO_ID || (context && (int)info.device != sim_context_device(context)))
		return CUPTI_ERROR_INVALID_STREAM;
	*streamId = info.id;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiGetStreamId(CUcontext context, CUstream stream, uint32_t *streamId)
{
	return cuptiGetStreamIdEx(context, stream, 0, streamId);
}

CUptiResult cuptiGetGraphId(CUgraph graph, uint32_t *pId)
{
	if (!graph)
		return CUPTI_ERROR_INVALID_PARAMETER;
	*pId = sim_graph_id(graph);
	return CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphExecId(CUgraphExec graphExec, uint32_t *pId)
{
	if (!graphExec)
		return CUPTI_ERROR_INVALID_PARAMETER;
	*pId = sim_graph_id(graphExec);
	return CUPTI_SUCCESS;
}
