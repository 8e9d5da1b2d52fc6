# SPDX-License-Identifier: Apache-2.0
"""A loop with two launching lines and a wait, whose names and source could pass for markup."""

from ctypes import c_int, pointer

from minicuda import DEVICE_TO_HOST, new, runtime

memory, value = new(runtime.cudaMalloc, 4), pointer(c_int())


def step():
    runtime.simgpuLaunch(b"long", 15_000_000, None)  # long
    runtime.simgpuLaunch(b"short", 5_000_000, None)  # </script><img src=x onerror="injected=1">;'
    runtime.cudaMemcpy(value, memory, 4, DEVICE_TO_HOST)  # <!-- <script> waits


NAME = '=cmd|"a";b\nc </script><b>'
step.__code__ = step.__code__.replace(co_name=NAME, co_qualname=NAME)
for _ in range(40):
    step()
