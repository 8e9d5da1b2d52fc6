# SPDX-License-Identifier: Apache-2.0
"""Loads the agent into this process, which spares the profiler any need of ptrace."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ._program import PACKAGE, Error

LIBRARY = str(PACKAGE / "gpusampd-agent.so")
ENTRY = "gpusampd_agent_start"
CHANNEL = b"/memfd:gpusampd-ring"
INJECTION_VARIABLE = "CUDA_INJECTION64_PATH"

_is_ours = False


def start() -> None:
    """Starts an agent, unless `gpusampd run`, `attach` or an earlier block has left one."""
    global _is_ours

    if CHANNEL in Path("/proc/self/maps").read_bytes():
        return
    # In a forked child, the agent that `gpusampd run` preloaded is there but has yet to start.
    library = ctypes.CDLL(None)
    if not hasattr(library, ENTRY):
        library = ctypes.CDLL(LIBRARY)
        _is_ours = True
    status = getattr(library, ENTRY)()
    if status < 0:
        raise Error(
            f"the agent cannot start: {os.strerror(-status)}\n"
            "hint: raise the limits on threads, open files and file size"
        )


@contextmanager
def called_by_cuda() -> Iterator[None]:
    """Has the driver call the agent if CUDA starts meanwhile, so that no call is missed."""
    wanted = _is_ours and INJECTION_VARIABLE not in os.environ
    if wanted:
        os.environ[INJECTION_VARIABLE] = LIBRARY
    try:
        yield
    finally:
        if wanted and os.environ.get(INJECTION_VARIABLE) == LIBRARY:
            del os.environ[INJECTION_VARIABLE]
