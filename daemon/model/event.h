/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What every source (the agent, the samplers, a trace, a recording) tells the analysis. Ids refer
 * to a catalog, and 0 is "none" or "not known". Events may come in any order; a horizon says how
 * far they are complete. Live sources use CLOCK_MONOTONIC, and the recorder moves that to Unix
 * time.
 *
 * The values of these enums are those of proto/stream.proto, so they never change.
 */
#pragma once

#include <stdint.h>

enum event_kind {
	/*
	 * The outermost CUDA call on thread @owner, from start to end. @type is a call_type, @name
	 * the function and @stack the thread's own Python stack. @stream and @cuda_event number the
	 * handles that were passed, the same number for the same handle within a process (a default
	 * stream has one number for each context). @amount is the bytes copied or allocated.
	 */
	EVENT_CALL = 1,
	/*
	 * Work of process @owner on @device. @type is an operation_type, @stream is CUPTI's stream
	 * id, @name the kernel's (mangled or not) and @amount the bytes. Start and end are both 0
	 * when the device gave no timing.
	 */
	EVENT_OPERATION,
	/*
	 * What CUPTI knows of the call of process @owner with this @correlation: its @device, its
	 * CUPTI @stream and its @cuda_event. @start_ns is any time during the call.
	 */
	EVENT_LINK,
	/* Time that the driver or CUPTI took on thread @owner. @type is an overhead_type. */
	EVENT_OVERHEAD,
	/*
	 * From @start_ns, thread @owner is in the host_state @type, until its next EVENT_STATE.
	 * With HOST_CPU the stack is not used, since samples tell where the time goes.
	 */
	EVENT_STATE,
	/*
	 * At @start_ns, thread @owner was seen at @stack in the host_state @type. The sample stands
	 * for @amount ns. With FLAG_UNWOUND, @name is the PyTorch operator, if there was one.
	 */
	EVENT_SAMPLE,
	/*
	 * From @start_ns, process @owner is recorded at the level @type, and @name says why that is
	 * not the best. LEVEL_NONE pauses or ends it. The window is the time that these cover.
	 */
	EVENT_COVERAGE,
	/* By @start_ns, @amount records of process @owner were lost. @type is a loss_type. */
	EVENT_LOSS,
	/* A step of thread @owner, from start to end, as the program itself marked it. */
	EVENT_STEP,
	/*
	 * From start to end, recording is estimated to have cost process @owner @amount ns. That is
	 * signed, since it also corrects earlier estimates. @type is a cost_method.
	 */
	EVENT_COST,
	/*
	 * Everything that began on the host before @start_ns has been delivered. The operations,
	 * links and overheads of those calls may still follow.
	 */
	EVENT_HORIZON,
	EVENT_KINDS
};

enum call_type {
	CALL_OTHER,
	CALL_LAUNCH,
	CALL_GRAPH_LAUNCH,
	CALL_COPY,
	CALL_MEMSET,
	CALL_STREAM_SYNC,
	CALL_EVENT_SYNC,
	CALL_DEVICE_SYNC,
	CALL_EVENT_RECORD,
	CALL_STREAM_WAIT_EVENT,
	CALL_ALLOC, /* of device or pinned memory */
	CALL_FREE,
	CALL_QUERY,
	CALL_TYPES
};

enum operation_type {
	OPERATION_KERNEL,
	OPERATION_UPLOAD,
	OPERATION_DOWNLOAD,
	OPERATION_DEVICE_COPY, /* within a device or between two */
	OPERATION_MEMSET,
	OPERATION_TYPES
};

enum overhead_type {
	OVERHEAD_OTHER,
	OVERHEAD_QUEUE_FULL,
	OVERHEAD_MODULE_LOAD,
	OVERHEAD_PROFILER,
	OVERHEAD_TYPES
};

enum host_state {
	HOST_CPU,
	HOST_GIL,
	HOST_LOCK, /* a lock, a condition or a queue */
	HOST_IO,
	HOST_SLEEP,
	HOST_RUN_QUEUE,
	HOST_OFF_CPU,	   /* for a reason that is not known */
	HOST_UNDETERMINED, /* at this stack, on the CPU or off it: all that a trace can tell */
	HOST_EXITED,
	HOST_STATES
};

enum level {
	LEVEL_NONE,
	LEVEL_CPU_ONLY,
	LEVEL_NO_INJECT,
	LEVEL_TRACE,
	LEVEL_NO_EBPF,
	LEVEL_FULL,
	LEVELS
};

enum loss_type {
	LOSS_AGENT,   /* the agent's ring was full */
	LOSS_CUPTI,   /* CUPTI dropped activity records */
	LOSS_SAMPLER, /* the sampler's ring was full */
	LOSS_STACK,   /* the event is kept, but its stack could not be read */
	LOSS_UNTIMED, /* an operation had no timing, or ended before it began */
	LOSS_SKEWED,  /* an operation began before its launch; it is kept, and moved */
	LOSS_LATE,    /* an event came after its time had been analysed */
	LOSS_READER,  /* a reader of the stream was too slow */
	LOSS_INVALID, /* a record made no sense */
	LOSS_TYPES
};

enum cost_method {
	COST_COUNTED, /* from counts of ticks, switches, probe hits and calls; without CUPTI's */
	COST_PACED,   /* from the job's pace inside and outside windows */
	COST_METHODS
};

enum event_flag {
	/* Calls. */
	FLAG_SYNCHRONOUS = 1 << 0,    /* a copy call without "Async" in its name */
	FLAG_NO_WORK = 1 << 1,	      /* it failed, was captured into a graph, or had 0 bytes */
	FLAG_CLIPPED = 1 << 2,	      /* it was open at an edge of the window */
	FLAG_DEFAULT_STREAM = 1 << 3, /* its stream is the legacy default stream */
	FLAG_UPLOAD = 1 << 4,	      /* by its arguments, it copies from the host to a device */
	FLAG_DOWNLOAD = 1 << 5,	      /* or the other way */
	/* Operations. */
	FLAG_PAGEABLE = 1 << 6, /* the host's side of the copy is not pinned */
	/* Samples. */
	FLAG_NATIVE = 1 << 7,	  /* running outside the interpreter's own code */
	FLAG_IN_DRIVER = 1 << 8,  /* running in libcuda, libcudart or libcupti */
	FLAG_COLLECTING = 1 << 9, /* in Python's garbage collector */
	FLAG_UNWOUND = 1 << 10,	  /* the native stack was unwound to look for an operator */
};

struct event {
	int64_t start_ns;
	int64_t end_ns; /* not used by kinds that are a point in time */
	uint64_t amount;
	uint8_t kind;
	uint8_t type;
	uint16_t flags;
	uint32_t owner; /* a thread or a process, by kind */
	uint32_t device;
	uint32_t stack;
	uint32_t name;
	uint32_t correlation; /* CUPTI's id, which ties operations and links to their call */
	uint32_t alias;	      /* a second such id, if any: the nested driver call's, or a copy's */
	uint32_t stream;
	uint32_t cuda_event;
};

/* Where a source delivers events. Embed it, and get back with CONTAINER_OF(). */
struct sink {
	void (*put)(struct sink *sink, const struct event *event);
};

static inline void sink_put(struct sink *sink, const struct event *event)
{
	sink->put(sink, event);
}

/* Whether @owner is a thread for this kind, rather than a process. */
static inline int event_owner_is_thread(enum event_kind kind)
{
	return kind == EVENT_CALL || kind == EVENT_OVERHEAD || kind == EVENT_STATE ||
	       kind == EVENT_SAMPLE || kind == EVENT_STEP;
}

/* Whether @end_ns is used by this kind. */
static inline int event_has_duration(enum event_kind kind)
{
	return kind == EVENT_CALL || kind == EVENT_OPERATION || kind == EVENT_OVERHEAD ||
	       kind == EVENT_STEP || kind == EVENT_COST;
}

/* The level as reports name it, such as "no-ebpf". */
static inline const char *level_name(enum level level)
{
	static const char *const names[LEVELS] = {"none",  "cpu-only", "no-inject",
						  "trace", "no-ebpf",  "full"};

	return names[level];
}
