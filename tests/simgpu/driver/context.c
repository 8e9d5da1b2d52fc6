/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Initialisation, the devices and their contexts. Each device has its primary context and no
 * other, which is all that the runtime and PyTorch use.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

static struct CUctx_st contexts[SIM_MAX_DEVICES];
static int device_count;
static _Atomic bool initialised;
static bool forked;
static __thread CUcontext current;

static const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
	[CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
	[CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
	[CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 1024,
	[CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
	[CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = INT32_MAX,
	[CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
	[CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65535,
	[CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 49152,
	[CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 166912,
	[CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 167936,
	[CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY] = 65536,
	[CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
	[CU_DEVICE_ATTRIBUTE_MAX_PITCH] = INT32_MAX,
	[CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = 65536,
	[CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 65536,
	[CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1000000, /* kHz: a cycle is a nanosecond */
	[CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 1215000,
	[CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 5120,
	[CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT] = 512,
	[CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 108,
	[CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
	[CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = 32,
	[CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 40 << 20,
	[CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
	[CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT] = 3,
	[CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS] = 1,
	[CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY] = 1,
	[CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
	[CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED] = 1,
	[CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH] = 1,
	[CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED] = 1,
	[CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
};

bool sim_initialised(void)
{
	return initialised;
}

bool sim_forked(void)
{
	return forked;
}

int sim_device_count(void)
{
	return device_count;
}

CUcontext sim_current_context(void)
{
	return current;
}

static bool is_device(int device)
{
	return device >= 0 && device < device_count;
}

CUcontext device_context(int device)
{
	return is_device(device) ? &contexts[device] : NULL;
}

CUcontext sim_active_context(int device)
{
	return is_device(device) && contexts[device].active ? &contexts[device] : NULL;
}

int sim_context_device(CUcontext context)
{
	return context ? (int)context->device : 0;
}

int sim_device_attribute(CUdevice_attribute attribute, int device)
{
	if (attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)
		return (int)contexts[device].ordinal + 1;
	return attribute < CU_DEVICE_ATTRIBUTE_MAX ? attributes[attribute] : 0;
}

CUuuid sim_device_uuid(int device)
{
	CUuuid uuid = {"simulated-gpu-"};

	uuid.bytes[sizeof(uuid.bytes) - 1] = (char)contexts[device].ordinal;
	return uuid;
}

void sim_drain(void)
{
	for (int device = 0; device < device_count; device++)
		call_wait_until(context_tail(&contexts[device], UINT64_MAX).end_ns, false);
}

static void add_device(long ordinal)
{
	CUcontext context = &contexts[device_count];

	context->device = (uint32_t)device_count++;
	context->ordinal = (uint32_t)ordinal;
	stream_init_legacy(context);
}

static void find_devices(void)
{
	int64_t installed = sim_settings()->devices;
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");

	if (!visible) {
		while (device_count < installed)
			add_device(device_count);
		return;
	}

	/* As on a real driver, the list ends at its first invalid entry. */
	while (device_count < installed) {
		char *end = NULL;
		long ordinal = strtol(visible, &end, 10);

		if (end == visible || ordinal < 0 || ordinal >= installed)
			return;
		add_device(ordinal);
		visible = end + (*end == ',');
	}
}

static void mark_forked(void)
{
	forked = true;
}

static void *handle_events(void *unused)
{
	pause();
	return NULL;
}

/* The real driver has a thread of this name, which shows from outside that CUDA has started. */
static void start_event_thread(void)
{
	sigset_t all, before;
	pthread_t thread;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (pthread_create(&thread, NULL, handle_events, NULL) != 0)
		sim_abort("cannot start the driver's thread");
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_setname_np(thread, getenv("SIMGPU_THREAD_NAME") ?: "cuda-EvtHandlr");
	pthread_detach(thread);
}

static void initialise(void)
{
	find_devices();
	if (!device_count)
		return;
	log_open();
	start_event_thread();
	pthread_atfork(NULL, NULL, mark_forked);
	initialised = true;
}

static void announce(CUpti_CallbackIdResource cbid, CUcontext context)
{
	const struct sim_tracer *watcher = tracer();

	if (watcher)
		watcher->resource(cbid, context, NULL);
}

/* The real driver carries on in silence when the library is missing or refuses. */
static void inject(void)
{
	const char *path = getenv("CUDA_INJECTION64_PATH");
	void *library = path && *path ? dlopen(path, RTLD_NOW) : NULL;
	int (*entry)(void) = library ? dlsym(library, "InitializeInjection") : NULL;

	if (entry)
		entry();
}

CUresult cuInit(unsigned int Flags)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	static atomic_flag injected = ATOMIC_FLAG_INIT;

	pthread_once(&once, initialise);
	if (!device_count)
		return CUDA_ERROR_NO_DEVICE;
	if (!atomic_flag_test_and_set(&injected)) {
		inject();
		announce(CUPTI_CBID_RESOURCE_CU_INIT_FINISHED, NULL);
	}

	DRIVER_CALL(SIM_QUERY, cuInit, Flags);
	DRIVER_RETURN(Flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS);
}

CUresult cuDriverGetVersion(int *driverVersion)
{
	*driverVersion = CUDA_VERSION;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
	DRIVER_CALL(SIM_QUERY, cuDeviceGetCount, count);
	*count = device_count;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	DRIVER_CALL(SIM_QUERY, cuDeviceGet, device, ordinal);
	if (!is_device(ordinal))
		DRIVER_RETURN(CUDA_ERROR_INVALID_DEVICE);
	*device = ordinal;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
	DRIVER_CALL(SIM_QUERY, cuDeviceGetName, name, len, dev);
	if (!is_device(dev))
		DRIVER_RETURN(CUDA_ERROR_INVALID_DEVICE);
	(void)snprintf(name, (size_t)len, "%s", SIM_DEVICE_NAME);
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
	DRIVER_CALL(SIM_QUERY, cuDeviceGetUuid_v2, uuid, dev);
	if (!is_device(dev))
		DRIVER_RETURN(CUDA_ERROR_INVALID_DEVICE);
	*uuid = sim_device_uuid(dev);
	DRIVER_RETURN(CUDA_SUCCESS);
}

#undef cuDeviceGetUuid
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev) __attribute__((alias("cuDeviceGetUuid_v2")));

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
	DRIVER_CALL(SIM_QUERY, cuDeviceGetPCIBusId, pciBusId, len, dev);
	if (!is_device(dev))
		DRIVER_RETURN(CUDA_ERROR_INVALID_DEVICE);
	(void)snprintf(pciBusId, (size_t)len, "0000:%02x:00.0",
		       sim_device_attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, dev));
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
	DRIVER_CALL(SIM_QUERY, cuDeviceGetAttribute, pi, attrib, dev);
	if (!is_device(dev))
		DRIVER_RETURN(CUDA_ERROR_INVALID_DEVICE);
	*pi = sim_device_attribute(attrib, dev);
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice dev)
{
	DRIVER_CALL(SIM_QUERY, cuDeviceTotalMem_v2, bytes, dev);
	*bytes = (size_t)sim_settings()->memory_mib << 20;
	DRIVER_RETURN(is_device(dev) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
	DRIVER_CALL(SIM_QUERY, cuDevicePrimaryCtxRetain, pctx, dev);
	if (!is_device(dev))
		DRIVER_RETURN(CUDA_ERROR_INVALID_DEVICE);
	*pctx = &contexts[dev];
	if (!atomic_exchange(&contexts[dev].active, true))
		announce(CUPTI_CBID_RESOURCE_CONTEXT_CREATED, *pctx);
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice dev)
{
	DRIVER_CALL(SIM_QUERY, cuDevicePrimaryCtxRelease_v2, dev);
	DRIVER_RETURN(is_device(dev) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE);
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice dev, unsigned int flags)
{
	DRIVER_CALL(SIM_QUERY, cuDevicePrimaryCtxSetFlags_v2, dev, flags);
	if (!is_device(dev))
		DRIVER_RETURN(CUDA_ERROR_INVALID_DEVICE);
	contexts[dev].flags = flags;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned int *flags, int *active)
{
	DRIVER_CALL(SIM_QUERY, cuDevicePrimaryCtxGetState, dev, flags, active);
	if (!is_device(dev))
		DRIVER_RETURN(CUDA_ERROR_INVALID_DEVICE);

	/* PyTorch asks this on the calling thread before it hands a backward pass over. */
	log_note_backward();
	*flags = contexts[dev].flags;
	*active = contexts[dev].active;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
	DRIVER_CALL(SIM_QUERY, cuCtxGetCurrent, pctx);
	*pctx = current;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
	DRIVER_CALL(SIM_QUERY, cuCtxSetCurrent, ctx);
	current = ctx;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	DRIVER_CALL(SIM_QUERY, cuCtxGetDevice, device);
	if (!current)
		DRIVER_RETURN(CUDA_ERROR_INVALID_CONTEXT);
	*device = (CUdevice)current->device;
	DRIVER_RETURN(CUDA_SUCCESS);
}
