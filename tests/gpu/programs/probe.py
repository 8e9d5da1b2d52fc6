# SPDX-License-Identifier: Apache-2.0
"""Asks CUDA and CUPTI what their manuals leave open, without gpusampd in between.

Usage: probe.py SCALE LIMIT_S. Each question runs in a process of its own, forked before
CUDA starts, so that a crash or a hang costs one answer. SCALE multiplies the amount of work.
"""

import collections
import os
import signal
import statistics
import sys
import time
import traceback
from ctypes import byref, c_size_t, c_void_p

import torch
from cupti import KINDS, RUNTIME, Cupti, mapped_library
from device import GRAPH_KERNELS, capture_graph, cycles_per_ms, occupy, say

# Fewer than the launch queue holds, so that no launch waits for the device.
BURST_LAUNCHES = 400
LONG_KERNEL_MS = 100


def describe_log(log):
    """The calls that did or awaited work, each with the kinds of record that carry its id."""
    kind_names = {number: name for name, number in KINDS.items()}
    records = collections.defaultdict(list)
    for entry in log:
        if not entry.function and entry.kind in kind_names:
            records[entry.correlation].append(kind_names[entry.kind])
            if entry.runtime_correlation:
                records[entry.runtime_correlation].append("memcpy, as its runtime id")
    return [
        {
            "function": entry.function.decode(),
            "domain": "runtime" if entry.kind == RUNTIME else "driver",
            "callback_id": entry.callback_id,
            "depth": entry.depth,
            "correlation": entry.correlation,
            "records": sorted(set(records[entry.correlation])),
        }
        for entry in log
        if any(word in (entry.function or b"") for word in (b"Launch", b"Memcpy", b"Synchronize"))
    ]


def nested_calls(_scale):
    value, host, event = torch.zeros(4, device="cuda"), torch.zeros(4), torch.cuda.Event()
    actions = {
        "launch": lambda: value.add_(1),
        "download": value.cpu,
        "upload": host.cuda,
        "item": value[0].item,
        "event sync": lambda: (event.record(), event.synchronize()),
        "device sync": torch.cuda.synchronize,
    }
    for action in actions.values():
        action()
    cupti = Cupti()
    cupti.subscribe()
    cupti.set_activity(True)
    cupti.set_all_callbacks(True)

    answer = {"cupti_version": cupti.version, "built_with_cuda": torch.version.cuda, "calls": {}}
    for name, action in actions.items():
        cupti.set_logging(True)
        action()
        cupti.set_logging(False)
        torch.cuda.synchronize()
        cupti.set_logging(True)
        cupti.flush(forced=True)
        answer["calls"][name] = describe_log(cupti.take_log())
    return answer


def launch_ns(bursts):
    times = []
    for _ in range(bursts):
        torch.cuda.synchronize()
        start_ns = time.perf_counter_ns()
        for _ in range(BURST_LAUNCHES):
            torch.cuda._sleep(1)
        times.append((time.perf_counter_ns() - start_ns) / BURST_LAUNCHES)
    torch.cuda.synchronize()
    return statistics.median(times)


def launch_cost(scale):
    """The modes take turns, so that a change in the machine's speed affects them all."""
    untouched_ns = launch_ns(5 * scale)
    cupti = Cupti()
    cupti.subscribe()
    modes = {"off": (0, 0), "callbacks": (1, 0), "activity": (0, 1), "both": (1, 1)}
    times = collections.defaultdict(list)
    for _ in range(2 * scale):
        for mode, (callbacks, activity) in modes.items():
            cupti.set_launch_callbacks(callbacks)
            cupti.set_activity(activity)
            times[mode].append(launch_ns(5))
            cupti.flush(forced=True)
    medians = {mode: round(statistics.median(values)) for mode, values in times.items()}
    return {
        "launch_ns": {"before_cupti": round(untouched_ns), **medians},
        "kernel_records": cupti.kernel_records(),
    }


def flush_starvation(scale):
    cycles_per_ms()
    cupti = Cupti()
    cupti.subscribe()
    cupti.set_activity(True)
    queued, launched, delivered = collections.deque(), 0, [0]
    for _ in range(5 * scale):
        # Two batches stay queued, so the device never runs out of work.
        while len(queued) < 3:
            for _ in range(25):
                occupy(2)
                launched += 1
            queued.append(torch.cuda.Event())
            queued[-1].record()
        queued.popleft().synchronize()
        cupti.flush()
        delivered.append(cupti.kernel_records())
    torch.cuda.synchronize()
    cupti.flush()
    return {
        "flushes": len(delivered) - 1,
        "flushes_with_kernels": len(set(delivered)) - 1,
        "launched": launched,
        "delivered_while_busy": delivered[-1],
        "delivered_once_idle": cupti.kernel_records(),
    }


def finalize_with_graphs(scale):
    graph = capture_graph(torch.zeros(4, device="cuda"))
    before_ns = launch_ns(5 * scale)
    cupti, seen = Cupti(), []
    for _ in range(2 * scale):
        records = cupti.kernel_records()
        cupti.subscribe()
        cupti.set_activity(True)
        graph.replay()
        torch.cuda.synchronize()
        cupti.flush(forced=True)
        seen.append(cupti.kernel_records() - records)
        cupti.finalize_in(torch.cuda.synchronize)
        graph.replay()
        torch.cuda.synchronize()
    return {
        "graph_kernels": GRAPH_KERNELS,
        "kernels_seen_each_cycle": seen,
        "launch_ns": {"before": round(before_ns), "after": round(launch_ns(5 * scale))},
    }


def hidden_waits(_scale):
    target = torch.zeros(16 << 20, dtype=torch.uint8, device="cuda")
    value = torch.zeros(4, device="cuda")
    runtime, device_memory, host_memory = mapped_library("libcudart"), c_void_p(), c_void_p()

    def call(name, *arguments):
        if getattr(runtime, name)(*arguments):
            raise RuntimeError(f"{name} failed")

    actions = {
        "cudaMalloc": lambda: call("cudaMalloc", byref(device_memory), c_size_t(64 << 20)),
        "cudaFree": lambda: call("cudaFree", device_memory),
        "cudaHostAlloc": lambda: call("cudaHostAlloc", byref(host_memory), c_size_t(4 << 20), 0),
        "cudaFreeHost": lambda: call("cudaFreeHost", host_memory),
        "first use of a kernel": lambda: value.atan2_(value),
        "second use of it": lambda: value.atan2_(value),
    }
    for size_kib in (16, 64, 128, 256, 512, 1024, 2048, 4096, 16384):
        source = torch.zeros(size_kib << 10, dtype=torch.uint8)
        actions[f"pageable upload of {size_kib} KiB"] = lambda s=source: target[: len(s)].copy_(
            s, non_blocking=True
        )

    calls, kernel_done = {}, torch.cuda.Event()
    for name, action in actions.items():
        occupy(LONG_KERNEL_MS)
        kernel_done.record()
        start_ns = time.perf_counter_ns()
        action()
        call_ns = time.perf_counter_ns() - start_ns
        calls[name] = {"call_ns": call_ns, "outlasted_the_kernel": kernel_done.query()}
        torch.cuda.synchronize()
    return {"kernel_ms": LONG_KERNEL_MS, "calls": calls}


QUESTIONS = [nested_calls, launch_cost, flush_starvation, finalize_with_graphs, hidden_waits]


def ask_in_child(question, scale, limit_s):
    child = os.fork()
    if child == 0:
        signal.alarm(limit_s)
        try:
            say({"question": question.__name__, "answer": question(scale)})
        except Exception as error:
            traceback.print_exc()
            say({"question": question.__name__, "error": str(error)})
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status:
        cause = "hung" if status == -signal.SIGALRM else f"ended with status {status}"
        say({"question": question.__name__, "error": f"the process {cause}"})


if __name__ == "__main__":
    for asked in QUESTIONS:
        ask_in_child(asked, int(sys.argv[1]), int(sys.argv[2]))
