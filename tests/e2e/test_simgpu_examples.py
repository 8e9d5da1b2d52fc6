# SPDX-License-Identifier: Apache-2.0
"""The flagship example shows, by the truth log alone, what its description claims."""

import os
import subprocess

import pytest
from support import DEADLINE_S, PYTHON, ROOT, SIMGPU, line_number
from truth import Truth

TRAIN = ROOT / "examples/moving_wait/train.py"
LOOP = TRAIN.with_name("loop.py")
STEPS = 10


def line(text):
    return str(LOOP), line_number(LOOP, text)


@pytest.mark.parametrize(
    ("flags", "waiting"), [([], "scheduler.step("), (["--no-scheduler"], "if smooth_loss <")]
)
def test_the_wait_moves_and_the_work_stays(tmp_path, flags, waiting):
    env = {**os.environ, "SIMGPU_LOG": str(tmp_path / "truth"), "SIMGPU_SPIN": "0"}
    command = [SIMGPU, PYTHON, TRAIN, "--steps", str(STEPS), *flags]
    output = subprocess.check_output(command, env=env, timeout=DEADLINE_S, text=True)
    assert output.startswith("step")

    truth = Truth(tmp_path / "truth")
    assert truth.wait_counts()[line(waiting)] == STEPS
    assert max(truth.blame_ns().items(), key=lambda item: item[1].total())[0] == line(waiting)

    device_ns = truth.device_ns()
    assert [row for row, _ in device_ns.most_common(2)] == [line("backward()"), line("model(")]
    assert device_ns.total() / STEPS == pytest.approx(50e6, rel=0.1)
