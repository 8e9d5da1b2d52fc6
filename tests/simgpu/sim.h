/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the simulated libraries share behind NVIDIA's interfaces. libcuda owns the device and
 * exports the sim_ functions below; the runtime brackets its calls with them, and CUPTI watches
 * through a tracer. Times are CLOCK_MONOTONIC nanoseconds. Everything here is thread-safe.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <cupti.h>
#include <stdbool.h>
#include <stdint.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define SIM_MAX_DEVICES 16

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* The SIMGPU_* variables, which docs/simulator.md describes. */
struct sim_settings {
	int64_t devices;
	int64_t memory_mib;
	int64_t queue_depth;
	int64_t spin;
	int64_t staging_bytes;
	int64_t free_waits;
	int64_t malloc_waits;
	int64_t load_waits;
	int64_t load_ns;
	int64_t launch_505;
	int64_t cupti_taken;
	int64_t orphan_exit;
	int64_t shared_correlation;
	int64_t callback_cost_ns;
	int64_t record_cost_ns;
	int64_t queue_full_record;
	int64_t event_kind_refused;
	int64_t event_records_implied;
	int64_t flush_starves;
	int64_t decline_crashes;
	int64_t drop_every;
	int64_t untimed_every;
	int64_t clock_offset_ns;
	int64_t clock_drift_ppm;
	int64_t device_skew_ns;
};

const struct sim_settings *sim_settings(void);

uint64_t sim_now_ns(void);
/* CLOCK_REALTIME minus CLOCK_MONOTONIC. */
int64_t sim_realtime_offset_ns(void);
/* Burns the processor inside libcuda, as a real wait does. */
void sim_spin_until(uint64_t deadline_ns);
/* Reports a misuse that the real libraries forbid, and aborts. */
__attribute__((noreturn, format(printf, 1, 2))) void sim_abort(const char *format, ...);
/* calloc() that aborts when memory has run out. */
void *sim_alloc(size_t size_bytes);
/* True in the child of a process that had initialised CUDA. */
bool sim_forked(void);

/* Whether a call enters the truth log. Queries of host-side state do not. */
enum sim_call_class {
	SIM_QUERY,
	SIM_WORK,
};

/* One API call in progress. It lives on the caller's stack. */
struct sim_call {
	CUpti_CallbackDomain domain;
	CUpti_CallbackId cbid;
	const char *name;
	const void *params;
	const char *symbol; /* the kernel, for a launch */
	enum sim_call_class class;
	struct sim_call *outer;
	uint64_t start_ns; /* SIM_WORK only */
	struct log_call *log;

	/* The tracer's own. */
	uint32_t correlation;
	uint32_t announced_to;
	uint64_t correlation_data;
	uint64_t traced_ns;
};

void sim_call_enter(struct sim_call *call);
/* Returns @result, as the exit callback left it. */
int sim_call_exit(struct sim_call *call, int result);

/* The values are part of the truth log's format. */
enum sim_op_kind {
	SIM_KERNEL = 1,
	SIM_COPY = 2,
	SIM_MEMSET = 3,
	SIM_JOIN = 4,  /* no work: it ends when both of its dependencies have */
	SIM_GRAPH = 5, /* a whole replay; only the tracer sees it */
};

/* One operation on the device. Its times are fixed when it is submitted. */
struct sim_op {
	enum sim_op_kind kind;
	const char *name; /* never freed */
	uint64_t duration_ns;
	uint64_t start_ns;
	uint64_t end_ns;
	uint32_t device;
	uint32_t stream_id;
	uint32_t graph_id;
	uint32_t graph_node;
	uint32_t grid[3];
	uint32_t block[3];
	uint32_t shared_bytes;
	uint32_t value;
	uint64_t size_bytes;
	CUpti_ActivityMemcpyKind copy_kind;
	CUpti_ActivityMemoryKind source_kind;
	CUpti_ActivityMemoryKind target_kind;
	uint32_t source_device;
	uint32_t target_device;
	bool asynchronous;
};

/* A synchronisation, a query or an event record. Absent ids are SIM_NO_ID. */
#define SIM_NO_ID UINT32_MAX
struct sim_sync {
	CUpti_ActivitySynchronizationType type;
	uint32_t device;
	uint32_t stream_id;
	uint32_t event_id;
	uint64_t event_sync_id;
	uint64_t event_ns;
	CUresult result;
};

struct sim_stream_info {
	uint32_t device;
	uint32_t id;
	int priority;
	CUpti_ActivityStreamFlag flag;
};

/* Called on the application's thread, with none of the driver's locks held. */
struct sim_tracer {
	void (*enter)(struct sim_call *call);
	void (*exit)(struct sim_call *call, int *result);
	void (*operation)(const struct sim_call *call, const struct sim_op *op);
	void (*sync)(const struct sim_call *call, const struct sim_sync *sync);
	void (*event)(const struct sim_call *call, const struct sim_sync *event);
	void (*overhead)(const struct sim_call *call, CUpti_ActivityOverheadKind kind,
			 uint64_t start_ns, uint64_t end_ns);
	void (*resource)(CUpti_CallbackIdResource cbid, CUcontext context, CUstream stream);
};

/* @tracer must never be freed. NULL detaches. */
void sim_set_tracer(const struct sim_tracer *tracer);

/* State that the other libraries read without making an API call. */
bool sim_initialised(void);
int sim_device_count(void);
CUcontext sim_current_context(void);
CUcontext sim_active_context(int device);
int sim_context_device(CUcontext context);
int sim_device_attribute(CUdevice_attribute attribute, int device);
CUuuid sim_device_uuid(int device);
struct sim_stream_info sim_stream_info(CUcontext context, CUstream stream);
void sim_each_stream(void (*visit)(const struct sim_stream_info *stream));
CUpti_ActivityMemoryKind sim_memory_kind(const void *address, uint32_t *ret_device);
uint32_t sim_graph_id(const void *graph_or_exec);
/* The graph that @stream is capturing, or NULL. */
CUgraph sim_capture(CUstream stream);
/* Waits for every device, outside any API call. */
void sim_drain(void);

#define SIM_DEVICE_NAME "Simulated GPU"
#define SIM_REGISTERS_PER_THREAD 32

static inline uint32_t sim_context_id(uint32_t device)
{
	return device + 1;
}

/* Kernels of a module loaded from this image take their first argument, a uint64_t, in ns. */
#define SIM_TIMED_IMAGE "simgpu:timed"

/* The runtime's one extension: launches a kernel called @name that takes @duration_ns. */
cudaError_t simgpuLaunch(const char *name, uint64_t duration_ns, cudaStream_t stream);
