# SPDX-License-Identifier: Apache-2.0
"""Runs a workload as a job that keeps count of its pace, or as that job's twin.

A shared machine's speed drifts by more than the effects to be measured. So the job regularly hands
its core to the twin, an identical process that nothing profiles, which says how long a step takes
just then.

Between two turns the job reads a line, which names a method of `Job` and any numbers to pass to it,
and prints "answer" and the result as JSON.
"""

import argparse
import json
import math
import os
import select
import statistics
import struct
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import torch
import workloads

TWIN_TURN_NS = 6_000_000
WARM_UP_STEPS = 5
TIMES = struct.Struct("dqq")  # the twin's median step, its whole turn, and its planned turn


def answer(value: object) -> None:
    print("answer", json.dumps(value), flush=True)


def time_step(step: workloads.Step) -> int:
    start_ns = time.monotonic_ns()
    step()
    return time.monotonic_ns() - start_ns


def be_twin(step: workloads.Step, asked: int, told: int) -> None:
    """Turns are planned, so that one stall neither ends a turn nor lengthens the next."""
    fastest_ns = min(time_step(step) for _ in range(WARM_UP_STEPS))
    steps = math.ceil(TWIN_TURN_NS / fastest_ns)
    while os.read(asked, 1):
        steps_ns = [time_step(step) for _ in range(steps)]
        # The first half of a turn warms the caches.
        median_ns = statistics.median(steps_ns[steps // 2 :])
        os.write(told, TIMES.pack(median_ns, sum(steps_ns), steps * fastest_ns))


class Job:
    def __init__(self, step: workloads.Step, ask: int, hear: int) -> None:
        self.step, self.ask, self.hear = step, ask, hear
        self.steps = self.lent_ns = 0
        self.usual_ns = 0.0
        self.share = 0.0
        self.profiler: Any = None

    def run(self) -> None:
        while True:
            if self.share:
                self.take_turns()
            if not self.share or select.select([sys.stdin], [], [], 0)[0]:
                if not (words := sys.stdin.readline().split()):
                    return
                answer(getattr(self, words[0])(*map(float, words[1:])))

    def take_turns(self) -> None:
        os.write(self.ask, b"?")
        step_ns, turn_ns, planned_ns = TIMES.unpack(os.read(self.hear, TIMES.size))
        self.lent_ns += turn_ns
        end_ns = time.monotonic_ns() + planned_ns * self.share / (1 - self.share)
        while time.monotonic_ns() < end_ns:
            self.step()
            self.steps += 1
            self.usual_ns += step_ns

    def work(self, share: float) -> None:
        """Takes this share of the time from now on. At 0, the twin rests too."""
        self.share = share

    def counters(self) -> dict[str, float]:
        return {
            "steps": self.steps,
            "wall_ns": time.monotonic_ns() - self.lent_ns,
            "cpu_ns": time.process_time_ns(),
            "usual_ns": self.usual_ns,
        }

    def start_line_profiler(self) -> None:
        from line_profiler import LineProfiler

        # Only the program's own functions, as if they had the decorator.
        self.profiler = LineProfiler(self.step)
        self.profiler.add_module(workloads)
        self.profiler.enable_by_count()

    def stop_line_profiler(self) -> int:
        """Returns the number of lines that it saw run."""
        self.profiler.disable_by_count()
        timings = self.profiler.get_stats().timings
        return sum(hits for lines in timings.values() for _, hits, _ in lines)

    def start_torch_profiler(self) -> None:
        warnings.filterwarnings("ignore", ".*Profiler clears events")
        self.profiler = torch.profiler.profile(with_stack=True)
        self.profiler.start()

    def stop_torch_profiler(self) -> bool:
        """Returns whether it saw both the device and Python's frames."""
        self.profiler.stop()
        self.profiler.export_chrome_trace("trace.json")
        self.profiler = None
        trace = Path("trace.json").read_bytes()
        return b'"cat": "kernel"' in trace and b"workloads.py(" in trace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["job", "twin", "once"])
    parser.add_argument("workload")
    arguments = parser.parse_args()

    step = getattr(workloads, arguments.workload)()
    for _ in range(WARM_UP_STEPS):
        start_ns = time.monotonic_ns()
        step()
    answer({"pid": os.getpid(), "last_step": [start_ns, time.monotonic_ns()]})

    # FIFOs in the working directory, since Scalene passes no descriptors on.
    if arguments.role == "job":
        Job(step, os.open("question", os.O_WRONLY), os.open("reply", os.O_RDONLY)).run()
    elif arguments.role == "twin":
        be_twin(step, os.open("question", os.O_RDONLY), os.open("reply", os.O_WRONLY))


if __name__ == "__main__":
    main()
