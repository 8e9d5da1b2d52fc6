# SPDX-License-Identifier: Apache-2.0
"""What a step of the self-test works with: jobs, recordings of them, and its own result.

Nothing here has a time limit or cleans up after a failure. selftest.py runs each step in a process
group of its own, and ends the whole group.
"""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
GPUSAMPD = HERE / "gpusampd"
JOB = HERE / "programs/job.py"
TRACED_LEVELS = ("full", "no-ebpf")
START_LIMIT_S = 20


class Skipped(Exception):
    """The step cannot run on this machine, for the reason given."""


class Step:
    """The settings of one step, and what it has found so far, which is saved at every change."""

    def __init__(self, name, folder, quick, standby):
        self.name, self.folder, self.quick, self.standby = name, folder, quick, standby
        self.result = {"notes": [], "problems": [], "data": {}}

    def save(self):
        (self.folder / "logs" / f"{self.name}.json").write_text(json.dumps(self.result))

    def note(self, text, **data):
        self.result["notes"].append(text)
        self.result["data"].update(data)
        self.save()

    def check(self, holds, text):
        """Notes a finding. One that does not hold fails the step, which still goes on."""
        self.result["notes" if holds else "problems"].append(text)
        self.save()

    def recording(self, name):
        return self.folder / "recordings" / name

    def start(self, program, *arguments):
        """Starts a Python program so that gpusampd can attach to it."""
        launcher = [GPUSAMPD, "run", "--standby", "--"] if self.standby else []
        return Program([*launcher, sys.executable, "-u", program, *arguments])


class Program:
    def __init__(self, command):
        self.process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def read_line(self, prefix):
        for line in self.process.stdout:
            if line.startswith(prefix):
                return line[len(prefix) :]
        raise RuntimeError(f"the job ended with status {self.process.wait()}")

    def answer(self):
        return json.loads(self.read_line("answer:"))

    def ask(self, *request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return self.answer()

    def finish(self):
        """Ends job.py in the ordinary way, and returns its exit status."""
        self.process.stdin.close()
        return self.process.wait()


def report(path, check=True):
    done = subprocess.run([GPUSAMPD, "report", "--json", path], capture_output=True, text=True)
    if done.returncode and check:
        raise RuntimeError(f"gpusampd report failed: {done.stderr.strip()}")
    return None if done.returncode else json.loads(done.stdout)


def row(result, mark, program=JOB):
    """A report's row for the line of the program that holds this text, or {}."""
    lines = program.read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if mark in line)
    rows = (r for r in result["lines"] if r.get("line") == number)
    return next((r for r in rows if Path(r.get("file", "")).name == program.name), {})


def has_heartbeat(result):
    return bool(row(result, "# wait: heartbeat").get("waits"))


def wait_until_recording(path, has_begun, process):
    """Reads the growing file, which is the only sure sign that calls are being traced."""
    deadline = time.monotonic() + START_LIMIT_S
    result = None
    while not (result and has_begun(result)):
        if process.poll() is not None:
            raise RuntimeError(f"gpusampd ended early, with status {process.returncode}")
        if time.monotonic() > deadline:
            level = f"{result['level']}: {result.get('level_reason')}" if result else "unknown"
            raise RuntimeError(f"no wait was recorded in {START_LIMIT_S} s, at level {level}")
        time.sleep(0.1)
        result = report(path, check=False)


@contextmanager
def attached(pid, path, *options, has_begun=has_heartbeat):
    """Records the process for the length of the block."""
    path.unlink(missing_ok=True)
    process = subprocess.Popen([GPUSAMPD, "attach", str(pid), "--output", path, *options])
    wait_until_recording(path, has_begun, process)
    yield
    process.send_signal(signal.SIGINT)
    if process.wait():
        raise RuntimeError(f"gpusampd attach ended with status {process.returncode}")
