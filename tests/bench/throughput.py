# SPDX-License-Identifier: Apache-2.0
"""The daemon's throughput, and the time and memory that `report` takes on what it wrote.

drain_rings.c takes the records of made-up launch-bound processes down the daemon's path. One of
them makes about 127,000 events a second, so it takes 16 to make two million.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

from figures import print_head, print_row
from support import GPUSAMPD, ROOT
from usage import Usage, measure, verdict

DRAIN_RINGS = ROOT / "build/tests/drain-rings"
MILLION = 10**6
TARGET_RATE = 2 * MILLION
TARGET_S_PER_EVENT = 5 / (10 * MILLION)
TARGET_MB = 500


class Run(NamedTuple):
    processes: int
    events: int
    job_s: float
    daemon_s: float
    lost: int
    report: Usage


def run(processes: int, events: int) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.gsp")
        made = json.loads(measure(DRAIN_RINGS, processes, events, path).output)
        usage = measure(GPUSAMPD, "report", "--json", path)

    result = json.loads(usage.output)
    assert result["duration_ns"] == made["job_ns"]
    assert "estimated_saving_ns" in result["if_all_removed"]
    # An operation that was parted from its call has no line.
    joined = sum(line.get("launches", 0) for line in result["lines"] if line["file"])
    lost = result["lost_records"] + abs(made["operations"] - joined)
    return Run(processes, made["events"], made["job_ns"] / 1e9, made["cpu_ns"] / 1e9, lost, usage)


def print_daemon(runs: list[Run]) -> None:
    titles = ["Processes", "Events", "The job's pace", "Daemon, a second of CPU", "Lost"]
    print_head(*titles, f"Target: {TARGET_RATE / MILLION:.0f} M, none lost")
    for each in runs:
        rate = each.events / each.daemon_s
        print_row(
            each.processes,
            f"{each.events / MILLION:.0f} M",
            f"{each.events / each.job_s / MILLION:.2f} M a second",
            f"{rate / MILLION:.2f} M",
            each.lost,
            verdict(rate >= TARGET_RATE and not each.lost),
        )


def print_reports(runs: list[Run]) -> None:
    print_head("Processes", "Events", "`report`", "CPU", "An event", "Peak memory", "Target")
    for each in runs:
        usage, limit_s = each.report, each.events * TARGET_S_PER_EVENT
        print_row(
            each.processes,
            f"{each.events / MILLION:.0f} M",
            f"{usage.wall_s:.2f} s",
            f"{usage.cpu_s:.2f} s",
            f"{usage.cpu_s / each.events * 1e9:.0f} ns",
            f"{usage.peak_mb:.0f} MB",
            f"{limit_s:.0f} s, {TARGET_MB} MB: "
            + verdict(usage.wall_s <= limit_s and usage.peak_mb <= TARGET_MB),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[10, 100], help="of events")
    parser.add_argument("--processes", type=int, default=16, help="in one more run, of the first")
    options = parser.parse_args()

    runs = [run(1, millions * MILLION) for millions in options.millions]
    runs.append(run(options.processes, options.millions[0] * MILLION))
    print_daemon(runs)
    print_reports(runs)


if __name__ == "__main__":
    main()
