/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Copies and memsets: how long they take, when the call returns, and which bytes really move.
 * Only small transfers move any, at once, so that big tensors never cost host memory.
 */
#include <stdatomic.h>
#include <string.h>

#include "driver.h"

enum {
	LARGEST_MOVED_BYTES = 256 << 10,
	LARGEST_SCALAR_BYTES = 8,
	ASYNCHRONOUS_UPLOAD_BYTES = 64 << 10, /* even cuMemcpyHtoD does not wait up to here */
};

/* What the host has uploaded since the last kernel. The driver's lock guards it. */
static struct {
	uintptr_t start;
	size_t size_bytes;
} fresh[64];
static size_t fresh_count;

void contents_note_kernel(void)
{
	fresh_count = 0;
}

static void mark_fresh(const void *start, size_t size_bytes)
{
	driver_lock();
	size_t at = fresh_count++ % ARRAY_SIZE(fresh);
	fresh[at].start = (uintptr_t)start;
	fresh[at].size_bytes = size_bytes;
	driver_unlock();
}

static bool is_fresh(const void *start, size_t size_bytes)
{
	bool found = false;

	driver_lock();
	for (size_t i = 0; i < fresh_count && i < ARRAY_SIZE(fresh); i++)
		found |= (uintptr_t)start >= fresh[i].start &&
			 (uintptr_t)start + size_bytes <= fresh[i].start + fresh[i].size_bytes;
	driver_unlock();
	return found;
}

static void move_bytes(void *target, const void *source, const struct sim_op *op)
{
	bool download = op->copy_kind == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
	size_t size_bytes = op->size_bytes;

	if (op->copy_kind != CUPTI_ACTIVITY_MEMCPY_KIND_HTOH && size_bytes > LARGEST_MOVED_BYTES) {
		/* A pinned copy must return at once, so its target keeps what it had. */
		if (op->target_kind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE)
			memset(target, 0, size_bytes);
	} else if (download && size_bytes <= LARGEST_SCALAR_BYTES &&
		   !is_fresh(source, size_bytes)) {
		/* A kernel should have written this. Stale bytes would be read as a huge count. */
		memset(target, 0, size_bytes);
	} else {
		memmove(target, source, size_bytes);
		if (op->copy_kind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD)
			mark_fresh(target, size_bytes);
	}
}

static struct sim_op describe_copy(void *target, const void *source, size_t size_bytes)
{
	struct sim_op op = {.kind = SIM_COPY, .size_bytes = size_bytes};

	op.source_kind = sim_memory_kind(source, &op.source_device);
	op.target_kind = sim_memory_kind(target, &op.target_device);

	bool from_device = op.source_kind == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
	bool to_device = op.target_kind == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
	bool pageable = op.source_kind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE ||
			op.target_kind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
	double bytes_per_ns = pageable ? PAGEABLE_BYTES_PER_NS : PINNED_BYTES_PER_NS;

	if (from_device && to_device && op.source_device != op.target_device) {
		op.copy_kind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
		op.name = "Memcpy PtoP";
		bytes_per_ns = PEER_BYTES_PER_NS;
	} else if (from_device && to_device) {
		op.copy_kind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
		op.name = "Memcpy DtoD";
		bytes_per_ns = MEMORY_BYTES_PER_NS / 2;
	} else if (from_device) {
		op.copy_kind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
		op.name = pageable ? "Memcpy DtoH (pageable)" : "Memcpy DtoH (pinned)";
	} else if (to_device) {
		op.copy_kind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
		op.name = pageable ? "Memcpy HtoD (pageable)" : "Memcpy HtoD (pinned)";
	} else {
		op.copy_kind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOH;
	}
	op.duration_ns = transfer_ns((double)size_bytes, bytes_per_ns);
	return op;
}

/* When a synchronous or pageable copy between host and device lets its caller go. */
static uint64_t release_ns(const struct sim_op *op)
{
	if (op->source_kind != CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE)
		return op->end_ns + SYNC_RETURN_NS;

	uint64_t staging_bytes = op->asynchronous ? (uint64_t)sim_settings()->staging_bytes
						  : ASYNCHRONOUS_UPLOAD_BYTES;
	if (op->size_bytes <= staging_bytes)
		return 0;
	return max_u64(op->end_ns - STAGED_TAIL_NS, op->start_ns + SHORTEST_OP_NS);
}

static CUresult copy(const struct sim_call *call, void *target, const void *source,
		     size_t size_bytes, CUstream handle, bool asynchronous)
{
	CUstream stream = stream_resolve(handle);
	if (!stream)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!size_bytes)
		return CUDA_SUCCESS;
	if (!target || !source)
		return CUDA_ERROR_INVALID_VALUE;

	struct sim_op op = describe_copy(target, source, size_bytes);
	op.asynchronous = asynchronous;
	if (op.copy_kind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOH) {
		move_bytes(target, source, &op);
		return CUDA_SUCCESS;
	}

	/* A pageable upload is staged before the device sees it. */
	bool upload = op.copy_kind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
	if (upload && !stream->capture)
		move_bytes(target, source, &op);

	struct point end = submit(call, stream, &op);
	if (!end.end_ns)
		return CUDA_SUCCESS;

	bool pageable = op.source_kind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE ||
			op.target_kind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
	bool may_block = (upload || op.copy_kind == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH) &&
			 (pageable || !asynchronous);
	if (may_block)
		call_blocks(call, BLOCKED_COPY, end, op.start_ns, release_ns(&op));
	if (!upload)
		move_bytes(target, source, &op);
	if (may_block)
		call_wait_until(release_ns(&op), false);
	return CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
	DRIVER_CALL(SIM_WORK, cuMemcpy, dst, src, ByteCount);
	DRIVER_RETURN(copy(&call, host_pointer(dst), host_pointer(src), ByteCount, NULL, false));
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
	DRIVER_CALL(SIM_WORK, cuMemcpyAsync, dst, src, ByteCount, hStream);
	DRIVER_RETURN(copy(&call, host_pointer(dst), host_pointer(src), ByteCount, hStream, true));
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount)
{
	DRIVER_CALL(SIM_WORK, cuMemcpyHtoD_v2, dstDevice, srcHost, ByteCount);
	DRIVER_RETURN(copy(&call, host_pointer(dstDevice), srcHost, ByteCount, NULL, false));
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
			      CUstream hStream)
{
	DRIVER_CALL(SIM_WORK, cuMemcpyHtoDAsync_v2, dstDevice, srcHost, ByteCount, hStream);
	DRIVER_RETURN(copy(&call, host_pointer(dstDevice), srcHost, ByteCount, hStream, true));
}

CUresult cuMemcpyDtoH_v2(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
	DRIVER_CALL(SIM_WORK, cuMemcpyDtoH_v2, dstHost, srcDevice, ByteCount);
	DRIVER_RETURN(copy(&call, dstHost, host_pointer(srcDevice), ByteCount, NULL, false));
}

CUresult cuMemcpyDtoHAsync_v2(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount,
			      CUstream hStream)
{
	DRIVER_CALL(SIM_WORK, cuMemcpyDtoHAsync_v2, dstHost, srcDevice, ByteCount, hStream);
	DRIVER_RETURN(copy(&call, dstHost, host_pointer(srcDevice), ByteCount, hStream, true));
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount)
{
	DRIVER_CALL(SIM_WORK, cuMemcpyDtoD_v2, dstDevice, srcDevice, ByteCount);
	DRIVER_RETURN(copy(&call, host_pointer(dstDevice), host_pointer(srcDevice), ByteCount, NULL,
			   false));
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
			      CUstream hStream)
{
	DRIVER_CALL(SIM_WORK, cuMemcpyDtoDAsync_v2, dstDevice, srcDevice, ByteCount, hStream);
	DRIVER_RETURN(copy(&call, host_pointer(dstDevice), host_pointer(srcDevice), ByteCount,
			   hStream, true));
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
			   CUcontext srcContext, size_t ByteCount, CUstream hStream)
{
	DRIVER_CALL(SIM_WORK, cuMemcpyPeerAsync, dstDevice, dstContext, srcDevice, srcContext,
		    ByteCount, hStream);
	DRIVER_RETURN(copy(&call, host_pointer(dstDevice), host_pointer(srcDevice), ByteCount,
			   hStream, true));
}

static CUresult fill(const struct sim_call *call, CUdeviceptr target, unsigned char value,
		     size_t size_bytes, CUstream handle, bool asynchronous)
{
	CUstream stream = stream_resolve(handle);
	if (!stream)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!size_bytes)
		return CUDA_SUCCESS;

	struct sim_op op = {
		.kind = SIM_MEMSET,
		.name = "Memset",
		.duration_ns = transfer_ns((double)size_bytes, MEMORY_BYTES_PER_NS),
		.size_bytes = size_bytes,
		.value = value,
		.asynchronous = asynchronous,
	};
	op.target_kind = sim_memory_kind(host_pointer(target), &op.target_device);
	if (op.target_kind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE)
		return CUDA_ERROR_INVALID_VALUE;
	if (submit(call, stream, &op).end_ns && size_bytes <= LARGEST_MOVED_BYTES)
		memset(host_pointer(target), value, size_bytes);
	return CUDA_SUCCESS;
}

CUresult cuMemsetD8_v2(CUdeviceptr dstDevice, unsigned char uc, size_t N)
{
	DRIVER_CALL(SIM_WORK, cuMemsetD8_v2, dstDevice, uc, N);
	DRIVER_RETURN(fill(&call, dstDevice, uc, N, NULL, false));
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
	DRIVER_CALL(SIM_WORK, cuMemsetD8Async, dstDevice, uc, N, hStream);
	DRIVER_RETURN(fill(&call, dstDevice, uc, N, hStream, true));
}
