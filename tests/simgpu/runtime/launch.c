/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Kernel launches, and the registry behind them. Code from nvcc registers each kernel's host stub
 * and mangled name when it is loaded; the driver hears of a kernel only when it is first used.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "runtime.h"

enum {
	BUCKETS = 1 << 15,
	MAX_CONFIGURATIONS = 8,
};

struct symbol {
	struct symbol *next;
	const void *key;
	const char *name;
	const char *image;
	_Atomic(CUfunction) function;
	size_t size_bytes; /* of a variable */
	_Atomic(void *) memory;
};

/* Symbols are only ever added, at the head of a chain, so lookups take no lock. */
static _Atomic(struct symbol *) by_address[BUCKETS];
static _Atomic(struct symbol *) by_name;

static __thread cudaLaunchConfig_t configurations[MAX_CONFIGURATIONS];
static __thread size_t configuration_count;

static void push(_Atomic(struct symbol *) *chain, struct symbol *symbol)
{
	symbol->next = *chain;
	while (!atomic_compare_exchange_weak(chain, &symbol->next, symbol))
		;
}

static _Atomic(struct symbol *) *chain_of(const void *key)
{
	return &by_address[((uintptr_t)key >> 4) % BUCKETS];
}

static struct symbol *add(const void *key, const char *name, const char *image, size_t size_bytes)
{
	struct symbol *symbol = sim_alloc(sizeof(*symbol));

	symbol->key = key;
	symbol->name = name;
	symbol->image = image;
	symbol->size_bytes = size_bytes;
	push(chain_of(key), symbol);
	return symbol;
}

static struct symbol *find(const void *key)
{
	struct symbol *symbol = *chain_of(key);

	while (symbol && symbol->key != key)
		symbol = symbol->next;
	return symbol;
}

void **__cudaRegisterFatBinary(void *fatCubin)
{
	static void *handle;

	return &handle;
}

void __cudaRegisterFatBinaryEnd(void **fatCubinHandle)
{
}

void __cudaUnregisterFatBinary(void **fatCubinHandle)
{
}

char __cudaInitModule(void **fatCubinHandle)
{
	return 1;
}

void __cudaRegisterFunction(void **fatCubinHandle, const char *hostFun, const char *deviceFun,
			    const char *deviceName, int thread_limit, const uint3 *tid,
			    const uint3 *bid, const dim3 *bDim, const dim3 *gDim, const int *wSize)
{
	add(hostFun, deviceName, "", 0);
}

void __cudaRegisterVar(void **fatCubinHandle, const char *hostVar, const char *deviceAddress,
		       const char *deviceName, int ext, size_t size, int constant, int global)
{
	add(hostVar, deviceName, "", size);
}

void *runtime_variable(const void *symbol)
{
	struct symbol *variable = find(symbol);
	void *memory = NULL;

	if (!variable || !variable->size_bytes)
		return NULL;
	if (!variable->memory &&
	    cuMemAllocAsync((CUdeviceptr *)&memory, variable->size_bytes, NULL) == CUDA_SUCCESS)
		variable->memory = memory;
	return variable->memory;
}

unsigned int __cudaPushCallConfiguration(dim3 gridDim, dim3 blockDim, size_t sharedMem,
					 cudaStream_t stream)
{
	if (configuration_count == MAX_CONFIGURATIONS)
		sim_abort("kernel launches are nested too deeply");
	configurations[configuration_count++] =
		(cudaLaunchConfig_t){gridDim, blockDim, sharedMem, stream, NULL, 0};
	return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *gridDim, dim3 *blockDim, size_t *sharedMem,
				       cudaStream_t *stream)
{
	if (!configuration_count)
		return runtime_result(cudaErrorMissingConfiguration);

	const cudaLaunchConfig_t *config = &configurations[--configuration_count];
	*gridDim = config->gridDim;
	*blockDim = config->blockDim;
	*sharedMem = config->dynamicSmemBytes;
	*stream = config->stream;
	return cudaSuccess;
}

static const char *name_of(const struct symbol *kernel)
{
	return kernel ? kernel->name : NULL;
}

/* NULL for a kernel that was never registered, which the driver then refuses. */
static CUfunction function_of(struct symbol *kernel)
{
	CUmodule module = NULL;
	CUfunction function = NULL;

	if (!kernel)
		return NULL;
	if (!kernel->function && cuModuleLoadData(&module, kernel->image) == CUDA_SUCCESS &&
	    cuModuleGetFunction(&function, module, kernel->name) == CUDA_SUCCESS)
		kernel->function = function;
	return kernel->function;
}

static CUresult launch(struct symbol *kernel, const cudaLaunchKernel_v7000_params *p)
{
	return cuLaunchKernel(function_of(kernel), p->gridDim.x, p->gridDim.y, p->gridDim.z,
			      p->blockDim.x, p->blockDim.y, p->blockDim.z,
			      (unsigned int)p->sharedMem, p->stream, p->args, NULL);
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
			     size_t sharedMem, cudaStream_t stream)
{
	const cudaLaunchKernel_v7000_params params = {func, gridDim,   blockDim,
						      args, sharedMem, stream};
	struct symbol *kernel = find(func);

	RUNTIME_ENTER(SIM_WORK, cudaLaunchKernel_v7000, __func__, &params, name_of(kernel));
	RUNTIME_RETURN(launch(kernel, &params));
}

#if CUDA_VERSION >= 13000
cudaError_t __cudaGetKernel(cudaKernel_t *kernel, const void *func)
{
	*kernel = (cudaKernel_t)func;
	return cudaSuccess;
}

/* What nvcc 13 makes of a triple-chevron launch. CUPTI declares no parameters for its id. */
cudaError_t __cudaLaunchKernel(cudaKernel_t handle, dim3 gridDim, dim3 blockDim, void **args,
			       size_t sharedMem, cudaStream_t stream)
{
	if (!sim_settings()->launch_505)
		return cudaLaunchKernel(handle, gridDim, blockDim, args, sharedMem, stream);

	const cudaLaunchKernel_v7000_params params = {handle, gridDim,	 blockDim,
						      args,   sharedMem, stream};
	struct symbol *kernel = find(handle);

	RUNTIME_ENTER(SIM_WORK, __cudaLaunchKernel_v13000, __func__, &params, name_of(kernel));
	RUNTIME_RETURN(launch(kernel, &params));
}
#endif

cudaError_t cudaLaunchCooperativeKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
					size_t sharedMem, cudaStream_t stream)
{
	const cudaLaunchCooperativeKernel_v9000_params params = {func, gridDim,	  blockDim,
								 args, sharedMem, stream};
	struct symbol *kernel = find(func);

	RUNTIME_ENTER(SIM_WORK, cudaLaunchCooperativeKernel_v9000, __func__, &params,
		      name_of(kernel));
	RUNTIME_RETURN(cuLaunchCooperativeKernel(function_of(kernel), gridDim.x, gridDim.y,
						 gridDim.z, blockDim.x, blockDim.y, blockDim.z,
						 (unsigned int)sharedMem, stream, args));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args)
{
	const cudaLaunchKernelExC_v11060_params params = {config, func, args};
	struct symbol *kernel = find(func);

	RUNTIME_ENTER(SIM_WORK, cudaLaunchKernelExC_v11060, __func__, &params, name_of(kernel));
	CUlaunchConfig converted = {
		.gridDimX = config->gridDim.x,
		.gridDimY = config->gridDim.y,
		.gridDimZ = config->gridDim.z,
		.blockDimX = config->blockDim.x,
		.blockDimY = config->blockDim.y,
		.blockDimZ = config->blockDim.z,
		.sharedMemBytes = (unsigned int)config->dynamicSmemBytes,
		.hStream = config->stream,
	};
	RUNTIME_RETURN(cuLaunchKernelEx(&converted, function_of(kernel), args, NULL));
}

/* A timed kernel's key in the registry is its own copy of its name. */
static const void *timed_kernel(const char *name)
{
	for (const struct symbol *known = by_name; known; known = known->next)
		if (strcmp(known->name, name) == 0)
			return known->name;

	struct symbol *entry = sim_alloc(sizeof(*entry));
	entry->name = memcpy(sim_alloc(strlen(name) + 1), name, strlen(name) + 1);
	add(entry->name, entry->name, SIM_TIMED_IMAGE, 0);
	push(&by_name, entry);
	return entry->name;
}

cudaError_t simgpuLaunch(const char *name, uint64_t duration_ns, cudaStream_t stream)
{
	const dim3 grid = {108, 1, 1};
	const dim3 block = {256, 1, 1};
	void *args[] = {&duration_ns};

#if CUDA_VERSION >= 13000
	return __cudaLaunchKernel((cudaKernel_t)timed_kernel(name), grid, block, args, 0, stream);
#else
	return cudaLaunchKernel(timed_kernel(name), grid, block, args, 0, stream);
#endif
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func)
{
	RUNTIME_CALL(SIM_QUERY, cudaFuncGetAttributes, v3020, attr, func);
	*attr = (struct cudaFuncAttributes){
		.maxThreadsPerBlock = 1024,
		.numRegs = SIM_REGISTERS_PER_THREAD,
		.ptxVersion = 80,
		.binaryVersion = 80,
		.maxDynamicSharedSizeBytes =
			sim_device_attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 0),
	};
	RUNTIME_RETURN(cudaSuccess);
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value)
{
	RUNTIME_CALL(SIM_QUERY, cudaFuncSetAttribute, v9000, func, attr, value);
	RUNTIME_RETURN(cudaSuccess);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, const void *func,
							  int blockSize, size_t dynamicSMemSize)
{
	RUNTIME_CALL(SIM_QUERY, cudaOccupancyMaxActiveBlocksPerMultiprocessor, v6050, numBlocks,
		     func, blockSize, dynamicSMemSize);
	RUNTIME_RETURN(cuOccupancyMaxActiveBlocksPerMultiprocessor(
		numBlocks, function_of(find(func)), blockSize, dynamicSMemSize));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *numBlocks, const void *func,
								   int blockSize,
								   size_t dynamicSMemSize,
								   unsigned int flags)
{
	RUNTIME_CALL(SIM_QUERY, cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, v7000,
		     numBlocks, func, blockSize, dynamicSMemSize, flags);
	RUNTIME_RETURN(cuOccupancyMaxActiveBlocksPerMultiprocessor(
		numBlocks, function_of(find(func)), blockSize, dynamicSMemSize));
}
