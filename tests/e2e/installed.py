# SPDX-License-Identifier: Apache-2.0
"""Tries a gpusampd that has left the checkout."""

import json
import shutil
import subprocess

from serving import JOB, SYSTEM_PYTHON
from support import DEADLINE_S, SIMGPU, Job, row


def check_main_job(program, folder):
    """It attaches to a running job, names the wait and its cause, and reads its recording back."""

    def run(*arguments):
        done = subprocess.run(
            [program, *arguments], cwd=folder, env={}, capture_output=True, timeout=DEADLINE_S
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    script = shutil.copy(JOB, folder / "train.py")
    with Job([SIMGPU, SYSTEM_PYTHON, script], cwd=folder) as job:
        job.wait_for("ready")
        result = json.loads(
            run("attach", str(job.pid), "--duration", "2s", "--json", "--output", "job.gsp")
        )
        job.say("pass")
        job.wait_for("done")

    assert result["level"] == "full", result["level_reason"]
    assert row(result, script, "cudaStreamSynchronize")["waits"] > 0
    assert row(result, script, "simgpuLaunch")["caused_blocked_ns"] > 0
    assert "runtime.cudaStreamSynchronize(None)" in run("report", "job.gsp")
