# SPDX-License-Identifier: Apache-2.0
"""Checks of the device model and the truth log. Each runs alone: timeline.py check_NAME.

They assert on modelled times and on lower bounds, which hold however busy the host is.
"""

import ctypes
import os
import sys
from datetime import datetime, timedelta, timezone
from time import monotonic_ns, time_ns

from minicuda import (
    DEVICE_TO_HOST,
    HOST_TO_DEVICE,
    NOT_READY,
    driver,
    lasting,
    new,
    new_stream,
    runtime,
    timed_function,
)
from truth import Truth, Window

US, MS, HOUR = 10**3, 10**6, 3600 * 10**9
MIB = 1 << 20
# Still running when the next few calls are made, even if this process is preempted.
LONG_NS = 400 * MS

launch = runtime.simgpuLaunch


def truth():
    return Truth(os.environ["SIMGPU_LOG"])


def here():
    return __file__, sys._getframe(1).f_lineno


def check_latencies_are_those_of_real_traces():
    """Within the medians of V100, A100 and H100 traces."""
    launch(b"first", LONG_NS, None)
    launch(b"second", 1000, None)
    runtime.cudaStreamSynchronize(None)
    for _ in range(200):
        runtime.cudaStreamSynchronize(None)
        runtime.cudaDeviceSynchronize()

    log = truth()
    first, second = log.ops
    assert first.call.end_ns - first.submit_ns >= 4.6 * US
    assert 7.7 * US <= first.start_ns - first.submit_ns <= 12 * US
    assert 1 * US <= second.start_ns - first.end_ns <= 3 * US
    assert first.end_ns - first.start_ns == LONG_NS

    waiting, *idle = log.calls[2:]
    assert 6 * US <= waiting.release_ns - second.end_ns <= 7 * US
    assert all(call.end_ns >= call.release_ns for call in log.calls[2:])
    assert all(call.blocked == "sync" for call in idle)
    assert 0.8 * US <= min(c.release_ns - c.start_ns for c in idle[0::2]) <= 6 * US
    assert 13 * US <= min(c.release_ns - c.start_ns for c in idle[1::2]) <= 31 * US


def check_copies_block_as_in_real_traces():
    size = 4 * MIB
    device = new(runtime.cudaMalloc, size)
    pinned = new(runtime.cudaMallocHost, size)
    pageable = ctypes.create_string_buffer(size)

    runtime.cudaMemcpyAsync(pageable, device, size, DEVICE_TO_HOST, None)
    runtime.cudaMemcpyAsync(device, pageable, size, HOST_TO_DEVICE, None)
    launch(b"endless", HOUR, None)
    runtime.cudaMemcpyAsync(pinned, device, size, DEVICE_TO_HOST, None)
    runtime.cudaMemcpyAsync(device, pageable, 81 << 10, HOST_TO_DEVICE, None)

    download, upload, _, pinned_download, small_upload = truth().ops
    assert abs(size / (download.end_ns - download.start_ns) - 6.1) < 0.1
    assert abs(size / (pinned_download.end_ns - pinned_download.start_ns) - 12.7) < 0.2
    assert download.call.blocked == upload.call.blocked == "copy"
    assert download.call.end_ns > download.end_ns
    assert 20 * US <= upload.end_ns - upload.call.release_ns <= 90 * US
    assert pinned_download.call.blocked is small_upload.call.blocked is None


def check_the_queue_holds_1022_launches():
    launch(b"first", 4 * LONG_NS, None)
    for _ in range(1022):
        launch(b"queued", 1000, None)

    log = truth()
    (wait,) = log.waits
    assert wait.calls == [log.ops[1022].call]
    assert wait.calls[0].blocked == "queue_full"
    assert log.dependencies(wait.calls[0]) == [log.ops[0]]


def check_the_default_stream_orders_only_blocking_streams():
    blocking, independent = new_stream(blocking=True), new_stream()
    launch(b"legacy", HOUR, None)
    launch(b"blocking", HOUR, blocking)
    launch(b"independent", 1000, independent)
    launch(b"legacy", HOUR, None)
    runtime.cudaStreamSynchronize(independent)
    assert runtime.cudaStreamQuery(blocking) == NOT_READY

    before, behind, beside, after = truth().ops
    assert beside.end_ns < before.end_ns < behind.start_ns < behind.end_ns < after.start_ns
    assert before.stream == 7


def check_blame_follows_events_and_spares_other_streams():
    producer, consumer, unrelated = new_stream(), new_stream(), new_stream()
    event = new(runtime.cudaEventCreate)
    launch(b"unrelated", HOUR, unrelated)
    _, produced = launch(b"produce", LONG_NS, producer), here()
    runtime.cudaEventRecord(event, producer)
    launch(b"after_the_event", HOUR, producer)
    runtime.cudaStreamWaitEvent(consumer, event, 0)
    _, consumed = launch(b"consume", 5 * MS, consumer), here()
    _, waited = runtime.cudaStreamSynchronize(consumer), here()

    log = truth()
    produce, sync = log.ops[1], log.calls[-1]
    expected = {produced: produce.end_ns - max(sync.start_ns, produce.start_ns), consumed: 5 * MS}
    assert log.blame_ns() == {waited: expected}

    window = Window(produce.end_ns - 2 * MS, produce.end_ns - MS)
    assert log.blocked_ns(window) == {waited: MS}
    assert log.wait_counts(window) == {waited: 1}
    assert not log.wait_counts(window, clipped=False)
    assert log.blame_ns(window) == {waited: {"before_recording": MS}}
    assert log.busy_ns(window) == MS
    assert not log.launches(window) and not log.device_ns(window)


def check_a_free_is_blocked_only_behind_pending_work():
    idle, busy = new(runtime.cudaMalloc, MIB), new(runtime.cudaMalloc, MIB)
    runtime.cudaFree(idle)
    launch(b"pending", LONG_NS, new_stream())
    runtime.cudaFree(busy)

    log = truth()
    (wait,) = log.waits
    assert wait.calls[0].blocked == "memory"
    assert wait.blocked_ns() == log.ops[0].end_ns - log.calls[-1].start_ns


def check_a_graph_keeps_its_branches_and_takes_one_place_in_the_queue():
    origin, side = new_stream(), new_stream()
    event, graph = new(runtime.cudaEventCreate), ctypes.c_void_p()
    runtime.cudaStreamBeginCapture(origin, 0)
    runtime.cudaEventRecord(event, origin)
    runtime.cudaStreamWaitEvent(side, event, 0)
    launch(b"side", HOUR, side)
    launch(b"main", MS, origin)
    runtime.cudaEventRecord(event, side)
    runtime.cudaStreamWaitEvent(origin, event, 0)
    for _ in range(1100):
        launch(b"joined", MS, origin)
    runtime.cudaStreamEndCapture(origin, ctypes.byref(graph))
    assert not truth().ops

    driver.cuGraphLaunch(new(runtime.cudaGraphInstantiate, graph, 0), origin)
    driver.cuLaunchKernel(timed_function(b"next"), *[1] * 6, 0, origin, lasting(MS), None)
    log = truth()
    side_op, main, joined, *_, last, following = log.ops
    assert main.start_ns == side_op.start_ns and joined.start_ns > side_op.end_ns
    assert following.start_ns > last.end_ns and following.call.name == "cuLaunchKernel"
    assert not log.waits


def check_a_wall_clock_window_converts():
    runtime.cudaDeviceSynchronize()
    before_ns, real_ns, after_ns = monotonic_ns(), time_ns(), monotonic_ns()
    moment = datetime.fromtimestamp(real_ns // 10**9, timezone(timedelta(hours=2)))
    text = moment.strftime(f"%Y-%m-%dT%H:%M:%S.{real_ns % 10**9:09}+02:00")
    window = truth().window_from(text, MS)
    assert before_ns - 100 * US <= window.start_ns <= after_ns + 100 * US
    assert window.end_ns == window.start_ns + MS


def check_cuda_is_unusable_in_a_forked_child():
    launch(b"parent", 1000, None)
    child = os.fork()
    if not child:
        os._exit(ctypes.CDLL(runtime._name).cudaDeviceSynchronize())
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    assert len(truth().calls) == 1


globals()[sys.argv[1]]()
