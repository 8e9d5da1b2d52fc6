# SPDX-License-Identifier: Apache-2.0
"""Trains a small autoencoder on a table of 272 columns, five rows at a time.

It is slower on the GPU than on the CPU.
"""

import argparse
import contextlib
import itertools
from collections.abc import Iterator

import torch
from torch import Tensor, nn

ROWS, COLUMNS = 20_000, 272


def build_model() -> nn.Module:
    widths = [COLUMNS, 128, 64, 16, 64, 128]
    layers: list[nn.Module] = []
    for inputs, outputs in zip(widths, widths[1:]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(widths[-1], COLUMNS))


def shuffled_batches(table: Tensor, batch_size: int) -> Iterator[Tensor]:
    while True:
        yield from table[torch.randperm(len(table))].split(batch_size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="default: until interrupted")
    parser.add_argument("--fix", action="store_true", help="use batches of 500 rows")
    args = parser.parse_args()

    device = torch.device("cuda")
    table = torch.randn(ROWS, 16) @ torch.randn(16, COLUMNS) / 4
    model = build_model().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    batches = shuffled_batches(table, batch_size=500 if args.fix else 5)

    rows_seen, total_loss = 0, 0.0
    for step, batch in enumerate(itertools.islice(batches, args.steps), start=1):
        batch = batch.to(device)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(batch), batch)
        loss.backward()
        optimizer.step()
        total_loss += loss.item()

        rows_seen += len(batch)
        if step == 20 or step % 1000 == 0:
            print(f"step {step}: {rows_seen} rows, mean loss {total_loss / step:.4f}", flush=True)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
