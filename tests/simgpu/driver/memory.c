/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Device and pinned memory. Both are anonymous mappings that cost nothing until they are touched,
 * kept in one sorted table so that a copy can tell what its pointers are.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver.h"

#define GRANULE_BYTES (2UL << 20)

struct range {
	char *start;
	size_t size_bytes;
	CUpti_ActivityMemoryKind kind;
	CUcontext context;
	size_t charged_bytes;
	void *mapping; /* NULL for the application's own memory */
	size_t mapping_bytes;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct range *ranges;
static size_t range_count;

/* The number of ranges that start at or before @address. */
static size_t rank(const void *address)
{
	size_t low = 0;
	size_t high = range_count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if ((uintptr_t)ranges[middle].start <= (uintptr_t)address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void insert(const struct range *range)
{
	pthread_mutex_lock(&lock);
	size_t at = rank(range->start);
	ranges = reallocarray(ranges, range_count + 1, sizeof(*ranges));
	if (!ranges)
		sim_abort("out of memory");
	memmove(&ranges[at + 1], &ranges[at], (range_count++ - at) * sizeof(*ranges));
	ranges[at] = *range;
	pthread_mutex_unlock(&lock);
}

static CUresult release(const void *start, CUpti_ActivityMemoryKind kind)
{
	pthread_mutex_lock(&lock);
	size_t at = rank(start);
	if (!at || ranges[at - 1].start != start || ranges[at - 1].kind != kind) {
		pthread_mutex_unlock(&lock);
		return CUDA_ERROR_INVALID_VALUE;
	}
	struct range range = ranges[at - 1];
	memmove(&ranges[at - 1], &ranges[at], (range_count-- - at) * sizeof(*ranges));
	pthread_mutex_unlock(&lock);

	range.context->allocated_bytes -= range.charged_bytes;
	if (range.mapping)
		munmap(range.mapping, range.mapping_bytes);
	return CUDA_SUCCESS;
}

CUpti_ActivityMemoryKind sim_memory_kind(const void *address, uint32_t *ret_device)
{
	CUpti_ActivityMemoryKind kind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;

	*ret_device = 0;
	if (sim_forked())
		return kind;

	pthread_mutex_lock(&lock);
	size_t at = rank(address);
	if (at &&
	    (uintptr_t)address - (uintptr_t)ranges[at - 1].start < ranges[at - 1].size_bytes) {
		kind = ranges[at - 1].kind;
		*ret_device = ranges[at - 1].context->device;
	}
	pthread_mutex_unlock(&lock);
	return kind;
}

static size_t total_bytes(void)
{
	return (size_t)sim_settings()->memory_mib << 20;
}

static bool charge(CUcontext context, size_t size_bytes)
{
	if (size_bytes > total_bytes())
		return false;
	if (atomic_fetch_add(&context->allocated_bytes, size_bytes) + size_bytes <= total_bytes())
		return true;
	context->allocated_bytes -= size_bytes;
	return false;
}

static CUresult map(struct range *range)
{
	if (!range->context)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!charge(range->context, range->charged_bytes))
		return CUDA_ERROR_OUT_OF_MEMORY;

	range->mapping_bytes = range->size_bytes + GRANULE_BYTES;
	range->mapping = mmap(NULL, range->mapping_bytes, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (range->mapping == MAP_FAILED) {
		range->context->allocated_bytes -= range->charged_bytes;
		return CUDA_ERROR_OUT_OF_MEMORY;
	}

	/* Otherwise writing one scalar would clear two megabytes. */
	madvise(range->mapping, range->mapping_bytes, MADV_NOHUGEPAGE);
	range->start = (char *)range->mapping + (-(uintptr_t)range->mapping % GRANULE_BYTES);
	insert(range);
	return CUDA_SUCCESS;
}

/* Spends an allocation's or a free's time, after the device has drained if it @waits. */
static void spend(const struct sim_call *call, bool waits)
{
	CUcontext context = sim_current_context();
	if (!context)
		return;

	struct point pending = context_tail(context, call->start_ns);
	uint64_t release_ns =
		max_u64(call->start_ns, waits ? pending.end_ns : 0) + ALLOCATION_CALL_NS;

	call_blocks(call, BLOCKED_MEMORY, pending, pending.end_ns, release_ns);
	call_wait_until(release_ns, false);
}

static CUresult allocate_device(CUdeviceptr *ret_address, CUcontext context, size_t size_bytes,
				size_t charged_bytes)
{
	struct range range = {.size_bytes = size_bytes,
			      .kind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
			      .context = context,
			      .charged_bytes = charged_bytes};
	CUresult result = size_bytes ? map(&range) : CUDA_ERROR_INVALID_VALUE;

	if (result == CUDA_SUCCESS)
		*ret_address = (CUdeviceptr)range.start;
	return result;
}

CUresult cuMemAlloc_v2(CUdeviceptr *dptr, size_t bytesize)
{
	DRIVER_CALL(SIM_WORK, cuMemAlloc_v2, dptr, bytesize);
	spend(&call, sim_settings()->malloc_waits);
	DRIVER_RETURN(allocate_device(dptr, sim_current_context(), bytesize, bytesize));
}

CUresult cuMemFree_v2(CUdeviceptr dptr)
{
	DRIVER_CALL(SIM_WORK, cuMemFree_v2, dptr);
	spend(&call, sim_settings()->free_waits);
	DRIVER_RETURN(release(host_pointer(dptr), CUPTI_ACTIVITY_MEMORY_KIND_DEVICE));
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
	DRIVER_CALL(SIM_WORK, cuMemAllocAsync, dptr, bytesize, hStream);
	DRIVER_RETURN(allocate_device(dptr, sim_current_context(), bytesize, bytesize));
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
	DRIVER_CALL(SIM_WORK, cuMemFreeAsync, dptr, hStream);
	DRIVER_RETURN(release(host_pointer(dptr), CUPTI_ACTIVITY_MEMORY_KIND_DEVICE));
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned int Flags)
{
	DRIVER_CALL(SIM_WORK, cuMemHostAlloc, pp, bytesize, Flags);
	spend(&call, sim_settings()->malloc_waits);

	struct range range = {.size_bytes = bytesize,
			      .kind = CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
			      .context = sim_current_context()};
	CUresult result = map(&range);
	if (result == CUDA_SUCCESS)
		*pp = range.start;
	DRIVER_RETURN(result);
}

CUresult cuMemFreeHost(void *p)
{
	DRIVER_CALL(SIM_WORK, cuMemFreeHost, p);
	spend(&call, sim_settings()->free_waits);
	DRIVER_RETURN(release(p, CUPTI_ACTIVITY_MEMORY_KIND_PINNED));
}

CUresult cuMemHostRegister_v2(void *p, size_t bytesize, unsigned int Flags)
{
	DRIVER_CALL(SIM_WORK, cuMemHostRegister_v2, p, bytesize, Flags);
	uint32_t device = 0;
	if (!sim_current_context())
		DRIVER_RETURN(CUDA_ERROR_INVALID_CONTEXT);
	if (sim_memory_kind(p, &device) != CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE)
		DRIVER_RETURN(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);

	insert(&(struct range){.start = p,
			       .size_bytes = bytesize,
			       .kind = CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
			       .context = sim_current_context()});
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuMemHostUnregister(void *p)
{
	DRIVER_CALL(SIM_WORK, cuMemHostUnregister, p);
	DRIVER_RETURN(release(p, CUPTI_ACTIVITY_MEMORY_KIND_PINNED));
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total)
{
	DRIVER_CALL(SIM_QUERY, cuMemGetInfo_v2, free, total);
	if (!sim_current_context())
		DRIVER_RETURN(CUDA_ERROR_INVALID_CONTEXT);
	*total = total_bytes();
	*free = *total - sim_current_context()->allocated_bytes;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
	DRIVER_CALL(SIM_QUERY, cuPointerGetAttribute, data, attribute, ptr);
	uint32_t device = 0;
	if (sim_memory_kind(host_pointer(ptr), &device) == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE)
		DRIVER_RETURN(CUDA_ERROR_INVALID_VALUE);

	if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
		*(CUdeviceptr *)data = ptr;
	else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
		*(int *)data = (int)device;
	else
		DRIVER_RETURN(CUDA_ERROR_NOT_SUPPORTED);
	DRIVER_RETURN(CUDA_SUCCESS);
}

/*
 * Virtual memory management, for PyTorch's expandable segments. A reservation is usable at once,
 * so a physical allocation is only a charge against the device, and its handle says how much.
 * None of these needs a current context.
 */

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
			     unsigned long long flags)
{
	DRIVER_CALL(SIM_WORK, cuMemAddressReserve, ptr, size, alignment, addr, flags);
	CUcontext context = device_context(sim_context_device(sim_current_context()));
	DRIVER_RETURN(allocate_device(ptr, context, size, 0));
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
	DRIVER_CALL(SIM_WORK, cuMemAddressFree, ptr, size);
	DRIVER_RETURN(release(host_pointer(ptr), CUPTI_ACTIVITY_MEMORY_KIND_DEVICE));
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
		     const CUmemAllocationProp *prop, unsigned long long flags)
{
	DRIVER_CALL(SIM_WORK, cuMemCreate, handle, size, prop, flags);
	CUcontext context = device_context(prop->location.id);
	if (!context || size % GRANULE_BYTES)
		DRIVER_RETURN(CUDA_ERROR_INVALID_VALUE);
	*handle = size + context->device;
	DRIVER_RETURN(charge(context, size) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	DRIVER_CALL(SIM_WORK, cuMemRelease, handle);
	CUcontext context = device_context((int)(handle % GRANULE_BYTES));
	if (!context)
		DRIVER_RETURN(CUDA_ERROR_INVALID_VALUE);
	context->allocated_bytes -= handle - context->device;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
		  unsigned long long flags)
{
	DRIVER_CALL(SIM_WORK, cuMemMap, ptr, size, offset, handle, flags);
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
	DRIVER_CALL(SIM_WORK, cuMemUnmap, ptr, size);
	DRIVER_RETURN(madvise(host_pointer(ptr), size, MADV_DONTNEED) < 0 ? CUDA_ERROR_INVALID_VALUE
									  : CUDA_SUCCESS);
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
	DRIVER_CALL(SIM_WORK, cuMemSetAccess, ptr, size, desc, count);
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
				       CUmemAllocationGranularity_flags option)
{
	DRIVER_CALL(SIM_QUERY, cuMemGetAllocationGranularity, granularity, prop, option);
	*granularity = GRANULE_BYTES;
	DRIVER_RETURN(CUDA_SUCCESS);
}
