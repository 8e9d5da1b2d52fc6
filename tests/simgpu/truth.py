# SPDX-License-Identifier: Apache-2.0
"""Reads the simulated device's truth log, and works out what a profiler should have reported.

Times are integer nanoseconds on CLOCK_MONOTONIC. A line is a `Line(file, line)`, equal to the
plain tuple, or None where a call had no Python frame of the user's. driver/log.h has the format.

    truth = Truth(log_path)
    window = truth.window_of(report)  # a parsed `--json` report
    assert truth.wait_counts(window)[script, 12] == 20
"""

from __future__ import annotations

import os
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

RECORD_BYTES = 80
HEADER = struct.Struct("<8sQqQ")
STRING = struct.Struct("<II72s")
CALL = struct.Struct("<IIIHH5Q6I")
OP = struct.Struct("<4I4Q5I")
STRING_RECORD, CALL_RECORD, OP_RECORD = 1, 2, 3
BLOCKED_KINDS = (None, "sync", "copy", "queue_full", "memory")
OP_KINDS = (None, "kernel", "copy", "memset", "join")


class Line(NamedTuple):
    file: str
    line: int


class Window(NamedTuple):
    start_ns: int
    end_ns: int

    def clip(self, start_ns: int, end_ns: int) -> Window:
        return Window(max(start_ns, self.start_ns), min(end_ns, self.end_ns))

    def overlap_ns(self, start_ns: int, end_ns: int) -> int:
        return max(0, min(end_ns, self.end_ns) - max(start_ns, self.start_ns))


ALWAYS = Window(0, 2**63)


@dataclass(eq=False)
class Call:
    """An outermost CUDA call. While it is in progress `end_ns` is 0 and the rest a forecast."""

    tid: int
    name: str
    start_ns: int
    end_ns: int
    blocked: str | None
    blocked_start_ns: int
    blocked_end_ns: int
    release_ns: int  # when the model let it return; a busy host returns later
    line: Line | None
    function: str | None
    autograd: bool
    cause: int  # the id of the operation or join that it waited for


@dataclass(eq=False)
class Op:
    """A kernel, copy or memset. `after` holds the ids of what it was ordered behind."""

    kind: str
    name: str
    call: Call | None
    submit_ns: int
    start_ns: int
    end_ns: int
    size_bytes: int
    device: int
    stream: int
    after: tuple[int, ...]
    graph: int

    @property
    def line(self) -> Line | None:
        return self.call.line if self.call else None


@dataclass
class Wait:
    """One blocked call, or the copy and the sync of one transfer such as `.item()`."""

    line: Line | None
    calls: list[Call]

    def blocked_ns(self, window: Window = ALWAYS) -> int:
        return sum(window.overlap_ns(c.blocked_start_ns, c.blocked_end_ns) for c in self.calls)


def union_ns(spans: Iterable[tuple[int, int]], window: Window = ALWAYS) -> int:
    total_ns, reached_ns = 0, 0
    for start_ns, end_ns in sorted(spans):
        total_ns += window.overlap_ns(max(start_ns, reached_ns), end_ns)
        reached_ns = max(reached_ns, end_ns)
    return total_ns


class Truth:
    """A snapshot of one process's log, which may still be growing.

    With `libraries_are_user_code`, a call's line is the innermost outside torch and the standard
    library, as it should be reported when the training loop is inside a library.
    """

    def __init__(self, path: str | os.PathLike, libraries_are_user_code: bool = False):
        with open(path, "rb") as file:
            magic, count, self.realtime_offset_ns, self.pid = HEADER.unpack(file.read(HEADER.size))
            if magic != b"SIMGPU1\0":
                raise ValueError(f"{path} is not a truth log")
            file.seek(0)
            data = file.read(count * RECORD_BYTES)

        self._libraries_are_user_code = libraries_are_user_code
        self._strings: dict[int, str | None] = {0: None}
        self._calls: dict[int, Call] = {}
        self._nodes: dict[int, Op] = {}
        text = b""
        for index in range(1, count):
            offset = index * RECORD_BYTES
            if data[offset] == CALL_RECORD:
                self._calls[index] = self._read_call(data, offset)
            elif data[offset] == OP_RECORD:
                self._nodes[index] = self._read_op(data, offset)
            else:
                _, first, piece = STRING.unpack_from(data, offset)
                text = (text if first != index else b"") + piece.rstrip(b"\0")
                self._strings[first] = os.fsdecode(text)

        self.calls = [call for call in self._calls.values() if call.start_ns]
        self.ops = [op for op in self._nodes.values() if op.kind != "join"]
        self.waits = list(self._find_waits())

    def _read_call(self, data: bytes, offset: int) -> Call:
        fields = CALL.unpack_from(data, offset)
        tid, name, blocked, autograd, start_ns, end_ns = fields[1:7]
        cause, file, line, function, library_file, library_line = fields[10:]
        if library_file and (self._libraries_are_user_code or not file):
            file, line, function = library_file, library_line, 0
        return Call(
            tid,
            self._strings[name],
            start_ns,
            end_ns,
            BLOCKED_KINDS[blocked],
            *fields[7:10],
            Line(self._strings[file], line) if file else None,
            self._strings[function],
            bool(autograd),
            cause,
        )

    def _read_op(self, data: bytes, offset: int) -> Op:
        _, kind, name, call, *fields, first, second, graph = OP.unpack_from(data, offset)
        after = (first, second) if second else (first,)
        return Op(OP_KINDS[kind], self._strings[name], self._calls.get(call), *fields, after, graph)

    def _find_waits(self) -> Iterator[Wait]:
        previous: dict[int, Call] = {}
        open_wait: dict[int, Wait] = {}
        for call in self.calls:
            before = previous.get(call.tid)
            previous[call.tid] = call
            if not call.blocked:
                continue
            if (
                before
                and before.blocked
                and "Memcpy" in before.name
                and call.name.endswith("StreamSynchronize")
                and call.line == before.line
            ):
                open_wait[call.tid].calls.append(call)
            else:
                open_wait[call.tid] = Wait(call.line, [call])
                yield open_wait[call.tid]

    def window_from(self, start_time: str, duration_ns: int) -> Window:
        """The window that starts at an RFC 3339 wall-clock time."""
        match = re.fullmatch(r"([^.]+:\d\d)(?:\.(\d+))?(Z|[+-]\d\d:\d\d)", start_time)
        if not match:
            raise ValueError(f"{start_time!r} is not an RFC 3339 time")
        seconds = datetime.fromisoformat(match[1] + match[3].replace("Z", "+00:00")).timestamp()
        real_ns = int(seconds) * 10**9 + int((match[2] or "").ljust(9, "0")[:9])
        start_ns = real_ns - self.realtime_offset_ns
        return Window(start_ns, start_ns + duration_ns)

    def window_of(self, report: dict) -> Window:
        return self.window_from(report["start_time"], report["duration_ns"])

    def blocked_ns(self, window: Window = ALWAYS, kind: str | None = None) -> Counter:
        """Blocked time per line, of one kind or of all, clipped to the window."""
        totals: Counter = Counter()
        for call in self.calls:
            if call.blocked and kind in (None, call.blocked):
                totals[call.line] += window.overlap_ns(call.blocked_start_ns, call.blocked_end_ns)
        return +totals

    def wait_counts(self, window: Window = ALWAYS, clipped: bool = True) -> Counter:
        """Waits per line. `clipped` says whether one that crosses an edge counts."""
        return Counter(
            wait.line
            for wait in self.waits
            if wait.blocked_ns(window) >= max(1, 0 if clipped else wait.blocked_ns())
        )

    def launches(self, window: Window = ALWAYS) -> Counter:
        """Device operations per line, by when their call began. A graph counts each node."""
        return Counter(op.line for op in self.ops if self._launched_in(op, window))

    def device_ns(self, window: Window = ALWAYS) -> Counter:
        """Device time per line, of work launched in the window and clipped to it."""
        totals: Counter = Counter()
        for op in self.ops:
            if self._launched_in(op, window):
                totals[op.line] += window.overlap_ns(op.start_ns, op.end_ns)
        return +totals

    def busy_ns(self, window: Window = ALWAYS, device: int = 0) -> int:
        return union_ns(((o.start_ns, o.end_ns) for o in self.ops if o.device == device), window)

    def dependencies(self, call: Call) -> list[Op]:
        """The operations that a blocked call depended on and that had not ended when it began."""
        found, seen, pending = [], set(), [call.cause]
        while pending:
            index = pending.pop()
            node = self._nodes.get(index)
            if node is None or index in seen or node.end_ns <= call.blocked_start_ns:
                continue
            seen.add(index)
            pending.extend(node.after)
            if node.kind != "join":
                found.append(node)
        return sorted(found, key=lambda op: op.start_ns)

    def blame_ns(self, window: Window = ALWAYS) -> dict[Line | None, Counter]:
        """For each waiting line, how long each launching line's work ran while it waited.

        Where dependencies ran side by side, the time that any was running is shared in proportion.
        Work launched before the window is blamed on "before_recording".
        """
        blame: dict[Line | None, Counter] = defaultdict(Counter)
        for call in self.calls:
            span = window.clip(call.blocked_start_ns, call.blocked_end_ns)
            if not call.blocked or span.end_ns <= span.start_ns:
                continue
            ops = self.dependencies(call)
            ran: Counter = Counter()
            for op in ops:
                launcher = op.line if self._launched_in(op, window) else "before_recording"
                ran[launcher] += span.overlap_ns(op.start_ns, op.end_ns)
            total_ns = sum(ran.values())
            running_ns = union_ns(((op.start_ns, op.end_ns) for op in ops), span)
            for launcher, ran_ns in (+ran).items():
                blame[call.line][launcher] += ran_ns * running_ns // total_ns
        return dict(blame)

    @staticmethod
    def _launched_in(op: Op, window: Window) -> bool:
        return window.start_ns <= (op.call.start_ns if op.call else op.submit_ns) < window.end_ns
