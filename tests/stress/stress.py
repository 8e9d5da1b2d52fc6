# SPDX-License-Identifier: Apache-2.0
"""Attaches gpusampd to churning jobs on the simulated device, again and again, and kills it.

It fails if any job crashes, hangs, loses a signal or computes a wrong result, if a recording does
not open, or if fewer than 99% of the attaches trace CUDA calls.
"""

import argparse
import json
import os
import random
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GPUSAMPD = os.environ.get("GPUSAMPD", ROOT / "build/gpusampd")
# Only a hang should ever reach this.
DEADLINE_S = 180
# How often a job has been attached to, on average, before a new one replaces it.
USES_PER_JOB = 3
ENDINGS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]


def read_line(stream):
    assert select.select([stream], [], [], DEADLINE_S)[0], "a process hangs"
    return stream.readline().decode(errors="replace").strip()


class Job:
    """A run of churn.py."""

    def __init__(self, kind):
        command = [ROOT / "tests/simgpu/run", sys.executable, ROOT / "tests/stress/churn.py", kind]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.pid = self.process.pid
        assert read_line(self.process.stdout) == "ready", "the job did not start"

    def check(self):
        assert self.process.poll() is None, f"the job ended with {self.process.returncode}"
        self.process.stdin.write(b"\n")
        assert read_line(self.process.stdout) == "whole", f"job ended with {self.process.wait()}"

    def has_agent(self):
        return "/memfd:gpusampd" in Path(f"/proc/{self.pid}/maps").read_text()

    def is_traced(self):
        return "TracerPid:\t0\n" not in Path(f"/proc/{self.pid}/status").read_text()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        with self.process:
            if failure:
                self.process.kill()
        assert failure or self.process.returncode == 0, "the job failed as it ended"


def attach(job, *options):
    command = [GPUSAMPD, "attach", str(job.pid), "--json", *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0)


def cycle(job, chance, counts):
    """One whole attach. Most leave eBPF out, whose loading would take most of the time."""
    options = [] if chance.random() < 0.2 else ["--no-ebpf"]
    daemon = attach(job, "--duration", "100ms", *options)
    output, errors = daemon.communicate(timeout=DEADLINE_S)
    assert daemon.returncode in (0, 1), f"gpusampd ended with {daemon.returncode}: {errors}"
    report = json.loads(output) if daemon.returncode == 0 else {}
    if report.get("level") in ("full", "no-ebpf"):
        counts["attaches that traced"] += 1
        # On a busy machine, the job may not get to run in so short a window.
        counts["attaches that saw a wait"] += report.get("blocked_ns", 0) > 0
    else:
        print("an attach fell short:", errors.decode(), output[:400].decode(), file=sys.stderr)


def await_moment(job, daemon, chance):
    """Waits for a random moment of start-up, injection or recording, and names it."""
    moment = chance.choice(["starting", "recording"] + ["injecting"] * 2 * (not job.has_agent()))
    if moment == "starting":
        time.sleep(chance.uniform(0, 0.15))
    elif moment == "recording":
        while not (line := read_line(daemon.stderr)).startswith("Recording"):
            assert line, "gpusampd ended by itself"
        time.sleep(chance.uniform(0, 0.3))
    else:
        while not job.is_traced() and not job.has_agent():
            assert daemon.poll() is None, "gpusampd ended by itself"
            time.sleep(0.0001)
        time.sleep(chance.uniform(0, 0.003))
    return moment


def kill(job, chance, counts):
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder) / "cut.gsp"
        daemon = attach(job, "--output", recording, *chance.choice([[], ["--no-ebpf"]]))
        ending = chance.choice(ENDINGS)
        try:
            moment = await_moment(job, daemon, chance)
            counts["signals while the job was traced"] += job.is_traced()
            daemon.send_signal(ending)
            errors = daemon.communicate(timeout=DEADLINE_S)[1]
        finally:
            daemon.kill()
        counts[f"{ending.name} while {moment}"] += 1
        assert daemon.returncode in (0, 1, -ending), f"gpusampd: {daemon.returncode} {errors}"

        # Until the window opens there is nothing to save, and the file may be absent or empty.
        began = moment == "recording" or b"Recording " in errors
        if began or (recording.exists() and recording.stat().st_size):
            opened = subprocess.run([GPUSAMPD, "report", "--json", recording], capture_output=True)
            assert opened.returncode == 0, f"after {ending.name} while {moment}: {opened.stderr}"
            counts["recordings that opened"] += 1


def stress(cycles, kills, seed):
    """Returns counts of what happened, or raises AssertionError."""
    chance = random.Random(seed)
    steps = [cycle] * cycles + [kill] * kills
    chance.shuffle(steps)
    counts = Counter({"attaches": cycles, "attaches that traced": 0})

    while steps:
        with Job(chance.choice(["cuda", "cuda", "spin"])) as job:
            counts["jobs"] += 1
            for _ in range(min(chance.randrange(1, 2 * USES_PER_JOB), len(steps))):
                steps.pop()(job, chance, counts)
                job.check()
    assert counts["attaches that traced"] >= 0.99 * cycles, counts
    assert counts["attaches that saw a wait"] or not cycles, counts
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=1000, help="whole attaches (1000)")
    parser.add_argument("--kills", type=int, default=200, help="attaches ended by a signal (200)")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    options = parser.parse_args()

    print(f"Seed {options.seed}, on the simulated device", flush=True)
    for what, count in sorted(stress(options.cycles, options.kills, options.seed).items()):
        print(f"{count:6}  {what}")
    print("No job was harmed.")


if __name__ == "__main__":
    main()
