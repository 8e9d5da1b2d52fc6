# SPDX-License-Identifier: Apache-2.0
"""Writes recordings of summaries for ranks that never ran, with figures that the caller chooses."""

import ctypes

from serving import stream_pb2 as pb

MS, SECOND = 10**6, 10**9
START_NS = 1_700_000_000 * SECOND
FILE = "/project/train.py"
# Each line's frame and stack have its number as their id.
COMPUTE_LINE, COLLECTIVE_LINE, WAIT_LINE, STALL_LINE = 1, 2, 3, 4
LIBRARY_DEPTH = 12
NAMES = ["train.py", FILE, "train", "torch/nn/modules/module.py", "gemm", "ncclDevKernel_AllReduce"]
PROGRAM, PATH, FUNCTION, LIBRARY, GEMM, NCCL = range(1, len(NAMES) + 1)


def framed(**body):
    record = pb.Record(**body).SerializeToString()
    size, length = len(record), b""
    while size >= 0x80:
        length += bytes([size & 0x7F | 0x80])
        size >>= 7
    return length + bytes([size]) + record


def compressed(data):
    zstd = ctypes.CDLL("libzstd.so.1")
    zstd.ZSTD_compress.restype = ctypes.c_size_t
    out = ctypes.create_string_buffer(len(data) + len(data) // 128 + 512)
    size = zstd.ZSTD_compress(out, ctypes.c_size_t(len(out)), data, ctypes.c_size_t(len(data)), 1)
    return ctypes.string_at(out, size)


def code(extra_stacks=0):
    """The definitions that every rank has. Extra stacks go through a library."""
    known = pb.Definitions(strings=NAMES)
    for line in range(1, STALL_LINE + extra_stacks + 1):
        known.frames.add(file=PATH, function=FUNCTION, line=line)
        known.stack_parents.append(0)
        known.stack_frames.append(line)
        known.strings.append(f"kernel_{line}")
    for depth in range(LIBRARY_DEPTH):
        known.frames.add(file=LIBRARY, function=FUNCTION, line=depth + 1)
    for extra in range(extra_stacks):
        for depth in range(LIBRARY_DEPTH):
            known.stack_parents.append(len(known.stack_frames) if depth else STALL_LINE + 1 + extra)
            known.stack_frames.append(STALL_LINE + extra_stacks + 1 + depth)
    return known


def identity(known, rank, job="1", gpu=None):
    first = len(known.strings) + 1
    return pb.Definitions(
        strings=[f"node{rank // 8}", job, f"GPU-{rank if gpu is None else gpu}"],
        processes=[
            dict(pid=1000 + rank, rank=rank, hostname=first, job=first + 1, program=PROGRAM)
        ],
        threads=[dict(id=1, process=1, tid=1000 + rank)],
        devices=[dict(process=1, index=rank % 8, uuid=first + 2)],
    )


def summary(compute_ms, nccl_ms, stall_ms=0, steps=10):
    """Steps that compute, perhaps stall, and then wait for one collective. Times are for each."""
    compute, nccl, stall = (steps * ms * MS for ms in (compute_ms, nccl_ms, stall_ms))
    busy, whole = compute + nccl, compute + nccl + stall
    waits = dict(thread=1, stack=WAIT_LINE)
    return pb.Summary(
        start_ns=START_NS,
        end_ns=START_NS + whole,
        processes=[dict(process=1, level=pb.LEVEL_FULL, covered_ns=whole)],
        threads=[dict(thread=1, blocked_ns=busy, off_cpu_ns=stall)],
        devices=[
            dict(
                device=1,
                covered_ns=whole,
                busy_ns=busy,
                compute_ns=compute,
                communication_ns=nccl,
                exposed_communication_ns=nccl,
            )
        ],
        stacks=[
            dict(waits, waits=steps, sync_ns=busy),
            dict(thread=1, stack=STALL_LINE, io_ns=stall),
        ],
        kernels=[
            dict(thread=1, stack=COMPUTE_LINE, kernel=GEMM, launches=steps, device_ns=compute),
            dict(thread=1, stack=COLLECTIVE_LINE, kernel=NCCL, launches=steps, device_ns=nccl),
        ],
        blames=[
            dict(waits, launch_stack=COMPUTE_LINE, kernel=GEMM, blocked_ns=compute),
            dict(waits, launch_stack=COLLECTIVE_LINE, kernel=NCCL, blocked_ns=nccl),
        ],
        idles=[dict(device=1, thread=1, stack=STALL_LINE, cause=pb.IdleTime.IO, idle_ns=stall)],
        removals=[dict(process=1, line=WAIT_LINE, removed_ns=busy)],
    )


def write(path, known, who, summaries):
    """@summaries are framed already, so that ranks can share them."""
    header = dict(magic="gpusampd", format_version=1, summaries_only=True)
    records = [framed(header=header), framed(definitions=known), framed(definitions=who)]
    path.write_bytes(compressed(b"".join([*records, *summaries, framed(end={})])))
    return path
