/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The runtime's start-up, errors and device management.
 */
#include <string.h>

#include "runtime.h"

static __thread cudaError_t last_error;

cudaError_t runtime_result(int result)
{
	if (result != cudaSuccess && result != cudaErrorNotReady)
		last_error = (cudaError_t)result;
	return (cudaError_t)result;
}

static CUresult use_device(int device)
{
	CUcontext context = sim_active_context(device);
	CUresult result = context ? CUDA_SUCCESS : cuDevicePrimaryCtxRetain(&context, device);

	return result == CUDA_SUCCESS ? cuCtxSetCurrent(context) : result;
}

void runtime_bind_context(void)
{
	if (!sim_current_context())
		use_device(0);
}

cudaError_t runtime_start(enum sim_call_class class)
{
	if (!sim_initialised() || sim_forked()) {
		CUresult result = cuInit(0);

		if (result != CUDA_SUCCESS)
			return runtime_result((int)result);
	}
	if (class == SIM_WORK)
		runtime_bind_context();
	return cudaSuccess;
}

static cudaError_t read_last_error(CUpti_CallbackId cbid, const char *name)
{
	struct sim_call call = {.domain = CUPTI_CB_DOMAIN_RUNTIME_API, .cbid = cbid, .name = name};

	sim_call_enter(&call);
	return (cudaError_t)sim_call_exit(&call, (int)last_error);
}

cudaError_t cudaGetLastError(void)
{
	cudaError_t error =
		read_last_error(CUPTI_RUNTIME_TRACE_CBID_cudaGetLastError_v3020, __func__);

	last_error = cudaSuccess;
	return error;
}

cudaError_t cudaPeekAtLastError(void)
{
	return read_last_error(CUPTI_RUNTIME_TRACE_CBID_cudaPeekAtLastError_v3020, __func__);
}

const char *cudaGetErrorName(cudaError_t error)
{
	const char *name = NULL;

	cuGetErrorName((CUresult)error, &name);
	return name;
}

const char *cudaGetErrorString(cudaError_t error)
{
	const char *text = NULL;

	cuGetErrorString((CUresult)error, &text);
	return text;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
	return (cudaError_t)cuDriverGetVersion(driverVersion);
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion)
{
	*runtimeVersion = CUDART_VERSION;
	return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
					     unsigned int cudaVersion, unsigned long long flags,
					     enum cudaDriverEntryPointQueryResult *driverStatus)
{
	RUNTIME_CALL(SIM_QUERY, cudaGetDriverEntryPointByVersion, v12050, symbol, funcPtr,
		     cudaVersion, flags, driverStatus);
	RUNTIME_RETURN(cuGetProcAddress(symbol, funcPtr, (int)cudaVersion, flags,
					(CUdriverProcAddressQueryResult *)driverStatus));
}

cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
				    enum cudaDriverEntryPointQueryResult *driverStatus)
{
	RUNTIME_CALL(SIM_QUERY, cudaGetDriverEntryPoint, v11030, symbol, funcPtr, flags,
		     driverStatus);
	RUNTIME_RETURN(cuGetProcAddress(symbol, funcPtr, CUDA_VERSION, flags,
					(CUdriverProcAddressQueryResult *)driverStatus));
}

static bool is_device(int device)
{
	return device >= 0 && device < sim_device_count();
}

cudaError_t cudaGetDeviceCount(int *count)
{
	*count = 0;
	RUNTIME_CALL(SIM_QUERY, cudaGetDeviceCount, v3020, count);
	*count = sim_device_count();
	RUNTIME_RETURN(cudaSuccess);
}

cudaError_t cudaGetDevice(int *device)
{
	RUNTIME_CALL(SIM_QUERY, cudaGetDevice, v3020, device);
	*device = sim_context_device(sim_current_context());
	RUNTIME_RETURN(cudaSuccess);
}

cudaError_t cudaSetDevice(int device)
{
	RUNTIME_CALL(SIM_QUERY, cudaSetDevice, v3020, device);
	RUNTIME_RETURN(use_device(device));
}

cudaError_t cudaSetDeviceFlags(unsigned int flags)
{
	RUNTIME_CALL(SIM_QUERY, cudaSetDeviceFlags, v3020, flags);
	RUNTIME_RETURN(
		cuDevicePrimaryCtxSetFlags(sim_context_device(sim_current_context()), flags));
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device)
{
	RUNTIME_CALL(SIM_QUERY, cudaDeviceGetAttribute, v5000, value, attr, device);
	RUNTIME_RETURN(cuDeviceGetAttribute(value, (CUdevice_attribute)attr, device));
}

static void describe_device(struct cudaDeviceProp *prop, int device)
{
#define ATTRIBUTE(name) sim_device_attribute(CU_DEVICE_ATTRIBUTE_##name, device)
	*prop = (struct cudaDeviceProp){
		.name = SIM_DEVICE_NAME,
		.uuid = sim_device_uuid(device),
		.totalGlobalMem = (size_t)sim_settings()->memory_mib << 20,
		.sharedMemPerBlock = ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK),
		.sharedMemPerBlockOptin = ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
		.sharedMemPerMultiprocessor = ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
		.regsPerBlock = ATTRIBUTE(MAX_REGISTERS_PER_BLOCK),
		.regsPerMultiprocessor = ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR),
		.warpSize = ATTRIBUTE(WARP_SIZE),
		.memPitch = ATTRIBUTE(MAX_PITCH),
		.maxThreadsPerBlock = ATTRIBUTE(MAX_THREADS_PER_BLOCK),
		.maxThreadsDim = {ATTRIBUTE(MAX_BLOCK_DIM_X), ATTRIBUTE(MAX_BLOCK_DIM_Y),
				  ATTRIBUTE(MAX_BLOCK_DIM_Z)},
		.maxGridSize = {ATTRIBUTE(MAX_GRID_DIM_X), ATTRIBUTE(MAX_GRID_DIM_Y),
				ATTRIBUTE(MAX_GRID_DIM_Z)},
		.totalConstMem = ATTRIBUTE(TOTAL_CONSTANT_MEMORY),
		.major = ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR),
		.minor = ATTRIBUTE(COMPUTE_CAPABILITY_MINOR),
		.textureAlignment = ATTRIBUTE(TEXTURE_ALIGNMENT),
		.multiProcessorCount = ATTRIBUTE(MULTIPROCESSOR_COUNT),
		.maxThreadsPerMultiProcessor = ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR),
		.maxBlocksPerMultiProcessor = ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR),
		.memoryBusWidth = ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH),
		.l2CacheSize = ATTRIBUTE(L2_CACHE_SIZE),
		.pciBusID = ATTRIBUTE(PCI_BUS_ID),
		.asyncEngineCount = ATTRIBUTE(ASYNC_ENGINE_COUNT),
		.concurrentKernels = ATTRIBUTE(CONCURRENT_KERNELS),
		.canMapHostMemory = ATTRIBUTE(CAN_MAP_HOST_MEMORY),
		.unifiedAddressing = ATTRIBUTE(UNIFIED_ADDRESSING),
		.streamPrioritiesSupported = ATTRIBUTE(STREAM_PRIORITIES_SUPPORTED),
		.cooperativeLaunch = ATTRIBUTE(COOPERATIVE_LAUNCH),
		.hostRegisterSupported = ATTRIBUTE(HOST_REGISTER_SUPPORTED),
	};
#if CUDA_VERSION < 13000
	prop->clockRate = ATTRIBUTE(CLOCK_RATE);
	prop->memoryClockRate = ATTRIBUTE(MEMORY_CLOCK_RATE);
#endif
#undef ATTRIBUTE
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
#if CUDA_VERSION < 13000
	RUNTIME_CALL(SIM_QUERY, cudaGetDeviceProperties_v2, v12000, prop, device);
#else
	RUNTIME_CALL(SIM_QUERY, cudaGetDeviceProperties, v12000, prop, device);
#endif
	if (!is_device(device))
		RUNTIME_RETURN(cudaErrorInvalidDevice);
	describe_device(prop, device);
	RUNTIME_RETURN(cudaSuccess);
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
	RUNTIME_CALL(SIM_QUERY, cudaDeviceGetPCIBusId, v4010, pciBusId, len, device);
	RUNTIME_RETURN(cuDeviceGetPCIBusId(pciBusId, len, device));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
	RUNTIME_CALL(SIM_QUERY, cudaDeviceGetStreamPriorityRange, v5050, leastPriority,
		     greatestPriority);
	if (leastPriority)
		*leastPriority = 0;
	if (greatestPriority)
		*greatestPriority = -5;
	RUNTIME_RETURN(cudaSuccess);
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
	RUNTIME_CALL(SIM_QUERY, cudaDeviceCanAccessPeer, v4000, canAccessPeer, device, peerDevice);
	*canAccessPeer = device != peerDevice;
	RUNTIME_RETURN(is_device(device) && is_device(peerDevice) ? cudaSuccess
								  : cudaErrorInvalidDevice);
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned int flags)
{
	RUNTIME_CALL(SIM_QUERY, cudaDeviceEnablePeerAccess, v4000, peerDevice, flags);
	RUNTIME_RETURN(is_device(peerDevice) ? cudaSuccess : cudaErrorInvalidDevice);
}

cudaError_t cudaDeviceSynchronize(void)
{
	RUNTIME_ENTER(SIM_WORK, cudaDeviceSynchronize_v3020, __func__, NULL, NULL);
#if CUDA_VERSION < 13000
	RUNTIME_RETURN(cuCtxSynchronize());
#else
	RUNTIME_RETURN(cuCtxSynchronize_v2(sim_current_context()));
#endif
}

cudaError_t cudaProfilerStart(void)
{
	RUNTIME_ENTER(SIM_QUERY, cudaProfilerStart_v4000, __func__, NULL, NULL);
	RUNTIME_RETURN(cudaSuccess);
}

cudaError_t cudaProfilerStop(void)
{
	RUNTIME_ENTER(SIM_QUERY, cudaProfilerStop_v4000, __func__, NULL, NULL);
	RUNTIME_RETURN(cudaSuccess);
}

static cudaError_t unsupported(void)
{
	return runtime_result(cudaErrorNotSupported);
}

/* PyTorch links to these. The assembler names avoid NVIDIA's prototypes. */
#define UNSUPPORTED(name)                                                                          \
	cudaError_t unsupported_##name(void) __asm__(#name) __attribute__((alias("unsupported")))

UNSUPPORTED(cudaDeviceGetDefaultMemPool);
UNSUPPORTED(cudaGraphDebugDotPrint);
UNSUPPORTED(cudaGraphNodeGetDependencies);
UNSUPPORTED(cudaIpcCloseMemHandle);
UNSUPPORTED(cudaIpcGetEventHandle);
UNSUPPORTED(cudaIpcGetMemHandle);
UNSUPPORTED(cudaIpcOpenEventHandle);
UNSUPPORTED(cudaIpcOpenMemHandle);
UNSUPPORTED(cudaMemPoolGetAttribute);
UNSUPPORTED(cudaMemPoolSetAccess);
UNSUPPORTED(cudaMemPoolSetAttribute);
UNSUPPORTED(cudaMemPoolTrimTo);
