# SPDX-License-Identifier: Apache-2.0
"""The simulated runtime through ctypes, for test programs that should start without PyTorch.

The functions of `runtime` and `driver` are called directly, with the GIL released, so the line of
a call is the program's own. They raise on an error. Run the program under tests/simgpu/run.

    from minicuda import runtime
    runtime.simgpuLaunch(b"my_kernel", 5_000_000, None)  # name, ns, stream
    runtime.cudaStreamSynchronize(None)
"""

import ctypes
import os
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3
NOT_READY = 600

MAJOR = int(os.environ["SIMGPU_CUDA"])
driver = ctypes.CDLL("libcuda.so.1")
runtime = ctypes.CDLL(f"libcudart.so.{MAJOR}")
# PyTorch maps CUPTI on import, and a profiler expects to find it.
cupti = ctypes.CDLL(f"libcupti.so.{MAJOR}")


def _check(result, function, _arguments):
    if result not in (0, NOT_READY):
        raise RuntimeError(f"{function.__name__} failed with error {result}")
    return result


def _declare(library, **signatures):
    for name, argtypes in signatures.items():
        function = getattr(library, name)
        function.argtypes = argtypes
        function.errcheck = _check


_declare(
    runtime,
    simgpuLaunch=[c_char_p, c_uint64, c_void_p],
    cudaSetDevice=[c_int],
    cudaDeviceSynchronize=[],
    cudaMalloc=[c_void_p, c_size_t],
    cudaMallocHost=[c_void_p, c_size_t],
    cudaFree=[c_void_p],
    cudaMemcpy=[c_void_p, c_void_p, c_size_t, c_int],
    cudaMemcpyAsync=[c_void_p, c_void_p, c_size_t, c_int, c_void_p],
    cudaMemsetAsync=[c_void_p, c_int, c_size_t, c_void_p],
    cudaStreamCreateWithFlags=[c_void_p, c_uint],
    cudaStreamSynchronize=[c_void_p],
    cudaStreamQuery=[c_void_p],
    cudaStreamWaitEvent=[c_void_p, c_void_p, c_uint],
    cudaEventCreate=[c_void_p],
    cudaEventRecord=[c_void_p, c_void_p],
    cudaEventSynchronize=[c_void_p],
    cudaEventQuery=[c_void_p],
    cudaStreamBeginCapture=[c_void_p, c_int],
    cudaStreamEndCapture=[c_void_p, c_void_p],
    cudaGraphInstantiate=[c_void_p, c_void_p, c_uint64],
    cudaGraphLaunch=[c_void_p, c_void_p],
)
_declare(
    driver,
    cuModuleLoadData=[c_void_p, c_char_p],
    cuModuleGetFunction=[c_void_p, c_void_p, c_char_p],
    cuLaunchKernel=[c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
    cuGraphLaunch=[c_void_p, c_void_p],
    cuStreamSynchronize=[c_void_p],
)


def new(function, *arguments):
    """The handle or pointer that a function returns through its first argument."""
    handle = c_void_p()
    function(byref(handle), *arguments)
    return handle


def new_stream(blocking=False):
    return new(runtime.cudaStreamCreateWithFlags, 0 if blocking else 1)


def timed_function(name):
    """A kernel for cuLaunchKernel, whose arguments `lasting()` makes."""
    runtime.cudaFree(None)
    return new(driver.cuModuleGetFunction, new(driver.cuModuleLoadData, b"simgpu:timed"), name)


def lasting(duration_ns):
    return (ctypes.POINTER(c_uint64) * 1)(ctypes.pointer(c_uint64(duration_ns)))
