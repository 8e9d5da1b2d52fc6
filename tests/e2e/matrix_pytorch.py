# SPDX-License-Identifier: Apache-2.0
"""attach on each CUDA major version's build of PyTorch. Only `make test-matrix` collects this."""

from pathlib import Path

import pytest
from live import attach, by_line, check_waits
from support import ROOT, SIMGPU, need_root, row
from truth import Truth

MOVING_WAIT = ROOT / "examples/moving_wait"


@pytest.mark.parametrize(("cuda", "venv"), [(12, "venv"), (13, "venv-cuda13")])
def test_moving_wait_matches_the_log(start, tmp_path, cuda, venv):
    need_root()
    log, python = tmp_path / "truth", ROOT / "build" / venv / "bin/python"
    command = ["nice", "-n", "-20", SIMGPU, python, MOVING_WAIT / "train.py"]
    job = start(command, env={"SIMGPU_LOG": log})
    job.wait_for("step 3")
    assert f"simgpu/cuda{cuda}/libcupti.so.{cuda}" in Path(f"/proc/{job.pid}/maps").read_text()

    for _ in range(2):
        result = attach(job.pid, duration="2s")
        truth = Truth(log)
        window = truth.window_of(result)
        rows = by_line(result)
        (device,) = result["devices"]

        assert result["level"] == "full"
        assert result["lines"][0] == row(result, MOVING_WAIT / "loop.py", "scheduler.step(smooth")
        check_waits(result, log)
        launches = {line: r["launches"] for line, r in rows.items() if r.get("launches")}
        assert launches == truth.launches(window)
        assert device["busy_ns"] == pytest.approx(truth.busy_ns(window), rel=0.02)
    assert job.process.poll() is None
