# SPDX-License-Identifier: Apache-2.0
"""Exits with 0 if one process of this user may ptrace another that is not its child.

Yama, seccomp and missing capabilities can each forbid that, so it tries, on a process of its own.
"""

import ctypes
import os
import signal
import sys

PTRACE_SEIZE = 0x4206


def may_trace():
    target = os.fork()
    if target == 0:
        signal.alarm(60)
        signal.pause()
    tracer = os.fork()
    if tracer == 0:
        os._exit(ctypes.CDLL(None).ptrace(PTRACE_SEIZE, target, None, None) != 0)
    _, status = os.waitpid(tracer, 0)
    os.kill(target, signal.SIGKILL)
    os.waitpid(target, 0)
    return status == 0


if __name__ == "__main__":
    sys.exit(not may_trace())
