# SPDX-License-Identifier: Apache-2.0
"""What the end-to-end tests share: paths, running gpusampd, and starting jobs to profile."""

import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
GPUSAMPD = Path(os.environ.get("GPUSAMPD", ROOT / "build/gpusampd"))
PYTHON = ROOT / "build/venv/bin/python"
SIMGPU = ROOT / "tests/simgpu/run"
PROGRAMS = ROOT / "tests/e2e/programs"
FIXTURES = ROOT / "tests/fixtures"
TRACES = Path(os.environ.get("GPUSAMPD_TRACES", ROOT.parent / "shared/traces"))

# A service that happens to run on this machine must stay out of the tests.
os.environ["GPUSAMPD_SOCKET"] = "/nonexistent/gpusampd.sock"

# Only a hang should ever reach this.
DEADLINE_S = 180


def missing(reason):
    """Skips for want of a tool or a privilege. In CI, which must have them all, fails instead."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def need_root():
    if os.geteuid() != 0:
        missing("needs root")


def real_trace(name):
    """The path of a real GPU's trace. They are other projects' files, so they may be absent."""
    if not TRACES.is_dir():
        pytest.skip(f"no real traces at {TRACES}; set GPUSAMPD_TRACES to their folder")
    return TRACES / name


def gpusampd(*args, status=0, **options):
    """Runs gpusampd to its end, and checks its exit status."""
    options.setdefault("text", True)
    done = subprocess.run(
        [GPUSAMPD, *map(str, args)], capture_output=True, timeout=DEADLINE_S, **options
    )
    assert done.returncode == status, done.stderr
    return done


def report(*args):
    """The JSON report of these files."""
    return json.loads(gpusampd("report", "--json", *args).stdout)


def line_number(path, text):
    """The number of the one line of a program that holds this text."""
    lines = Path(path).read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if text in line]
    return number


def row(result, path, text):
    """A report's row for the line of a program that holds this text, or {} if it has none."""
    wanted = (Path(path).name, line_number(path, text))
    found = [r for r in result["lines"] if (Path(r["file"]).name, r["line"]) == wanted]
    return found[0] if found else {}


class Job:
    """A process in a group of its own, whose standard output a test can wait for."""

    def __init__(self, command, env=None, **options):
        options.setdefault("stdin", subprocess.PIPE)
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            env={**os.environ, **{k: str(v) for k, v in (env or {}).items()}},
            start_new_session=True,
            **options,
        )
        self.pid = self.process.pid
        self._unread = b""

    def wait_for(self, text):
        """Reads up to the next line that holds this text, and returns that line."""
        deadline = time.monotonic() + DEADLINE_S
        while True:
            while b"\n" in self._unread:
                line, self._unread = self._unread.split(b"\n", 1)
                if text.encode() in line:
                    return line.decode(errors="replace")
            left = max(0, deadline - time.monotonic())
            assert select.select([self.process.stdout], [], [], left)[0], f"no {text!r} came"
            more = os.read(self.process.stdout.fileno(), 65536)
            assert more, f"the job ended with status {self.process.wait()} before {text!r}"
            self._unread += more

    def say(self, text=""):
        """Sends a line to the job's standard input."""
        self.process.stdin.write(text.encode() + b"\n")
        self.process.stdin.flush()

    def stop(self):
        """Ends the job and all that it started."""
        if self.process.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
        with self.process:
            pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
