/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The runtime's streams, events and graphs. Their handles are the driver's.
 */
#include <stdlib.h>

#include "runtime.h"

cudaError_t cudaStreamCreate(cudaStream_t *pStream)
{
	RUNTIME_CALL(SIM_WORK, cudaStreamCreate, v3020, pStream);
	RUNTIME_RETURN(cuStreamCreate(pStream, CU_STREAM_DEFAULT));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags)
{
	RUNTIME_CALL(SIM_WORK, cudaStreamCreateWithFlags, v5000, pStream, flags);
	RUNTIME_RETURN(cuStreamCreate(pStream, flags));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned int flags, int priority)
{
	RUNTIME_CALL(SIM_WORK, cudaStreamCreateWithPriority, v5050, pStream, flags, priority);
	RUNTIME_RETURN(cuStreamCreateWithPriority(pStream, flags, priority));
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
	RUNTIME_CALL(SIM_WORK, cudaStreamDestroy, v5050, stream);
	RUNTIME_RETURN(cuStreamDestroy(stream));
}

cudaError_t cudaStreamGetFlags(cudaStream_t hStream, unsigned int *flags)
{
	RUNTIME_CALL(SIM_QUERY, cudaStreamGetFlags, v5050, hStream, flags);
	runtime_bind_context();
	RUNTIME_RETURN(cuStreamGetFlags(hStream, flags));
}

cudaError_t cudaStreamGetPriority(cudaStream_t hStream, int *priority)
{
	RUNTIME_CALL(SIM_QUERY, cudaStreamGetPriority, v5050, hStream, priority);
	runtime_bind_context();
	RUNTIME_RETURN(cuStreamGetPriority(hStream, priority));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
	RUNTIME_CALL(SIM_WORK, cudaStreamSynchronize, v3020, stream);
	RUNTIME_RETURN(cuStreamSynchronize(stream));
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
	RUNTIME_CALL(SIM_WORK, cudaStreamQuery, v3020, stream);
	RUNTIME_RETURN(cuStreamQuery(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags)
{
	RUNTIME_CALL(SIM_WORK, cudaStreamWaitEvent, v3020, stream, event, flags);
	RUNTIME_RETURN(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData)
{
	RUNTIME_CALL(SIM_WORK, cudaLaunchHostFunc, v10000, stream, fn, userData);
	RUNTIME_RETURN(cuLaunchHostFunc(stream, fn, userData));
}

static void run_stream_callback(void *argument)
{
	cudaStreamAddCallback_v5000_params *added = argument;

	added->callback(added->stream, cudaSuccess, added->userData);
	free(added);
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback,
				  void *userData, unsigned int flags)
{
	RUNTIME_CALL(SIM_WORK, cudaStreamAddCallback, v5000, stream, callback, userData, flags);
	cudaStreamAddCallback_v5000_params *added = sim_alloc(sizeof(*added));
	*added = params;

	CUresult result = cuLaunchHostFunc(stream, run_stream_callback, added);
	if (result != CUDA_SUCCESS)
		free(added);
	RUNTIME_RETURN(result);
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
	RUNTIME_CALL(SIM_QUERY, cudaEventCreate, v3020, event);
	runtime_bind_context();
	RUNTIME_RETURN(cuEventCreate(event, CU_EVENT_DEFAULT));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags)
{
	RUNTIME_CALL(SIM_QUERY, cudaEventCreateWithFlags, v3020, event, flags);
	runtime_bind_context();
	RUNTIME_RETURN(cuEventCreate(event, flags));
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
	RUNTIME_CALL(SIM_QUERY, cudaEventDestroy, v3020, event);
	RUNTIME_RETURN(cuEventDestroy(event));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
	RUNTIME_CALL(SIM_WORK, cudaEventRecord, v3020, event, stream);
	RUNTIME_RETURN(cuEventRecord(event, stream));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned int flags)
{
	RUNTIME_CALL(SIM_WORK, cudaEventRecordWithFlags, v11010, event, stream, flags);
	RUNTIME_RETURN(cuEventRecordWithFlags(event, stream, flags));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
	RUNTIME_CALL(SIM_WORK, cudaEventSynchronize, v3020, event);
	RUNTIME_RETURN(cuEventSynchronize(event));
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
	RUNTIME_CALL(SIM_WORK, cudaEventQuery, v3020, event);
	RUNTIME_RETURN(cuEventQuery(event));
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
#if CUDA_VERSION < 13000
	RUNTIME_CALL(SIM_QUERY, cudaEventElapsedTime, v3020, ms, start, end);
#else
	RUNTIME_CALL(SIM_QUERY, cudaEventElapsedTime, v12080, ms, start, end);
#endif
	RUNTIME_RETURN(cuEventElapsedTime(ms, start, end));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
	RUNTIME_CALL(SIM_WORK, cudaStreamBeginCapture, v10000, stream, mode);
	RUNTIME_RETURN(cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
	RUNTIME_CALL(SIM_WORK, cudaStreamEndCapture, v10000, stream, pGraph);
	RUNTIME_RETURN(cuStreamEndCapture(stream, pGraph));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *pCaptureStatus)
{
	RUNTIME_CALL(SIM_QUERY, cudaStreamIsCapturing, v10000, stream, pCaptureStatus);
	RUNTIME_RETURN(cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)pCaptureStatus));
}

#if CUDA_VERSION < 13000
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
				     enum cudaStreamCaptureStatus *captureStatus_out,
				     unsigned long long *id_out, cudaGraph_t *graph_out,
				     const cudaGraphNode_t **dependencies_out,
				     size_t *numDependencies_out)
#else
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
				     enum cudaStreamCaptureStatus *captureStatus_out,
				     unsigned long long *id_out, cudaGraph_t *graph_out,
				     const cudaGraphNode_t **dependencies_out,
				     const cudaGraphEdgeData **edgeData_out,
				     size_t *numDependencies_out)
#endif
{
#if CUDA_VERSION < 13000
	RUNTIME_CALL(SIM_QUERY, cudaStreamGetCaptureInfo_v2, v11030, stream, captureStatus_out,
		     id_out, graph_out, dependencies_out, numDependencies_out);
#else
	RUNTIME_CALL(SIM_QUERY, cudaStreamGetCaptureInfo, v12030, stream, captureStatus_out, id_out,
		     graph_out, dependencies_out, edgeData_out, numDependencies_out);
#endif
	CUgraph graph = sim_capture(stream);

	*captureStatus_out = graph ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
	if (id_out && graph)
		*id_out = sim_graph_id(graph);
	if (graph_out)
		*graph_out = graph;
	if (dependencies_out)
		*dependencies_out = NULL;
	if (numDependencies_out)
		*numDependencies_out = 0;
	RUNTIME_RETURN(cudaSuccess);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
	static __thread enum cudaStreamCaptureMode current;

	RUNTIME_CALL(SIM_QUERY, cudaThreadExchangeStreamCaptureMode, v10010, mode);
	enum cudaStreamCaptureMode previous = current;
	current = *mode;
	*mode = previous;
	RUNTIME_RETURN(cudaSuccess);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *numNodes)
{
	RUNTIME_CALL(SIM_QUERY, cudaGraphGetNodes, v10000, graph, nodes, numNodes);
	RUNTIME_RETURN(cuGraphGetNodes(graph, nodes, numNodes));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
				 unsigned long long flags)
{
	RUNTIME_CALL(SIM_WORK, cudaGraphInstantiate, v12000, pGraphExec, graph, flags);
	RUNTIME_RETURN(cuGraphInstantiateWithFlags(pGraphExec, graph, flags));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
					  unsigned long long flags)
{
	RUNTIME_CALL(SIM_WORK, cudaGraphInstantiateWithFlags, v11040, pGraphExec, graph, flags);
	RUNTIME_RETURN(cuGraphInstantiateWithFlags(pGraphExec, graph, flags));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
	RUNTIME_CALL(SIM_WORK, cudaGraphLaunch, v10000, graphExec, stream);
	RUNTIME_RETURN(cuGraphLaunch(graphExec, stream));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
	RUNTIME_CALL(SIM_WORK, cudaGraphDestroy, v10000, graph);
	RUNTIME_RETURN(cuGraphDestroy(graph));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
	RUNTIME_CALL(SIM_WORK, cudaGraphExecDestroy, v10000, graphExec);
	RUNTIME_RETURN(cuGraphExecDestroy(graphExec));
}
