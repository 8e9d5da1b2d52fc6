# SPDX-License-Identifier: Apache-2.0
"""The size of recordings, and of the service's history, which holds summaries alone.

The PyTorch jobs are launch-bound, and run on the simulated device. This needs root.
"""

import argparse
import io
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import zstandard
from figures import print_head, print_row
from google.protobuf import proto
from serving import Node, stream_pb2
from support import DEADLINE_S, PYTHON, ROOT, SIMGPU, gpusampd, report
from throughput import DRAIN_RINGS
from usage import measure, verdict

TARGET_BYTES = 12
TARGET_MB = 10
HOUR_NS = 3600 * 10**9
MEASURED_WRITES = 2

INFERENCE = """
import workloads
step = workloads.launch()
step()
print("step 1", flush=True)
while True:
    step()
"""
JOBS = {
    "Training: examples/small_batches": [ROOT / "examples/small_batches/train.py"],
    "Inference, stacks 40 deep": ["-c", INFERENCE],
}


class Frame(NamedTuple):
    size_bytes: int
    records: list[Any]

    def summaries(self) -> list[Any]:
        return [record.summary for record in self.records if record.HasField("summary")]


def frames_of(path: Path) -> Iterator[Frame]:
    """Leaves out a frame that is still being written."""
    rest = path.read_bytes()
    while rest:
        zstd = zstandard.ZstdDecompressor().decompressobj()
        stream = io.BytesIO(zstd.decompress(rest))
        if not zstd.eof:
            return
        records = []
        while (record := proto.parse_length_prefixed(stream_pb2.Record, stream)) is not None:
            records.append(record)
        yield Frame(len(rest) - len(zstd.unused_data), records)
        rest = zstd.unused_data


def mb_an_hour(size_bytes: int, summaries: list[Any]) -> float:
    return size_bytes / 1e6 * HOUR_NS / (summaries[-1].end_ns - summaries[0].start_ns)


def describe_recording(path: Path) -> tuple[list[str], float]:
    """Gives a row's cells, and the size of the summaries if each were a frame by itself."""
    result = report(path)
    assert result["level"] == "full", result["level_reason"]
    assert result["verdict"] == "launch-bound", result["verdict"]
    assert not result["lost_records"], result["losses"]

    frames = list(frames_of(path))
    batches = [record.events for frame in frames for record in frame.records]
    events = sum(len(columns.start_ns) for batch in batches for columns in batch.events)
    each_bytes = path.stat().st_size / events
    cells = [
        f"{events:,}",
        f"{events / result['duration_ns'] * 1e9:,.0f}",
        f"{each_bytes:.1f}",
        verdict(each_bytes <= TARGET_BYTES),
    ]
    summaries = [summary for frame in frames for summary in frame.summaries()]
    size_bytes = sum(len(zstandard.compress(each.SerializeToString())) for each in summaries)
    return cells, mb_an_hour(size_bytes, summaries)


def measure_history(node: Node) -> float:
    """Traces without a pause, which gives the most rows. Definitions count once an hour."""
    node.configure("[tracing]\nfull_every = 1s\nfull_for = 10m\nmax_overhead = off")
    node.serve()
    deadline_s = time.monotonic() + DEADLINE_S
    while time.monotonic() < deadline_s:
        time.sleep(0.5)
        frames = [frame for path in node.state.glob("history/*") for frame in frames_of(path)]
        traced = [frame for frame in frames if any(each.kernels for each in frame.summaries())]
        if len(traced) > MEASURED_WRITES:
            node.stop()
            steady_bytes = sum(frame.size_bytes for frame in traced[1:])
            first_bytes = sum(frame.size_bytes for frame in frames) - steady_bytes
            summaries = [summary for frame in traced[1:] for summary in frame.summaries()]
            return first_bytes / 1e6 + mb_an_hour(steady_bytes, summaries)
    raise TimeoutError("the service wrote no history of a full window")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", default="5s", help="of each recording")
    options = parser.parse_args()

    histories = {}
    print_head("Recording", "Events", "A second", "Bytes an event", f"Target: {TARGET_BYTES}")
    for name, arguments in JOBS.items():
        with ExitStack() as stack:
            node = Node(stack)
            path = node.folder / "run.gsp"
            env = {"TEST_NODE": node.mark}
            job = node.start([SIMGPU, PYTHON, *arguments], env=env, cwd=ROOT / "tests/bench")
            job.wait_for("step")
            gpusampd("attach", job.pid, "--duration", options.duration, "--output", path)
            cells, unmerged_mb = describe_recording(path)
            print_row(name, *cells)
            histories[name] = measure_history(node), unmerged_mb

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.gsp")
        measure(DRAIN_RINGS, 1, 10**6, path)
        print_row("Made up, as in bench-pipeline", *describe_recording(path)[0])

    titles = ["Summaries alone, MB an hour", "The service's history", f"Target: {TARGET_MB}"]
    print_head(*titles, "Unmerged, one a second")
    for name, (history_mb, unmerged_mb) in histories.items():
        print_row(name, f"{history_mb:.2f}", verdict(history_mb <= TARGET_MB), f"{unmerged_mb:.2f}")


if __name__ == "__main__":
    main()
