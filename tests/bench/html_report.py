# SPDX-License-Identifier: Apache-2.0
"""The size of a long recording's HTML report, and how long Chromium takes to open it.

Run it with `make bench-html`. The recording is made up by export_recording.c, unless one is given.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from browser import Browser
from support import GPUSAMPD, ROOT


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?", type=Path)
    parser.add_argument("--seconds", default="600")
    parser.add_argument("--kernels", default="200", help="in each step of about 44 ms")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        recording, page = options.recording or Path(folder, "long.gsp"), Path(folder, "long.html")
        if not options.recording:
            with recording.open("wb") as out:
                tool = ROOT / "build/tests/export-recording"
                command = [tool, options.seconds, options.kernels, "full"]
                subprocess.run(command, stdout=out, check=True)

        export = subprocess.Popen([GPUSAMPD, "export", recording, "--output", page])
        _, status, usage = os.wait4(export.pid, 0)
        assert status == 0
        print(f"recording: {recording.stat().st_size / 1e6:.1f} MB")
        print(f"export: {usage.ru_utime + usage.ru_stime:.1f} s of CPU")
        print(f"export: {usage.ru_maxrss / 1024:.0f} MiB at most")
        print(f"page: {page.stat().st_size / 1e6:.2f} MB")

        times_ms = []
        with Browser() as browser:
            for _ in range(5):
                browser.open(page)
                times_ms.append(browser.driver.execute_script("return performance.now()"))
                assert browser.all("#typical canvas") and not browser.complaints()
        median_ms = statistics.median(times_ms)
        print(f"from navigation to painted: median {median_ms:.0f} ms, most {max(times_ms):.0f} ms")


if __name__ == "__main__":
    main()
