# SPDX-License-Identifier: Apache-2.0
"""Has HolisticTraceAnalysis load one trace and break down its time, kernels and idle time.

It prints, as JSON, how long that took once the package had been imported.
"""

import json
import sys
import time
from pathlib import Path

from hta.trace_analysis import TraceAnalysis


def main() -> None:
    start_s = time.monotonic()
    path = Path(sys.argv[1]).resolve()
    analysis = TraceAnalysis(trace_files={0: str(path)}, trace_dir=str(path.parent))
    assert len(analysis.get_temporal_breakdown(visualize=False))
    assert len(analysis.get_gpu_kernel_breakdown(visualize=False)[1])
    assert len(analysis.get_idle_time_breakdown(visualize=False)[0])
    print(json.dumps({"work_s": time.monotonic() - start_s}))


if __name__ == "__main__":
    main()
