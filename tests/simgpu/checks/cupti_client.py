# SPDX-License-Identifier: Apache-2.0
"""Checks of the simulated CUPTI, as its client. Each runs alone: cupti_client.py check_NAME.

Offsets and ids are written out from NVIDIA's headers. The simulator reads its variables on first
use, so a check can set its own. A function named misuse_NAME must abort.
"""

import ctypes
import os
import struct
import sys
import threading
import time
from ctypes import CFUNCTYPE, POINTER, byref, c_size_t, c_uint32, c_uint64, c_void_p

from minicuda import DEVICE_TO_HOST, MAJOR, cupti, driver, new, new_stream, runtime
from truth import Truth

DRIVER, RUNTIME = 1, 2
ENTER, EXIT = 0, 1
MEMCPY, MEMSET, DRIVER_API, RUNTIME_API, DEVICE, CONTEXT, KERNEL = 1, 2, 4, 5, 8, 9, 10
OVERHEAD, PEER, EVENT, EXTERNAL, SYNC, STREAM, GRAPH = 17, 22, 36, 39, 38, 37, 51
LAUNCH = 505 if MAJOR == 13 else 211
MS, HOUR = 10**6, 3600 * 10**9

launch = runtime.simgpuLaunch
keep = []


def field(address, offset, code):
    return struct.unpack(code, ctypes.string_at(address + offset, struct.calcsize(code)))[0]


def subscribe(callback, *ids):
    keep.append(CFUNCTYPE(None, c_void_p, c_uint32, c_uint32, c_void_p)(callback))
    subscriber = c_void_p()
    result = cupti.cuptiSubscribe(byref(subscriber), keep[-1], None)
    for domain, cbid in ids:
        assert cupti.cuptiEnableCallback(1, subscriber, domain, cbid) == 0
    return result, subscriber


def listen(*ids):
    """A list that gains (domain, id, site, correlation) at each callback."""
    seen = []

    def callback(_, domain, cbid, data):
        seen.append((domain, cbid, field(data, 0, "I"), field(data, 64, "I")))

    assert subscribe(callback, *ids)[0] == 0
    return seen


def walk(library, address, size):
    record, found = c_void_p(), []
    arguments = c_void_p(address), c_size_t(size), byref(record)
    while (result := library.cuptiActivityGetNextRecord(*arguments)) == 0:
        found.append(record.value)
    assert result == 12
    return found


class Activity:
    def __init__(self, *kinds, buffer_bytes=1 << 16, misalign=0):
        self.buffers = []
        self.delivered = threading.Event()

        @CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
        def request(address, size, max_records):
            keep.append(ctypes.create_string_buffer(buffer_bytes + 64))
            address[0], size[0] = ctypes.addressof(keep[-1]) + misalign, buffer_bytes
            max_records[0] = 0

        @CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)
        def complete(_context, _stream, address, _size, valid):
            self.buffers.append((address, valid))
            self.delivered.set()

        keep.extend([request, complete])
        assert cupti.cuptiActivityRegisterCallbacks(request, complete) == 0
        for kind in kinds:
            assert cupti.cuptiActivityEnable(kind) == 0

    def flush(self, kind=KERNEL, forced=False):
        """The address of every record of this kind delivered so far."""
        assert cupti.cuptiActivityFlushAll(forced) == 0
        records = [record for buffer in self.buffers for record in walk(cupti, *buffer)]
        return [record for record in records if field(record, 0, "I") == kind]


def name_of(kernel):
    return ctypes.string_at(field(kernel, 104, "Q"))


def check_only_enabled_callbacks_come_and_driver_calls_nest():
    device_sync = 800 if MAJOR == 13 else 17
    seen = listen((RUNTIME, LAUNCH), (DRIVER, 307), (DRIVER, 17), (DRIVER, device_sync))
    launch(b"kernel", 1000, None)
    runtime.cudaStreamSynchronize(None)
    runtime.cudaDeviceSynchronize()

    nested = [(RUNTIME, LAUNCH, ENTER), (DRIVER, 307, ENTER), (DRIVER, 307, EXIT)]
    assert [entry[:3] for entry in seen[:4]] == [*nested, (RUNTIME, LAUNCH, EXIT)]
    assert len({entry[3] for entry in seen[:4]}) == 1
    assert [entry[1] for entry in seen[4:]] == [device_sync] * 2


def check_there_is_one_subscriber():
    _, first = subscribe(print)
    assert subscribe(print)[0] == 39
    assert cupti.cuptiUnsubscribe(first) == 0
    assert subscribe(print)[0] == 0


def check_a_nested_copy_can_have_its_own_correlation_id():
    os.environ["SIMGPU_SHARED_CORRELATION"] = "0"
    activity, seen = Activity(MEMCPY), listen((RUNTIME, 31), (DRIVER, 278))
    runtime.cudaMemcpy(byref(c_uint32()), new(runtime.cudaMalloc, 4), 4, DEVICE_TO_HOST)
    (copy,) = activity.flush(MEMCPY)
    assert field(copy, 48, "I") == seen[0][3] != seen[1][3] == field(copy, 44, "I")


def exits_of_a_call_entered_before_enabling():
    sites = []

    def callback(_, domain, _cbid, data):
        if domain == RUNTIME:
            sites.append(field(data, 0, "I"))
        cupti.cuptiEnableCallback(1, subscriber, RUNTIME, 131)

    _, subscriber = subscribe(callback, (DRIVER, 126))
    runtime.cudaStreamSynchronize(None)
    return sites


def check_an_exit_can_come_without_its_entry():
    assert exits_of_a_call_entered_before_enabling() == [EXIT]


def check_an_exit_without_its_entry_can_be_left_out():
    os.environ["SIMGPU_ORPHAN_EXIT"] = "0"
    assert exits_of_a_call_entered_before_enabling() == []


def check_a_running_kernel_withholds_its_buffer_until_forced():
    launch(b"before", MS, None)
    activity = Activity(KERNEL)
    launch(b"done", MS, None)
    runtime.cudaDeviceSynchronize()
    launch(b"running", HOUR, None)
    assert not activity.flush()
    ends = {name_of(kernel): field(kernel, 24, "Q") for kernel in activity.flush(forced=True)}
    assert ends.keys() == {b"done", b"running"} and ends[b"done"] and not ends[b"running"]


def kernels_flushed_while_the_queue_never_empties():
    activity, stream = Activity(KERNEL), new_stream()
    launch(b"first", 400 * MS, stream)
    assert not activity.flush()
    launch(b"endless", HOUR, None)
    runtime.cudaStreamSynchronize(stream)
    return [name_of(kernel) for kernel in activity.flush()]


def check_flushes_starve():
    assert kernels_flushed_while_the_queue_never_empties() == []


def check_flushes_need_not_starve():
    os.environ["SIMGPU_FLUSH_STARVES"] = "0"
    assert kernels_flushed_while_the_queue_never_empties() == [b"first"]


def check_full_buffers_come_unasked_and_out_of_order():
    activity = Activity(KERNEL, buffer_bytes=8192)
    for _ in range(50):
        launch(b"kernel", 1000, None)
    activity.delivered.wait()
    starts = [field(record, 16, "Q") for record in walk(cupti, *activity.buffers[0])]
    assert len(starts) == 8192 // (216 if MAJOR == 13 else 208) and starts != sorted(starts)


def check_records_are_on_cuptis_own_clock():
    os.environ["SIMGPU_CLOCK_OFFSET_NS"] = str(HOUR)
    os.environ["SIMGPU_CLOCK_DRIFT_PPM"] = "1000"
    activity, before, after = Activity(KERNEL), c_uint64(), c_uint64()
    cupti.cuptiGetTimestamp(byref(before))
    launch(b"kernel", 10 * MS, None)
    runtime.cudaDeviceSynchronize()
    cupti.cuptiGetTimestamp(byref(after))

    (kernel,) = activity.flush()
    start, end = field(kernel, 16, "Q"), field(kernel, 24, "Q")
    assert time.time_ns() + HOUR // 2 < before.value < start < end < after.value
    assert abs(end - start - 10_010_000) <= 2


def check_a_timestamp_callback_replaces_the_clock():
    clock = CFUNCTYPE(c_uint64)(lambda: 3 * time.monotonic_ns())
    assert cupti.cuptiActivityRegisterTimestampCallback(None) == 1
    assert cupti.cuptiActivityRegisterTimestampCallback(clock) == 0
    activity = Activity(KERNEL)
    launch(b"kernel", 10 * MS, None)
    runtime.cudaDeviceSynchronize()
    (kernel,), (op,) = activity.flush(), Truth(os.environ["SIMGPU_LOG"]).ops
    assert abs(field(kernel, 16, "Q") / 3 - op.start_ns) < MS


def check_records_can_be_dropped_or_untimed():
    os.environ.update(SIMGPU_DROP_EVERY="5", SIMGPU_UNTIMED_EVERY="4")
    activity, dropped = Activity(KERNEL), c_size_t()
    for _ in range(10):
        launch(b"kernel", 1000, None)
    runtime.cudaDeviceSynchronize()
    ends = [field(kernel, 24, "Q") for kernel in activity.flush()]
    assert (len(ends), ends.count(0)) == (8, 2)
    for expected in (2, 0):
        cupti.cuptiActivityGetNumDroppedRecords(None, 0, byref(dropped))
        assert dropped.value == expected


def check_event_records_come_even_when_their_kind_is_refused():
    os.environ["SIMGPU_EVENT_KIND_REFUSED"] = "1"
    activity = Activity(SYNC)
    assert cupti.cuptiActivityEnable(EVENT) != 0
    launch(b"endless", HOUR, None)
    event = new(runtime.cudaEventCreate)
    runtime.cudaEventRecord(event, None)
    runtime.cudaEventQuery(event)
    assert len(activity.flush(EVENT, forced=True)) == 1
    assert len(activity.flush(SYNC)) == (1 if MAJOR == 13 else 0)


def check_a_full_queue_gives_an_overhead_record_to_free():
    os.environ["SIMGPU_QUEUE_DEPTH"] = "1"
    activity = Activity(OVERHEAD)
    launch(b"kernel", 400 * MS, None)
    launch(b"kernel", 1000, None)
    load, full = activity.flush(OVERHEAD)
    assert (field(load, 4, "I"), field(full, 4, "I")) == (5 << 16, 6 << 16)
    ctypes.CDLL(None).free(c_void_p(field(full, 48, "Q")))


def check_a_second_client_takes_over_the_buffers():
    first = Activity(KERNEL)
    launch(b"kernel", 1000, None)
    runtime.cudaDeviceSynchronize()
    assert len(Activity().flush()) == 1 and not first.buffers


def check_finalize_ends_everything_and_allows_a_new_start():
    activity = Activity(KERNEL)
    subscribe(lambda *call: field(call[3], 0, "I") and cupti.cuptiFinalize(), (RUNTIME, LAUNCH))
    launch(b"last", MS, None)
    assert len(activity.buffers) == 1

    again, seen = Activity(), listen((RUNTIME, LAUNCH))
    launch(b"unrecorded", 1000, None)
    assert len(seen) == 2 and not again.flush(forced=True)


def check_callbacks_can_be_given_a_cost():
    os.environ["SIMGPU_CALLBACK_COST_NS"] = str(20 * MS)
    listen((RUNTIME, 131))
    start_ns = time.monotonic_ns()
    runtime.cudaStreamSynchronize(None)
    assert time.monotonic_ns() - start_ns >= 40 * MS


def parse_with(real_library):
    """Has NVIDIA's libcupti walk a buffer that holds every simulated kind of record."""
    os.environ["SIMGPU_DEVICES"] = "2"
    kinds = {MEMCPY, MEMSET, DRIVER_API, RUNTIME_API, DEVICE, CONTEXT, KERNEL}
    kinds |= {OVERHEAD, PEER, EVENT, EXTERNAL, SYNC, STREAM, GRAPH}
    activity = Activity(*kinds)
    cupti.cuptiActivityPushExternalCorrelationId(3, c_uint64(1))
    runtime.cudaSetDevice(1)
    remote = new(runtime.cudaMalloc, 64)
    runtime.cudaSetDevice(0)
    local, stream, graph = new(runtime.cudaMalloc, 64), new_stream(), c_void_p()
    launch(b"kernel", 1000, None)
    runtime.cudaMemsetAsync(local, 0, 64, None)
    runtime.cudaMemcpy(remote, local, 64, 3)
    runtime.cudaMemcpy(byref(c_uint32()), local, 4, DEVICE_TO_HOST)
    runtime.cudaEventRecord(new(runtime.cudaEventCreate), None)
    runtime.cudaStreamBeginCapture(stream, 0)
    launch(b"node", 1000, stream)
    runtime.cudaStreamEndCapture(stream, byref(graph))
    runtime.cudaGraphLaunch(new(runtime.cudaGraphInstantiate, graph, 0), stream)
    driver.cuStreamSynchronize(stream)
    assert [name_of(kernel) for kernel in activity.flush()] == [b"kernel"]

    real, versions = ctypes.CDLL(real_library), [c_uint32(), c_uint32()]
    real.cuptiGetVersion(byref(versions[0]))
    cupti.cuptiGetVersion(byref(versions[1]))
    assert real._handle != cupti._handle and versions[0].value == versions[1].value

    (buffer,) = activity.buffers
    assert walk(real, *buffer) == walk(cupti, *buffer)
    assert {field(record, 0, "I") for record in walk(real, *buffer)} == kinds


def misuse_cuda_inside_a_callback():
    subscribe(lambda *_: runtime.cudaStreamQuery(None), (RUNTIME, LAUNCH))
    launch(b"kernel", 1000, None)


def misuse_finalize_outside_an_exit_callback():
    launch(b"kernel", 1000, None)
    cupti.cuptiFinalize()


def misuse_unaligned_buffer():
    Activity(KERNEL, misalign=4)
    launch(b"kernel", 1000, None)


globals()[sys.argv[1]](*sys.argv[2:])
