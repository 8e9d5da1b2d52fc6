/* SPDX-License-Identifier: Apache-2.0 */
/*
 * CUDA graphs, made by stream capture. Nodes are numbered from 1 in the order of capture, so each
 * comes after its dependencies. A replay takes one place in its stream's queue.
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

struct CUgraphNode_st {
	struct sim_op op;
	uint32_t after[2];
};

struct CUgraph_st {
	uint32_t id;
	uint32_t count;
	uint32_t last;	 /* the node that the origin stream ended on */
	CUstream origin; /* NULL once the capture has ended */
	struct CUgraphNode_st *nodes;
};

struct CUgraphExec_st {
	struct CUgraph_st graph;
};

static _Atomic uint32_t last_graph_id;

uint32_t sim_graph_id(const void *graph_or_exec)
{
	return ((const struct CUgraph_st *)graph_or_exec)->id;
}

static void add_node(CUstream stream, const struct sim_op *op, uint32_t also_after)
{
	CUgraph graph = stream->capture;

	graph->nodes = reallocarray(graph->nodes, graph->count + 1, sizeof(*graph->nodes));
	if (!graph->nodes)
		sim_abort("out of memory");
	graph->nodes[graph->count] =
		(struct CUgraphNode_st){*op, {stream->capture_tail, also_after}};
	stream->capture_tail = ++graph->count;
}

void capture_op(CUstream stream, const struct sim_op *op)
{
	add_node(stream, op, 0);
}

void capture_join(CUstream stream, CUgraph graph, uint32_t node)
{
	if (stream->capture == graph) {
		add_node(stream, &(struct sim_op){.kind = SIM_JOIN}, node);
		return;
	}

	/* The event may have outlived its graph, so look for the capture without following it. */
	for (CUstream other = &stream->context->legacy; other; other = other->next) {
		if (other->capture == graph && !stream->capture) {
			stream->capture = graph;
			stream->capture_tail = node;
		}
	}
}

CUresult cuStreamBeginCapture_v2(CUstream hStream, CUstreamCaptureMode mode)
{
	DRIVER_CALL(SIM_WORK, cuStreamBeginCapture_v2, hStream, mode);
	CUstream stream = stream_resolve(hStream);
	if (!stream || stream == &stream->context->legacy)
		DRIVER_RETURN(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	if (stream->capture)
		DRIVER_RETURN(CUDA_ERROR_ILLEGAL_STATE);

	CUgraph graph = sim_alloc(sizeof(*graph));
	graph->id = ++last_graph_id;
	graph->origin = stream;

	driver_lock();
	stream->capture = graph;
	stream->capture_tail = 0;
	driver_unlock();
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
	DRIVER_CALL(SIM_WORK, cuStreamEndCapture, hStream, phGraph);
	CUstream stream = stream_resolve(hStream);
	if (!stream || !stream->capture || stream->capture->origin != stream)
		DRIVER_RETURN(CUDA_ERROR_ILLEGAL_STATE);

	driver_lock();
	CUgraph graph = stream->capture;
	graph->last = stream->capture_tail;
	graph->origin = NULL;
	for (CUstream other = &stream->context->legacy; other; other = other->next)
		if (other->capture == graph)
			other->capture = NULL;
	driver_unlock();

	*phGraph = graph;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUgraph sim_capture(CUstream handle)
{
	CUstream stream = sim_forked() ? NULL : stream_resolve(handle);

	return stream ? stream->capture : NULL;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
	DRIVER_CALL(SIM_QUERY, cuStreamIsCapturing, hStream, captureStatus);
	*captureStatus = sim_capture(hStream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE
					      : CU_STREAM_CAPTURE_STATUS_NONE;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuGraphGetNodes(CUgraph hGraph, CUgraphNode *nodes, size_t *numNodes)
{
	DRIVER_CALL(SIM_QUERY, cuGraphGetNodes, hGraph, nodes, numNodes);
	size_t found = 0;

	for (uint32_t i = 0; i < hGraph->count && (!nodes || found < *numNodes); i++) {
		if (hGraph->nodes[i].op.kind == SIM_JOIN)
			continue;
		if (nodes)
			nodes[found] = &hGraph->nodes[i];
		found++;
	}
	*numNodes = found;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
				     unsigned long long flags)
{
	DRIVER_CALL(SIM_WORK, cuGraphInstantiateWithFlags, phGraphExec, hGraph, flags);
	if (!hGraph || hGraph->origin)
		DRIVER_RETURN(CUDA_ERROR_INVALID_VALUE);

	CUgraphExec exec = sim_alloc(sizeof(*exec));
	exec->graph = *hGraph;
	exec->graph.id = ++last_graph_id;
	exec->graph.nodes = sim_alloc(hGraph->count * sizeof(*hGraph->nodes));
	for (uint32_t i = 0; i < hGraph->count; i++)
		exec->graph.nodes[i] = hGraph->nodes[i];
	*phGraphExec = exec;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
	DRIVER_CALL(SIM_WORK, cuGraphDestroy, hGraph);
	if (!hGraph || hGraph->origin)
		DRIVER_RETURN(CUDA_ERROR_INVALID_VALUE);
	free(hGraph->nodes);
	free(hGraph);
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
	DRIVER_CALL(SIM_WORK, cuGraphExecDestroy, hGraphExec);
	if (!hGraphExec)
		DRIVER_RETURN(CUDA_ERROR_INVALID_VALUE);
	free(hGraphExec->graph.nodes);
	free(hGraphExec);
	DRIVER_RETURN(CUDA_SUCCESS);
}

/* Schedules every node into @ops, and returns the replay as a whole. Needs the lock. */
static struct sim_op schedule(const struct sim_call *call, const struct CUgraph_st *graph,
			      CUstream stream, struct sim_op *ops, uint64_t now_ns)
{
	struct point *ends = sim_alloc((graph->count + 1) * sizeof(*ends));
	struct sim_op whole = {.kind = SIM_GRAPH,
			       .start_ns = UINT64_MAX,
			       .device = stream->context->device,
			       .stream_id = stream->id,
			       .graph_id = graph->id};

	ends[0] = stream_frontier(stream, call->start_ns);
	for (uint32_t i = 0; i < graph->count; i++) {
		const uint32_t *after = graph->nodes[i].after;

		ops[i] = graph->nodes[i].op;
		if (ops[i].kind == SIM_JOIN) {
			ends[i + 1] = point_join(ends[after[0]], ends[after[1]], call->start_ns);
			continue;
		}
		ops[i].graph_id = graph->id;
		ops[i].graph_node = i;
		ends[i + 1] = op_schedule(call, &ops[i], stream, ends[after[0]],
					  after[0] ? GRAPH_NODE_GAP_NS : QUEUED_GAP_NS, now_ns);
		whole.start_ns =
			ops[i].start_ns < whole.start_ns ? ops[i].start_ns : whole.start_ns;
		whole.end_ns = max_u64(whole.end_ns, ops[i].end_ns);
	}
	stream_push(stream, ends[graph->last]);
	free(ends);
	return whole;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
	DRIVER_CALL(SIM_WORK, cuGraphLaunch, hGraphExec, hStream);
	CUstream stream = stream_resolve(hStream);
	if (!stream || !hGraphExec)
		DRIVER_RETURN(CUDA_ERROR_INVALID_VALUE);
	if (stream->capture)
		DRIVER_RETURN(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);

	const struct CUgraph_st *graph = &hGraphExec->graph;
	struct sim_op *ops = sim_alloc(graph->count * sizeof(*ops));

	driver_lock();
	stream_wait_for_room(&call, stream);
	uint64_t now_ns = sim_now_ns();
	struct sim_op whole = schedule(&call, graph, stream, ops, now_ns);
	driver_unlock();

	const struct sim_tracer *watcher = tracer();
	if (watcher && whole.end_ns) {
		watcher->operation(&call, &whole);
		for (uint32_t i = 0; i < graph->count; i++)
			if (ops[i].kind != SIM_JOIN)
				watcher->operation(&call, &ops[i]);
	}
	free(ops);
	sim_spin_until(now_ns + LAUNCH_CALL_NS + (uint64_t)graph->count * GRAPH_NODE_CALL_NS);
	DRIVER_RETURN(CUDA_SUCCESS);
}
