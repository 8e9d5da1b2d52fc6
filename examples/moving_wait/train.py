# SPDX-License-Identifier: Apache-2.0
"""Fits a wide regression network, the way a notebook would: set up here, loop in a module.

A line profiler gives nearly all the time to the scheduler's line in loop.py. Without the scheduler
it gives the same time to the `if` below it, and the job is no faster.
"""

import argparse
import contextlib
import itertools

import torch
from loop import fit  # type: ignore[import-not-found]
from torch import nn

FEATURES = 1024
WIDTH = 4096
BATCH_SIZE = 2816


def build_model() -> nn.Module:
    layers: list[nn.Module] = [nn.Linear(FEATURES, WIDTH), nn.ReLU()]
    for _ in range(3):
        layers += [nn.Linear(WIDTH, WIDTH), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(WIDTH, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="default: until interrupted")
    parser.add_argument("--no-scheduler", action="store_true", help="skip the scheduler's line")
    parser.add_argument("--fix", action="store_true", help="use tensor cores for the products")
    args = parser.parse_args()

    if args.fix:
        torch.set_float32_matmul_precision("high")

    with torch.device("cuda"):
        model = build_model()
        inputs = torch.randn(8, BATCH_SIZE, FEATURES)
    targets = inputs.sin().mean(dim=-1, keepdim=True)

    batches = itertools.islice(itertools.cycle(zip(inputs, targets)), args.steps)
    best_step = fit(model, batches, use_scheduler=not args.no_scheduler)
    print(f"done: the best step was {best_step}")


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
