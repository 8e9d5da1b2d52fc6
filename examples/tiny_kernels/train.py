# SPDX-License-Identifier: Apache-2.0
"""Fits a lasso path to a small table, with a hand-written proximal Adam.

It is no faster on the GPU than on the CPU, which makes it look as if it never left the CPU.
"""

import argparse
import contextlib
import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

ROWS, COLUMNS = 442, 10
PENALTIES = [0.3, 0.1, 0.03, 0.01, 0.003]
STEPS_PER_PENALTY = 500
STEPS_PER_CHECK = 25
DIVERGED = 1e6


class ProximalAdam:
    """Adam on the squared error, then soft thresholding for the L1 penalty."""

    def __init__(self, weights: Tensor, penalty: float, rate: float = 0.01) -> None:
        self.weights = weights
        self.penalty = penalty
        self.rate = rate
        self.count = torch.tensor([0.0], device="cuda")
        self.mean = torch.zeros_like(weights)
        self.square = torch.zeros_like(weights)

    def step(self, gradient: Tensor) -> None:
        self.count += 1
        self.mean.copy_(0.9 * self.mean + 0.1 * gradient)
        self.square.copy_(0.999 * self.square + 0.001 * gradient * gradient)
        mean = self.mean / (1 - torch.exp(self.count * -0.10536))
        square = self.square / (1 - torch.exp(self.count * -0.0010005))
        rate = self.rate / (square.sqrt() + 1e-8)
        moved = self.weights - rate * mean
        self.weights.copy_(moved.sign() * (moved.abs() - rate * self.penalty).clamp(min=0))


def descend(optimizer: ProximalAdam, table: Tensor, target: Tensor) -> Tensor:
    residual = table @ optimizer.weights - target
    loss = 0.5 * (residual * residual).mean() + optimizer.penalty * optimizer.weights.abs().sum()
    optimizer.step(table.T @ residual / ROWS)
    return loss


def fit(optimizer: ProximalAdam, table: Tensor, target: Tensor) -> Iterator[None]:
    for _ in range(STEPS_PER_PENALTY):
        loss = descend(optimizer, table, target)
        if loss > DIVERGED:
            raise RuntimeError("the fit diverged")
        yield


def fit_with_graph(optimizer: ProximalAdam, table: Tensor, target: Tensor) -> Iterator[None]:
    """Launches a whole step as one CUDA graph, and looks at the loss only now and then."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = descend(optimizer, table, target)
    for step in range(1, STEPS_PER_PENALTY + 1):
        graph.replay()
        if step % STEPS_PER_CHECK == 0 and loss > DIVERGED:
            raise RuntimeError("the fit diverged")
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="default: until interrupted")
    parser.add_argument("--fix", action="store_true", help="replay each step as a CUDA graph")
    args = parser.parse_args()

    table = torch.randn(ROWS, COLUMNS, device="cuda")
    target = table @ torch.linspace(-1, 2, COLUMNS, device="cuda").relu()
    weights = torch.zeros(COLUMNS, device="cuda")
    solver = fit_with_graph if args.fix else fit

    step = 0
    for penalty in itertools.cycle(PENALTIES):
        for _ in solver(ProximalAdam(weights, penalty), table, target):
            step += 1
            if step == 20 or step % 2000 == 0:
                print(f"step {step}: penalty {penalty}", flush=True)
            if step == args.steps:
                print(f"done: {int(weights.count_nonzero())} of {COLUMNS} columns are used")
                return


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
