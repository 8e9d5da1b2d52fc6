# SPDX-License-Identifier: Apache-2.0
"""Records each program with and without its wait, and prints the error of the predicted step.

Usage: what_if_error.py FOLDER. The recordings stay in FOLDER.
"""

import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from support import PROGRAMS, PYTHON, SIMGPU, Job, gpusampd  # noqa: E402
from what_if import NAMES, TOLERANCE, step_times  # noqa: E402


def record(program, output, *arguments):
    with Job([SIMGPU, PYTHON.parent.resolve() / "python", program, *arguments]) as job:
        job.wait_for("warm")
        gpusampd("attach", job.pid, "--delay", "500ms", "--duration", "1500ms", "--output", output)


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    worst = 0
    print("On the simulated device. Mean step in ms:")
    print(f"{'program':26}recorded predicted  measured   gain   error")
    with tempfile.TemporaryDirectory() as scratch:
        # Recordings hold the program's path, and these ones may become fixtures.
        program = shutil.copy(PROGRAMS / "removable_waits.py", scratch)
        for name in NAMES:
            record(program, folder / f"{name}.gsp", name)
            record(program, folder / f"{name}-removed.gsp", name, "--remove")
            recorded, predicted, measured = (ns / 1e6 for ns in step_times(folder, name))
            error = predicted / measured - 1
            worst = max(worst, abs(error))
            print(
                f"{name:26}{recorded:8.2f}{predicted:10.2f}{measured:10.2f}"
                f"{1 - measured / recorded:7.1%}{error:+8.1%}",
                flush=True,
            )
    return worst > TOLERANCE


if __name__ == "__main__":
    sys.exit(main())
