/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Modules, kernels and their launch. A module's image is never parsed: any name resolves, and a
 * kernel's time follows its number of threads, at a rate chosen by its name.
 */
#include <stdatomic.h>
#include <string.h>

#include "driver.h"

struct CUmod_st {
	bool timed;
};

/* How much a thread of each family of PyTorch's kernels does. The first match counts. */
static const struct {
	const char *fragment;
	double ns_per_thread;
} rates[] = {
	{"multi_tensor_apply", 1.0}, /* 128 elements of several tensors */
	{"fmha", 4.0},
	{"flash", 2.0},
	{"reduce_kernel", 0.2},
	{"batch_norm", 0.2},
	{"", 0.04}, /* a few elements, at the speed of memory */
};

static CUmodule module_of(const void *image)
{
	static struct CUmod_st ordinary = {.timed = false};
	static struct CUmod_st timed = {.timed = true};

	return strcmp(image, SIM_TIMED_IMAGE) == 0 ? &timed : &ordinary;
}

CUresult cuModuleLoad(CUmodule *module, const char *fname)
{
	DRIVER_CALL(SIM_WORK, cuModuleLoad, module, fname);
	*module = module_of("");
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
	DRIVER_CALL(SIM_WORK, cuModuleLoadData, module, image);
	*module = module_of(image);
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned int numOptions,
			    CUjit_option *options, void **optionValues)
{
	DRIVER_CALL(SIM_WORK, cuModuleLoadDataEx, module, image, numOptions, options, optionValues);
	*module = module_of(image);
	DRIVER_RETURN(CUDA_SUCCESS);
}

/* Its kernels stay, because activity records point at their names. */
CUresult cuModuleUnload(CUmodule hmod)
{
	DRIVER_CALL(SIM_WORK, cuModuleUnload, hmod);
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
	DRIVER_CALL(SIM_QUERY, cuModuleGetFunction, hfunc, hmod, name);
	if (!hmod || !name)
		DRIVER_RETURN(CUDA_ERROR_INVALID_VALUE);

	size_t family = 0;
	while (!strstr(name, rates[family].fragment))
		family++;

	CUfunction function = sim_alloc(sizeof(*function));
	function->name = memcpy(sim_alloc(strlen(name) + 1), name, strlen(name) + 1);
	function->ns_per_thread = rates[family].ns_per_thread;
	/* spin_kernel(cycles) is torch.cuda._sleep(). */
	function->timed = hmod->timed || strstr(name, "spin_kernel");
	*hfunc = function;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc)
{
	DRIVER_CALL(SIM_QUERY, cuFuncGetAttribute, pi, attrib, hfunc);
	*pi = 0;
	if (attrib == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
		*pi = 1024;
	else if (attrib == CU_FUNC_ATTRIBUTE_NUM_REGS)
		*pi = SIM_REGISTERS_PER_THREAD;
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value)
{
	DRIVER_CALL(SIM_QUERY, cuFuncSetAttribute, hfunc, attrib, value);
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuFuncSetCacheConfig(CUfunction hfunc, CUfunc_cache config)
{
	DRIVER_CALL(SIM_QUERY, cuFuncSetCacheConfig, hfunc, config);
	DRIVER_RETURN(CUDA_SUCCESS);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, CUfunction func, int blockSize,
						     size_t dynamicSMemSize)
{
	DRIVER_CALL(SIM_QUERY, cuOccupancyMaxActiveBlocksPerMultiprocessor, numBlocks, func,
		    blockSize, dynamicSMemSize);
	int threads = sim_device_attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 0);

	*numBlocks = threads / (blockSize > 64 ? blockSize : 64);
	DRIVER_RETURN(CUDA_SUCCESS);
}

/* A kernel's first launch loads it: a slow call that is not a wait. */
static void load_lazily(const struct sim_call *call, CUcontext context)
{
	uint64_t start_ns = sim_now_ns();
	uint64_t ready_ns = start_ns;

	if (sim_settings()->load_waits)
		ready_ns = max_u64(ready_ns, context_tail(context, UINT64_MAX).end_ns);
	sim_spin_until(ready_ns + (uint64_t)sim_settings()->load_ns);

	const struct sim_tracer *watcher = tracer();
	if (watcher)
		watcher->overhead(call, CUPTI_ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING, start_ns,
				  sim_now_ns());
}

static CUresult launch(const struct sim_call *call, CUfunction function,
		       const CUlaunchConfig *config, void **arguments)
{
	CUstream stream = stream_resolve(config->hStream);
	if (!stream)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!function)
		return CUDA_ERROR_INVALID_HANDLE;

	double threads = (double)config->gridDimX * config->gridDimY * config->gridDimZ *
			 config->blockDimX * config->blockDimY * config->blockDimZ;
	if (threads == 0 || (function->timed && !arguments))
		return CUDA_ERROR_INVALID_VALUE;

	struct sim_op op = {
		.kind = SIM_KERNEL,
		.name = function->name,
		.duration_ns = SHORTEST_OP_NS + (uint64_t)(threads * function->ns_per_thread),
		.grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
		.block = {config->blockDimX, config->blockDimY, config->blockDimZ},
		.shared_bytes = config->sharedMemBytes,
	};
	if (function->timed)
		op.duration_ns = *(const uint64_t *)arguments[0];
	if (!atomic_exchange(&function->loaded, true))
		load_lazily(call, stream->context);
	if (!collective_launch(call, stream, &op))
		submit(call, stream, &op);
	return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned int gridDimX, unsigned int gridDimY,
			unsigned int gridDimZ, unsigned int blockDimX, unsigned int blockDimY,
			unsigned int blockDimZ, unsigned int sharedMemBytes, CUstream hStream,
			void **kernelParams, void **extra)
{
	DRIVER_LAUNCH(cuLaunchKernel, f, f, gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY,
		      blockDimZ, sharedMemBytes, hStream, kernelParams, extra);
	CUlaunchConfig config = {gridDimX,  gridDimY,	    gridDimZ, blockDimX, blockDimY,
				 blockDimZ, sharedMemBytes, hStream,  NULL,	 0};
	DRIVER_RETURN(launch(&call, f, &config, kernelParams));
}

CUresult cuLaunchCooperativeKernel(CUfunction f, unsigned int gridDimX, unsigned int gridDimY,
				   unsigned int gridDimZ, unsigned int blockDimX,
				   unsigned int blockDimY, unsigned int blockDimZ,
				   unsigned int sharedMemBytes, CUstream hStream,
				   void **kernelParams)
{
	DRIVER_LAUNCH(cuLaunchCooperativeKernel, f, f, gridDimX, gridDimY, gridDimZ, blockDimX,
		      blockDimY, blockDimZ, sharedMemBytes, hStream, kernelParams);
	CUlaunchConfig config = {gridDimX,  gridDimY,	    gridDimZ, blockDimX, blockDimY,
				 blockDimZ, sharedMemBytes, hStream,  NULL,	 0};
	DRIVER_RETURN(launch(&call, f, &config, kernelParams));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams,
			  void **extra)
{
	DRIVER_LAUNCH(cuLaunchKernelEx, f, config, f, kernelParams, extra);
	DRIVER_RETURN(launch(&call, f, config, kernelParams));
}
