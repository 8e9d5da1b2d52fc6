# SPDX-License-Identifier: Apache-2.0
"""Runs a command as a rented container would: eBPF, perf events and ptrace all give EPERM."""

import ctypes
import errno
import os
import struct
import sys

DENIED_ON_X86_64 = {
    "ptrace": 101,
    "perf_event_open": 298,
    "process_vm_readv": 310,
    "process_vm_writev": 311,
    "bpf": 321,
    "pidfd_getfd": 438,
}
LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
SECCOMP_RET_ERRNO, SECCOMP_RET_ALLOW = 0x00050000, 0x7FFF0000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2

rules = [(LOAD_WORD, 0, 0, 0)]
for number in DENIED_ON_X86_64.values():
    rules += [(JUMP_IF_EQUAL, 0, 1, number), (RETURN, 0, 0, SECCOMP_RET_ERRNO | errno.EPERM)]
rules.append((RETURN, 0, 0, SECCOMP_RET_ALLOW))

code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
program = struct.pack("HP", len(rules), ctypes.addressof(code))
prctl = ctypes.CDLL(None).prctl
assert prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
assert prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program) == 0
os.execvp(sys.argv[1], sys.argv[1:])
