# SPDX-License-Identifier: Apache-2.0
"""Which level a process gets, how that changes, and what happens at the window's edges."""

import subprocess
import time
from pathlib import Path

import pytest
from live import MS, STEPS, Attachment, attach, check_waits, sync_row, take_steps, timed
from support import DEADLINE_S, GPUSAMPD, PROGRAMS, PYTHON, gpusampd, need_root
from truth import Truth


@pytest.fixture
def steps(start, tmp_path):
    need_root()

    def start_steps(*arguments, **env):
        job = start(timed(STEPS, *arguments), env={"SIMGPU_LOG": tmp_path / "truth", **env})
        job.log = tmp_path / "truth"
        job.wait_for("ready")
        return job

    return start_steps


def has_agent(job):
    return "memfd:gpusampd" in Path(f"/proc/{job.pid}/maps").read_text()


def test_no_ebpf_still_times_every_wait(steps):
    job = steps()
    result = attach(job.pid, "--no-ebpf")

    assert result["level"] == "no-ebpf" and "--no-ebpf" in result["level_reason"]
    check_waits(result, job.log)


def test_no_inject_loads_nothing_and_claims_no_more_than_it_knows(steps):
    job = steps("--kernel-ns", 20 * MS)
    result = attach(job.pid, "--no-inject")

    assert result["level"] == "no-inject" and "--no-inject" in result["level_reason"]
    assert result["covered_ns"] == result["duration_ns"]
    check_waits(result, job.log)
    assert result["verdict"] == "unknown" and "device_ns" not in sync_row(result)
    assert not has_agent(job)


def test_no_inject_probes_a_busy_job_only_part_of_the_time(steps):
    job = steps("--kernel-ns", 10_000)
    result = attach(job.pid, "--no-inject", duration="2s")

    assert result["duration_ns"] == 2000 * MS
    assert 0 < result["covered_ns"] < result["duration_ns"]
    assert 0 < sync_row(result)["blocked_ns"] < result["covered_ns"]


def test_it_steps_down_when_cupti_is_taken(steps):
    job = steps("--kernel-ns", 20 * MS, SIMGPU_CUPTI_TAKEN=1)
    result = attach(job.pid)

    assert result["level"] == "no-inject" and "CUPTI" in result["level_reason"]
    check_waits(result, job.log)


def test_a_second_gpusampd_steps_down(steps):
    job = steps("--on-demand")
    with Attachment(job.pid) as first, Attachment(job.pid) as second:
        take_steps(job, 5)
        results = second.finish(), first.finish()

    assert [result["level"] for result in results] == ["no-inject", "full"]
    assert "gpusampd" in results[0]["level_reason"]
    assert [sync_row(result)["waits"] for result in results] == [5, 5]


def test_with_neither_the_report_says_that_waits_are_not_seen(steps):
    result = attach(steps().pid, "--no-inject", "--no-ebpf", duration="200ms")

    assert result["level"] == "cpu-only" and "look like CPU time" in result["level_reason"]
    assert "blocked_ns" not in result


def test_the_reason_names_both_the_flag_and_the_denial_of_ebpf(steps):
    denied = [PYTHON, PROGRAMS / "deny.py", GPUSAMPD]
    with Attachment(steps().pid, "--no-inject", "-d", "200ms", command=denied) as attachment:
        result = attachment.finish(None)

    assert result["level"] == "cpu-only"
    assert "--no-inject" in result["level_reason"] and "CAP_BPF" in result["level_reason"]


def test_a_process_without_cuda_is_sampled_and_never_injected(start):
    need_root()
    job = start([PYTHON, "-c", "print('ready', flush=True)\nwhile True: pass"])
    job.wait_for("ready")
    result = attach(job.pid, duration="300ms")

    assert result["level"] == "cpu-only" and "CUDA" in result["level_reason"]
    assert result["lines"][0]["line"] == 2 and result["lines"][0]["cpu_ns"] > 0
    assert "blocked_ns" not in result and not has_agent(job)


@pytest.mark.parametrize("options", [[], ["--no-ebpf"]], ids=str)
def test_sampling_wakes_no_sleeping_thread(start, options):
    need_root()
    script = (
        "import threading\n"
        "for _ in range(160): threading.Thread(target=threading.Event().wait).start()\n"
        "print('ready', flush=True); input()"
    )
    job = start([PYTHON, "-c", script])
    job.wait_for("ready")

    def times_run():
        tasks = Path(f"/proc/{job.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[2]) for task in tasks)

    before = times_run()
    result = attach(job.pid, *options, duration="500ms")

    assert len(result["processes"][0]["threads"]) > 100
    # The last few may still have been on their way to sleep.
    assert times_run() - before < 80 < before


def test_a_jobs_names_are_bounded_and_never_steer_the_terminal(start):
    need_root()
    script = (
        "def spin():\n"
        "    print('ready', flush=True)\n"
        "    while True: pass\n"
        "name = 'loud\\x1b[2J\\x9b\\a' + 'x' * 1_000_000\n"
        "spin.__code__ = spin.__code__.replace(co_filename=name, co_qualname=name)\n"
        "spin()"
    )
    job = start([PYTHON, "-c", script])
    job.wait_for("ready")
    done = gpusampd("attach", job.pid, "--duration", "200ms")
    (first, *_) = attach(job.pid, duration="200ms")["lines"]

    assert first["file"].startswith("loud") and 4000 < len(first["file"]) <= 4096
    assert "xxxx" in done.stdout and not set("\x1b\x9b\a") & set(done.stdout + done.stderr)


def step_until_traced(job, recording):
    """Has the job take steps until the growing recording shows one of their waits."""
    deadline = time.monotonic() + DEADLINE_S
    # At first the file holds too little to report on.
    read = [GPUSAMPD, "report", "--json", recording]
    while b'"waits"' not in subprocess.run(read, capture_output=True).stdout:
        assert time.monotonic() < deadline
        take_steps(job, 20)


def test_it_steps_up_when_cuda_starts(steps, tmp_path):
    job = steps("--on-demand", "--late")
    recording = tmp_path / "job.gsp"
    with Attachment(job.pid, "--output", recording) as attachment:
        assert "cpu-only" in attachment.announcement and not has_agent(job)
        take_steps(job, 100)
        step_until_traced(job, recording)
        result = attachment.finish()

    assert result["level"] == "full"
    assert sync_row(result).get("cpu_ns", 0) < 0.05 * sync_row(result)["blocked_ns"]


@pytest.mark.parametrize(("name", "at_first"), [("other", "cpu-only"), ("pt_autograd_0", "full")])
def test_cuda_is_noticed_without_the_drivers_usual_signs(steps, tmp_path, name, at_first):
    job = steps("--on-demand", SIMGPU_THREAD_NAME=name)
    recording = tmp_path / "job.gsp"
    with Attachment(job.pid, "--output", recording) as attachment:
        assert at_first in attachment.announcement
        step_until_traced(job, recording)

        assert attachment.finish()["level"] == "full"


@pytest.mark.parametrize("options", [[], ["--no-inject"], ["--no-ebpf"]], ids=str)
def test_a_wait_from_before_the_attach_is_not_cpu_time(steps, options):
    job = steps("--kernel-ns", 600_000 * MS)
    deadline = time.monotonic() + DEADLINE_S
    while not any(call.name == "cudaStreamSynchronize" for call in Truth(job.log).calls):
        assert time.monotonic() < deadline
    result = attach(job.pid, *options)

    assert result["duration_ns"] == 1000 * MS
    assert sync_row(result).get("cpu_ns", 0) < 10 * MS
    says_so = any("neither CPU time nor blocked" in note for note in result.get("notes", []))
    assert says_so == (options == ["--no-ebpf"])
    if options == ["--no-ebpf"]:
        assert sync_row(result)["host_ns"] > 10 * MS
    else:
        assert sync_row(result)["blocked_ns"] == pytest.approx(1000 * MS, rel=0.02)
        assert sync_row(result)["waits"] == 1
