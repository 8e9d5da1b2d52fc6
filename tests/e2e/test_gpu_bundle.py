# SPDX-License-Identifier: Apache-2.0
"""The check for real hardware, run from its archive on the simulated device."""

import json
import os
import subprocess

import pytest
from support import PYTHON, ROOT, SIMGPU, report

ARCHIVE = ROOT / "build/gpu-bundle.tar.gz"


@pytest.fixture(scope="module")
def selftest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    subprocess.run(["tar", "-C", folder, "-xzf", ARCHIVE], check=True)

    def run(out, *options, **variables):
        done = subprocess.run(
            [SIMGPU, PYTHON, folder / "gpu-bundle/selftest.py", "--quick", *options],
            env={**os.environ, "OUT": str(out), **variables},
            capture_output=True,
            text=True,
        )
        steps = json.loads((out / "result.json").read_text())["steps"]
        return done, {step["name"]: step for step in steps}

    return run


def test_the_archive_is_small():
    assert ARCHIVE.stat().st_size < 30_000_000


@pytest.mark.timeout(600)
def test_every_step_passes_and_the_questions_get_the_devices_answers(selftest, tmp_path):
    done, steps = selftest(tmp_path, "--step-limit", "180", SIMGPU_FLUSH_STARVES="1")

    assert done.returncode == 0, done.stdout
    skipped = {name for name, step in steps.items() if step["outcome"] != "passed"}
    assert skipped <= (set() if os.geteuid() == 0 else {"no_inject"})
    assert "Simulated GPU" in (tmp_path / "result.txt").read_text()
    assert report(tmp_path / "recordings/known-waits.gsp")["blocked_ns"] > 0

    answers = steps["cupti"]["data"]
    outer, inner = answers["nested_calls"]["calls"]["launch"]
    assert (outer["callback_id"], inner["callback_id"], inner["depth"]) == (211, 307, 1)
    assert outer["records"] == ["kernel"]
    assert answers["launch_cost"]["kernel_records"] > 0
    flushes = answers["flush_starvation"]
    assert flushes["delivered_once_idle"] == flushes["launched"] > flushes["delivered_while_busy"]
    assert answers["finalize_with_graphs"]["kernels_seen_each_cycle"] == [8, 8]
    assert answers["hidden_waits"]["calls"]["cudaFree"]["outlasted_the_kernel"]


def test_a_step_that_runs_out_of_time_fails_and_the_next_one_still_runs(selftest, tmp_path):
    done, steps = selftest(tmp_path, "--step-limit", "0.01", "--only", "attach", "run")

    assert done.returncode == 1
    assert [step["problems"] for step in steps.values()] == 2 * [
        ["the step was stopped after 0.01 s"]
    ]
