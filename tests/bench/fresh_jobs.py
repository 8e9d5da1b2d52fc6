# SPDX-License-Identifier: Apache-2.0
"""Makes jobs that were never attached to, without importing PyTorch anew for each.

A line of input names a workload, which a forked child then runs. The child answers with its PID,
and each line after that with its longest pause since the line before. "end" ends it.
"""

import os
import select
import sys
import time

import workloads
from paced_job import answer

WARM_UP_S = 0.1


def work(step: workloads.Step) -> None:
    """A pause is how much longer a step took than the fastest."""
    step()
    end_s = time.monotonic() + WARM_UP_S
    while time.monotonic() < end_s:
        step()
    answer(os.getpid())

    shortest_ns, longest_ns, start_ns = sys.maxsize, 0, time.monotonic_ns()
    while True:
        step()
        is_asked = select.select([sys.stdin], [], [], 0)[0]
        end_ns = time.monotonic_ns()
        shortest_ns = min(shortest_ns, end_ns - start_ns)
        longest_ns, start_ns = max(longest_ns, end_ns - start_ns), end_ns
        if is_asked:
            if sys.stdin.readline() in ("end\n", ""):
                return
            answer(longest_ns - shortest_ns)
            longest_ns = 0


def main() -> None:
    while name := sys.stdin.readline().strip():
        if os.fork() == 0:
            work(getattr(workloads, name)())
            os._exit(0)
        answer(os.wait()[1])


if __name__ == "__main__":
    main()
