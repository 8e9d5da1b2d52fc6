# SPDX-License-Identifier: Apache-2.0
"""The CUPTI that PyTorch has mapped, through ctypes, with the callbacks of probe.c."""

import ctypes
import re
from ctypes import byref, c_char_p, c_int, c_uint32, c_void_p
from pathlib import Path

DRIVER, RUNTIME = 1, 2
KINDS = {"memcpy": 1, "memset": 2, "kernel": 10, "synchronization": 38}
LAUNCH_IDS = [(RUNTIME, 211), (DRIVER, 307)]
CUDA_13_LAUNCH_ID = (RUNTIME, 505)
LOG_ENTRIES = 4096


class LogEntry(ctypes.Structure):
    _fields_ = [("function", c_char_p)] + [
        (name, c_uint32)
        for name in ("kind", "callback_id", "depth", "correlation", "runtime_correlation")
    ]


def mapped_library(name):
    """The copy that the process already has, which dlopen() of the plain name would miss."""
    found = re.search(rf"/.*/{name}[.-].*", Path("/proc/self/maps").read_text())
    if not found:
        raise RuntimeError(f"this build of PyTorch has not mapped {name}")
    return ctypes.CDLL(found.group())


def address(function):
    return ctypes.cast(function, c_void_p)


class Cupti:
    def __init__(self):
        self.library = mapped_library("libcupti")
        self.probe = ctypes.CDLL(str(Path(__file__).parents[1] / "libprobe.so"))
        self.subscriber = c_void_p()
        version = c_uint32()
        self.call("GetVersion", byref(version))
        self.version = version.value
        next_record = address(self.library.cuptiActivityGetNextRecord)
        self.variable(c_void_p, "next_record").value = next_record.value

    def call(self, name, *arguments):
        result = getattr(self.library, "cupti" + name)(*arguments)
        if result:
            raise RuntimeError(f"cupti{name} failed with error {result}")

    def variable(self, kind, name):
        return kind.in_dll(self.probe, "probe_" + name)

    def subscribe(self):
        self.call("Subscribe", byref(self.subscriber), address(self.probe.probe_on_call), None)
        buffers = self.probe.probe_on_request, self.probe.probe_on_complete
        self.call("ActivityRegisterCallbacks", *map(address, buffers))

    def set_all_callbacks(self, on):
        for domain in (DRIVER, RUNTIME):
            self.call("EnableDomain", on, self.subscriber, domain)

    def set_launch_callbacks(self, on):
        for domain, callback_id in LAUNCH_IDS + [CUDA_13_LAUNCH_ID] * (self.version >= 130000):
            self.call("EnableCallback", on, self.subscriber, domain, callback_id)

    def set_activity(self, on):
        for kind in KINDS.values():
            self.call("ActivityEnable" if on else "ActivityDisable", kind)

    def flush(self, forced=False):
        self.call("ActivityFlushAll", forced)

    def kernel_records(self):
        return self.variable(c_uint32 * 128, "record_counts")[KINDS["kernel"]]

    def set_logging(self, on):
        self.variable(c_int, "logging").value = on

    def take_log(self):
        count = self.variable(c_uint32, "log_count")
        entries = self.variable(LogEntry * LOG_ENTRIES, "log")[: count.value]
        count.value = 0
        return [LogEntry.from_buffer_copy(entry) for entry in entries]

    def finalize_in(self, runtime_call):
        """Has cuptiFinalize() called as this function's CUDA call returns."""
        result = self.variable(c_int, "finalize_result")
        result.value = -1
        self.set_all_callbacks(True)
        self.variable(c_void_p, "finalize").value = address(self.library.cuptiFinalize).value
        runtime_call()
        if result.value:
            raise RuntimeError(f"cuptiFinalize gave {result.value} (-1: it was not reached)")
