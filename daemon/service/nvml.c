// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/nvml.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/auxv.h>

#include "daemon/base/alloc.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"

#define READ_PERIOD_S 2
/* The driver may be loaded after the service has started. */
#define INIT_PERIOD_S 30
#define STALE_NS (30 * SECOND)

/* nvmlUtilization_t and nvmlProcessInfo_v2_t. Every function returns 0 for success. */
struct utilization {
	unsigned gpu, memory;
};

struct process_info {
	unsigned pid;
	unsigned long long used_bytes;
	unsigned gpu_instance, compute_instance;
};

struct nvml {
	int (*init)(void);
	int (*count)(unsigned *count);
	int (*handle)(unsigned index, void **device);
	int (*uuid)(void *device, char *text, unsigned room_bytes);
	int (*name)(void *device, char *text, unsigned room_bytes);
	int (*utilization)(void *device, struct utilization *rates);
	int (*processes)(void *device, unsigned *count, struct process_info *infos); /* optional */

	atomic_bool stopped; /* the thread then frees all this */
	pthread_mutex_t lock;
	struct nvml_reading reading;
	int64_t read_ns;
};

static bool read_device(const struct nvml *nvml, unsigned index, struct nvml_device *device)
{
	struct process_info infos[NVML_PROCESS_LIMIT];
	unsigned count = ARRAY_SIZE(infos);
	struct utilization rates;
	void *handle;

	*device = (struct nvml_device){.index = index};
	if (nvml->handle(index, &handle) ||
	    nvml->uuid(handle, device->uuid, sizeof(device->uuid) - 1) ||
	    nvml->name(handle, device->name, sizeof(device->name) - 1))
		return false;
	device->busy_percent = nvml->utilization(handle, &rates) ? -1 : (int)MIN(rates.gpu, 100);
	if (nvml->processes && !nvml->processes(handle, &count, infos))
		for (size_t i = 0; i < MIN(count, ARRAY_SIZE(infos)); i++)
			device->pids[device->pid_count++] = infos[i].pid;
	return true;
}

static void take_reading(struct nvml *nvml)
{
	struct nvml_reading reading = {0};
	unsigned count = 0;

	if (nvml->count(&count))
		return;
	for (unsigned index = 0; index < MIN(count, NVML_DEVICE_LIMIT); index++)
		reading.count += read_device(nvml, index, &reading.devices[reading.count]);

	pthread_mutex_lock(&nvml->lock);
	nvml->reading = reading;
	nvml->read_ns = monotonic_ns();
	pthread_mutex_unlock(&nvml->lock);
}

static void *keep_reading(void *context)
{
	struct nvml *nvml = context;

	while (!nvml->stopped && nvml->init())
		sleep(INIT_PERIOD_S);
	while (!nvml->stopped) {
		take_reading(nvml);
		sleep(READ_PERIOD_S);
	}
	free(nvml);
	return NULL;
}

static bool find_functions(struct nvml *nvml, void *library)
{
	nvml->init = dlsym(library, "nvmlInit_v2");
	nvml->count = dlsym(library, "nvmlDeviceGetCount_v2");
	nvml->handle = dlsym(library, "nvmlDeviceGetHandleByIndex_v2");
	nvml->uuid = dlsym(library, "nvmlDeviceGetUUID");
	nvml->name = dlsym(library, "nvmlDeviceGetName");
	nvml->utilization = dlsym(library, "nvmlDeviceGetUtilizationRates");
	nvml->processes = dlsym(library, "nvmlDeviceGetComputeRunningProcesses_v3");
	return nvml->init && nvml->count && nvml->handle && nvml->uuid && nvml->name &&
	       nvml->utilization;
}

struct nvml *nvml_start(void)
{
	/* AT_BASE is where the dynamic loader is. */
	void *library = getauxval(AT_BASE) ? dlopen("libnvidia-ml.so.1", RTLD_NOW) : NULL;
	AUTO_FREE struct nvml *nvml = xcalloc(1, sizeof(*nvml));
	sigset_t all, old;
	pthread_t thread;

	if (!library || !find_functions(nvml, library))
		return NULL;
	pthread_mutex_init(&nvml->lock, NULL);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	int failure = pthread_create(&thread, NULL, keep_reading, nvml);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	if (failure)
		return NULL;
	pthread_detach(thread);
	return MOVE(nvml);
}

void nvml_stop(struct nvml *nvml)
{
	if (nvml)
		nvml->stopped = true;
}

void nvml_read(struct nvml *nvml, struct nvml_reading *ret_reading)
{
	ret_reading->count = 0;
	if (!nvml)
		return;
	pthread_mutex_lock(&nvml->lock);
	if (monotonic_ns() - nvml->read_ns < STALE_NS)
		*ret_reading = nvml->reading;
	pthread_mutex_unlock(&nvml->lock);
}
