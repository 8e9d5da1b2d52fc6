/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A driver and a CUPTI that cost nothing, for agent_call.py: all the time that bench_launches()
 * takes is the agent's own. It is loaded twice, once under each library's name.
 */
#include "daemon/agent/cuda_abi.h"
#include "daemon/base/clock.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define RUNTIME_LAUNCH 211
#define DRIVER_LAUNCH 307

#define SUCCEEDS(name)                                                                             \
	int name(void)                                                                             \
	{                                                                                          \
		return 0;                                                                          \
	}

SUCCEEDS(cuDeviceGetCount)
SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuDeviceGetName)
SUCCEEDS(cuDeviceGetUuid)
SUCCEEDS(cuptiGetTimestamp)
SUCCEEDS(cuptiUnsubscribe)
SUCCEEDS(cuptiEnableCallback)
SUCCEEDS(cuptiActivityEnable)
SUCCEEDS(cuptiActivityDisable)
SUCCEEDS(cuptiActivityRegisterCallbacks)
SUCCEEDS(cuptiActivityFlushAll)
SUCCEEDS(cuptiActivityGetNextRecord)
SUCCEEDS(cuptiActivityGetNumDroppedRecords)
SUCCEEDS(cuptiFinalize)

static void (*notify)(void *, uint32_t, uint32_t, const void *);

int cuptiGetVersion(uint32_t *version)
{
	*version = CUPTI_12_9;
	return 0;
}

int cuptiSubscribe(void **subscriber, void (*callback)(void *, uint32_t, uint32_t, const void *),
		   void *context)
{
	*subscriber = &notify;
	notify = callback;
	return 0;
}

/* The thread's CPU time for each of @count launches: four callbacks, as the driver call nests. */
double bench_launches(int count)
{
	static const uint64_t parameters[8];
	static const int result;
	struct cupti_callback enter = {.functionParams = parameters, .context = &notify};
	struct cupti_callback leave = {
		.callbackSite = !SITE_ENTER, .functionReturnValue = &result, .context = &notify};
	int64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	for (int i = 0; i < count; i++) {
		enter.correlationId = leave.correlationId = i + 1;
		notify(NULL, DOMAIN_RUNTIME, RUNTIME_LAUNCH, &enter);
		notify(NULL, DOMAIN_DRIVER, DRIVER_LAUNCH, &enter);
		notify(NULL, DOMAIN_DRIVER, DRIVER_LAUNCH, &leave);
		notify(NULL, DOMAIN_RUNTIME, RUNTIME_LAUNCH, &leave);
	}
	return (double)(clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns) / count;
}
