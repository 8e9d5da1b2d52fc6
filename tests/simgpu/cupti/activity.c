/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The activity API's switches: which records are wanted, and what goes in them. They belong to the
 * process and not to a client, so one client's change is felt by every other.
 */
#include <unistd.h>

#include "internal.h"

#define MAX_EXTERNAL_IDS 256
#define SYNC_RECORDS_OF_FAILURES (CUPTI_API_VERSION >= 130000)
#define EVENT_TIMES (CUPTI_API_VERSION < 130000)

static _Atomic bool kinds[CUPTI_ACTIVITY_KIND_COUNT];
static _Atomic bool apis[CUPTI_CB_DOMAIN_RUNTIME_API + 1][MAX_CALLBACK_ID];
static _Atomic bool failed_queries = SYNC_RECORDS_OF_FAILURES;
static _Atomic bool event_times = EVENT_TIMES;
static _Atomic CUpti_ActivityThreadIdType thread_id_type;

static __thread struct {
	size_t count;
	uint64_t ids[MAX_EXTERNAL_IDS];
} externals[CUPTI_EXTERNAL_CORRELATION_KIND_SIZE];

bool kind_enabled(CUpti_ActivityKind kind)
{
	return kinds[kind];
}

bool api_record_enabled(CUpti_CallbackDomain domain, CUpti_CallbackId cbid)
{
	return apis[domain][cbid];
}

bool records_failed_queries(void)
{
	return failed_queries;
}

bool records_event_times(void)
{
	return event_times;
}

uint32_t record_thread_id(void)
{
	return thread_id_type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM ? (uint32_t)gettid()
								      : (uint32_t)pthread_self();
}

static void set_kind(CUpti_ActivityKind kind, bool enable)
{
	kinds[kind] = enable;
	if (kind != CUPTI_ACTIVITY_KIND_DRIVER && kind != CUPTI_ACTIVITY_KIND_RUNTIME)
		return;

	int domain = kind == CUPTI_ACTIVITY_KIND_DRIVER ? CUPTI_CB_DOMAIN_DRIVER_API
							: CUPTI_CB_DOMAIN_RUNTIME_API;
	for (size_t cbid = 0; cbid < MAX_CALLBACK_ID; cbid++)
		apis[domain][cbid] = enable;
}

static bool is_kind(CUpti_ActivityKind kind)
{
	return kind > CUPTI_ACTIVITY_KIND_INVALID && kind < CUPTI_ACTIVITY_KIND_COUNT;
}

/* A valid kind that is not simulated can be enabled, and gives no records. */
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind)
{
	cupti_start(__func__);
	if (!is_kind(kind))
		return CUPTI_ERROR_INVALID_KIND;
	if (kind == CUPTI_ACTIVITY_KIND_KERNEL)
		sim_abort("CUPTI_ACTIVITY_KIND_KERNEL would serialise the job's kernels");
	if (sim_settings()->cupti_taken)
		return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
	if (kind == CUPTI_ACTIVITY_KIND_CUDA_EVENT && sim_settings()->event_kind_refused)
		return CUPTI_ERROR_NOT_COMPATIBLE;
	set_kind(kind, true);
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableAndDump(CUpti_ActivityKind kind)
{
	if (kind != CUPTI_ACTIVITY_KIND_DEVICE && kind != CUPTI_ACTIVITY_KIND_CONTEXT &&
	    kind != CUPTI_ACTIVITY_KIND_STREAM)
		return CUPTI_ERROR_INVALID_KIND;

	CUptiResult result = cuptiActivityEnable(kind);
	if (result != CUPTI_SUCCESS)
		return result;

	if (kind == CUPTI_ACTIVITY_KIND_STREAM)
		sim_each_stream(record_stream);
	for (int device = 0; device < sim_device_count(); device++) {
		if (kind == CUPTI_ACTIVITY_KIND_DEVICE)
			record_device(device);
		else if (kind == CUPTI_ACTIVITY_KIND_CONTEXT && sim_active_context(device))
			record_context(device);
	}
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind)
{
	cupti_start(__func__);
	if (!is_kind(kind))
		return CUPTI_ERROR_INVALID_KIND;
	set_kind(kind, false);
	return CUPTI_SUCCESS;
}

static CUptiResult enable_api(CUpti_CallbackDomain domain, CUpti_CallbackId cbid, bool enable)
{
	if (!is_callback_id(domain, cbid))
		return CUPTI_ERROR_INVALID_PARAMETER;
	apis[domain][cbid] = enable;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId cbid, uint8_t enable)
{
	cupti_start(__func__);
	return enable_api(CUPTI_CB_DOMAIN_DRIVER_API, cbid, enable);
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId cbid, uint8_t enable)
{
	cupti_start(__func__);
	return enable_api(CUPTI_CB_DOMAIN_RUNTIME_API, cbid, enable);
}

CUptiResult cuptiActivityEnableAllSyncRecords(uint8_t enable)
{
	cupti_start(__func__);
	failed_queries = enable;
	return CUPTI_SUCCESS;
}

#if CUPTI_API_VERSION >= 130000
CUptiResult cuptiActivityEnableCudaEventDeviceTimestamps(uint8_t enable)
{
	cupti_start(__func__);
	event_times = enable;
	return CUPTI_SUCCESS;
}
#endif

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type)
{
	cupti_start(__func__);
	if (type > CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM)
		return CUPTI_ERROR_NOT_SUPPORTED;
	thread_id_type = type;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType *type)
{
	if (!type)
		return CUPTI_ERROR_INVALID_PARAMETER;
	*type = thread_id_type;
	return CUPTI_SUCCESS;
}

/* The other attributes size buffers on the device, which the simulation has no need of. */
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attr, size_t *valueSize, void *value)
{
	cupti_start(__func__);
	if (!valueSize || !value || !*valueSize)
		return CUPTI_ERROR_INVALID_PARAMETER;
	if (attr == CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER)
		buffers_set_per_thread(*(const uint8_t *)value);
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetAttribute(CUpti_ActivityAttribute attr, size_t *valueSize, void *value)
{
	if (!valueSize || !value || !*valueSize)
		return CUPTI_ERROR_INVALID_PARAMETER;
	if (attr != CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER)
		return CUPTI_ERROR_NOT_SUPPORTED;
	*(uint8_t *)value = buffers_per_thread();
	*valueSize = sizeof(uint8_t);
	return CUPTI_SUCCESS;
}

bool external_id(CUpti_ExternalCorrelationKind kind, uint64_t *ret_id)
{
	if (!externals[kind].count)
		return false;
	*ret_id = externals[kind].ids[externals[kind].count - 1];
	return true;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id)
{
	if (kind >= CUPTI_EXTERNAL_CORRELATION_KIND_SIZE)
		return CUPTI_ERROR_INVALID_PARAMETER;
	if (externals[kind].count == MAX_EXTERNAL_IDS)
		return CUPTI_ERROR_MAX_LIMIT_REACHED;
	externals[kind].ids[externals[kind].count++] = id;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind,
						  uint64_t *lastId)
{
	uint64_t id = 0;

	if (kind >= CUPTI_EXTERNAL_CORRELATION_KIND_SIZE)
		return CUPTI_ERROR_INVALID_PARAMETER;
	if (!external_id(kind, &id))
		return CUPTI_ERROR_QUEUE_EMPTY;
	externals[kind].count--;
	if (lastId)
		*lastId = id;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize(void)
{
	cupti_start(__func__);
	if (sim_initialised() && current_site != IN_API_EXIT)
		sim_abort("cuptiFinalize was called outside an API exit callback");

	subscriber_reset();
	for (int kind = 0; kind < CUPTI_ACTIVITY_KIND_COUNT; kind++)
		set_kind((CUpti_ActivityKind)kind, false);
	sim_drain();
	buffers_reset();
	clock_reset();
	failed_queries = SYNC_RECORDS_OF_FAILURES;
	event_times = EVENT_TIMES;
	thread_id_type = CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT;
	sim_set_tracer(NULL);
	return CUPTI_SUCCESS;
}
