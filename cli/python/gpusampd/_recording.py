# SPDX-License-Identifier: Apache-2.0
"""record(), and the Recording that it gives. Nothing that fails here reaches the block."""

from __future__ import annotations

import functools
import json
import os
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from . import _agent, _notebook, _program
from ._profiler import Profiler
from ._program import Error

# Held while a block is being recorded: the agent serves one profiler at a time.
_busy = threading.Lock()


def _reset_in_child() -> None:
    global _busy
    _busy = threading.Lock()


os.register_at_fork(after_in_child=_reset_in_child)


def warn(message: str) -> None:
    """Not warnings.warn(), which a filter can turn into an exception."""
    with suppress(OSError, ValueError):
        print(f"gpusampd: {message}", file=sys.stderr)


class Recording:
    """The profile of one `with` block. Its results can be read once the block has ended."""

    def __init__(self, show: bool = True) -> None:
        self._show = show
        self._pid = 0
        self._ended = False
        self._error: str | None = None
        self._file: IO[bytes] | None = None
        self._profiler: Profiler | None = None
        self._held = ExitStack()

    def __enter__(self) -> Recording:
        if self._pid:
            raise RuntimeError("a Recording holds one block; call gpusampd.record() again")
        self._pid = os.getpid()
        with self._guard("the block runs unprofiled"), ExitStack() as held:
            if not _busy.acquire(blocking=False):
                raise Error("another block is being recorded\nhint: record one at a time")
            held.callback(_busy.release)
            _agent.start()
            held.enter_context(_agent.called_by_cuda())
            self._file = tempfile.TemporaryFile(buffering=0)
            weakref.finalize(self, self._file.close)
            self._profiler = Profiler(self._file)
            self._held = held.pop_all()
            self._profiler.mark()
        return self

    def __exit__(self, *_: object) -> None:
        # A child that the block forked may leave it too, and must not end its parent's recording.
        if os.getpid() != self._pid:
            return
        self._ended = True
        if not self._profiler:
            return
        with self._guard("the recording is lost"), self._held:
            self._profiler.mark()
            self._profiler.send_sources()
            self._collect()
        shell = _notebook.current_shell()
        if self._show and shell and not self._error:
            try:
                shell.display_pub.publish(self._repr_mimebundle_())
            except Exception as error:
                warn(f"cannot show the report: {error}")

    @contextmanager
    def _guard(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._error = str(error) or type(error).__name__
            warn(f"{consequence}: {self._error}")
            self._let_go()

    def _let_go(self) -> None:
        if self._profiler:
            self._profiler.close()
        self._profiler = None

    def _collect(self) -> None:
        warnings = self._profiler.finish() if self._profiler else ""
        self._let_go()
        if warnings:
            warn(warnings)

    @property
    def error(self) -> str | None:
        """Why there is no report, or None if there is one."""
        if not self._ended:
            return "there is no report until the block has ended"
        # There is something left to collect only if an interrupt came while that was being done.
        with self._guard("the recording is lost"):
            self._collect()
        return self._error

    def _recording(self) -> IO[bytes]:
        if self.error or not self._file:
            raise Error(self.error)
        return self._file

    @functools.cached_property
    def report(self) -> dict[str, Any]:
        """What `gpusampd report --json` prints. Raises Error if there is no report."""
        report: dict[str, Any] = json.loads(_program.view(self._recording(), "report", "--json"))
        return report

    @property
    def text(self) -> str:
        """What `gpusampd report` prints, or else why there is no report."""
        try:
            return _program.view(self._recording(), "report")
        except Error as error:
            return f"gpusampd: no report: {error}\n"

    @property
    def html(self) -> str:
        """The report as one self-contained page. Raises Error if there is no report."""
        return _program.view(self._recording(), "export", "--format", "html", "--output", "-")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the recording, or the page if the name ends in .html. It holds source text."""
        recording = self._recording()
        page = self.html.encode() if os.fspath(path).endswith(".html") else None
        with open(path, "wb", opener=functools.partial(os.open, mode=0o600)) as out:
            if page is None:
                recording.seek(0)
                shutil.copyfileobj(recording, out)
            else:
                out.write(page)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        bundle = {"text/plain": self.text}
        if not self.error:
            try:
                bundle["text/html"] = _notebook.framed(self.html)
            except Error as error:
                warn(f"the report is shown as text: {error}")
        return bundle


def record(*, show: bool = True) -> Recording:
    """Profiles a `with` block. In IPython its report is then shown, unless `show` is false."""
    return Recording(show)
