# SPDX-License-Identifier: Apache-2.0
"""Prints, every second, the line on which each job of a node waits longest for the GPU.

pip install protobuf
protoc --proto_path=proto --python_out=examples proto/stream.proto
python examples/stream_client.py /run/gpusampd/gpusampd.sock
GPUSAMPD_TOKEN=... python examples/stream_client.py http://node7:9747/stream
"""

import importlib
import os
import socket
import sys
import urllib.request
from collections.abc import Iterator
from typing import Any

schema = importlib.import_module("stream_pb2")


def connect(address: str) -> Any:
    if "://" in address:
        headers = {"Authorization": "Bearer " + os.environ["GPUSAMPD_TOKEN"]}
        return urllib.request.urlopen(urllib.request.Request(address, headers=headers))
    client = socket.socket(socket.AF_UNIX)
    client.connect(address)
    return client.makefile("rb")


def records(stream: Any) -> Iterator[Any]:
    """Each record follows its length, a varint."""
    size = shift = 0
    while byte := stream.read(1):
        size |= (byte[0] & 0x7F) << shift
        shift += 7
        if byte[0] < 0x80:
            yield schema.Record.FromString(stream.read(size))
            size = shift = 0


def show(known: Any, summary: Any) -> None:
    """Ids count from 1 within a channel, and 0 means none."""
    for loss in summary.losses:
        print(f"lost {loss.count} ({schema.LossType.Name(loss.type)})", file=sys.stderr)
    rows = [row for row in summary.lines if row.line and row.blocked_ns]
    if rows:
        row = max(rows, key=lambda row: row.blocked_ns)
        pid, frame = known.processes[row.process - 1].pid, known.frames[row.line - 1]
        # A job chooses its own file names, and repr() keeps them from steering the terminal.
        place = f"{known.strings[frame.file - 1]}:{frame.line}"
        print(f"{pid} waited {row.blocked_ns / 1e6:.0f} ms at {place!r}", flush=True)


def main(address: str) -> None:
    channels = {}  # the definitions of each job
    for record in records(connect(address)):
        if record.HasField("header"):
            channels[record.channel] = schema.Definitions()
        elif record.HasField("definitions"):
            channels[record.channel].MergeFrom(record.definitions)
        elif record.HasField("summary"):
            show(channels[record.channel], record.summary)
        elif record.HasField("end"):
            del channels[record.channel]


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
