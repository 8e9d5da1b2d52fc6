# SPDX-License-Identifier: Apache-2.0
"""Starts the processes of paced_job.py, and times periods of their work."""

import json
import os
import signal
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from support import ROOT, SIMGPU, Job
from truth import Truth

PACED_JOB = Path(__file__).resolve().with_name("paced_job.py")
PROFILERS = ROOT / "build/venv-profilers/bin"
CPUS = os.sched_getaffinity(0)
JOB_CPU = max(CPUS)
# Short turns follow the machine's speed best.
USUAL_SHARE = 2 / 3


class Period(NamedTuple):
    steps: int
    wall_ns: int  # without the twin's turns
    cpu_ns: int  # of all the job's threads, with those that a profiler added
    usual_ns: float  # what the twin would have taken for these steps


def cpu_ns(pid: int) -> int:
    """A process's CPU time, on the clock that clock_getcpuclockid(3) would give."""
    return time.clock_gettime_ns(~pid << 3 | 2)


def read_answer(job: Job) -> Any:
    return json.loads(job.wait_for("answer ").partition("answer ")[2])


class PacedJob(Job):
    def ready(self) -> None:
        # A launcher such as Scalene's starts the program as its child.
        self.python_pid = read_answer(self)["pid"]
        os.sched_setaffinity(self.python_pid, {JOB_CPU})

    def ask(self, method: str) -> Any:
        self.say(method)
        return read_answer(self)

    def work(self, share: float = USUAL_SHARE) -> None:
        self.ask(f"work {share}")

    def free_other_threads(self) -> None:
        """Only the main thread must share the twin's core, but new threads inherit that."""
        for tid in map(int, os.listdir(f"/proc/{self.python_pid}/task")):
            if tid != self.python_pid:
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(tid, CPUS)

    def time(self, duration_s: float) -> Period:
        self.free_other_threads()
        before = self.ask("counters")
        time.sleep(duration_s)
        after = self.ask("counters")
        return Period(**{name: after[name] - before[name] for name in before})

    def suspend(self) -> None:
        """Leaves the machine and the twin to another job."""
        self.work(0)
        os.killpg(self.pid, signal.SIGSTOP)

    def resume(self) -> None:
        os.killpg(self.pid, signal.SIGCONT)
        self.work()


class Track:
    """One workload's twin and its working job, which a service can tell from others by `mark`."""

    def __init__(self, stack: ExitStack, workload: str, folder: Path) -> None:
        self.workload, self.folder = workload, folder
        self.mark = uuid.uuid4().hex
        for name in ("question", "reply"):
            os.mkfifo(folder / name)
        twin = stack.enter_context(self.start("twin"))
        self.job = stack.enter_context(self.start("job", env={"TEST_NODE": self.mark}))
        twin.ready()
        self.job.ready()
        self.calls_per_step = self.count_calls()
        self.job.work()

    def start(
        self, role: str, program: Sequence[object] = (PACED_JOB,), **options: Any
    ) -> PacedJob:
        command = [SIMGPU, PROFILERS / "python", *program, role, self.workload]
        return PacedJob(command, cwd=self.folder, **options)

    def count_calls(self) -> int:
        """One step's calls that launch, copy or wait. The log is costly, so this runs apart."""
        log = self.folder / f"{self.workload}.truth"
        with self.start("once", env={"SIMGPU_LOG": log}) as job:
            start_ns, end_ns = read_answer(job)["last_step"]
        return sum(start_ns <= call.start_ns < end_ns for call in Truth(log).calls)
