# SPDX-License-Identifier: Apache-2.0
"""attach on real PyTorch, checked against the simulated device's own log."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from live import MS, attach, by_line, check_waits, timed
from support import PROGRAMS, ROOT, Job, gpusampd, line_number, need_root, report, row
from truth import Truth

MOVING_WAIT = ROOT / "examples/moving_wait"
EVERY_WAIT = PROGRAMS / "every_wait.py"


def test_moving_wait_has_the_scheduler_line_first_each_time(start, tmp_path):
    need_root()
    log, recording = tmp_path / "truth", tmp_path / "job.gsp"
    job = start(timed(MOVING_WAIT / "train.py"), env={"SIMGPU_LOG": log})
    job.wait_for("step 3")

    for _ in range(2):
        result = attach(job.pid, "--output", recording, duration="2s")
        first = result["lines"][0]
        assert (result["level"], result["level_reason"]) == ("full", "")
        assert result["duration_ns"] == result["covered_ns"] == 2000 * MS
        assert first == row(result, MOVING_WAIT / "loop.py", "scheduler.step(smooth_loss)")
        assert first["source"].strip() == "scheduler.step(smooth_loss)"
        assert "ReduceLROnPlateau.step" in first["via"]
        check_waits(result, log)
        assert report(recording) == result

    text = gpusampd("attach", job.pid, "--duration", "500ms").stdout
    assert "scheduler.step(smooth_loss)" in text
    assert job.process.poll() is None


@pytest.fixture(scope="module")
def every_wait(tmp_path_factory):
    need_root()
    log = tmp_path_factory.mktemp("every_wait") / "truth"
    with Job(timed(EVERY_WAIT), env={"SIMGPU_LOG": log, "SIMGPU_QUEUE_DEPTH": 64}) as job:
        job.wait_for("ready")
        result = attach(job.pid, duration="3s")
        children = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        worker_maps = [Path(f"/proc/{pid}/maps").read_text() for pid in children]
    truth = Truth(log)
    return SimpleNamespace(
        result=result,
        log=log,
        truth=truth,
        window=truth.window_of(result),
        pid=job.pid,
        worker_maps=worker_maps,
    )


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("value.item()", "sync"),
        ("block.cpu()", "copy"),
        ("if value:", "sync"),
        ('host.to("cuda")', "sync"),
        ("event.synchronize()", "sync"),
        ("torch.cuda.empty_cache()", "memory"),
        ("loss.backward()", "queue_full"),
    ],
)
def test_each_kind_of_wait_matches_the_log(every_wait, text, kind):
    line = (str(EVERY_WAIT), line_number(EVERY_WAIT, text))
    found = by_line(every_wait.result)[line]
    true_ns = every_wait.truth.blocked_ns(every_wait.window)[line]

    assert true_ns > 30 * MS
    assert found["blocked_ns"] == pytest.approx(true_ns, rel=0.02)
    assert found["waits"] == every_wait.truth.wait_counts(every_wait.window)[line]
    assert max(found["blocked_by_kind"], key=found["blocked_by_kind"].get) == kind


def test_no_other_line_is_given_a_large_wait(every_wait):
    check_waits(every_wait.result, every_wait.log)


def test_launches_and_device_time_match_the_log(every_wait):
    rows = by_line(every_wait.result)
    launches = every_wait.truth.launches(every_wait.window)
    device_ns = every_wait.truth.device_ns(every_wait.window)

    assert {line: r["launches"] for line, r in rows.items() if r.get("launches")} == launches
    for line, true_ns in device_ns.items():
        assert rows[line]["device_ns"] == pytest.approx(true_ns, rel=0.02), line


def test_the_device_is_busy_or_idle_throughout(every_wait):
    (device,) = every_wait.result["devices"]
    true_ns = every_wait.truth.busy_ns(every_wait.window)

    assert device["busy_ns"] == pytest.approx(true_ns, rel=0.02)
    assert device["busy_ns"] + device["idle_ns"] == every_wait.result["duration_ns"]


def test_the_states_of_a_thread_add_up_to_the_window(every_wait):
    (process,) = every_wait.result["processes"]
    (main,) = [thread for thread in process["threads"] if thread["tid"] == every_wait.pid]
    parts = [main[name] for name in ("blocked_ns", "cuda_call_ns", "cpu_ns", "off_cpu_ns")]

    assert min(parts) > 0
    assert sum(parts) == pytest.approx(every_wait.result["duration_ns"], rel=0.01)
    assert row(every_wait.result, EVERY_WAIT, "time.sleep")["off_cpu_ns"] > 10 * MS


def test_a_loader_worker_is_left_alone(every_wait):
    assert [process["pid"] for process in every_wait.result["processes"]] == [every_wait.pid]
    assert every_wait.worker_maps
    assert not any("memfd:gpusampd" in maps for maps in every_wait.worker_maps)
