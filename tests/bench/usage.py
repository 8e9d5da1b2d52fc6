# SPDX-License-Identifier: Apache-2.0
"""What one run of a command takes, and how a figure compares with its target."""

import shutil
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class Usage(NamedTuple):
    output: str
    wall_s: float
    cpu_s: float
    peak_mb: float


def measure(*command: object) -> Usage:
    """Raises CalledProcessError if the command fails.

    A child's peak memory starts at its parent's, so the parent is GNU time and not this Python.
    """
    gnu_time = shutil.which("time") or sys.exit("GNU time is missing: apt-get install time")
    with tempfile.NamedTemporaryFile("r") as figures:
        words = [gnu_time, "--format=%U %S %M", f"--output={figures.name}", *map(str, command)]
        start_s = time.monotonic()
        done = subprocess.run(words, capture_output=True, text=True, check=True)
        wall_s = time.monotonic() - start_s
        user_s, system_s, peak_kib = map(float, figures.read().split())
    return Usage(done.stdout, wall_s, user_s + system_s, peak_kib * 1024 / 1e6)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
