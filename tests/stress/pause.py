# SPDX-License-Identifier: Apache-2.0
"""Measures how long an injection holds a thread: pause.py PID, after `make build/stress/poke`.

It loads 100 copies of a tiny library, which stay in the process, so use it on a throwaway job.
"""

import statistics
import subprocess
import sys
from pathlib import Path

BUILT = Path(__file__).resolve().parents[2] / "build/stress"

command = [BUILT / "poke", sys.argv[1], "repeat", "pause", BUILT / "libtiny.so", "100"]
rows = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]
for loaded, title in [("1", "load and call"), ("0", "call only")]:
    ms = sorted(int(row[2]) / 1e6 for row in rows if row[1] == loaded)
    print(f"{title}: median {statistics.median(ms):.1f}, p95 {ms[94]:.1f}, max {ms[-1]:.1f} ms")
