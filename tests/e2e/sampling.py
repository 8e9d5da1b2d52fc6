# SPDX-License-Identifier: Apache-2.0
"""Reads the events that tests/sampler/events.c prints. The numbers are daemon/model/event.h's."""

import time
from collections import namedtuple
from pathlib import Path

from support import DEADLINE_S, ROOT, line_number, need_root

EVENTS = ROOT / "build/tests/sampler-events"

CALL, STATE, SAMPLE, LOSS = 1, 5, 6, 8
CPU, GIL, LOCK, IO, SLEEP, RUN_QUEUE, OFF_CPU, _, EXITED = range(9)
COPY, STREAM_SYNC = 3, 5
LOSS_SAMPLER = 2
CLIPPED, UPLOAD, DOWNLOAD = 1 << 2, 1 << 4, 1 << 5
NATIVE, IN_DRIVER, COLLECTING, UNWOUND = 1 << 7, 1 << 8, 1 << 9, 1 << 10
FRAME_CUT = 4

Frame = namedtuple("Frame", "kind file line function")
Event = namedtuple("Event", "kind type flags start_ns end_ns amount tid stack thread name")


class Log:
    """Events with their stacks, innermost frame first."""

    def __init__(self):
        self.events, self.stacks, self.complete_ns, self.late = [], {0: ()}, 0, []
        self.said = {}

    def add(self, line):
        word, *fields = line.split("\t")
        if word == "stack":
            number, parent, kind, file, line, function = fields
            frame = Frame(int(kind), Path(file).name, int(line), function)
            self.stacks[int(number)] = (frame, *self.stacks[int(parent)])
        elif word == "event":
            event = Event(*map(int, fields[:7]), self.stacks[int(fields[7])], *fields[8:])
            self.events.append(event)
            if event.start_ns < self.complete_ns:
                self.late.append(event)
            return event
        elif word == "complete":
            self.complete_ns = int(fields[0])
        else:
            self.said[word] = fields
        return None

    def at(self, program, text, kind=None):
        """The events whose innermost frame in a program is the line that holds this text."""
        number = line_number(program, text)
        return [e for e in self.events if line_in(program, e) == number and kind in (None, e.kind)]


def line_in(program, event):
    return next((frame.line for frame in event.stack if frame.file == program.name), None)


class Sampling(Log):
    """A sampler at work on a process."""

    def __init__(self, start, method, pid, wrapper=()):
        super().__init__()
        if method != "polling":
            need_root()
        self.job = start([*wrapper, EVENTS, method, pid])
        while not self.said:
            self.read()

    def read(self):
        return self.add(self.job.wait_for("\t"))

    def until(self, wanted):
        """The first event, past or to come, that a function accepts."""
        assert "failed" not in self.said, self.said
        deadline = time.monotonic() + DEADLINE_S
        found = next(filter(wanted, self.events), None)
        while not found:
            assert time.monotonic() < deadline, "the event never came"
            event = self.read()
            found = event if event and wanted(event) else None
        return found

    def until_at(self, program, text, flags=0, **fields):
        number = line_number(program, text)
        return self.until(
            lambda e: (
                line_in(program, e) == number
                and e.flags & flags == flags
                and all(getattr(e, name) == value for name, value in fields.items())
            )
        )

    def catch_up(self):
        now_ns = time.monotonic_ns()
        while self.complete_ns < now_ns:
            self.read()

    def source(self, file):
        self.said.pop("source", None)
        self.job.say(file)
        while "source" not in self.said:
            self.read()
        return self.said["source"]
