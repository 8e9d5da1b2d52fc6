# SPDX-License-Identifier: Apache-2.0
"""The job that the self-test profiles. It runs one of its methods for each line of its input.

A line is a JSON list: the method, then its arguments. In between the job keeps making one small
wait, so that a recording shows when it has really begun.
"""

import json
import os
import select
import statistics
import sys
import time
from contextlib import contextmanager

import torch
from device import GRAPH_KERNELS, capture_graph, cycles_per_ms, occupy, say

KERNEL_MS = 30
LAUNCHES_A_STEP = 200


def run_queue_ns():
    """How long this thread has been kept from a CPU, where the kernel tells."""
    try:
        with open("/proc/thread-self/schedstat") as file:
            return int(file.read().split()[1])
    except OSError:
        return 0


class Job:
    def __init__(self):
        self.value = torch.zeros(1, device="cuda")
        self.host_value = torch.ones(1)
        self.event = torch.cuda.Event()
        self.graph = self.profiler = None
        self.totals = {}
        cycles_per_ms()
        self.warm_up = self.waits(1)

    def warm_up_totals(self):
        return self.warm_up

    def heartbeat(self):
        torch.cuda.synchronize()  # wait: heartbeat

    @contextmanager
    def behind_a_kernel(self, name):
        total = self.totals.setdefault(name, {"waits": 0, "timed_ns": 0, "run_queue_ns": 0})
        queued_ns = run_queue_ns()
        occupy(KERNEL_MS)
        start_ns = time.perf_counter_ns()
        yield
        total["timed_ns"] += time.perf_counter_ns() - start_ns
        total["run_queue_ns"] += run_queue_ns() - queued_ns
        total["waits"] += 1

    def waits(self, rounds):
        """Waits in each way, and returns how long that took by the job's own clock."""
        self.totals = {}
        for _ in range(rounds):
            with self.behind_a_kernel("item"):
                self.value.item()  # wait: item
            with self.behind_a_kernel("download"):
                self.value.cpu()  # wait: download
            with self.behind_a_kernel("condition"):
                bool(self.value)  # wait: condition
            with self.behind_a_kernel("upload"):
                self.host_value.cuda()  # wait: upload
            with self.behind_a_kernel("event"):
                self.event.record()
                self.event.synchronize()  # wait: event
            with self.behind_a_kernel("device"):
                torch.cuda.synchronize()  # wait: device
        return self.totals

    def launch_bound_step(self):
        for _ in range(LAUNCHES_A_STEP):
            self.value.add_(1)
        self.value.item()

    def gpu_bound_step(self):
        for _ in range(10):
            occupy(1)
        self.value.item()

    def pace(self, duration_s):
        """The median time of each kind of step."""
        medians = {}
        for step in (self.launch_bound_step, self.gpu_bound_step):
            times, end = [], time.monotonic() + duration_s
            while not times or time.monotonic() < end:
                start_ns = time.perf_counter_ns()
                step()
                times.append(time.perf_counter_ns() - start_ns)
            medians[step.__name__] = statistics.median(times)
        return medians

    def launch_for(self, duration_s):
        """The mean and the median time of the launch-bound step."""
        times = [time.perf_counter_ns()]
        while times[-1] - times[0] < duration_s * 1e9:
            self.launch_bound_step()
            times.append(time.perf_counter_ns())
        steps = [end - start for start, end in zip(times, times[1:])]
        return statistics.fmean(steps), statistics.median(steps)

    def replay(self, times):
        """Returns the number of kernels that ran."""
        self.graph = self.graph or capture_graph(self.value)
        for _ in range(times):
            self.graph.replay()  # launch: graph
        torch.cuda.synchronize()
        return times * GRAPH_KERNELS

    def start_profiler(self):
        self.profiler = torch.profiler.profile(with_stack=True)
        self.profiler.start()

    def stop_profiler(self, path=None):
        """Returns the number of device operations that torch.profiler saw."""
        self.profiler.stop()
        if path:
            self.profiler.export_chrome_trace(path)
        cuda = torch.autograd.DeviceType.CUDA
        return sum(event.device_type == cuda for event in self.profiler.events())

    def profiled_waits(self, rounds, path=None):
        self.start_profiler()
        totals = self.waits(rounds)
        return {"totals": totals, "operations": self.stop_profiler(path)}

    def describe(self):
        return {
            "python": sys.version.split()[0],
            "torch": torch.__version__,
            "cuda": torch.version.cuda,
            "device": torch.cuda.get_device_name(),
            "cycles_per_ms": cycles_per_ms(),
        }


def main():
    job = Job()
    say(os.getpid())
    while True:
        while not select.select([sys.stdin], [], [], 0.02)[0]:
            job.heartbeat()
        line = sys.stdin.readline()
        if not line:
            return
        method, *arguments = json.loads(line)
        say(getattr(job, method)(*arguments))


if __name__ == "__main__":
    main()
