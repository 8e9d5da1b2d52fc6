# SPDX-License-Identifier: Apache-2.0
"""Spends its time in known operators, on the CPU and in waits for the device."""

import sys

import torch

torch.set_num_threads(1)
table = torch.nn.Embedding(100_000, 64)
rows = torch.randint(0, 100_000, (4096,))
matrix = torch.randn(500, 500)
ones = torch.ones(8, device="cuda")
weight = torch.ones(8, device="cuda", requires_grad=True)


def wait_in_backward(gradient):
    torch.cuda._sleep(20_000_000)
    gradient[0].item()  # on the autograd thread


weight.register_hook(wait_in_backward)
print("ready", flush=True)
sys.stdin.readline()
while True:
    table.zero_grad()
    table(rows).sum().backward()  # dense gradient
    for _ in range(4):
        matrix @ matrix  # product
    for _ in range(100):
        matrix.add_(matrix, alpha=0)  # in place
    torch.cuda._sleep(20_000_000)
    ones.cpu()  # download
    torch.ones(8).cuda()  # upload
    ones.clone()  # on the device
    (weight * 2).sum().backward()
