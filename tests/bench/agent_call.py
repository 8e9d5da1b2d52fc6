# SPDX-License-Identifier: Apache-2.0
"""Measures the agent's own time for each CUDA call, in the Python that runs this.

A real link drains the real agent. CUPTI is agent_call.c, which costs nothing. Every frame has a
code object of its own. The calls follow each other, so the caches are warm.
"""

import ctypes
import json
import os
import platform
import statistics
import subprocess
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
DEPTHS = (4, 40, 100)
CALLS, ROUNDS = 20_000, 41


def nested(function, count):
    for level in range(count):
        scope = {"inner": function}
        source = f"def level_{level}(calls):\n    return inner(calls)"
        exec(compile(source, f"/project/package/module_{level}.py", "exec"), scope)
        function = scope[f"level_{level}"]
    return function


def ask(link, letter, answer):
    link.stdin.write(letter.encode())
    while (record := json.loads(link.stdout.readline())).get("state") != answer:
        assert "state" in record, f"records were lost: {record}"
    return record


def main():
    ctypes.CDLL(str(BUILD / "agent-bench/libcuda.so.1"))
    launches = ctypes.CDLL(str(BUILD / "agent-bench/libcupti.so.12")).bench_launches
    launches.restype = ctypes.c_double
    assert ctypes.CDLL(str(BUILD / "gen/agent.so")).gpusampd_agent_start() == 0

    command = [BUILD / "link-driver", "wake", str(os.getpid())]
    with subprocess.Popen(
        command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as link:
        ask(link, "QT", "settled")
        # The module and main() are two of the frames.
        stacks = {depth: nested(launches, depth - 2) for depth in DEPTHS}
        times_ns = {depth: [] for depth in DEPTHS}
        for _ in range(ROUNDS):
            for depth in DEPTHS:
                times_ns[depth].append(stacks[depth](CALLS))
                delivered = ask(link, "M", "marked")["calls"]
        assert delivered == CALLS * ROUNDS * len(DEPTHS)

    print(f"The agent's time for each call, Python {platform.python_version()}")
    for depth, times in times_ns.items():
        low, median, high = statistics.quantiles(times)
        print(f"  {depth:3} frames: {median:4.0f} ns (quartiles {low:.0f} to {high:.0f})")


main()
