# SPDX-License-Identifier: Apache-2.0
"""A PyTorch loop that waits for the GPU in every way, for about as long in each."""

import itertools
import time

import torch

WAIT_NS = 30_000_000
CHAIN = 150


class Stall(torch.autograd.Function):
    """Its backward pass puts a long kernel in front of the many small ones that follow."""

    @staticmethod
    def forward(_, tensor):
        return tensor.clone()

    @staticmethod
    def backward(_, gradient):
        torch.cuda._sleep(2 * WAIT_NS)
        return gradient


def main():
    value = torch.zeros((), device="cuda")
    block = torch.zeros(1000, device="cuda")
    weights = torch.ones(64, device="cuda", requires_grad=True)
    host = torch.zeros(32)
    event = torch.cuda.Event()
    loader = torch.utils.data.DataLoader(range(1000), num_workers=1)

    for step, _ in enumerate(itertools.chain.from_iterable(itertools.repeat(loader))):
        torch.cuda._sleep(WAIT_NS)
        value.item()
        torch.cuda._sleep(WAIT_NS)
        block.cpu()
        torch.cuda._sleep(WAIT_NS)
        if value:
            pass
        torch.cuda._sleep(WAIT_NS)
        host.to("cuda")
        torch.cuda._sleep(WAIT_NS)
        event.record()
        event.synchronize()

        scratch = torch.empty(64 << 20, device="cuda")
        del scratch
        torch.cuda._sleep(WAIT_NS)
        torch.cuda.empty_cache()

        loss = weights
        for _ in range(CHAIN):
            loss = loss * 1.5
        loss = Stall.apply(loss).sum()
        loss.backward()
        torch.cuda.synchronize()

        time.sleep(0.01)
        if step == 1:
            print("ready", flush=True)


main()
