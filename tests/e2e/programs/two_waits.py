# SPDX-License-Identifier: Apache-2.0
"""A loop with one long wait and one short one, and names and text that could steer a terminal."""

import itertools
import time

from minicuda import runtime

MILLISECOND = 1_000_000


def forward():
    runtime.simgpuLaunch(b"big\x1b[2J\n'kernel\"", 40 * MILLISECOND, None)  # café 模型


def train():
    for step in itertools.count():
        forward()
        runtime.cudaStreamSynchronize(None)  # the long wait
        time.sleep(0.01)
        runtime.simgpuLaunch(b"small", 5 * MILLISECOND, None)
        runtime.cudaDeviceSynchronize()  # the short wait
        if step == 2:
            print("ready", flush=True)


forward.__code__ = forward.__code__.replace(co_name="for\x1b]2;x\a\nward")
if hasattr(forward.__code__, "co_qualname"):
    forward.__code__ = forward.__code__.replace(co_qualname=forward.__code__.co_name)
train()
