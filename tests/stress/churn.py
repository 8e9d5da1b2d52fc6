# SPDX-License-Identifier: Apache-2.0
"""A job that churns malloc, dlopen, fork, threads and signals, and checks its own results.

    churn.py [cuda] [spin]

With `cuda` it also launches and waits, under tests/simgpu/run. With `spin` it does nothing but spin
in long CUDA waits. It prints "ready", answers each line of input with "whole" once all of its
threads have made progress, and exits at the end of its input or at the first wrong result.
"""

import ctypes
import math
import os
import select
import signal
import sys
import zlib
from pathlib import Path

native = ctypes.CDLL(str(Path(__file__).resolve().parents[2] / "build/stress/libchurn.so"))
spin = "spin" in sys.argv
cuda = spin or "cuda" in sys.argv
if cuda:
    from minicuda import runtime


def compute():
    waves = [math.sin(i) * 1.5 for i in range(300)]
    return zlib.crc32(repr(waves).encode())


def step():
    if cuda:
        runtime.simgpuLaunch(b"churn", 20_000_000 if spin else 300_000, None)
        runtime.cudaStreamSynchronize(None)
    if not spin:
        native.churn_malloc()
    assert compute() == expected, "a result changed"
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, []), "the signal mask changed"


signal.pthread_sigmask(signal.SIG_SETMASK, [])
expected = compute()
step()
if not spin:
    native.churn_start()
print("ready", flush=True)

while True:
    step()
    if select.select([0], [], [], 0 if spin else 0.001)[0]:
        if not os.read(0, 1):
            os._exit(0)
        step()
        if not spin:
            native.churn_await_round()
        print("whole", flush=True)
