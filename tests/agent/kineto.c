/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Uses CUPTI as Kineto has since August 2026, which no PyTorch that the tests install does yet: it
 * never subscribes, replaces the clock and the buffer callbacks, and disables its kinds to stop.
 */
#include <stdatomic.h>
#include <stdlib.h>

#include "daemon/agent/cuda_abi.h"
#include "daemon/agent/x86_64.h"
#include "daemon/base/macros.h"

#define BUFFER_BYTES (4 << 20)

int cuptiActivityRegisterTimestampCallback(uint64_t (*clock)(void));
int cuptiActivityRegisterCallbacks(void (*request)(uint8_t **, size_t *, size_t *),
				   void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t));
int cuptiActivityEnable(uint32_t kind);
int cuptiActivityDisable(uint32_t kind);
int cuptiActivityFlushAll(uint32_t flags);
int cuptiActivityGetNextRecord(uint8_t *buffer, size_t size_bytes, uint32_t **record);

int kineto_set_clock(void);
int kineto_start(void);
int kineto_stop(void);

static const uint32_t kinds[] = {KIND_KERNEL, KIND_COPY, KIND_MEMSET, KIND_OVERHEAD, KIND_RUNTIME};
static atomic_int kernels;

static void on_request(uint8_t **ret_buffer, size_t *ret_size_bytes, size_t *ret_record_limit)
{
	*ret_buffer = malloc(BUFFER_BYTES);
	*ret_size_bytes = BUFFER_BYTES;
	*ret_record_limit = 0;
}

static void on_completion(UNUSED void *context, UNUSED uint32_t stream, uint8_t *buffer,
			  size_t size_bytes, size_t valid_bytes)
{
	uint32_t *record = NULL;

	if (size_bytes != BUFFER_BYTES)
		return;
	while (cuptiActivityGetNextRecord(buffer, valid_bytes, &record) == 0)
		kernels += *record == KIND_KERNEL;
	free(buffer);
}

int kineto_set_clock(void)
{
	return cuptiActivityRegisterTimestampCallback(processor_ticks);
}

int kineto_start(void)
{
	int result = cuptiActivityRegisterCallbacks(on_request, on_completion);

	for (size_t i = 0; !result && i < ARRAY_SIZE(kinds); i++)
		result = cuptiActivityEnable(kinds[i]);
	return result;
}

/* Returns how many kernels it has seen. */
int kineto_stop(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		cuptiActivityDisable(kinds[i]);
	cuptiActivityFlushAll(FLUSH_FORCED);
	return kernels;
}
