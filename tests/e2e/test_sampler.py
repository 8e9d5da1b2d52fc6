# SPDX-License-Identifier: Apache-2.0
"""The samplers say where each thread is, and why it is off the CPU."""

import errno
import json
import math
import os
import signal
import sys
import time
from pathlib import Path

import pytest
from sampling import (
    CALL,
    CLIPPED,
    COLLECTING,
    COPY,
    CPU,
    DOWNLOAD,
    EXITED,
    GIL,
    IN_DRIVER,
    IO,
    LOSS,
    LOSS_SAMPLER,
    NATIVE,
    RUN_QUEUE,
    SAMPLE,
    STATE,
    STREAM_SYNC,
    UNWOUND,
    UPLOAD,
    Sampling,
)
from support import PROGRAMS, PYTHON, ROOT, SIMGPU, gpusampd, line_number, need_root, row

METHODS = ["ebpf", "polling"]
STATES = PROGRAMS / "host_states.py"
SPLIT = PROGRAMS / "cpu_split.py"
OPERATORS = PROGRAMS / "host_operators.py"
WAITS = PROGRAMS / "runtime_waits.py"
RUNTIME = ROOT / "build/tests/libcudart-waits.so"


def watch(start, method):
    job = start([sys.executable, STATES])
    job.wait_for("ready")
    return job, Sampling(start, method, job.pid)


def assert_within_sampling_error(found, expected, samples):
    """Five standard deviations, which chance exceeds once in a million."""
    assert samples > 100
    for part, expected_part in zip(found, expected):
        share = expected_part / sum(expected)
        assert abs(part / sum(found) - share) < 5 * math.sqrt(share * (1 - share) / samples)


@pytest.mark.parametrize("method", METHODS)
def test_cpu_time_lands_on_the_lines_that_used_it(start, method):
    job, log = watch(start, method)
    job.say("split")
    used_ns = json.loads(job.wait_for("done").removeprefix("done"))
    log.catch_up()

    samples = [e for e in log.events if e.kind == SAMPLE and e.type == CPU and len(e.stack) == 3]
    lines = [line_number(STATES, text) for text in ("# most", "# some", "# least")]
    counts = [sum(e.stack[1].line == n for e in samples) for n in lines]
    assert_within_sampling_error(counts, used_ns, sum(counts))
    assert sum(e.amount for e in samples) == pytest.approx(sum(used_ns), rel=0.3)


@pytest.mark.parametrize("options", [[], ["--no-ebpf"]], ids=METHODS)
def test_a_report_has_the_known_split(start, options):
    if not options:
        need_root()
    job = start([sys.executable, SPLIT])
    job.wait_for("ready")
    for seconds in (2, 8, 32):  # longer where other work leaves the job little of the CPU
        done = gpusampd("attach", job.pid, "--json", "--duration", f"{seconds}s", *options)
        rows = [row(json.loads(done.stdout), SPLIT, text) for text in ("# six", "# three", "# one")]
        cpu_ns = [r.get("cpu_ns", 0) for r in rows]
        # Polling also samples the run queue, which says nothing of the split.
        on_cpu = sum(cpu_ns) / (sum(cpu_ns) + sum(r.get("off_cpu_ns", 0) for r in rows))
        samples = on_cpu * sum(r.get("samples", 0) for r in rows)
        if samples > 200:
            break
    assert_within_sampling_error(cpu_ns, [6, 3, 1], samples)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("action", "line", "state", "flags"),
    [
        ("contend", "# wants the GIL", GIL, 0),
        ("share_a_cpu", "# wants a CPU", RUN_QUEUE, 0),
        ("collect", "# collects", CPU, COLLECTING),
    ],
)
def test_a_thread_has_its_state_and_its_line(start, method, action, line, state, flags):
    job, log = watch(start, method)
    job.say(action)
    number = line_number(STATES, line)
    log.until(
        lambda e: (
            e.type == state and e.flags & flags == flags and number in [f.line for f in e.stack]
        )
    )


def test_ticks_tell_native_code_from_the_interpreter(start):
    job, log = watch(start, "ebpf")
    job.say("contend")
    log.until(
        lambda e: e.kind == SAMPLE and not e.flags and "work" in [f.function for f in e.stack]
    )
    job.say("share_a_cpu")
    assert not log.until_at(STATES, "# wants a CPU", NATIVE).flags & IN_DRIVER


@pytest.mark.parametrize("method", METHODS)
def test_a_thread_is_followed_from_its_start_to_its_exit(start, method):
    job, log = watch(start, method)
    assert log.until_at(STATES, "# idles", type=IO).tid == job.pid
    job.say("short_thread")
    tid = log.until_at(STATES, "# lives", type=IO, thread="named-late").tid
    job.say()
    job.wait_for("done")
    log.until(lambda e: (e.kind, e.type, e.tid) == (STATE, EXITED, tid))
    log.catch_up()

    assert [e.type for e in log.events if e.tid == tid][-1] == EXITED
    if method == "polling":
        assert [e.tid for e in log.events if e.kind == STATE] == [tid]


@pytest.mark.parametrize("method", METHODS)
def test_sampling_goes_on_after_exec(start, method):
    job, log = watch(start, method)
    job.say("replace_self")
    log.until_at(PROGRAMS / "frames.py", "# locks")


def test_a_frozen_reader_loses_records_and_says_so_but_never_holds_the_job(start):
    job, log = watch(start, "ebpf")
    os.kill(log.job.pid, signal.SIGSTOP)
    job.say("switch_often")
    job.wait_for("done")
    os.kill(log.job.pid, signal.SIGCONT)
    loss = log.until(lambda e: (e.kind, e.type) == (LOSS, LOSS_SAMPLER))
    assert loss.amount > 1000
    log.until(lambda e: e.start_ns >= loss.start_ns and (e.kind, e.type) == (STATE, IO))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("inside", [False, True], ids=["from-outside", "from-inside"])
def test_a_job_in_a_pid_namespace(start, method, inside):
    need_root()
    job = start(["unshare", "--pid", "--fork", "--mount-proc", sys.executable, STATES])
    job.wait_for("ready")
    pid = int(Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text())
    wrapper = ["nsenter", "--target", pid, "--pid", "--mount"] if inside else []
    log = Sampling(start, method, 1 if inside else pid, wrapper)
    job.say("short_thread")
    tid = log.until_at(STATES, "# lives", type=IO).tid
    assert tid in [int(t.name) for t in Path(f"/proc/{pid}/task").iterdir()] or inside
    assert {e.tid for e in log.events if e.kind != LOSS} == {1 if inside else pid, tid}
    assert (tid == 2 + 1) == inside  # the sampler itself is 2


def test_without_privilege_ebpf_is_refused_and_polling_works(start):
    need_root()
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    job = start([*powerless, sys.executable, STATES])
    job.wait_for("ready")
    code, _, hint = Sampling(start, "ebpf", job.pid, powerless).said["failed"]
    assert int(code) == errno.EPERM and "CAP_BPF" in hint
    Sampling(start, "polling", job.pid, powerless).until_at(STATES, "# idles", type=IO)

    closed = start([sys.executable, STATES])
    closed.wait_for("ready")
    assert int(Sampling(start, "polling", closed.pid, powerless).said["failed"][0]) == errno.EPERM


def check_copies(log, times):
    """Each host-device copy is one call, within the program's own timing of it."""
    calls = log.at(WAITS, "# copies", CALL)
    expected = [(COPY, UPLOAD, 101), (COPY, DOWNLOAD, 102)] * 5
    assert [(c.type, c.flags & (UPLOAD | DOWNLOAD), c.amount) for c in calls] == expected
    for call, (before, after) in zip(calls, [t for n, t in enumerate(times) if n % 3 != 2]):
        assert before < call.start_ns < call.end_ns < after


def test_probes_time_the_outermost_calls_and_clip_those_at_the_edges(start, tmp_path):
    job = start([sys.executable, WAITS, RUNTIME, tmp_path / "go"])
    job.wait_for("ready")
    log = Sampling(start, "probes", job.pid)
    probed_ns = time.monotonic_ns()
    first_tick = log.until(lambda e: e.flags & IN_DRIVER and e.start_ns > probed_ns)
    last_tick = log.until(lambda e: e.kind == SAMPLE and e.start_ns > first_tick.start_ns + 2e7)
    (tmp_path / "go").touch()
    times = json.loads(job.wait_for("copied").removeprefix("copied"))
    tick = log.until_at(WAITS, "# still waiting", IN_DRIVER)
    log.job.process.stdin.close()
    last = log.until_at(WAITS, "# still waiting", kind=CALL)

    check_copies(log, times)
    (first,) = log.at(WAITS, "# already waiting", CALL)
    assert (first.type, first.name) == (STREAM_SYNC, "cudaStreamSynchronize")
    assert first.start_ns <= first_tick.start_ns and first.end_ns >= last_tick.start_ns
    assert first.end_ns <= log.at(WAITS, "# copies", CALL)[0].start_ns
    assert last.flags & CLIPPED and last.start_ns < tick.start_ns < last.end_ns
    assert last not in log.late

    # The return probe is still on the job's stack, and must lead back.
    assert log.job.process.wait() == 0
    (tmp_path / "go.end").touch()
    assert job.process.wait() == 0


def test_operators_are_named_and_pytorchs_copies_have_their_direction(start):
    job = start([SIMGPU, PYTHON, OPERATORS])
    job.wait_for("ready")
    log = Sampling(start, "probes", job.pid)
    job.say()
    for text, name in [
        ("# dense gradient", "aten::embedding_dense_backward"),
        ("# product", "aten::matmul"),
        ("# in place", "aten::add_"),
    ]:
        log.until_at(OPERATORS, text, UNWOUND | NATIVE, name=name)
    log.until_at(OPERATORS, "# download", UNWOUND | IN_DRIVER, name="aten::to")
    log.until_at(OPERATORS, "# on the autograd", UNWOUND, name="aten::item", thread="pt_autograd_0")
    log.until_at(OPERATORS, "# download", DOWNLOAD, kind=CALL, amount=32)
    log.until_at(OPERATORS, "# upload", UPLOAD, kind=CALL, amount=32)

    assert not log.at(OPERATORS, "# on the device", CALL)
    # A stack that is longer than its copy may end at the operator inside.
    assert {e.name for e in log.at(OPERATORS, "# product")} <= {"", "aten::matmul", "aten::mm"}
    assert "aten::zero_" not in {e.name for e in log.at(OPERATORS, "# dense gradient")}
