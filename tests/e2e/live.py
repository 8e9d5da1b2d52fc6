# SPDX-License-Identifier: Apache-2.0
"""For tests of attach and run: jobs on the simulated device, and checks against its log."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from support import DEADLINE_S, GPUSAMPD, PROGRAMS, PYTHON, SIMGPU, Job, gpusampd, row
from truth import Truth

MS = 1_000_000
STEPS = PROGRAMS / "steps.py"
SYNC_LINE = "# the step's wait"


def simulated(program, *arguments):
    return [SIMGPU, PYTHON, program, *arguments]


def timed(program, *arguments):
    """For a job whose times are compared: preemption inside a call would blur what it waited."""
    return ["nice", "-n", "-20", *simulated(program, *arguments)]


def attach(pid, *options, duration="1s"):
    """The JSON report of one recording."""
    return json.loads(gpusampd("attach", pid, "--json", "--duration", duration, *options).stdout)


class Attachment(Job):
    """A `gpusampd attach` that has begun to record, and runs until it is told otherwise."""

    def __init__(self, pid, *options, command=(GPUSAMPD,), **settings):
        super().__init__(
            [*command, "attach", pid, "--json", *options], stderr=subprocess.PIPE, **settings
        )
        self.announcement = self.process.stderr.readline().decode()
        assert self.announcement.startswith("Recording"), self.announcement

    def finish(self, number=signal.SIGINT, status=0):
        """Sends a signal, unless it is None, and returns the report."""
        if number:
            self.process.send_signal(number)
        output, errors = self.process.communicate(timeout=DEADLINE_S)
        self.errors = errors.decode()
        assert self.process.returncode == status, self.errors
        return json.loads(output)


def take_steps(job, count):
    """Has programs/steps.py, started with --on-demand, take that many steps."""
    job.say(str(count))
    job.wait_for("stepped")


def sync_row(result):
    return row(result, STEPS, SYNC_LINE)


def report_in(errors):
    """The JSON report among what `run` wrote to standard error."""
    return json.JSONDecoder().raw_decode(errors[errors.index("{") :])[0]


def one_error(done):
    """The message of a failure, which must be one line and one hint, and nothing else."""
    message, hint = done.stderr.splitlines()
    assert message.startswith("gpusampd: ") and hint.startswith("hint: ")
    assert not done.stdout
    return done.stderr


def by_line(result):
    return {(r["file"], r["line"]): r for r in result["lines"]}


def check_waits(result, log):
    """Checks each line above 5% of the blocked time against the log. Returns those lines."""
    truth = Truth(log)
    window = truth.window_of(result)
    blocked, counts = truth.blocked_ns(window), truth.wait_counts(window)
    rows = by_line(result)
    floor_ns = 0.05 * sum(blocked.values())
    lines = {line for line, ns in blocked.items() if ns > floor_ns}
    lines |= {line for line, r in rows.items() if r.get("blocked_ns", 0) > floor_ns}

    assert lines
    for line in lines:
        where = f"{Path(line[0]).name}:{line[1]}"
        assert rows[line]["blocked_ns"] == pytest.approx(blocked[line], rel=0.02), where
        assert rows[line]["waits"] == counts[line], where
    assert result["lost_records"] == 0
    return lines
