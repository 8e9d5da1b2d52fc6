# SPDX-License-Identifier: Apache-2.0
"""Short, repeatable runs of the fuzz targets. `make fuzz` runs them at length."""

import subprocess

import pytest
from support import ROOT

FUZZ = ROOT / "build/fuzz"
RUNS = {"trace": 3000, "recording": 3000, "ring": 5000, "lines": 100_000}


@pytest.mark.parametrize("target", RUNS)
def test_a_reader_survives_mutations_of_its_seeds(target, tmp_path):
    # Hints from comparisons hold addresses, which would make each run take another course.
    options = ["-seed=1", f"-runs={RUNS[target]}", "-use_cmp=0", "-use_memmem=0", "-reload=0"]

    done = subprocess.run(
        [FUZZ / target, *options, ".", FUZZ / "seeds" / target],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        errors="replace",
    )

    assert done.returncode == 0, done.stderr[-6000:]
    assert f"Done {RUNS[target]} runs" in done.stderr
