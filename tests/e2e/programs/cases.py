# SPDX-License-Identifier: Apache-2.0
"""Loops from public bug reports. Each line of the standard input names the next one to run."""

import gc
import select
import sys
import time

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset

MS = 1_000_000


def steps(warm_up=3):
    """Counts until the next case is asked for, and says when the loop is warm."""
    step = 0
    while not select.select([sys.stdin], [], [], 0)[0]:
        if step == warm_up:
            print("warm", flush=True)
        yield step
        step += 1


def think(seconds):
    """Python that keeps the CPU busy."""
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def mlp(width, depth):
    layers = [layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.ReLU())]
    return nn.Sequential(*layers).cuda()


def late_download():
    a = torch.randn(4096, 4096, device="cuda")
    for _ in steps():
        product = a @ a @ a @ a
        column_sums = product.sum(dim=0)
        column_sums.cpu()


def boolean_mask():
    x = torch.randn(100_000, device="cuda")
    for _ in steps():
        torch.cuda._sleep(20 * MS)  # ahead of the mask
        x[x > 0]
        think(0.010)


def where_instead_of_mask():
    x = torch.randn(100_000, device="cuda")
    for _ in steps():
        torch.cuda._sleep(20 * MS)
        torch.where(x > 0, x, 0)
        think(0.010)
        torch.cuda.synchronize()  # once a step


def small_upload():
    timesteps = list(range(32))
    for _ in steps():
        torch.cuda._sleep(20 * MS)
        torch.tensor(timesteps).to("cuda")
        think(0.015)  # after the upload
        torch.cuda._sleep(5 * MS)


def emptied_cache():
    for _ in steps():
        blocks = [torch.zeros(8 << 20, device="cuda") for _ in range(8)]
        torch.cuda._sleep(10 * MS)
        del blocks
        torch.cuda.empty_cache()


def many_gradients():
    parameters = [nn.Parameter(torch.zeros(16, device="cuda")) for _ in range(2000)]
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    for _ in steps():
        torch.cuda._sleep(2 * MS)
        nn.utils.clip_grad_norm_(parameters, 1.0)


class Rows(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.zeros(64)


def open_slowly(_):
    time.sleep(2)


def slow_workers():
    loader = DataLoader(Rows(), num_workers=1, worker_init_fn=open_slowly)
    for _ in steps(warm_up=0):
        for row in loader:
            row.cuda()
            torch.cuda._sleep(10 * MS)
        torch.cuda.synchronize()


def evaluate(model, batch):
    with torch.no_grad():
        for _ in range(4):
            scores = model(batch)
            scores.mean().item()


def longer_validation():
    model = mlp(2048, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    short = torch.randn(8, 256, 2048, device="cuda")
    padded = torch.randn(8, 3840, 2048, device="cuda")
    for step in steps():
        optimizer.zero_grad()
        loss = model(short).mean()
        loss.backward()
        optimizer.step()
        loss.item()
        if step % 6 == 5:
            evaluate(model, padded)


def well_tuned():
    model = mlp(2048, 6)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    pinned = torch.zeros(2048, 64).pin_memory()
    for _ in steps(warm_up=40):
        batch = pinned.to("cuda", non_blocking=True).repeat(1, 32)
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


def several_streams():
    producer, unrelated = torch.cuda.Stream(), torch.cuda.Stream()
    value = torch.zeros(1, device="cuda")
    for _ in steps():
        with torch.cuda.stream(unrelated):
            torch.cuda._sleep(28 * MS)  # unrelated
        with torch.cuda.stream(producer):
            torch.cuda._sleep(20 * MS)  # producer
        torch.cuda.current_stream().wait_stream(producer)
        torch.cuda._sleep(10 * MS)  # consumer
        value.item()


def replayed_graph():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(20):
            torch.cuda._sleep(MS)
    done = torch.cuda.Event()
    for _ in steps():
        graph.replay()
        done.record()
        torch.cuda._sleep(5 * MS)  # after the event
        done.synchronize()


def two_devices():
    values = [torch.zeros(1, device=index) for index in range(2)]
    for _ in steps():
        with torch.cuda.device(1):
            torch.cuda._sleep(15 * MS)  # second device
        torch.cuda._sleep(20 * MS)  # first device
        values[0].item()


def recomputed(x, weight):
    return (x @ weight).relu() @ weight


def checkpointed():
    weight = torch.randn(4096, 4096, device="cuda", requires_grad=True)
    x = torch.randn(2048, 4096, device="cuda")
    for _ in steps():
        total = checkpoint(recomputed, x, weight, use_reentrant=False).sum()
        total.backward()
        total.item()


def collected():
    cycles = [[[]] for _ in range(300_000)]
    for _ in steps():
        torch.cuda._sleep(MS)
        gc.collect()
    return cycles


def scaled(x, factor):
    return (x @ x).sin() * len(factor)


def compiled():
    function = torch.compile(scaled, backend="aot_eager")
    x = torch.randn(4096, 4096, device="cuda")
    for _ in steps():
        result = function(x, "a")
        result.sum().item()


def recompiled():
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10**6
    function = torch.compile(scaled, backend="eager")
    x = torch.randn(4096, 4096, device="cuda")
    for step in steps():
        again = function(x, "b" * step)
        again.sum().item()


if __name__ == "__main__":
    torch.set_num_threads(1)
    while name := sys.stdin.readline().strip():
        globals()[name]()
        torch.cuda.synchronize()  # between cases
