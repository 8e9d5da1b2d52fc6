# SPDX-License-Identifier: Apache-2.0
"""Calls a library that passes for the CUDA runtime. The first wait lasts until a file exists."""

import ctypes
import os
import sys
import time

runtime = ctypes.CDLL(sys.argv[1])
print("ready", flush=True)
runtime.cudaStreamSynchronize(os.fsencode(sys.argv[2]))  # already waiting
times = []
for kind in (1, 2, 3) * 5:
    before = time.monotonic_ns()
    runtime.cudaMemcpy(None, None, ctypes.c_size_t(100 + kind), kind)  # copies
    times.append([before, time.monotonic_ns()])
print("copied", times, flush=True)
runtime.cudaStreamSynchronize(os.fsencode(sys.argv[2] + ".end"))  # still waiting
