# SPDX-License-Identifier: Apache-2.0
"""The script behind `make demo`."""

import os

import pytest
from support import DEADLINE_S, ROOT, line_number


def test_the_demo_reports_the_schedulers_line_and_leaves_no_job_behind(start):
    demo = start([ROOT / "setup/demo.sh"])

    output, _ = demo.process.communicate(timeout=DEADLINE_S)

    assert demo.process.returncode == 0
    line = line_number(ROOT / "examples/moving_wait/loop.py", "scheduler.step(")
    assert f"loop.py:{line}" in output.decode()
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.pid, 0)
