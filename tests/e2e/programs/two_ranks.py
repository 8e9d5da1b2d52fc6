# SPDX-License-Identifier: Apache-2.0
"""A launcher of two ranks that meet in a collective every step. Rank 1 stalls on every tenth."""

import os
import subprocess
import sys
import time

STEPS, STALL_S = 30, 0.4


def train(rank):
    from minicuda import runtime

    for step in range(STEPS):
        if rank == 1 and step % 10 == 5:
            time.sleep(STALL_S)  # the stall
        runtime.simgpuLaunch(b"backward", 4_000_000, None)
        runtime.simgpuLaunch(b"ncclDevKernel_AllReduce", 1_000_000, None)  # the collective
        runtime.cudaStreamSynchronize(None)  # the wait


def meet():
    """Neither rank begins while the other is still starting, however loaded the machine is."""
    from minicuda import runtime

    runtime.cudaFree(None)
    print("ready", flush=True)
    sys.stdin.readline()


def launch():
    ranks = [
        subprocess.Popen(
            [sys.executable, __file__],
            env={**os.environ, "RANK": n, "WORLD_SIZE": "2", "CUDA_VISIBLE_DEVICES": n},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for n in "01"
    ]
    for process in ranks:
        process.stdout.readline()
    for process in ranks:
        process.stdin.close()
    return max(abs(process.wait()) for process in ranks)


if "WORLD_SIZE" in os.environ:
    meet()
    train(int(os.environ["RANK"]))
else:
    sys.exit(launch())
