#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Prints daemon/python/layouts_x86_64.def from the headers of the Pythons given as arguments.

PYTHON+t stands for the free-threaded build of PYTHON, whose headers differ by one macro.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

HEADER = """\
/* SPDX-License-Identifier: Apache-2.0 */
/* Written by `make python-layouts` from each version's own headers. Do not edit. */"""

PROBE = """
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 10
#include <internal/pycore_moduleobject.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#endif

static int kind_shift(void)
{
    PyASCIIObject text = {0};
    unsigned int kind, flags;

    text.state.kind = 1;
    memcpy(&kind, &text.state, sizeof(kind));
    text.state.compact = text.state.ascii = 1;
    memcpy(&flags, &text.state, sizeof(flags));
    if (flags != kind * (1 + 8 + 16))
        abort();
    return __builtin_ctz(kind);
}
"""

# The fields that a running process describes itself, in _Py_DebugOffsets from 3.13.
DESCRIBED = {
    "runtime_interpreters": "runtime_state.interpreters_head",
    "interpreter_gil": "interpreter_state.ceval_gil",
    "interpreter_next": "interpreter_state.next",
    "interpreter_threads": "interpreter_state.threads_head",
    "interpreter_modules": "interpreter_state.imports_modules",
    "interpreter_gc": "interpreter_state.gc",
    "gc_collecting": "gc.collecting",
    "thread_next": "thread_state.next",
    "thread_interpreter": "thread_state.interp",
    "thread_id": "thread_state.thread_id",
    "thread_frame": "thread_state.current_frame",
    "frame_previous": "interpreter_frame.previous",
    "frame_code": "interpreter_frame.executable",
    "frame_instruction": "interpreter_frame.instr_ptr",
    "frame_owner": "interpreter_frame.owner",
    "code_file": "code_object.filename",
    "code_name": "code_object.qualname",
    "code_lines": "code_object.linetable",
    "code_first_line": "code_object.firstlineno",
    "code_instructions": "code_object.co_code_adaptive",
}


def at(struct: str, member: str) -> str:
    return f"offsetof({struct}, {member})"


def state_fields(minor: int) -> dict[str, str]:
    interpreter, thread = "PyInterpreterState", "PyThreadState"
    fields = {
        "runtime_interpreters": at("_PyRuntimeState", "interpreters.head"),
        "interpreter_next": at(interpreter, "next"),
        "interpreter_threads": at(interpreter, "threads.head" if minor >= 11 else "tstate_head"),
        "interpreter_modules": at(interpreter, "imports.modules" if minor >= 12 else "modules"),
        "interpreter_collecting": at(interpreter, "gc.collecting"),
        "gil_bytes": "sizeof(struct _gil_runtime_state)",
        "gil_holder": at("struct _gil_runtime_state", "last_holder"),
        "thread_next": at(thread, "next"),
        "thread_interpreter": at(thread, "interp"),
        "thread_id": at(thread, "thread_id"),
    }
    if minor >= 12:
        fields["interpreter_gil"] = at(interpreter, "ceval.gil")
    else:
        fields["runtime_gil"] = at("_PyRuntimeState", "ceval.gil")
    if minor in (11, 12):
        fields["has_cframe"] = "1"
        fields["thread_frame"] = at(thread, "cframe")
        fields["cframe_frame"] = at("_PyCFrame", "current_frame")
    else:
        fields["thread_frame"] = at(thread, "current_frame" if minor >= 13 else "frame")
    return fields


def frame_fields(minor: int, free_threaded: bool) -> dict[str, str]:
    code, frame = "PyCodeObject", "_PyInterpreterFrame"
    fields = {
        "code_file": at(code, "co_filename"),
        "code_name": at(code, "co_qualname" if minor >= 11 else "co_name"),
        "code_lines": at(code, "co_linetable" if minor >= 10 else "co_lnotab"),
        "code_first_line": at(code, "co_firstlineno"),
    }
    if minor <= 10:
        return fields | {
            "code_bytes": f"sizeof({code})",
            "frame_bytes": at("PyFrameObject", "f_lasti") + " + 4",
            "frame_previous": at("PyFrameObject", "f_back"),
            "frame_code": at("PyFrameObject", "f_code"),
            "frame_instruction": at("PyFrameObject", "f_lasti"),
        }
    fields |= {
        "code_bytes": at(code, "co_code_adaptive"),
        "code_instructions": at(code, "co_code_adaptive"),
        "frame_bytes": at(frame, "localsplus"),
        "frame_previous": at(frame, "previous"),
        "frame_code": at(frame, "f_executable" if minor >= 13 else "f_code"),
        "frame_instruction": at(frame, "instr_ptr" if minor >= 13 else "prev_instr"),
    }
    if minor >= 12:
        fields["code_version"] = at(code, "co_version")
        fields["frame_owner"] = at(frame, "owner")
        fields["first_shim_owner"] = "FRAME_OWNED_BY_" + (
            "INTERPRETER" if minor >= 14 else "CSTACK"
        )
    if minor >= 14 and free_threaded:
        fields["frame_copy_index"] = at(frame, "tlbc_index")
        fields["code_copies"] = at(code, "co_tlbc")
        fields["copies_entries"] = at("_PyCodeArray", "entries")
    return fields


def object_fields(minor: int) -> dict[str, str]:
    fields = {
        "object_type": at("PyObject", "ob_type"),
        "object_size": at("PyVarObject", "ob_size"),
        "bytes_data": at("PyBytesObject", "ob_sval"),
        "text_length": at("PyASCIIObject", "length"),
        "text_hash": at("PyASCIIObject", "hash"),
        "text_state": at("PyASCIIObject", "state"),
        "text_kind_shift": "kind_shift()",
        "text_ascii_data": "sizeof(PyASCIIObject)",
        "text_compact_data": "sizeof(PyCompactUnicodeObject)",
        "type_name": at("PyTypeObject", "tp_name"),
        "module_dict": at("PyModuleObject", "md_dict") if minor >= 10 else "sizeof(PyObject)",
        "tuple_items": at("PyTupleObject", "ob_item"),
        "list_items": at("PyListObject", "ob_item"),
        "dict_keys": at("PyDictObject", "ma_keys"),
    }
    if minor <= 10:  # Objects/dict-common.h is not installed: five words, then the indices
        return fields | {"keys_size": "8", "keys_entry_count": "32", "keys_indices": "40"}
    return fields | {
        "keys_size": at("PyDictKeysObject", "dk_log2_index_bytes"),
        "keys_kind": at("PyDictKeysObject", "dk_kind"),
        "keys_entry_count": at("PyDictKeysObject", "dk_nentries"),
        "keys_indices": at("PyDictKeysObject", "dk_indices"),
    }


def evaluate(include: str, fields: dict[str, str], free_threaded: bool) -> list[str]:
    prints = "".join(f'printf(".{k} = %d,\\n", (int)({v}));\n' for k, v in fields.items())
    macro = "#define Py_GIL_DISABLED 1" if free_threaded else ""
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder) / "probe"
        subprocess.run(
            ["cc", "-w", f"-I{include}", f"-I{include}/internal", "-xc", "-", "-o", probe],
            input=f"{macro}{PROBE}\nint main(void) {{\n{prints}}}\n",
            text=True,
            check=True,
        )
        return subprocess.check_output([probe], text=True).splitlines()


def describe(python: str) -> str:
    question = (
        "import sys, sysconfig;"
        "print(sys.version.split()[0], sys.version_info[1], int('t' in sys.abiflags),"
        "sysconfig.get_path('include'))"
    )
    answer = subprocess.check_output([python.removesuffix("+t"), "-c", question], text=True).strip()
    version, minor_text, threaded_text, include = answer.split(maxsplit=3)
    minor, free_threaded = int(minor_text), threaded_text == "1" or python.endswith("+t")
    fields = {"minor": minor_text, "free_threaded": str(int(free_threaded))}
    fields |= state_fields(minor) | frame_fields(minor, free_threaded) | object_fields(minor)
    parts = {"layout": fields}
    if minor >= 13:
        parts["described_at"] = {k: at("_Py_DebugOffsets", v) for k, v in DESCRIBED.items()}

    lines = [f"/* {version}{' free-threaded' if free_threaded else ''} */", "{"]
    for name, part in parts.items():
        values = evaluate(include, part, free_threaded)
        rows = [" ".join(values[n : n + 3]) for n in range(0, len(values), 3)]
        lines += [f"\t.{name} = {{", *(f"\t\t{row}" for row in rows), "\t},"]
    return "\n".join([*lines, "},"])


if __name__ == "__main__":
    print(HEADER, *map(describe, sys.argv[1:]), sep="\n")
