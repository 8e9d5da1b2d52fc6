# SPDX-License-Identifier: Apache-2.0
"""Compares our reading of line tables with this Python's own, for each instruction of a module."""

import argparse
import ctypes
import dis
import sys
from pathlib import Path

python_line = ctypes.CDLL(sys.argv[1]).python_line
python_line.argtypes = [ctypes.c_uint, ctypes.c_char_p, ctypes.c_size_t, *[ctypes.c_int] * 2]
LONG_JUMPS = "def f(x):\n while x:" + "\n" * 5000 + "  x = [" + "x + 1, " * 400 + "]\n"


def own_lines(code):
    if hasattr(code, "co_lines"):
        return {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
    starts, lines = dict(dis.findlinestarts(code)), {}
    for at in range(0, len(code.co_code), 2):
        lines[at] = starts.get(at, lines.get(at - 2))
    return lines


def check(code):
    table = code.co_linetable if hasattr(code, "co_lines") else code.co_lnotab
    lines = {at: line for at, line in own_lines(code).items() if line}
    for at, line in lines.items():
        ours = python_line(sys.version_info[1], table, len(table), code.co_firstlineno, at)
        assert ours == line, (code, at, ours, line)
    return len(lines) + sum(check(inner) for inner in code.co_consts if hasattr(inner, "co_code"))


print(check(compile(Path(argparse.__file__).read_text() + LONG_JUMPS, "module", "exec")))
