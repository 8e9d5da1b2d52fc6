# SPDX-License-Identifier: Apache-2.0
"""Loops with one wait that `--remove` takes out, from no gain to a large one."""

import itertools
import sys
import time

import torch
from torch import nn

MS = 1_000_000
WAITS = "--remove" not in sys.argv


def think(seconds):
    """Python that keeps the CPU busy."""
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def steps():
    for step in itertools.count():
        if step == 5:
            print("warm", flush=True)
        yield step


def trainer(width, rows):
    """A function that trains a network for one step, and gives its loss."""
    with torch.device("cuda"):
        model = nn.Sequential(*(nn.Linear(width, width) for _ in range(4)))
        batch = torch.randn(rows, width)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def train():
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return train


def second_read_follows():
    train = trainer(4096, 1024)
    for _ in steps():
        loss = train()
        if WAITS:
            loss.item()  # second_read_follows
        bool(loss < 1)


def device_has_other_work():
    done = torch.cuda.Event()
    for _ in steps():
        torch.cuda._sleep(10 * MS)
        done.record()
        torch.cuda._sleep(10 * MS)
        if WAITS:
            done.synchronize()  # device_has_other_work
        think(0.005)
        torch.cuda.synchronize()


def logged_loss():
    train = trainer(4096, 1024)
    total = torch.zeros((), device="cuda")
    for _ in steps():
        total += train()
        if WAITS:
            total.item()  # logged_loss
        think(0.004)
        torch.cuda._sleep(MS)
        torch.cuda.synchronize()


def upload_in_mid_step():
    numbers = torch.arange(32).pin_memory()
    for _ in steps():
        torch.cuda._sleep(20 * MS)
        numbers.to("cuda", non_blocking=not WAITS)  # upload_in_mid_step
        think(0.015)
        torch.cuda._sleep(5 * MS)
        torch.cuda.synchronize()


def host_becomes_the_limit():
    for _ in steps():
        torch.cuda._sleep(8 * MS)
        if WAITS:
            torch.cuda.synchronize()  # host_becomes_the_limit
        think(0.020)
        torch.cuda._sleep(1000)


def queue_becomes_the_limit():
    value = torch.zeros(1, device="cuda")
    for _ in steps():
        for _ in range(200):
            torch.cuda._sleep(MS // 10)
        if WAITS:
            value.item()  # queue_becomes_the_limit
        think(0.008)
        value += 1


def two_streams():
    side = torch.cuda.Stream()
    for _ in steps():
        with torch.cuda.stream(side):
            torch.cuda._sleep(12 * MS)
        if WAITS:
            side.synchronize()  # two_streams
        torch.cuda._sleep(15 * MS)
        torch.cuda.synchronize()


torch.set_num_threads(1)
globals()[sys.argv[1]]()
