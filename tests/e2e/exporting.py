# SPDX-License-Identifier: Apache-2.0
"""The recordings that the tests of the exports share."""

import shutil
import subprocess

from support import DEADLINE_S, GPUSAMPD, PROGRAMS, PYTHON, ROOT, SIMGPU, gpusampd

PROGRAM = PROGRAMS / "awkward_text.py"
FUNCTION = '=cmd|"a";b\nc </script><b>'


def record_awkward_job(folder):
    """Records the program from a path that holds `</script>`, a quote and a semicolon."""
    copy = folder / "<" / 'script>";' / PROGRAM.name
    copy.parent.mkdir(parents=True)
    shutil.copy(PROGRAM, copy)
    recording = folder / "awkward.gsp"
    command = [SIMGPU, GPUSAMPD, "run", "--output", recording, "--", PYTHON, copy]
    subprocess.run(command, check=True, timeout=DEADLINE_S)
    return recording


def make_up(folder, level="full", seconds=8, kernels=20):
    """A recording with known figures; tests/bench/export_recording.c describes it."""
    recording = folder / f"{level}-{seconds}-{kernels}.gsp"
    with recording.open("wb") as out:
        command = [ROOT / "build/tests/export-recording", str(seconds), str(kernels), level]
        subprocess.run(command, stdout=out, check=True, timeout=DEADLINE_S)
    return recording


def export(recording, form, *options):
    """The export, as bytes."""
    arguments = ["--format", form, "--output", "-", *options]
    return gpusampd("export", recording, *arguments, text=False).stdout
