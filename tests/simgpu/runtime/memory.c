/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The runtime's allocations, copies and memsets.
 */
#include "runtime.h"

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
	RUNTIME_CALL(SIM_WORK, cudaMalloc, v3020, devPtr, size);
	*devPtr = NULL;
	RUNTIME_RETURN(size ? cuMemAlloc((CUdeviceptr *)devPtr, size) : CUDA_SUCCESS);
}

cudaError_t cudaFree(void *devPtr)
{
	RUNTIME_CALL(SIM_WORK, cudaFree, v3020, devPtr);
	RUNTIME_RETURN(devPtr ? cuMemFree(device_address(devPtr)) : CUDA_SUCCESS);
}

cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream)
{
	RUNTIME_CALL(SIM_WORK, cudaMallocAsync, v11020, devPtr, size, hStream);
	RUNTIME_RETURN(cuMemAllocAsync((CUdeviceptr *)devPtr, size, hStream));
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream)
{
	RUNTIME_CALL(SIM_WORK, cudaFreeAsync, v11020, devPtr, hStream);
	RUNTIME_RETURN(cuMemFreeAsync(device_address(devPtr), hStream));
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags)
{
	RUNTIME_CALL(SIM_WORK, cudaHostAlloc, v3020, pHost, size, flags);
	RUNTIME_RETURN(cuMemHostAlloc(pHost, size, flags));
}

cudaError_t cudaMallocHost(void **ptr, size_t size)
{
	RUNTIME_CALL(SIM_WORK, cudaMallocHost, v3020, ptr, size);
	RUNTIME_RETURN(cuMemHostAlloc(ptr, size, 0));
}

cudaError_t cudaFreeHost(void *ptr)
{
	RUNTIME_CALL(SIM_WORK, cudaFreeHost, v3020, ptr);
	RUNTIME_RETURN(ptr ? cuMemFreeHost(ptr) : CUDA_SUCCESS);
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned int flags)
{
	RUNTIME_CALL(SIM_WORK, cudaHostRegister, v4000, ptr, size, flags);
	RUNTIME_RETURN(cuMemHostRegister(ptr, size, flags));
}

cudaError_t cudaHostUnregister(void *ptr)
{
	RUNTIME_CALL(SIM_WORK, cudaHostUnregister, v4000, ptr);
	RUNTIME_RETURN(cuMemHostUnregister(ptr));
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
	RUNTIME_CALL(SIM_QUERY, cudaMemGetInfo, v3020, free, total);
	runtime_bind_context();
	RUNTIME_RETURN(cuMemGetInfo(free, total));
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *ptr)
{
	RUNTIME_CALL(SIM_QUERY, cudaPointerGetAttributes, v4000, attributes, ptr);
	uint32_t device = 0;
	CUpti_ActivityMemoryKind kind = sim_memory_kind(ptr, &device);

	*attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered,
						     .device = cudaInvalidDeviceId};
	if (kind != CUPTI_ACTIVITY_MEMORY_KIND_DEVICE)
		attributes->hostPointer = (void *)ptr;
	if (kind != CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE) {
		attributes->type = kind == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE ? cudaMemoryTypeDevice
									     : cudaMemoryTypeHost;
		attributes->device = (int)device;
		attributes->devicePointer = (void *)ptr;
	}
	RUNTIME_RETURN(cudaSuccess);
}

static CUresult copy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind)
{
	switch (kind) {
	case cudaMemcpyHostToDevice:
		return cuMemcpyHtoD(device_address(dst), src, count);
	case cudaMemcpyDeviceToHost:
		return cuMemcpyDtoH(dst, device_address(src), count);
	case cudaMemcpyDeviceToDevice:
		return cuMemcpyDtoD(device_address(dst), device_address(src), count);
	default:
		return cuMemcpy(device_address(dst), device_address(src), count);
	}
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind)
{
	RUNTIME_CALL(SIM_WORK, cudaMemcpy, v3020, dst, src, count, kind);
	RUNTIME_RETURN(copy(dst, src, count, kind));
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
			    cudaStream_t stream)
{
	RUNTIME_CALL(SIM_WORK, cudaMemcpyAsync, v3020, dst, src, count, kind, stream);
	CUdeviceptr target = device_address(dst);
	CUdeviceptr source = device_address(src);

	switch (kind) {
	case cudaMemcpyHostToDevice:
		RUNTIME_RETURN(cuMemcpyHtoDAsync(target, src, count, stream));
	case cudaMemcpyDeviceToHost:
		RUNTIME_RETURN(cuMemcpyDtoHAsync(dst, source, count, stream));
	case cudaMemcpyDeviceToDevice:
		RUNTIME_RETURN(cuMemcpyDtoDAsync(target, source, count, stream));
	default:
		RUNTIME_RETURN(cuMemcpyAsync(target, source, count, stream));
	}
}

cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice,
				size_t count, cudaStream_t stream)
{
	RUNTIME_CALL(SIM_WORK, cudaMemcpyPeerAsync, v4000, dst, dstDevice, src, srcDevice, count,
		     stream);
	RUNTIME_RETURN(cuMemcpyPeerAsync(device_address(dst), sim_active_context(dstDevice),
					 device_address(src), sim_active_context(srcDevice), count,
					 stream));
}

cudaError_t cudaMemcpyToSymbol(const void *symbol, const void *src, size_t count, size_t offset,
			       enum cudaMemcpyKind kind)
{
	RUNTIME_CALL(SIM_WORK, cudaMemcpyToSymbol, v3020, symbol, src, count, offset, kind);
	char *variable = runtime_variable(symbol);
	if (!variable)
		RUNTIME_RETURN(cudaErrorInvalidSymbol);
	RUNTIME_RETURN(copy(variable + offset, src, count, kind));
}

cudaError_t cudaGetSymbolAddress(void **devPtr, const void *symbol)
{
	RUNTIME_CALL(SIM_WORK, cudaGetSymbolAddress, v3020, devPtr, symbol);
	*devPtr = runtime_variable(symbol);
	RUNTIME_RETURN(*devPtr ? cudaSuccess : cudaErrorInvalidSymbol);
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count)
{
	RUNTIME_CALL(SIM_WORK, cudaMemset, v3020, devPtr, value, count);
	RUNTIME_RETURN(cuMemsetD8(device_address(devPtr), (unsigned char)value, count));
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
	RUNTIME_CALL(SIM_WORK, cudaMemsetAsync, v3020, devPtr, value, count, stream);
	RUNTIME_RETURN(
		cuMemsetD8Async(device_address(devPtr), (unsigned char)value, count, stream));
}
