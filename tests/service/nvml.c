// SPDX-License-Identifier: Apache-2.0
/*
 * A stand-in for libnvidia-ml.so.1 with two devices. The first is 37% busy with the process that
 * $STAND_IN_PID names. The second cannot tell its utilisation, as under MIG.
 */
#include <stdio.h>
#include <stdlib.h>

enum {
	UNINITIALIZED = 1,
	NOT_SUPPORTED = 3
};

int nvmlInit_v2(void);
int nvmlDeviceGetCount_v2(unsigned *count);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, const unsigned **device);
int nvmlDeviceGetUUID(const unsigned *device, char *text, unsigned room_bytes);
int nvmlDeviceGetName(const unsigned *device, char *text, unsigned room_bytes);
int nvmlDeviceGetUtilizationRates(const unsigned *device, unsigned *rates);
int nvmlDeviceGetComputeRunningProcesses_v3(const unsigned *device, unsigned *count,
					    unsigned *infos);

static const unsigned devices[] = {0, 1};
static int status = UNINITIALIZED;

int nvmlInit_v2(void)
{
	return status = 0;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
	*count = 2;
	return status;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const unsigned **device)
{
	*device = &devices[index];
	return 0;
}

int nvmlDeviceGetUUID(const unsigned *device, char *text, unsigned room_bytes)
{
	snprintf(text, room_bytes, "GPU-%u", *device);
	return 0;
}

int nvmlDeviceGetName(const unsigned *device, char *text, unsigned room_bytes)
{
	snprintf(text, room_bytes, "Stand-in %u", *device);
	return 0;
}

int nvmlDeviceGetUtilizationRates(const unsigned *device, unsigned *rates)
{
	rates[0] = 37;
	rates[1] = 5;
	return *device ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(const unsigned *device, unsigned *count,
					    unsigned *infos)
{
	*count = *device == 0;
	infos[0] = atoi(getenv("STAND_IN_PID") ?: "0");
	return 0;
}
