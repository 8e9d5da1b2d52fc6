# SPDX-License-Identifier: Apache-2.0
"""gpusampd list. Other jobs may be running, so each test looks only at the rows of its own."""

import getpass
import json

from support import PYTHON, SIMGPU, gpusampd

PROGRAM = """
import os
from minicuda import runtime
input("loaded\\n")
runtime.cudaFree(None)
worker = os.fork()
if worker:
    print("started", worker)
input()
"""


def listed():
    return {job["pid"]: job for job in json.loads(gpusampd("list", "--json").stdout)["processes"]}


def test_a_job_is_listed_once_it_has_started_cuda(start, tmp_path):
    script = tmp_path / "tr\x1bain.py"
    script.write_text(PROGRAM)
    job = start([SIMGPU, PYTHON, "-u", script, "--key=secret"], env={"RANK": 3, "SLURM_JOB_ID": 9})
    job.wait_for("loaded")
    assert job.pid not in listed()

    job.say()
    worker = int(job.wait_for("started").split()[1])
    jobs = listed()
    assert worker not in jobs
    jobs[job.pid].pop("container", None)
    user = getpass.getuser()
    assert jobs[job.pid] == dict(pid=job.pid, user=user, rank=3, program=script.name, job="9")

    rows = [line.split() for line in gpusampd("list").stdout.splitlines()]
    assert rows[0] == ["PID", "USER", "RANK", "PROGRAM"]
    assert [str(job.pid), user, "3", "tr?ain.py"] in rows


def test_misuse_is_explained():
    assert "takes no argument" in gpusampd("list", "4242", status=2).stderr
    assert "no option --all" in gpusampd("list", "--all", status=2).stderr
