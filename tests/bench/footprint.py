# SPDX-License-Identifier: Apache-2.0
"""Measures what gpusampd takes besides a job's speed. Needs root.

start: the time from `attach` to the first data, and the pause that the job sees.
memory: that of `attach`, of the service and of the agent, with one launch-bound job.
idle: the CPU time of a service that has no job.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from figures import percentile, print_head, print_row
from pacing import cpu_ns, read_answer
from profilers import check_report, default_service, interrupt, prepare
from serving import SYSTEM_PYTHON
from support import GPUSAMPD, PYTHON, SIMGPU, Job

PARTS = ("start", "memory", "idle")
FIRST_DATA_MS, PAUSE_MS = 500, 20
DAEMON_MB, GROWTH_LIMIT, AGENT_MB = 64, 1.1, 16
IDLE_CORES = 0.001
BYSTANDERS = 200


class FreshJobs(Job):
    """Only one job is alive at a time."""

    def __init__(self, mark: str) -> None:
        program = Path(__file__).with_name("fresh_jobs.py")
        super().__init__([SIMGPU, PYTHON, program], env={"TEST_NODE": mark})

    def ask(self, line: str) -> Any:
        self.say(line)
        return read_answer(self)

    def longest_pause_ms(self) -> float:
        return self.ask("pause") / 1e6

    @contextmanager
    def job(self, workload: str) -> Iterator[int]:
        yield self.ask(workload)
        assert self.ask("end") == 0, "the job failed"


def verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else 'missed'}"


def time_attach(jobs: FreshJobs, pid: int) -> tuple[float, float, float]:
    """The time to the first data, the longest pause, and that in as long a time afterwards."""
    jobs.longest_pause_ms()
    start_s = time.monotonic()
    command = [GPUSAMPD, "attach", pid, "--duration", "50ms", "--json"]
    with Job(command, stderr=subprocess.STDOUT) as tool:
        # The window opens, and this line comes, once records of the job's calls have arrived.
        tool.wait_for("Recording")
        first_data_s = time.monotonic() - start_s
        output = tool.process.communicate()[0]
    pause_ms = jobs.longest_pause_ms()
    time.sleep(time.monotonic() - start_s)
    control_ms = jobs.longest_pause_ms()
    check_report(json.loads(output), "full")
    return first_data_s * 1000, pause_ms, control_ms


def measure_start(attaches: int) -> None:
    print(f"\n{attaches} attaches to each job, every one to a new process")
    print_head("Job", "Measure", "Median", "p99", "Most", "Target for p99")
    with FreshJobs(uuid.uuid4().hex) as jobs:
        for workload, title in (("launch", "Launch-bound"), ("threads", "150 threads")):
            results = []
            for _ in range(attaches):
                with jobs.job(workload) as pid:
                    results.append(time_attach(jobs, pid))
            measures = {
                "From the command to the first data": FIRST_DATA_MS,
                "Longest pause, from the command to its exit": PAUSE_MS,
                "Longest pause in as long a time with nothing attached": 0,
            }
            for (measure, limit_ms), times_ms in zip(measures.items(), zip(*results)):
                p99_ms = percentile(times_ms, 99)
                figures_ms = (statistics.median(times_ms), p99_ms, max(times_ms))
                target = verdict(f"{limit_ms} ms", p99_ms < limit_ms) if limit_ms else ""
                print_row(title, measure, *(f"{ms:.1f} ms" for ms in figures_ms), target)


def memory_mb(pid: int, *fields: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(int(re.findall(rf"{name}:\s+(\d+) kB", status)[0]) for name in fields) * 1024 / 1e6


def watch_memory(minutes: float) -> list[tuple[float, ...]]:
    """A hundred readings of `attach`, the service, and the job's growth: its own, and files'."""
    mark, readings = uuid.uuid4().hex, []
    with ExitStack() as stack:
        pid = stack.enter_context(stack.enter_context(FreshJobs(mark)).job("launch"))
        own_mb, files_mb = memory_mb(pid, "RssAnon", "RssShmem"), memory_mb(pid, "RssFile")
        node = stack.enter_context(default_service(mark))
        node.service.wait_for("recording")
        command = [GPUSAMPD, "attach", pid, "--json", "--output", os.devnull]
        tool = stack.enter_context(Job(command, stderr=subprocess.DEVNULL))
        for _ in range(100):
            time.sleep(minutes * 60 / 100)
            readings.append(
                (
                    memory_mb(tool.pid, "VmRSS"),
                    memory_mb(node.service.pid, "VmRSS"),
                    memory_mb(pid, "RssAnon", "RssShmem") - own_mb,
                    memory_mb(pid, "RssFile") - files_mb,
                )
            )
        assert node.total("gpusampd_line_waits_total", pid=pid), "the service saw no wait"
        check_report(json.loads(interrupt(tool)), "full")
        node.stop()
    return readings


def measure_memory(minutes: float) -> None:
    def judge_daemon(early_mb: float, late_mb: float, most_mb: float) -> str:
        is_flat = late_mb < GROWTH_LIMIT * early_mb
        return verdict(f"{DAEMON_MB} MB, flat", most_mb <= DAEMON_MB and is_flat)

    attach, service, agent, files = (
        (sizes[9], sizes[-1], max(sizes)) for sizes in zip(*watch_memory(minutes))
    )
    print_head("Resident memory", f"{minutes / 10:g} min", f"{minutes:g} min", "Most", "Target")
    for title, sizes, target in (
        ("`attach`, writing a recording", attach, judge_daemon(*attach)),
        ("The service", service, judge_daemon(*service)),
        ("The agent: the job's growth", agent, verdict(f"{AGENT_MB} MB", max(agent) <= AGENT_MB)),
        ("More of the job's libraries, mapped from the page cache", files, ""),
    ):
        print_row(title, *(f"{mb:.1f} MB" for mb in sizes), target)


def measure_idle(duration_s: float) -> None:
    """The service may consider only the bystanders, which are Python without CUDA."""
    print_head("The service with no job", "Processes on the machine", "CPU, of a core", "Target")
    for bystanders in (0, BYSTANDERS):
        mark = uuid.uuid4().hex
        with ExitStack() as stack:
            for _ in range(bystanders):
                command = [SYSTEM_PYTHON, "-S", "-c", "print('ready', flush=True); input()"]
                stack.enter_context(Job(command, env={"TEST_NODE": mark})).wait_for("ready")
            node = stack.enter_context(default_service(mark))
            time.sleep(5)  # The first two scans look closely at every process.
            start_ns, start_cpu_ns = time.monotonic_ns(), cpu_ns(node.service.pid)
            time.sleep(duration_s)
            cores = (cpu_ns(node.service.pid) - start_cpu_ns) / (time.monotonic_ns() - start_ns)
            processes = sum(name.isdigit() for name in os.listdir("/proc"))
            assert not node.pids(), "the service found a job"
            node.stop()
        print_row(
            f"Among {bystanders} idle Python processes" if bystanders else "Alone",
            processes,
            f"{cores:.3%}",
            verdict(f"{IDLE_CORES:.1%}", cores <= IDLE_CORES),
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--attaches", type=int, default=100, help="for each job of start")
    parser.add_argument("--minutes", type=float, default=10, help="the length of memory")
    parser.add_argument("--idle-seconds", type=float, default=64, help="for each row of idle")
    arguments = parser.parse_args()
    prepare()

    if "start" in arguments.parts:
        measure_start(arguments.attaches)
    if "memory" in arguments.parts:
        measure_memory(arguments.minutes)
    if "idle" in arguments.parts:
        measure_idle(arguments.idle_seconds)


if __name__ == "__main__":
    main()
