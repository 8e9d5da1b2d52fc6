# SPDX-License-Identifier: Apache-2.0
"""What the self-test's programs share: kernels of a known length, and a CUDA graph."""

import functools
import json

import torch

GRAPH_KERNELS = 8


def say(answer):
    """PyTorch and its profiler write lines of their own, so an answer is marked."""
    print("answer:", json.dumps(answer), flush=True)


@functools.cache
def cycles_per_ms():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    cycles = 20_000_000
    # The first round loads the kernel and brings the clocks up.
    for _ in range(2):
        torch.cuda._sleep(cycles)
        start.record()
        torch.cuda._sleep(cycles)
        end.record()
        end.synchronize()
    return cycles / start.elapsed_time(end)


def occupy(duration_ms):
    """Launches a kernel that lasts about this long."""
    torch.cuda._sleep(int(duration_ms * cycles_per_ms()))


def capture_graph(tensor):
    tensor.add_(1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(GRAPH_KERNELS):
            tensor.add_(1)
    return graph
