# SPDX-License-Identifier: Apache-2.0
"""A small CUDA job without PyTorch: each step launches a kernel and waits for it.

With --on-demand it reads a number of steps from each line of its input, and says when it has taken
them. CUDA starts before it says "ready", or with --late at its first step.
"""

import argparse
import itertools
import os
import signal
import sys

from minicuda import runtime

parser = argparse.ArgumentParser()
parser.add_argument("--kernel-ns", type=int, default=5_000_000)
parser.add_argument("--steps", type=int)
parser.add_argument("--on-demand", action="store_true")
parser.add_argument("--late", action="store_true")
parser.add_argument("--workers", type=int, default=0)
args = parser.parse_args()


def step():
    runtime.simgpuLaunch(b"step_kernel", args.kernel_ns, None)
    runtime.cudaStreamSynchronize(None)  # the step's wait


def say(text):
    os.write(1, f"{text}\n".encode())


if not args.late:
    runtime.cudaFree(None)
for _ in range(args.workers):
    if os.fork() == 0:
        say(f"worker {os.getpid()}")
        signal.pause()
say(f"ready {os.getpid()}")

if args.on_demand:
    for request in sys.stdin:
        for _ in range(int(request)):
            step()
        say("stepped")
else:
    for _ in itertools.islice(itertools.count(), args.steps):
        step()
