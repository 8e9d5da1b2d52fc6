# SPDX-License-Identifier: Apache-2.0
"""Measures how much gpusampd and other profilers slow the same PyTorch jobs. Needs root.

The jobs run on the simulated device. Periods with a profiler alternate with periods without, and
each is corrected for the machine's speed at the time, as paced_job.py describes.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import profilers
from figures import Change, change, print_head, print_row
from pacing import Period, Track, cpu_ns

WORKLOADS = {
    "launch": "Launch-bound",
    "transformer": "GPU-bound transformer",
    "threads": "150 threads",
    "sync": "Sync-heavy",
}
LEAST_CALLS_PER_S = 30_000
PERIOD_S = 0.5
SETTLE_S = 0.05
FEWEST_PERIODS = 4
BUDGETED_SHARE = 0.9

Profiler = Callable[[Track], AbstractContextManager[profilers.Running]]


@dataclass
class Cell:
    """What was measured of one profiler on one workload."""

    off: list[Period] = field(default_factory=list)
    on: list[Period] = field(default_factory=list)
    tool_cores: list[float] = field(default_factory=list)
    runs: list[profilers.Running] = field(default_factory=list)

    def change(self, figure: Callable[[Period], tuple[float, float]]) -> Change:
        return change(list(map(figure, self.off)), list(map(figure, self.on)))

    @property
    def slowdown(self) -> Change:
        return self.change(lambda period: (period.wall_ns, period.usual_ns))

    def rounds(self, limit_s: float) -> Iterator[None]:
        """Goes on until the time is up, or the slowdown is known to 0.1% or a tenth of itself."""
        end_s = time.monotonic() + limit_s
        yield from [None] * FEWEST_PERIODS
        while time.monotonic() < end_s:
            slowdown = self.slowdown
            if slowdown.high - slowdown.value < max(0.001, slowdown.value / 10):
                return
            yield


def time_with(profiler: Profiler, track: Track, cell: Cell, lengths_s: list[float]) -> None:
    with profiler(track) as running:
        start_ns, start_cpu_ns = time.monotonic_ns(), running.pid and cpu_ns(running.pid)
        cell.on += map(track.job.time, lengths_s)
        if running.pid:
            used_ns = cpu_ns(running.pid) - start_cpu_ns
            cell.tool_cores.append(used_ns / (time.monotonic_ns() - start_ns))
    cell.runs.append(running)
    time.sleep(SETTLE_S)


def alternate(profiler: Profiler, track: Track, limit_s: float) -> Cell:
    cell = Cell()
    for _ in cell.rounds(limit_s):
        time_with(profiler, track, cell, [PERIOD_S])
        cell.off.append(track.job.time(PERIOD_S))
    assert not all(run.is_empty for run in cell.runs), "no profile shows the workload"
    return cell


def alternate_slowly(profiler: Profiler, track: Track, limit_s: float) -> Cell:
    """For a profiler that keeps to a budget, and needs many seconds to find its rhythm.

    It earns its budget by the clock, so the twin may have little of the time.
    """
    cell = Cell()
    track.job.work(BUDGETED_SHARE)
    for turn in range(3):
        if turn:
            time_with(profiler, track, cell, [limit_s / 4] * 4)
        cell.off += map(track.job.time, [limit_s / 16] * 4)
    track.job.work()
    return cell


def before_and_after(track: Track, limit_s: float) -> Cell:
    """The job must not have been profiled yet."""
    periods = range(max(FEWEST_PERIODS, int(limit_s / 2 / PERIOD_S)))
    before = [track.job.time(PERIOD_S) for _ in periods]
    with profilers.attach(track):
        time.sleep(1)
    return Cell(off=before, on=[track.job.time(PERIOD_S) for _ in periods])


def beside_scalene(track: Track, limit_s: float) -> Cell:
    cell = Cell()
    track.job.suspend()
    with profilers.job_under_scalene(track) as job:
        for _ in cell.rounds(limit_s):
            cell.on.append(job.time(PERIOD_S))
            job.suspend()
            track.job.resume()
            cell.off.append(track.job.time(PERIOD_S))
            track.job.suspend()
            job.resume()
    track.job.resume()
    return cell


def with_options(profiler: Callable[..., Any], *options: str) -> Profiler:
    return lambda track: profiler(track, *options)


@dataclass
class Tool:
    title: str
    measure: Callable[[Track, float], Cell]
    is_peer: bool = False


# In running order: "detached" needs an untouched job, and torch.profiler leaves CUPTI taken.
TOOLS = {
    "control": Tool("Nothing attached", partial(alternate, profilers.nothing)),
    "detached": Tool("gpusampd, after detaching", before_and_after),
    "full": Tool("gpusampd attach", partial(alternate, profilers.attach)),
    "governed": Tool(
        "gpusampd attach --max-overhead 2",
        partial(alternate_slowly, with_options(profilers.attach, "--max-overhead", "2")),
    ),
    "service": Tool("gpusampd serve", partial(alternate_slowly, profilers.service)),
    "py-spy": Tool("py-spy", partial(alternate, profilers.py_spy), is_peer=True),
    "py-spy-native": Tool(
        "py-spy --native",
        partial(alternate, with_options(profilers.py_spy, "--native")),
        is_peer=True,
    ),
    "austin": Tool("Austin", partial(alternate, profilers.austin), is_peer=True),
    "scalene": Tool("Scalene, CPU and memory", beside_scalene, is_peer=True),
    "line_profiler": Tool(
        "line_profiler",
        partial(alternate, with_options(profilers.in_process, "line_profiler")),
        is_peer=True,
    ),
    "torch": Tool(
        "torch.profiler with stacks",
        partial(alternate, with_options(profilers.in_process, "torch_profiler")),
        is_peer=True,
    ),
}


def judge(workload: str, tool: str, slowdown: Change) -> str:
    if tool == "detached":
        return f"none measurable: {'missed' if slowdown.low > 0 else 'met'}"
    limits = {"governed": 0.02, "service": 0.01}
    limits["full"] = {"launch": 0.02, "transformer": 0.005}.get(workload, 0)
    if not (limit := limits.get(tool)):
        return ""
    # A profiler speeds nothing up, so an interval below zero shows a disturbed machine.
    is_met = 0 <= slowdown.high <= limit
    verdict = "met" if is_met else "missed" if slowdown.low > limit else "undecided"
    return f"{limit * 100:g}%: {verdict}"


def print_cell(workload: str, tool: str, cell: Cell) -> None:
    def mean(values: list[float]) -> str:
        return f"{statistics.fmean(values):.1%}" if values else ""

    reports = [run.report for run in cell.runs if run.report]
    estimates = [r["overhead"]["share"] for r in reports if "share" in r.get("overhead", {})]
    print_row(
        TOOLS[tool].title,
        cell.slowdown,
        judge(workload, tool, cell.slowdown),
        cell.change(lambda period: (period.wall_ns, period.steps)),
        cell.change(lambda period: (period.cpu_ns, period.usual_ns)),
        mean(cell.tool_cores),
        mean(estimates),
        mean([result["covered_ns"] / result["duration_ns"] for result in reports]),
        len(cell.on),
    )


def print_ranking(cells: dict[str, Cell]) -> None:
    peers = {TOOLS[name].title: c.slowdown for name, c in cells.items() if TOOLS[name].is_peer}
    if "full" not in cells or not peers:
        return
    ours = cells["full"].slowdown
    costly = {title: peer for title, peer in peers.items() if peer.low > 0}
    unbeaten = [title for title, peer in costly.items() if ours.high >= peer.low]
    verdict = f"missed, for {' and '.join(unbeaten)}" if unbeaten else "met"
    print(f"\nBelow each of the {len(costly)} peers that are measurably above zero: {verdict}.")


def run_workload(workload: str, tools: list[str], limit_s: float) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        track = Track(stack, workload, folder)
        plain = track.job.time(1)
        calls_per_s = track.calls_per_step * plain.steps / plain.wall_ns * 1e9
        print(
            f"\n{WORKLOADS[workload]}: steps of {plain.wall_ns / plain.steps / 1e6:.2f} ms,"
            f" {calls_per_s:,.0f} CUDA calls a second"
        )
        if workload == "launch" and calls_per_s < LEAST_CALLS_PER_S:
            sys.exit(f"that is under {LEAST_CALLS_PER_S:,}: this machine is too slow or too busy")

        print_head(
            *("Profiler", "Slowdown (95% interval)", "Target", "Uncorrected", "Job's CPU time"),
            *("Profiler's CPU, of a core", "Own estimate", "Covered", "Periods"),
        )
        cells = {}
        for tool in tools:
            cells[tool] = TOOLS[tool].measure(track, limit_s)
            print_cell(workload, tool, cells[tool])
        if workload == "launch":
            print_ranking(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument(
        "--tools", nargs="+", choices=TOOLS, help="default: all, but no peers on sync"
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=16,
        help="the limit for a tool on a workload; governed and service run twice for this long",
    )
    arguments = parser.parse_args()
    profilers.prepare()

    for workload in arguments.workloads:
        usual = [name for name, tool in TOOLS.items() if workload != "sync" or not tool.is_peer]
        tools = [name for name in TOOLS if name in (arguments.tools or usual)]
        run_workload(workload, tools, arguments.seconds)


if __name__ == "__main__":
    main()
