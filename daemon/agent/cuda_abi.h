/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The little of CUPTI's and the driver's binary interface that the agent uses, so that building it
 * needs no toolkit. Later versions of a record only append, so these hold for CUDA 12 and 13. A
 * test checks every value against NVIDIA's headers, by the name in its comment.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
	DOMAIN_DRIVER = 1,  /* CUPTI_CB_DOMAIN_DRIVER_API */
	DOMAIN_RUNTIME = 2, /* CUPTI_CB_DOMAIN_RUNTIME_API */
	DOMAIN_STATE = 6,   /* CUPTI_CB_DOMAIN_STATE */
	STATE_FATAL = 1,    /* CUPTI_CBID_STATE_FATAL_ERROR */
	SITE_ENTER = 0,	    /* CUPTI_API_ENTER */
	FLUSH_FORCED = 1,   /* CUPTI_ACTIVITY_FLAG_FLUSH_FORCED */

	RESULT_NO_MEMORY = 8,	/* CUPTI_ERROR_OUT_OF_MEMORY */
	RESULT_END = 12,	/* CUPTI_ERROR_MAX_LIMIT_REACHED */
	RESULT_SUBSCRIBED = 39, /* CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED */

	KIND_COPY = 1,	    /* CUPTI_ACTIVITY_KIND_MEMCPY */
	KIND_MEMSET = 2,    /* CUPTI_ACTIVITY_KIND_MEMSET */
	KIND_DRIVER = 4,    /* CUPTI_ACTIVITY_KIND_DRIVER */
	KIND_RUNTIME = 5,   /* CUPTI_ACTIVITY_KIND_RUNTIME */
	KIND_KERNEL = 10,   /* CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL */
	KIND_OVERHEAD = 17, /* CUPTI_ACTIVITY_KIND_OVERHEAD */
	KIND_PEER = 22,	    /* CUPTI_ACTIVITY_KIND_MEMCPY2 */
	KIND_EVENT = 36,    /* CUPTI_ACTIVITY_KIND_CUDA_EVENT */
	KIND_SYNC = 38,	    /* CUPTI_ACTIVITY_KIND_SYNCHRONIZATION */

	COPY_HOST_TO_DEVICE = 1, /* CUPTI_ACTIVITY_MEMCPY_KIND_HTOD */
	COPY_DEVICE_TO_HOST = 2, /* CUPTI_ACTIVITY_MEMCPY_KIND_DTOH */
	COPY_HOST_TO_ARRAY = 3,	 /* CUPTI_ACTIVITY_MEMCPY_KIND_HTOA */
	COPY_ARRAY_TO_HOST = 4,	 /* CUPTI_ACTIVITY_MEMCPY_KIND_ATOH */
	COPY_HOST_TO_HOST = 9,	 /* CUPTI_ACTIVITY_MEMCPY_KIND_HTOH */
	MEMORY_PAGEABLE = 1,	 /* CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE */

	OBJECT_THREAD = 2,	   /* CUPTI_ACTIVITY_OBJECT_THREAD */
	COST_COMPILER = 1,	   /* CUPTI_ACTIVITY_OVERHEAD_DRIVER_COMPILER */
	COST_FLUSH = 0x10000,	   /* CUPTI_ACTIVITY_OVERHEAD_CUPTI_BUFFER_FLUSH */
	COST_INSTRUMENT = 0x20000, /* CUPTI_ACTIVITY_OVERHEAD_CUPTI_INSTRUMENTATION */
	COST_RESOURCE = 0x30000,   /* CUPTI_ACTIVITY_OVERHEAD_CUPTI_RESOURCE */
	COST_MODULE = 0x40000,	   /* CUPTI_ACTIVITY_OVERHEAD_RUNTIME_TRIGGERED_MODULE_LOADING */
	COST_FUNCTION = 0x50000,   /* CUPTI_ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING */
	COST_QUEUE_FULL = 0x60000, /* CUPTI_ACTIVITY_OVERHEAD_COMMAND_BUFFER_FULL */
	COST_BUFFER = 0x70000,	   /* CUPTI_ACTIVITY_OVERHEAD_ACTIVITY_BUFFER_REQUEST */

	DIRECTION_HOST = 0,	/* cudaMemcpyHostToHost */
	DIRECTION_UPLOAD = 1,	/* cudaMemcpyHostToDevice */
	DIRECTION_DOWNLOAD = 2, /* cudaMemcpyDeviceToHost */
	DIRECTION_UNKNOWN = 4,	/* cudaMemcpyDefault */
	SIDE_HOST = 1,		/* CU_MEMORYTYPE_HOST */
	SIDE_UNIFIED = 4,	/* CU_MEMORYTYPE_UNIFIED */

	RUNTIME_CONFIG_STREAM = 32, /* offsetof(cudaLaunchConfig_t, stream) */
	DRIVER_CONFIG_STREAM = 32,  /* offsetof(CUlaunchConfig, hStream) */
	RUNTIME_3D_EXTENT = 128,    /* offsetof(struct cudaMemcpy3DParms, extent) */
	RUNTIME_3D_KIND = 152,	    /* offsetof(struct cudaMemcpy3DParms, kind) */
	RUNTIME_PEER_EXTENT = 144,  /* offsetof(struct cudaMemcpy3DPeerParms, extent) */
	DRIVER_2D_SOURCE = 16,	    /* offsetof(CUDA_MEMCPY2D, srcMemoryType) */
	DRIVER_2D_TARGET = 72,	    /* offsetof(CUDA_MEMCPY2D, dstMemoryType) */
	DRIVER_2D_EXTENT = 112,	    /* offsetof(CUDA_MEMCPY2D, WidthInBytes) */
	DRIVER_3D_SOURCE = 32,	    /* offsetof(CUDA_MEMCPY3D, srcMemoryType) */
	DRIVER_3D_TARGET = 120,	    /* offsetof(CUDA_MEMCPY3D, dstMemoryType) */
	DRIVER_3D_EXTENT = 176,	    /* offsetof(CUDA_MEMCPY3D, WidthInBytes) */
};

/* What cuptiGetVersion() gives for these releases. */
enum {
	CUPTI_12_4 = 22,
	CUPTI_12_8 = 26,
	CUPTI_12_9 = 27,
	CUPTI_13_0 = 130000
};

/* Fields have NVIDIA's names. Those that start with "unused" only keep the others in place. */

struct cupti_callback { /* CUpti_CallbackData */
	uint32_t callbackSite;
	const char *functionName;
	const void *functionParams;
	const int *functionReturnValue;
	const char *symbolName;
	void *context;
	uint32_t contextUid;
	uint64_t *correlationData;
	uint32_t correlationId;
};

struct cupti_kernel { /* CUpti_ActivityKernel9 CUpti_ActivityKernel10 */
	uint32_t kind;
	uint32_t unused_launch[3];
	uint64_t start, end, completed;
	uint32_t deviceId, contextId, streamId;
	uint32_t unused_shape[10];
	uint32_t correlationId;
	int64_t gridId;
	const char *name;
};

struct cupti_copy { /* CUpti_ActivityMemcpy5 CUpti_ActivityMemcpy6 */
	uint32_t kind;
	uint8_t copyKind, srcKind, dstKind, flags;
	uint64_t bytes, start, end;
	uint32_t deviceId, contextId, streamId, correlationId, runtimeCorrelationId;
};

struct cupti_peer { /* CUpti_ActivityMemcpyPtoP4 */
	uint32_t kind;
	uint32_t unused_kinds;
	uint64_t bytes, start, end;
	uint32_t deviceId, contextId, streamId;
	uint32_t unused_sides[4];
	uint32_t correlationId;
};

struct cupti_memset { /* CUpti_ActivityMemset4 */
	uint32_t kind, value;
	uint64_t bytes, start, end;
	uint32_t deviceId, contextId, streamId, correlationId;
};

struct cupti_sync { /* CUpti_ActivitySynchronization CUpti_ActivitySynchronization2 */
	uint32_t kind, type;
	uint64_t start, end;
	uint32_t correlationId, contextId, streamId, cudaEventId;
};

struct cupti_event { /* CUpti_ActivityCudaEvent CUpti_ActivityCudaEvent2 */
	uint32_t kind, correlationId, contextId, streamId, eventId;
};

/* Before 12.4, nothing after @end may be read. */
struct cupti_overhead { /* CUpti_ActivityOverhead3 */
	uint32_t kind, overheadKind, objectKind;
	uint32_t objectId[3]; /* of a thread: the process, then the thread */
	uint64_t start, end;
	uint32_t correlationId;
	void *overheadData;
};
