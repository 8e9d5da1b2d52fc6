# SPDX-License-Identifier: Apache-2.0
"""Whatever happens to gpusampd, the job runs on. `make stress` is the long form of the first."""

import json
import os
import signal
import subprocess
import sys

import pytest
from poking import eventually, status
from support import DEADLINE_S, GPUSAMPD, ROOT, SIMGPU, gpusampd, need_root

STRESS = ROOT / "tests/stress"


@pytest.fixture
def job(start):
    need_root()
    churning = start([SIMGPU, sys.executable, STRESS / "churn.py", "cuda"])
    churning.wait_for("ready")
    return churning


def assert_whole(job):
    job.say()
    job.wait_for("whole")


def test_attaching_and_killing_at_random(start):
    need_root()
    stress = start([sys.executable, STRESS / "stress.py", "--cycles=12", "--kills=12", "--seed=1"])

    stress.wait_for("No job was harmed")


def test_a_stopped_job_stays_stopped_and_whole(job):
    os.kill(job.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, job.pid, os.WSTOPPED)

    done = gpusampd("attach", job.pid, "--duration=100ms", "--json")
    assert "stopped" in json.loads(done.stdout)["level_reason"]
    assert status(job.pid, "State")[0] == "T"
    os.kill(job.pid, signal.SIGCONT)
    assert_whole(job)


def test_a_frozen_daemon_does_not_block_the_job(start):
    """The job makes more calls than any ring has room for."""
    need_root()
    program = """
from minicuda import runtime
runtime.cudaFree(None)
input("ready\\n")
for _ in range(150_000):
    runtime.simgpuLaunch(b"k", 1000, None)
runtime.cudaDeviceSynchronize()
input("done\\n")
"""
    job = start([SIMGPU, sys.executable, "-uc", program])
    job.wait_for("ready")
    daemon = start([GPUSAMPD, "attach", job.pid, "--json"], stderr=subprocess.STDOUT)
    daemon.wait_for("Recording 1 process")
    os.kill(daemon.pid, signal.SIGSTOP)
    eventually(lambda: status(daemon.pid, "State")[0] == "T")

    job.say()
    job.wait_for("done")
    os.kill(daemon.pid, signal.SIGCONT)
    os.kill(daemon.pid, signal.SIGINT)
    output = daemon.process.communicate(timeout=DEADLINE_S)[0].decode()
    assert json.JSONDecoder().raw_decode(output[output.index("{") :])[0]["lost_records"] > 0


def test_a_full_disk_does_not_block_the_job(job, start, tmp_path):
    fill = 'mount -t tmpfs -o size=4k tmpfs "$0" && exec "$@"'
    attach = [GPUSAMPD, "attach", job.pid, "--output", tmp_path / "full.gsp"]
    daemon = start(
        ["unshare", "--mount", "sh", "-c", fill, tmp_path, *attach], stderr=subprocess.STDOUT
    )

    daemon.wait_for("Recording 1 process")
    eventually(lambda: os.stat(f"/proc/{daemon.pid}/root{tmp_path}/full.gsp").st_size == 4096)
    assert_whole(job)
    daemon.process.terminate()
    daemon.wait_for("No space left")
    assert daemon.process.wait(DEADLINE_S) == 1
    assert_whole(job)
