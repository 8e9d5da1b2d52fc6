/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The inside of the simulated libcupti. It attaches to the driver as a tracer on first use, and
 * keeps each record on the driver's clock until its buffer is handed back.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "../sim.h"

#if CUPTI_API_VERSION >= 130100
#define KERNEL_RECORD CUpti_ActivityKernel11
#elif CUPTI_API_VERSION >= 130000
#define KERNEL_RECORD CUpti_ActivityKernel10
#else
#define KERNEL_RECORD CUpti_ActivityKernel9
#endif

/* Where in a client's code this thread is. */
enum callback_site {
	IN_NO_CALLBACK,
	IN_API_ENTER,
	IN_API_EXIT,
	IN_RESOURCE,
	IN_BUFFER_REQUEST,
	IN_BUFFER_COMPLETION,
};
extern __thread enum callback_site current_site;

/* callback.c */
/* Aborts in a forked child, and attaches the tracer. Every function with an effect starts here. */
void cupti_start(const char *function);
bool is_callback_id(CUpti_CallbackDomain domain, CUpti_CallbackId cbid);
void subscriber_reset(void);

/* names.c */
#define MAX_CALLBACK_ID 1024

/* activity.c */
bool kind_enabled(CUpti_ActivityKind kind);
bool api_record_enabled(CUpti_CallbackDomain domain, CUpti_CallbackId cbid);
bool records_failed_queries(void);
bool records_event_times(void);
uint32_t record_thread_id(void);
/* Writes this thread's innermost external id of @kind, if it has one. */
bool external_id(CUpti_ExternalCorrelationKind kind, uint64_t *ret_id);

/* records.c */
void record_api(const struct sim_call *call, int result);
void record_external_ids(const struct sim_call *call);
void record_operation(const struct sim_call *call, const struct sim_op *op);
void record_sync(const struct sim_call *call, const struct sim_sync *sync);
void record_event(const struct sim_call *call, const struct sim_sync *event);
void record_overhead(const struct sim_call *call, CUpti_ActivityOverheadKind kind,
		     uint64_t start_ns, uint64_t end_ns);
void record_device(int device);
void record_context(int device);
void record_stream(const struct sim_stream_info *stream);

/* What buffers.c needs to know of a kind of record. An offset of zero means "no such field". */
struct record_layout {
	size_t size_bytes;
	size_t start_offset;
	size_t end_offset;
	bool on_device;
};
/* NULL for a kind that is not simulated. */
const struct record_layout *record_layout(CUpti_ActivityKind kind);

/* buffers.c */
/* Returns false if the record was dropped. */
bool buffers_add(const void *record);
void buffers_set_per_thread(bool per_thread);
bool buffers_per_thread(void);
void buffers_reset(void);

/* clock.c */
/* A straight line from the driver's clock to the client's. */
struct clock_map {
	uint64_t driver_ns;
	uint64_t client;
	double slope;
};
struct clock_map clock_map_now(void);
uint64_t clock_convert(const struct clock_map *map, uint64_t driver_ns);
/* True for each kernel record that registering a clock again has corrupted. */
bool clock_corrupts_kernel(void);
void clock_reset(void);
