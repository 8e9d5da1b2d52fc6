# SPDX-License-Identifier: Apache-2.0
"""Times `report --by rank` over many ranks' recordings of one minute each.

The recordings are made up and hold only summaries, each of about 500 rows over 100 stacks. A minute
is written as one summary, as six (the service's history) and as sixty (its stream).
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import made_up_ranks as made
from support import GPUSAMPD

STACKS = 100
STEP_MS = 100


def summaries(count, stall_ms):
    steps = 60_000 // STEP_MS // count
    summary = made.summary(60, 40 - stall_ms, stall_ms, steps)
    for extra in range(STACKS):
        at = dict(thread=1, stack=made.STALL_LINE + STACKS + (extra + 1) * made.LIBRARY_DEPTH)
        kernel = len(made.NAMES) + 1 + extra
        summary.stacks.add(**at, cuda_call_ns=5000, cpu_ns=9000, samples=1)
        summary.idles.add(**at, device=1, cause=made.pb.IdleTime.LAUNCH_OVERHEAD, idle_ns=3000)
        for name in (kernel, kernel + 1):
            summary.kernels.add(**at, kernel=name, launches=steps, device_ns=8000)
        summary.blames.add(
            thread=1, stack=made.WAIT_LINE, launch_stack=at["stack"], kernel=kernel, blocked_ns=4000
        )
    for _ in range(count):
        yield made.framed(summary=summary)
        summary.start_ns = summary.end_ns
        summary.end_ns += steps * STEP_MS * made.MS


def measure(folder, ranks, count):
    known, late = made.code(STACKS), ranks * 2 // 3
    usual, stalling = list(summaries(count, 0)), list(summaries(count, 30))
    files = [
        made.write(
            folder / f"{rank}.gsp",
            known,
            made.identity(known, rank),
            stalling if rank == late else usual,
        )
        for rank in range(ranks)
    ]

    start = time.monotonic()
    command = [GPUSAMPD, "report", "--by", "rank", "--json", *files]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    wall_s = time.monotonic() - start

    assert status == 0
    result = json.loads(output)
    assert len(result["ranks"]) == ranks and result["straggler"]["rank"] == late
    assert result["duration_ns"] == 60 * made.SECOND
    cpu_s = usage.ru_utime + usage.ru_stime
    print(f"{ranks:5} {count:15} {wall_s:7.2f} {cpu_s:6.2f} {usage.ru_maxrss / 1000:8.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--summaries", type=int, nargs="+", default=[1, 6, 60])
    arguments = parser.parse_args()

    print("ranks  summaries each  wall s  CPU s  peak MB")
    with tempfile.TemporaryDirectory() as folder:
        for count in arguments.summaries:
            measure(Path(folder), arguments.ranks, count)


if __name__ == "__main__":
    main()
