# SPDX-License-Identifier: Apache-2.0
"""The events that the agent and its link deliver, against the simulated device's own log."""

import os
import re
import signal
from pathlib import Path

import pytest
from agent_support import PUPPET, E, Link, Puppet, until
from support import line_number, need_root
from truth import Truth

# How far a device time may be off. The clocks here differ by a second, and drift 0.4 ms a second.
CLOCK_ERROR_NS = 20_000
AWKWARD = {
    "SIMGPU_SHARED_CORRELATION": 0,
    "SIMGPU_FLUSH_STARVES": 0,
    "SIMGPU_EVENT_KIND_REFUSED": 1,
    "SIMGPU_LAUNCH_505": 0,
    "SIMGPU_CLOCK_DRIFT_PPM": 400,
    "SIMGPU_PRELOAD": 0,
}


@pytest.fixture
def log(tmp_path):
    return tmp_path / "truth"


@pytest.fixture
def traced(start, log):
    """traced(**variables) gives a job whose calls are being traced, and its link."""
    need_root()

    def begin(**env):
        puppet = Puppet(start, "initialise", SIMGPU_LOG=log, **env)
        link = Link(start, puppet.pid)
        link.trace()
        return puppet, link

    return begin


def assert_operations_match(link, true_operations):
    operations = sorted(link.of(E.EVENT_OPERATION), key=lambda operation: operation.correlation)
    assert len(operations) == len(true_operations) > 0
    for operation, true in zip(operations, true_operations):
        assert abs(operation.start - true.start_ns) < CLOCK_ERROR_NS
        assert abs(operation.end - true.end_ns) < CLOCK_ERROR_NS
        assert (operation.stream, operation.amount) == (true.stream, true.size_bytes)


def is_in_a_wait(log):
    last = Truth(log).calls[-1]
    return last.name == "cudaStreamSynchronize" and not last.end_ns


@pytest.mark.parametrize("switches", [{}, AWKWARD], ids=["usual", "awkward"])
@pytest.mark.parametrize("major", [12, 13])
def test_each_call_has_its_line_arguments_and_work(traced, log, major, switches):
    puppet, link = traced(SIMGPU_CUDA=major, **switches)
    puppet.do("tour")
    link.ask("R")
    truth = Truth(log)

    calls = link.of(E.EVENT_CALL)
    true_calls = [call for call in truth.calls[1:] if not re.search("Create|Module", call.name)]
    assert len(calls) == len(true_calls)
    for call, true in zip(calls, true_calls):
        assert call.horizon <= call.start <= true.start_ns <= true.end_ns <= call.end
        assert (call.stack[0]["file"], call.stack[0]["line"]) == true.line
        assert (call.stack[-1]["function"], call.tid) == ("<module>", puppet.pid)
    assert_operations_match(link, truth.ops)
    assert not link.of(E.EVENT_LOSS)

    default, blocking, none = E.FLAG_DEFAULT_STREAM, E.FLAG_SYNCHRONOUS, E.FLAG_NO_WORK
    for comment, expected in {
        "allocate": (E.CALL_ALLOC, 0, 4096),
        "runtime launch": (E.CALL_LAUNCH, default, 0),
        "driver launch": (E.CALL_LAUNCH, 0, 0),
        "download": (E.CALL_COPY, default | blocking | E.FLAG_DOWNLOAD, 64),
        "upload": (E.CALL_COPY, E.FLAG_UPLOAD, 128),
        "no bytes": (E.CALL_COPY, none, 0),
        "host to host": (E.CALL_COPY, default | blocking | none, 16),
        "fill": (E.CALL_MEMSET, default, 256),
        "mark": (E.CALL_EVENT_RECORD, 0, 0),
        "order": (E.CALL_STREAM_WAIT_EVENT, default, 0),
        "event wait": (E.CALL_EVENT_SYNC, 0, 0),
        "legacy by name": (E.CALL_STREAM_SYNC, default, 0),
        "per thread": (E.CALL_STREAM_SYNC, 0, 0),
        "device wait": (E.CALL_DEVICE_SYNC, 0, 0),
        "too much": (E.CALL_ALLOC, none, 1 << 46),
        "release": (E.CALL_FREE, 0, 0),
    }.items():
        call = link.call_at(comment)
        assert (call.type, call.flags, call.amount) == expected, comment

    for comment, expected in {
        "runtime launch": (E.OPERATION_KERNEL, 0, "by_runtime"),
        "driver launch": (E.OPERATION_KERNEL, 0, "by_driver"),
        "download": (E.OPERATION_DOWNLOAD, E.FLAG_PAGEABLE, ""),
        "upload": (E.OPERATION_UPLOAD, 0, ""),
        "fill": (E.OPERATION_MEMSET, 0, ""),
    }.items():
        (operation,) = link.belonging_to(link.call_at(comment))
        assert (operation.type, operation.flags, operation.name) == expected, comment
        assert operation.device == "Simulated GPU" and operation.uuid.startswith("GPU-")

    def numbers(field, *comments):
        return {getattr(link.call_at(comment), field) for comment in comments}

    (legacy,) = numbers("stream", "runtime launch", "download", "order", "legacy by name")
    (side,) = numbers("stream", "driver launch", "upload", "mark", "stream wait")
    assert len({0, legacy, side, link.call_at("per thread").stream}) == 4
    assert numbers("event", "mark", "order", "event wait") == {1}
    if major == 12:
        # In 12.8 the kinds that give links would put device timestamps into the job's streams.
        assert not link.of(E.EVENT_LINK)
        return
    (side_work,) = link.belonging_to(link.call_at("upload"))
    for comment in ("mark", "stream wait"):
        (known,) = link.belonging_to(link.call_at(comment), E.EVENT_LINK)
        assert (known.stream, known.device) == (side_work.stream, "Simulated GPU")


def test_captured_calls_run_nothing_and_a_replay_owns_its_nodes(traced):
    puppet, link = traced()
    puppet.do("graph", "keep_stepping")
    link.ask("R")

    assert link.call_at("captured").flags == E.FLAG_NO_WORK
    assert link.call_at("joined the capture").flags == E.FLAG_NO_WORK
    assert link.call_at("after the capture").flags == 0
    assert [node.name for node in link.belonging_to(link.call_at("replay"))] == ["node"] * 2
    assert puppet.do("finalised") == "False"


def test_each_device_has_its_own_default_stream(traced):
    puppet, link = traced(SIMGPU_DEVICES=2)
    puppet.do("both_devices")
    link.ask("R")

    first, second = link.calls_at("the step's launch")
    assert first.stream != second.stream
    assert link.belonging_to(first)[0].uuid != link.belonging_to(second)[0].uuid


def test_a_code_object_at_a_reused_address_keeps_its_own_lines(traced):
    puppet, link = traced()
    puppet.do("generated")
    link.ask("R")

    tops = [(call.stack[0]["file"], call.stack[0]["line"]) for call in link.of(E.EVENT_CALL)]
    assert tops == [(f"<cell {number:03}>", number % 7 + 1) for number in range(200)]


def test_a_file_name_of_a_subclass_of_str_is_not_read_past_its_object(traced):
    puppet, link = traced()
    puppet.do("subclass_name")
    link.ask("R")

    (call,) = link.of(E.EVENT_CALL)
    assert set(call.stack[0]["file"]) == {"x"}


def test_a_very_deep_stack_keeps_its_inner_frames(traced):
    puppet, link = traced()
    puppet.do("recurse")
    link.ask("R")

    functions = [frame["function"] for frame in link.call_at("the step's wait").stack]
    assert functions == ["step", *["recurse"] * 255, ""]


def test_threads_in_a_container_get_the_ids_seen_from_outside(start):
    need_root()
    namespaces = ["unshare", "--pid", "--net", "--time", "--monotonic=5000", "--mount-proc", "-f"]
    puppet = Puppet(start, "initialise", prefix=namespaces)
    pid = int(Path(f"/proc/{puppet.pid}/task/{puppet.pid}/children").read_text())
    link = Link(start, pid)
    active = link.trace()
    inner_tid = puppet.do("in_thread")
    link.ask("R")

    call = link.call_at("the step's launch")
    assert call.thread == "pt_autograd_0"
    assert f"NSpid:\t{call.tid}\t{inner_tid}\n" in Path(f"/proc/{call.tid}/status").read_text()
    assert active.since < call.start < link.belonging_to(call)[0].end < link.mark().horizon


def test_a_full_queue_is_overhead_of_its_thread(traced):
    puppet, link = traced(SIMGPU_QUEUE_DEPTH=2)
    puppet.do("fill_the_queue")
    link.ask("R")

    stalls = [cost for cost in link.of(E.EVENT_OVERHEAD) if cost.type == E.OVERHEAD_QUEUE_FULL]
    launches = {call.correlation: call for call in link.of(E.EVENT_CALL)}
    assert stalls
    for stall in stalls:
        launch = launches[stall.correlation]
        assert stall.tid == launch.tid
        assert launch.start - CLOCK_ERROR_NS < stall.start < stall.end < launch.end + CLOCK_ERROR_NS


def test_records_come_although_the_queue_is_never_empty(traced):
    puppet, link = traced()
    puppet.do("keep_queueing")

    assert link.wait_for_event(lambda event: event.kind == E.EVENT_OPERATION).name == "backlog"


def test_what_cupti_drops_is_counted_and_what_it_does_not_time_has_no_times(traced):
    puppet, link = traced(SIMGPU_DROP_EVERY=4, SIMGPU_UNTIMED_EVERY=3)
    puppet.do(*["step"] * 12)
    link.ask("R")

    operations = link.of(E.EVENT_OPERATION)
    assert (link.lost(E.LOSS_CUPTI), len(operations)) == (3, 9)
    assert sum(operation.start == operation.end == 0 for operation in operations) == 3


def test_a_frozen_daemon_loses_records_and_never_blocks_the_job(traced):
    puppet, link = traced(SIMGPU_CUDA=13)
    link.job.say("Q")
    link.mark()
    os.kill(link.job.pid, signal.SIGSTOP)
    puppet.do("flood")
    os.kill(link.job.pid, signal.SIGCONT)
    link.ask("R")

    delivered = link.mark()
    assert link.lost(E.LOSS_AGENT) > 0
    assert delivered.calls + delivered.links + link.lost(E.LOSS_AGENT) == 200_000


def test_times_stay_right_when_the_clock_becomes_the_processors(traced, log):
    puppet, link = traced()
    puppet.do("use_processor_clock")
    # One at a time, each waits for a flush, so that together they outlast the agent's suspicion.
    for _ in range(12):
        puppet.do("step")
        link.wait_for_event(lambda event: event.kind == E.EVENT_OPERATION)

    assert link.ask("R").state == "idle"
    assert_operations_match(link, Truth(log).ops)


def test_a_call_that_was_open_at_the_start_is_clipped_to_it(start, log):
    need_root()
    puppet = Puppet(start, "initialise", SIMGPU_LOG=log)
    link = Link(start, puppet.pid)
    while True:
        puppet.job.say("wait_a_second")
        until(lambda: is_in_a_wait(log))
        active = link.trace()
        puppet.job.wait_for("done")
        link.ask("P")
        if active.since < Truth(log).calls[-1].end_ns:
            break

    (call,) = [call for call in link.of(E.EVENT_CALL) if call.start >= active.since]
    assert call.stack[0]["line"] == line_number(PUPPET, "# returns after a second")
    assert (call.type, call.start) == (E.CALL_STREAM_SYNC, active.since)
    assert call.flags & E.FLAG_CLIPPED


@pytest.mark.parametrize("ending", ["detach", "kill"])
def test_an_open_call_holds_the_horizon_and_is_clipped_at_the_end(traced, log, ending):
    puppet, link = traced(SIMGPU_SPIN=0)
    puppet.job.say("wait_for_ever")
    until(lambda: is_in_a_wait(log))
    horizon_ns = link.mark().horizon
    if ending == "kill":
        os.kill(puppet.pid, signal.SIGKILL)
        end = link.wait("exited")
    else:
        link.job.say("R")
        end = link.wait("stopping")

    call = link.call_at("never returns")
    assert horizon_ns <= call.start < call.end == end.since
    assert call.flags & E.FLAG_CLIPPED


def test_queued_work_is_delivered_after_the_window_closes(traced, log):
    puppet, link = traced()
    puppet.do("queue_work")
    link.ask("P")

    assert_operations_match(link, Truth(log).ops)


def test_a_job_that_exits_delivers_its_last_work(traced, log):
    puppet, link = traced()
    puppet.job.say("step")
    puppet.finish()
    link.wait("exited")

    assert len(link.of(E.EVENT_CALL)) == 2 and not link.of(E.EVENT_LOSS)
    assert_operations_match(link, Truth(log).ops)


def test_the_work_that_a_killed_job_takes_along_is_counted(traced):
    puppet, link = traced()
    puppet.do("step")
    link.wait_for_event(lambda event: event.kind == E.EVENT_OPERATION)
    puppet.do("queue_endless_work", "queue_work")
    os.kill(puppet.pid, signal.SIGKILL)
    link.wait("exited")

    assert (len(link.of(E.EVENT_OPERATION)), link.lost(E.LOSS_CUPTI)) == (1, 2)


def test_only_calls_inside_windows_are_delivered(traced):
    puppet, link = traced()
    for _ in range(3):
        puppet.do("step")
        assert link.ask("P").state == "idle"
        puppet.do("step", "step")
        link.trace()
    link.ask("P")

    assert len(link.calls_at("the step's launch")) == len(link.of(E.EVENT_OPERATION)) == 3
