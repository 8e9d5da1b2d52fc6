# SPDX-License-Identifier: Apache-2.0
"""A job whose step is some host work, fifty launches and, unless --no-wait is given, a wait."""

import argparse
import time

from minicuda import runtime

parser = argparse.ArgumentParser()
parser.add_argument("--kernel-ns", type=int, default=1_000)
parser.add_argument("--host-ns", type=int, default=2_000_000)
parser.add_argument("--no-wait", action="store_true")
args = parser.parse_args()

runtime.cudaFree(None)
print("ready", flush=True)
while True:
    end_ns = time.monotonic_ns() + args.host_ns
    while time.monotonic_ns() < end_ns:
        pass
    runtime.simgpuLaunch(b"first_kernel", args.kernel_ns, None)  # once a step
    for _ in range(49):
        runtime.simgpuLaunch(b"next_kernel", args.kernel_ns, None)
    if not args.no_wait:
        runtime.cudaStreamSynchronize(None)  # the step's wait
