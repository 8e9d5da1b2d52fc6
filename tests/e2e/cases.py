# SPDX-License-Identifier: Apache-2.0
"""Attaching to a warm PyTorch job on the simulated device, and reading the answer."""

import json
from dataclasses import dataclass
from pathlib import Path

from support import gpusampd, line_number, row


@dataclass
class Answer:
    """The JSON report of one recording, with the program whose lines it is about."""

    result: dict
    program: Path
    recording: Path

    def __getitem__(self, key):
        return self.result[key]

    def line(self, text):
        return row(self.result, self.program, text)

    def is_at(self, place, text):
        """Whether a finding, or any other place in the report, is the line with this text."""
        wanted = (self.program.name, line_number(self.program, text))
        return (Path(place.get("file", "")).name, place.get("line")) == wanted

    def finding(self, kind):
        found = [finding for finding in self["findings"] if finding["kind"] == kind]
        assert found, f"no {kind} among {self['findings']}"
        return found[0]

    def kinds(self):
        return {finding["kind"] for finding in self["findings"]}

    def share(self, ns):
        return ns / self["duration_ns"]

    def blame(self, waiting, launching):
        """The share of one line's blocked time that went to the work of another."""
        line = self.line(waiting)
        shares = [w["blocked_ns"] for w in line["waited_for"] if self.is_at(w, launching)]
        return sum(shares) / line["blocked_ns"]


def attach(job, program, folder, duration="2s"):
    recording = folder / "job.gsp"
    done = gpusampd("attach", job.pid, "--duration", duration, "--json", "--output", recording)
    return Answer(json.loads(done.stdout), program, recording)


def named(shares):
    """A report's list of shares, such as a line's idle causes, as a dict."""
    return {share["name"]: share["ns"] for share in shares}
