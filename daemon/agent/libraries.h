/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finds the functions of the driver, CUPTI and Python in the libraries that the job has loaded. The
 * agent links against none of them. One thread at a time.
 */
#pragma once

#include <stdbool.h>

#include "daemon/agent/cuda_abi.h"
#include "daemon/agent/protocol.h"

struct driver_api {
	int (*cuDeviceGetCount)(int *count);
	int (*cuDeviceGet)(int *device, int index);
	int (*cuDeviceGetName)(char *name, int size_bytes, int device);
	int (*cuDeviceGetUuid)(uint8_t *uuid, int device);
};

struct cupti_api {
	uint32_t version; /* 0 until the library is found */
	int (*cuptiGetVersion)(uint32_t *version);
	int (*cuptiGetTimestamp)(uint64_t *ticks);
	int (*cuptiSubscribe)(void **subscriber,
			      void (*callback)(void *, uint32_t, uint32_t, const void *),
			      void *context);
	int (*cuptiUnsubscribe)(void *subscriber);
	int (*cuptiEnableCallback)(uint32_t enable, void *subscriber, uint32_t domain, uint32_t id);
	int (*cuptiActivityEnable)(uint32_t kind);
	int (*cuptiActivityDisable)(uint32_t kind);
	int (*cuptiActivityRegisterCallbacks)(void (*request)(uint8_t **, size_t *, size_t *),
					      void (*complete)(void *, uint32_t, uint8_t *, size_t,
							       size_t));
	int (*cuptiActivityFlushAll)(uint32_t flags);
	int (*cuptiActivityGetNextRecord)(uint8_t *buffer, size_t size_bytes, uint32_t **record);
	int (*cuptiActivityGetNumDroppedRecords)(void *context, uint32_t stream, size_t *count);
	int (*cuptiFinalize)(void);
	int (*cuptiActivityEnableAllSyncRecords)(uint8_t enable); /* NULL before 12.8 */
};

extern struct driver_api driver;
extern struct cupti_api cupti;

/* Fills in @driver, if the job has loaded it. */
bool libraries_find_driver(void);

/* Fills in @cupti. Only once the driver is initialised: without one, CUPTI 13.2 crashes. */
enum agent_reason libraries_find_cupti(uint32_t *ret_major);

/* The address of one of the interpreter's symbols, or NULL. */
void *libraries_python_symbol(const char *name);

/* Around fork(): a child that is forked in the middle of a dlopen() cannot use the loader. */
void libraries_before_fork(void);
void libraries_after_fork(void);
