# SPDX-License-Identifier: Apache-2.0
"""--max-overhead, on a simulated CUPTI that has a cost for each callback and each record."""

import os
import signal
import statistics
from itertools import pairwise

import pytest
from live import MS, STEPS, SYNC_LINE, Attachment, attach, report_in, simulated, sync_row, timed
from support import PROGRAMS, gpusampd, line_number, need_root, report, row
from truth import Truth

LAUNCHES = PROGRAMS / "launches.py"
# With four callbacks and a record, 25 us for each launch.
COSTS = {"SIMGPU_CALLBACK_COST_NS": 4_000, "SIMGPU_RECORD_COST_NS": 9_000}


@pytest.fixture
def launches(start, tmp_path):
    need_root()

    def start_launches(*arguments, program=LAUNCHES):
        job = start(timed(program, *arguments), env={"SIMGPU_LOG": tmp_path / "truth", **COSTS})
        job.log = tmp_path / "truth"
        job.wait_for("ready")
        return job

    return start_launches


def true_overhead(job, result):
    """How much longer the window's launches took than untraced ones, as a slowdown."""
    truth = Truth(job.log)
    window = truth.window_of(result)
    starts = [call.start_ns for call in truth.calls if "Launch" in call.name]
    steps = [starts[at : at + 50] for at in range(0, len(starts) - 50, 50)]
    # Medians leave out what the machine took.
    launch_ns = [
        statistics.median(b - a for a, b in pairwise(step))
        for step in steps
        if window.start_ns <= step[0] <= window.end_ns
    ]
    usual_ns = statistics.median(launch_ns)
    cost_ns = sum(50 * (ns - usual_ns) for ns in launch_ns if ns > usual_ns + 5_000)
    return cost_ns / (result["duration_ns"] - cost_ns)


@pytest.mark.parametrize("arguments", [[], ["--no-wait"]], ids=str)
def test_a_costly_cupti_is_measured_and_held_to_the_budget(launches, arguments, tmp_path):
    job = launches(*arguments)
    recording = tmp_path / "governed.gsp"
    result = attach(job.pid, "--max-overhead", "8%", "--output", recording, duration="12s")
    job.stop()
    overhead, truth = result["overhead"], true_overhead(job, result)

    assert result["level"] == "full" and result["lost_records"] == 0
    assert result["duration_ns"] == 12_000 * MS
    assert 0.05 < result["covered_ns"] / result["duration_ns"] < 0.3
    assert overhead["method"] == "paced"
    # The last window may not have been paid for yet.
    assert 0.03 < truth < 0.11
    assert overhead["share"] == pytest.approx(truth, rel=0.3)
    assert overhead["covered_share"] > 0.35
    assert report(recording)["overhead"] == overhead

    text = " ".join(gpusampd("report", recording).stdout.split())
    assert "of the window was recorded" in text and "in the recorded part, besides" in text


def test_windows_hold_whole_steps_so_shares_are_the_jobs_own(launches):
    job = launches("--kernel-ns", 1 * MS, "--host-ns", 30 * MS)
    result = attach(job.pid, "--max-overhead", "0.5", duration="8s")
    job.stop()
    truth = Truth(job.log)
    blocked = truth.blocked_ns(truth.window_of(result))[
        LAUNCHES.as_posix(), line_number(LAUNCHES, SYNC_LINE)
    ]

    assert result["covered_ns"] < 0.8 * result["duration_ns"]
    assert row(result, LAUNCHES, SYNC_LINE)["blocked_ns"] / result["covered_ns"] == pytest.approx(
        blocked / result["duration_ns"], abs=0.03
    )
    assert result["steps"]["median_ns"] == pytest.approx(80 * MS, rel=0.03)
    assert result["steps"]["launches_per_step"] == 50
    assert result["devices"][0]["unexplained_ns"] < 0.02 * result["covered_ns"]


def test_a_job_that_hides_the_cost_is_recorded_most_of_the_time(launches):
    job = launches("--kernel-ns", 300_000, "--host-ns", 0)
    result = attach(job.pid, "--max-overhead", "5%", duration="6s")

    # Its 3,300 launches a second cost 8% of the host's time, which it would have spent waiting.
    assert result["covered_ns"] > 0.7 * result["duration_ns"]
    assert result["overhead"]["method"] == "paced" and result["overhead"]["share"] < 0.01


def test_without_a_budget_all_is_recorded_and_cuptis_cost_is_not_claimed(launches, tmp_path):
    result = attach(launches().pid, "--output", tmp_path / "all.gsp")

    assert result["covered_ns"] == result["duration_ns"]
    assert result["overhead"]["method"] == "counted" and result["overhead"]["share"] > 0
    assert "besides CUPTI's own cost" in gpusampd("report", tmp_path / "all.gsp").stdout


def test_uprobes_keep_to_a_budget_too(launches):
    job = launches("--kernel-ns", 300_000, program=STEPS)
    result = attach(job.pid, "--no-inject", "--max-overhead", "1", duration="6s")

    assert result["level"] == "no-inject" and sync_row(result)["waits"] > 100
    assert result["covered_ns"] < 0.5 * result["duration_ns"]
    assert 0.003 < result["overhead"]["share"] < 0.015


def test_a_job_can_be_stopped_between_windows_and_is_left_free(launches):
    job = launches()
    with Attachment(job.pid, "--max-overhead", "1") as attachment:
        os.kill(job.pid, signal.SIGSTOP)
        assert attach(job.pid, "--no-inject", "--no-ebpf")["level"] == "cpu-only"
        os.kill(job.pid, signal.SIGCONT)
        assert attach(job.pid, "--no-inject", "--no-ebpf")["level"] == "cpu-only"
        assert attachment.finish()["level"] == "full"

    again = attach(job.pid, duration="300ms")
    assert again["level"] == "full" and again["covered_ns"] == again["duration_ns"]


def test_run_takes_a_budget():
    command = simulated(STEPS, "--kernel-ns", 10_000, "--steps", 60_000)
    done = gpusampd(
        "run",
        "--json",
        "--max-overhead",
        "2",
        "--",
        *command,
        env={**os.environ, **{k: str(v) for k, v in COSTS.items()}},
    )
    result = report_in(done.stderr)

    assert 0 < sync_row(result)["waits"] < 30_000
    # The job ends in a pause, which belongs to the window all the same.
    assert result["duration_ns"] > 60_000 * 20_000 > 2 * result["covered_ns"]


@pytest.mark.parametrize("value", ["0", "101", "-1", "1e1", "nan", "1%%", "", "two"])
def test_a_bad_budget_is_explained(value):
    errors = gpusampd("attach", "--max-overhead", value, os.getpid(), status=2).stderr

    assert f"takes a percentage from 0.1% to 100%, or off, not '{value}'" in errors
