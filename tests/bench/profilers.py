# SPDX-License-Identifier: Apache-2.0
"""The profilers that slowdown.py compares, with their defaults except where one says.

Each is a context that is on while it is open. Starting, stopping and writing the profile are
outside it. On leaving, each checks that its profile shows the workload.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pacing import PACED_JOB, PROFILERS, PacedJob, Track
from serving import Node, until
from support import DEADLINE_S, GPUSAMPD, Job, report

PROGRAM = "workloads.py"


@dataclass
class Running:
    pid: int = 0  # of the profiler's own process, if it has one
    report: dict[str, Any] = field(default_factory=dict)  # gpusampd's, once it has stopped
    is_empty: bool = False  # a sampler that has fallen behind can miss the workload for a period


def prepare() -> None:
    if os.geteuid() != 0:
        sys.exit("this benchmark needs root, for eBPF and ptrace")
    # The jobs are in sessions of their own, and only an orderly exit ends them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def interrupt(tool: Job) -> bytes:
    """Ends a profiler as Ctrl-C does, and returns the rest of its output."""
    assert tool.process.poll() is None, f"{tool.process.args} ended early"
    tool.process.send_signal(signal.SIGINT)
    return tool.process.communicate(timeout=DEADLINE_S)[0]


def check_report(result: dict[str, Any], level: str) -> None:
    assert result["level"] == level, result.get("level_reason")
    assert not result.get("lost_records"), f"gpusampd lost records: {result['losses']}"
    assert any(line["file"].endswith(PROGRAM) and line.get("waits") for line in result["lines"])


@contextmanager
def nothing(track: Track) -> Iterator[Running]:
    yield Running()


@contextmanager
def attach(track: Track, *options: str) -> Iterator[Running]:
    command = [GPUSAMPD, "attach", track.job.pid, "--json", *options]
    with Job(command, stderr=subprocess.STDOUT) as tool:
        tool.wait_for("Recording")
        running = Running(tool.pid)
        yield running
        running.report = json.loads(interrupt(tool))
    check_report(running.report, "full")


@contextmanager
def default_service(mark: str) -> Iterator[Node]:
    """A service that differs from the default only in its paths, its port and whom it records."""
    with ExitStack() as stack:
        node = Node(stack)
        node.config.write_text(
            f"[service]\nsocket = {node.socket}\nstate_dir = {node.state}\nlisten = 127.0.0.1:0\n"
            f"[discovery]\ninclude = env=TEST_NODE={mark}\n"
        )
        node.serve()
        yield node


@contextmanager
def service(track: Track) -> Iterator[Running]:
    with default_service(track.mark) as node:
        node.service.wait_for("recording")
        running = Running(node.service.pid)
        yield running
        node.stop()
        running.report = report("--state-dir", node.state, "--job", track.job.pid)
    check_report(running.report, "no-inject")


@contextmanager
def py_spy(track: Track, *options: str) -> Iterator[Running]:
    output = track.folder / "py-spy.svg"
    command = [PROFILERS / "py-spy", "record", "--pid", track.job.pid, "-o", output, *options]
    with Job(command, stderr=subprocess.STDOUT) as tool:
        tool.wait_for("Sampling process")
        if "--native" in options:
            await_first_unwind(tool)
        running = Running(tool.pid)
        yield running
        interrupt(tool)
    profile = output.read_text()
    output.unlink()
    running.is_empty = PROGRAM not in profile or ("--native" in options and ".so" not in profile)


def await_first_unwind(tool: Job) -> None:
    """py-spy reads a library's symbols when it first meets it, which is part of starting."""

    def resident_pages() -> int:
        return int(Path(f"/proc/{tool.pid}/statm").read_text().split()[1])

    before = 0
    while (now := resident_pages()) > before * 1.01:
        before = now
        time.sleep(0.3)


@contextmanager
def austin(track: Track) -> Iterator[Running]:
    output = track.folder / "austin.txt"
    command = [PROFILERS / "austin", "--pid", track.job.pid, "--output", output]
    with Job(command, stderr=subprocess.STDOUT) as tool:
        until(lambda: output.exists() and output.stat().st_size > 4096)
        yield Running(tool.pid)
        interrupt(tool)
    with output.open() as samples:
        assert any(f"{PROGRAM}:" in sample and ".step:" in sample for sample in samples)
    output.unlink()


@contextmanager
def in_process(track: Track, name: str) -> Iterator[Running]:
    track.job.ask(f"start_{name}")
    yield Running()
    assert track.job.ask(f"stop_{name}"), f"{name} did not see the workload"


@contextmanager
def job_under_scalene(track: Track) -> Iterator[PacedJob]:
    """Scalene can be neither attached nor wholly switched off, so it gets a job of its own.

    It profiles CPU and memory. Its default adds torch.profiler, which has a row of its own here,
    and then stops a launch-bound job for tens of seconds at a time to digest the events.
    """
    output = track.folder / "scalene.json"
    options = ["--cpu-only", "--memory", "--outfile", output]
    program = ["-m", "scalene", "run", *options, PACED_JOB, "---"]
    with track.start("job", program, stderr=subprocess.STDOUT) as job:
        job.ready()
        job.work()
        yield job
        job.process.communicate(timeout=DEADLINE_S)
    files = json.loads(output.read_text())["files"]
    output.unlink()
    lines = next(file["lines"] for path, file in files.items() if path.endswith(PROGRAM))
    assert any(line["n_cpu_percent_c"] + line["n_cpu_percent_python"] for line in lines)
