/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The inside of the simulated libcuda. No thread plays the device: an operation's start and end
 * are computed when it is submitted, and a wait spins until the clock gets there. One lock guards
 * streams, events and graphs; it is never held while waiting or while calling the tracer.
 */
#pragma once

#include "../model.h"
#include "../sim.h"
#include "log.h"

/* Opens an exported function, whose arguments follow its name. Close it with DRIVER_RETURN(). */
#define DRIVER_CALL(call_class, function, ...)                                                     \
	const function##_params params = {__VA_ARGS__};                                            \
	DRIVER_ENTER(call_class, function, #function, &params, NULL)

#define DRIVER_LAUNCH(function, kernel, ...)                                                       \
	const function##_params params = {__VA_ARGS__};                                            \
	DRIVER_ENTER(SIM_WORK, function, #function, &params, (kernel) ? (kernel)->name : NULL)

#define DRIVER_ENTER(call_class, function, text, arguments, kernel_name)                           \
	if (!sim_initialised() || sim_forked())                                                    \
		return CUDA_ERROR_NOT_INITIALIZED;                                                 \
	struct sim_call call = {.domain = CUPTI_CB_DOMAIN_DRIVER_API,                              \
				.cbid = CUPTI_DRIVER_TRACE_CBID_##function,                        \
				.name = (text),                                                    \
				.params = (arguments),                                             \
				.symbol = (kernel_name),                                           \
				.class = (call_class)};                                            \
	sim_call_enter(&call)

#define DRIVER_RETURN(result) return (CUresult)sim_call_exit(&call, (result))

/*
 * A moment on the device: the end of an operation and so of all that it depended on. @id is its
 * record in the truth log or, while capturing, its node in the graph. Zero is "nothing".
 */
struct point {
	uint64_t end_ns;
	uint32_t id;
};

struct CUstream_st {
	struct CUstream_st *next;
	struct CUctx_st *context;
	uint32_t id;
	unsigned int flags;
	int priority;
	bool destroyed;
	struct point tail;
	struct point *queue; /* the last queue_depth submissions, as a ring */
	uint64_t submitted;
	struct CUgraph_st *capture;
	uint32_t capture_tail;
};

struct CUctx_st {
	uint32_t device;
	uint32_t ordinal; /* before CUDA_VISIBLE_DEVICES */
	_Atomic bool active;
	unsigned int flags;
	struct CUstream_st legacy; /* the head of the list of streams */
	_Atomic uint64_t allocated_bytes;
};

struct CUfunc_st {
	char *name;
	double ns_per_thread;
	bool timed;
	_Atomic bool loaded;
};

static inline void *host_pointer(CUdeviceptr address)
{
	return (void *)address;
}

/* context.c */
/* The primary context of @device, retained or not. NULL if there is no such device. */
CUcontext device_context(int device);

/* call.c */
const struct sim_tracer *tracer(void);
/* The truth log's id of the outermost call on this thread. */
uint32_t call_id(const struct sim_call *call);
/* Waits as the context's flags, or @sleep, say. */
void call_wait_until(uint64_t deadline_ns, bool sleep);
/*
 * Says that @call may count as blocked on @cause, and will be released at @release_ns. What
 * @mark_ns is depends on @kind: when the copy begins, or when the pending work ends.
 */
void call_blocks(const struct sim_call *call, enum log_blocked kind, struct point cause,
		 uint64_t mark_ns, uint64_t release_ns);
void call_was_queued(const struct sim_call *call, uint64_t start_ns, uint64_t end_ns);

/* timeline.c; all but submit() and context_tail() need the lock */
void driver_lock(void);
void driver_unlock(void);
struct point point_join(struct point a, struct point b, uint64_t now_ns);
/* What new work on @stream must wait for, by the default stream's rules too. */
struct point stream_frontier(CUstream stream, uint64_t now_ns);
/* Returns once @stream's queue has room. It drops the lock while it waits. */
void stream_wait_for_room(const struct sim_call *call, CUstream stream);
void stream_push(CUstream stream, struct point end);
/* Gives @op its times, to run @gap_ns after @after and no sooner than it can be launched. */
struct point op_schedule(const struct sim_call *call, struct sim_op *op, CUstream stream,
			 struct point after, uint64_t gap_ns, uint64_t now_ns);
/* Queues or captures @op, and spends a launch call's time. A captured one ends at zero. */
struct point submit(const struct sim_call *call, CUstream stream, struct sim_op *op);
struct point context_tail(CUcontext context, uint64_t now_ns);

/* collective.c */
/* Starts @op as a collective and returns true, if it is one. */
bool collective_launch(const struct sim_call *call, CUstream stream, const struct sim_op *op);
/* Waits until every rank has joined the open collective, if there is one, and gives it its end. */
void collective_settle(void);

/* stream.c */
void stream_init_legacy(CUcontext context);
/* Resolves the default streams' handles. NULL if they have no context to belong to. */
CUstream stream_resolve(CUstream handle);
/* Blocks @call until @cause has ended, or for @idle_ns if it already has. */
void sync_wait(const struct sim_call *call, struct point cause, uint64_t idle_ns, bool sleep);
void sync_report(const struct sim_call *call, const struct sim_sync *sync);

/* graph.c; these need the lock */
void capture_op(CUstream stream, const struct sim_op *op);
void capture_join(CUstream stream, CUgraph graph, uint32_t node);

/* copy.c */
void contents_note_kernel(void);
