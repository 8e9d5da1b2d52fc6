# SPDX-License-Identifier: Apache-2.0
"""A light job for the service to find. Each line of input is a Python statement to run."""

import ctypes
import os  # noqa: F401
import select
import sys
import time

from minicuda import runtime

libc = ctypes.CDLL(None)
runtime.cudaFree(None)
print("ready", flush=True)
while True:
    runtime.simgpuLaunch(b"forward", 2_000_000, None)
    runtime.cudaStreamSynchronize(None)
    time.sleep(0.02)
    if select.select([sys.stdin], [], [], 0)[0]:
        exec(sys.stdin.readline() or "sys.exit()")
        print("done", flush=True)
