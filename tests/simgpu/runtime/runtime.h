/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The inside of the simulated libcudart. Like the real one it is a thin layer: each function that
 * does work calls an exported function of the driver, nested inside its own callbacks.
 */
#pragma once

#include "../sim.h"

/*
 * Opens an exported function: its name, the version in its callback id, then its arguments. It
 * returns at once if CUDA cannot start. Close it with RUNTIME_RETURN().
 */
#define RUNTIME_CALL(call_class, function, version, ...)                                           \
	const function##_##version##_params params = {__VA_ARGS__};                                \
	RUNTIME_ENTER(call_class, function##_##version, #function, &params, NULL)

#define RUNTIME_ENTER(call_class, id, text, arguments, kernel_name)                                \
	cudaError_t start_error = runtime_start(call_class);                                       \
	if (start_error != cudaSuccess)                                                            \
		return start_error;                                                                \
	struct sim_call call = {.domain = CUPTI_CB_DOMAIN_RUNTIME_API,                             \
				.cbid = CUPTI_RUNTIME_TRACE_CBID_##id,                             \
				.name = (text),                                                    \
				.params = (arguments),                                             \
				.symbol = (kernel_name),                                           \
				.class = (call_class)};                                            \
	sim_call_enter(&call)

/* The driver's error codes have the same values as the runtime's. */
#define RUNTIME_RETURN(result) return runtime_result(sim_call_exit(&call, (int)(result)))

/* Initialises the driver and, for SIM_WORK, makes sure that this thread has a context. */
cudaError_t runtime_start(enum sim_call_class class);
void runtime_bind_context(void);
/* The device memory behind a registered variable, or NULL. */
void *runtime_variable(const void *symbol);
/* Remembers a failure for cudaGetLastError(). */
cudaError_t runtime_result(int result);

static inline CUdeviceptr device_address(const void *pointer)
{
	return (CUdeviceptr)pointer;
}
