# SPDX-License-Identifier: Apache-2.0
"""Takes PyTorch through what the simulated device must support, in one process.

Usage: pytorch_tour.py RESULTS. It writes each section's window, and its result or its error, as
JSON. test_simgpu_pytorch.py judges them beside the truth log. It needs two devices.
"""

import json
import sys
import time
import traceback
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SECTIONS = []


def section(function):
    SECTIONS.append(function)
    return function


def train(model, inputs, optimizer=torch.optim.Adam, dtype=None, **options):
    model.cuda()
    optimizer = optimizer(model.parameters(), lr=1e-3, **options)
    scaler = torch.amp.GradScaler(enabled=dtype == torch.float16)
    for _ in range(2):
        optimizer.zero_grad()
        with torch.autocast("cuda", dtype=dtype, enabled=dtype is not None):
            outputs = model(inputs.cuda())
            outputs = (outputs[0] if isinstance(outputs, tuple) else outputs).flatten(1)
            labels = torch.zeros(len(outputs), dtype=torch.long, device="cuda")
            loss = nn.functional.cross_entropy(outputs, labels)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        loss.item()


def encoder():
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    return nn.Sequential(nn.Embedding(1000, 64), nn.TransformerEncoder(layer, 2))


@section
def mlp():
    train(nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 4)), torch.randn(8, 32))


@section
def cnn():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout()]
    train(nn.Sequential(*layers), torch.randn(2, 3, 16, 16), torch.optim.SGD, momentum=0.9)


@section
def lstm():
    train(nn.LSTM(16, 32, num_layers=2, batch_first=True), torch.randn(4, 5, 16))


@section
def transformer_fp32():
    train(encoder(), torch.randint(1000, (4, 32)), torch.optim.AdamW, fused=True)


@section
def transformer_fp16():
    train(encoder(), torch.randint(1000, (4, 32)), dtype=torch.float16)


@section
def transformer_bf16():
    # Over 3,072 indices, the embedding's backward pass takes another path, which sorts them.
    train(encoder(), torch.randint(1000, (32, 128)), dtype=torch.bfloat16)


@section
def products():
    for size in (1024, 2048):
        square = torch.empty(size, size, device="cuda")
        square @ square
    nn.functional.linear(square, square, square[0])


@section
def elementwise():
    for size in (1 << 24, 1 << 26):
        torch.empty(size, device="cuda").add_(1)


@section
def reads():
    ones = torch.ones(1000, device="cuda")
    selected = ones[ones > 0]
    return {
        "selected": len(selected),
        "printed": str(ones),
        "scalar": torch.tensor(7).cuda().item(),
        "round_trip": torch.arange(5).cuda().tolist(),
    }


@section
def waits():
    value = torch.zeros(1, device="cuda")
    event = torch.cuda.Event()
    for _ in range(3):
        torch.cuda._sleep(1_000_000)
        value.item()  # item
        torch.cuda._sleep(1_000_000)
        value.cpu()  # download
        torch.cuda._sleep(1_000_000)
        event.record()
        event.synchronize()  # event


@section
def event_timing():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    torch.cuda._sleep(20_000_000)
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


@section
def empty_cache():
    torch.empty(1 << 28, device="cuda")
    before = torch.cuda.mem_get_info()[0]
    torch.cuda._sleep(10_000_000)
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0] - before


@section
def out_of_memory():
    try:
        torch.empty(1 << 40, device="cuda")
    except torch.OutOfMemoryError as error:
        return str(error)


@section
def loader():
    data = TensorDataset(torch.randn(16, 8))
    for (batch,) in DataLoader(data, batch_size=4, num_workers=1, pin_memory=True):
        batch.cuda(non_blocking=True)


@section
def two_devices():
    torch.ones(1 << 20, device="cuda:0").to("cuda:1").mul_(2)
    torch.cuda.synchronize(1)


@section
def graph():
    value = torch.zeros(8, device="cuda")
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        value.add_(1).mul_(2)
    for _ in range(3):
        captured.replay()


@section
def profiler():
    model = nn.Linear(8, 8).cuda()
    inputs = torch.ones(4, 8, device="cuda")
    with torch.profiler.profile() as profile:
        torch.cuda._sleep(3_000_000)
        model(inputs).sum().item()
    path = Path(sys.argv[1]).with_name("trace.json")
    profile.export_chrome_trace(str(path))
    return str(path)


@section
def maps():
    paths = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    return sorted(path for path in paths if "/libcu" in path)


results = {}
for run in SECTIONS:
    entry = results[run.__name__] = {"start_ns": time.monotonic_ns()}
    try:
        entry["result"] = run()
        torch.cuda.synchronize()
    except Exception:
        entry["error"] = traceback.format_exc()
    entry["end_ns"] = time.monotonic_ns()
Path(sys.argv[1]).write_text(json.dumps(results))
