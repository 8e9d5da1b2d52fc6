# SPDX-License-Identifier: Apache-2.0
"""with_pid.py PID COMMAND...: runs the command as a child with that very PID. Needs root."""

import ctypes
import os
import signal
import sys

SYS_CLONE3 = 435
wanted = ctypes.c_int(int(sys.argv[1]))
# struct clone_args, of which exit_signal, set_tid and set_tid_size are used.
arguments = (ctypes.c_uint64 * 10)(0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, ctypes.addressof(wanted), 1)
child = ctypes.PyDLL(None, use_errno=True).syscall(
    ctypes.c_long(SYS_CLONE3), arguments, ctypes.c_size_t(ctypes.sizeof(arguments))
)
if child < 0:
    sys.exit(os.strerror(ctypes.get_errno()))
if child == 0:
    os.execvp(sys.argv[2], sys.argv[2:])
os.waitpid(child, 0)
