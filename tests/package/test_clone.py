# SPDX-License-Identifier: Apache-2.0
"""What is committed is enough to build gpusampd, and the installed program needs none of it."""

import os
import shutil
import subprocess

import pytest
from installed import check_main_job
from support import ROOT, need_root


@pytest.mark.timeout(1800)
def test_a_fresh_clone_builds_installs_and_profiles(tmp_path):
    need_root()
    clone, prefix = tmp_path / "clone", tmp_path / "prefix"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    subprocess.run(
        ["make", f"-j{os.cpu_count()}", "install", f"PREFIX={prefix}"],
        cwd=clone,
        env={"PATH": "/usr/bin:/bin"},
        check=True,
    )
    shutil.rmtree(clone)
    check_main_job(prefix / "bin/gpusampd", tmp_path)
