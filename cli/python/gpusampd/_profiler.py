# SPDX-License-Identifier: Apache-2.0
"""One `gpusampd attach` to this very process. cli/record/marks.h describes what passes between."""

from __future__ import annotations

import linecache
import os
import socket
import struct
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from typing import IO

from . import _program
from ._program import Error

# Both are well beyond the time after which the program itself gives up on the agent.
START_PATIENCE_S = 60
FINISH_PATIENCE_S = 120


def fileless_sources() -> bytes:
    """Notebook cells and generated code, which the profiler may not be allowed to read itself."""
    entries = list(linecache.cache.items())
    # The newest come first, because the profiler takes only so much.
    fileless = [(name, e[2]) for name, e in reversed(entries) if len(e) == 4 and e[1] is None]
    fields = (field for name, lines in fileless for field in (str(name), "".join(lines)))
    return b"".join(field.replace("\0", " ").encode(errors="replace") + b"\0" for field in fields)


class Profiler:
    """Writes a recording to `output`. Call mark() at each end of the block, then finish()."""

    def __init__(self, output: IO[bytes]) -> None:
        with ExitStack() as resources:
            self._log = resources.enter_context(tempfile.TemporaryFile())
            self._socket, theirs = socket.socketpair()
            resources.enter_context(self._socket)
            with theirs:
                # Whatever socket.setdefaulttimeout() says.
                self._socket.settimeout(START_PATIENCE_S)
                options = ["--marks-fd", str(theirs.fileno()), "--json", "--output", "-"]
                # In a session of its own, since an interrupt goes to the whole process group.
                self._process = subprocess.Popen(
                    [_program.path(), "attach", str(os.getpid()), *options],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=self._log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            resources.callback(self._process.wait)
            resources.callback(self._process.kill)
            self._await_tracing()
            self._resources = resources.pop_all()

    def _await_tracing(self) -> None:
        try:
            ready = self._socket.recv(1)
        except socket.timeout:
            raise Error(f"the profiler was not ready after {START_PATIENCE_S} s") from None
        if not ready:
            raise _program.failure(*self._outcome())

    def _outcome(self) -> tuple[int, bytes]:
        try:
            status = self._process.wait(FINISH_PATIENCE_S)
        except subprocess.TimeoutExpired:
            raise Error(f"the profiler had not finished after {FINISH_PATIENCE_S} s") from None
        self._log.seek(0)
        return status, self._log.read()

    def _send(self, data: bytes) -> None:
        # If the profiler has gone, its exit status says why. A job may have restored SIGPIPE.
        with suppress(OSError):
            self._socket.sendall(data, socket.MSG_NOSIGNAL)

    def mark(self) -> None:
        self._send(struct.pack("q", time.monotonic_ns()))

    def send_sources(self) -> None:
        try:
            self._send(fileless_sources())
        finally:
            # Closing would not do: a child that the block forked has the socket too.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    def finish(self) -> str:
        """Waits for the recording, and returns any warnings. May be repeated if interrupted."""
        status, log = self._outcome()
        if status != 0:
            raise _program.failure(status, log)
        return _program.complaints(log)

    def close(self) -> None:
        """Ends the profiler if it is still running. The agent then lets go by itself."""
        self._resources.close()
