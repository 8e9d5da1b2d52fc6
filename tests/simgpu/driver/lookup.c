/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Looks things up by name or number: the driver's entry points, and the text of its errors.
 */
#include <dlfcn.h>
#include <stdio.h>

#include "driver.h"

#define ERROR(code, text)                                                                          \
	{                                                                                          \
		code, #code, text                                                                  \
	}

static const struct error {
	CUresult code;
	const char *name;
	const char *text;
} errors[] = {
	ERROR(CUDA_SUCCESS, "no error"),
	ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
	ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
	ERROR(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
	ERROR(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
	ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
	ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
	ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
	ERROR(CUDA_ERROR_ILLEGAL_STATE, "the operation cannot be performed in the present state"),
	ERROR(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
	ERROR(CUDA_ERROR_NOT_READY, "device not ready"),
	ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported by the simulated device"),
	ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
	      "operation not permitted when stream is capturing"),
	ERROR(CUDA_ERROR_UNKNOWN, "unknown error"),
};

static const struct error *find_error(CUresult code)
{
	size_t i = 0;

	while (i < ARRAY_SIZE(errors) - 1 && errors[i].code != code)
		i++;
	return &errors[i];
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
	*pStr = find_error(error)->name;
	return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
	*pStr = find_error(error)->text;
	return CUDA_SUCCESS;
}

static CUresult unsupported(void)
{
	return CUDA_ERROR_NOT_SUPPORTED;
}

/*
 * PyTorch resolves its whole table of driver functions at once and insists on every one, so a
 * function that is not simulated is found, and fails when called.
 */
CUresult cuGetProcAddress_v2(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
			     CUdriverProcAddressQueryResult *symbolStatus)
{
	void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
	char versioned[128];

	(void)snprintf(versioned, sizeof(versioned), "%s_v2", symbol);
	*pfn = dlsym(self, symbol);
	if (!*pfn)
		*pfn = dlsym(self, versioned);
	if (!*pfn)
		*pfn = unsupported;
	dlclose(self);
	if (symbolStatus)
		*symbolStatus = CU_GET_PROC_ADDRESS_SUCCESS;
	return CUDA_SUCCESS;
}

/* PyTorch and Triton link to these. The assembler names avoid NVIDIA's prototypes. */
#define UNSUPPORTED(name)                                                                          \
	CUresult unsupported_##name(void) __asm__(#name) __attribute__((alias("unsupported")))

UNSUPPORTED(cuCtxGetLimit);
UNSUPPORTED(cuCtxSetLimit);
UNSUPPORTED(cuLinkAddData_v2);
UNSUPPORTED(cuLinkComplete);
UNSUPPORTED(cuLinkCreate_v2);
UNSUPPORTED(cuTensorMapEncodeTiled);
