# SPDX-License-Identifier: Apache-2.0
"""Compares `report` with HolisticTraceAnalysis (HTA) on the same profiler traces.

The two take turns, and each figure is the median of the rounds. Times are wall time. The target is
for the whole commands; the ratio without HTA's imports is given beside it.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import made_up_trace
from figures import print_head, print_row
from support import GPUSAMPD
from usage import Usage, measure, verdict

HTA_REPORT = Path(__file__).with_name("hta_report.py")
TARGET_SPEED = 10
TARGET_MEMORY = 5


def median_of(runs: list[Usage]) -> tuple[float, float]:
    times_s, peaks_mb = [run.wall_s for run in runs], [run.peak_mb for run in runs]
    return statistics.median(times_s), statistics.median(peaks_mb)


def compare(path: Path, hta_python: Path, rounds: int) -> None:
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(measure(GPUSAMPD, "report", "--json", path))
        try:
            theirs.append(measure(hta_python, HTA_REPORT, path))
        except subprocess.CalledProcessError as error:
            print_row(path.name, "", f"fails: {error.stderr.splitlines()[-1][:60]}", *[""] * 4)
            return
    assert any(device["busy_ns"] for device in json.loads(ours[0].output)["devices"])

    (our_s, our_mb), (their_s, their_mb) = median_of(ours), median_of(theirs)
    work_s = statistics.median(json.loads(run.output.splitlines()[-1])["work_s"] for run in theirs)
    print_row(
        path.name,
        f"{our_s:.2f} s, {our_mb:.0f} MB",
        f"{their_s:.2f} s, {their_mb:.0f} MB",
        f"{their_s / our_s:.1f} x",
        f"{work_s / our_s:.1f} x",
        f"1/{their_mb / our_mb:.1f}",
        verdict(their_s >= TARGET_SPEED * our_s and their_mb >= TARGET_MEMORY * our_mb),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hta_python", type=Path, help="a Python that has HTA")
    parser.add_argument("traces", type=Path, nargs="*", help="default: a made-up one")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_intermixed_args()

    target = f"Target: {TARGET_SPEED} x, 1/{TARGET_MEMORY}"
    print_head("Trace", "gpusampd", "HTA", "Speed", "Without imports", "Memory", target)
    with tempfile.TemporaryDirectory() as folder:
        if not options.traces:
            options.traces = [Path(folder, "made-up.json.gz")]
            made_up_trace.write(options.traces[0])
        for path in options.traces:
            compare(path, options.hta_python, options.rounds)


if __name__ == "__main__":
    main()
