# SPDX-License-Identifier: Apache-2.0
"""A training loop that keeps a smoothed loss, for its scheduler and for its best step so far."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

LOG_EVERY = 20


def fit(
    model: nn.Module, batches: Iterable[tuple[Tensor, Tensor]], use_scheduler: bool = True
) -> int:
    """Trains on every batch, and returns the step at which the smoothed loss was lowest."""
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    scheduler = ReduceLROnPlateau(optimizer, factor=0.5, patience=200)
    smooth_loss = torch.ones((), device="cuda")
    best_loss = torch.full((), torch.inf, device="cuda")
    best_step = 0

    for step, (inputs, targets) in enumerate(batches, start=1):
        optimizer.zero_grad()
        outputs = model(inputs)
        loss = nn.functional.mse_loss(outputs, targets)
        loss.backward()
        optimizer.step()

        smooth_loss = 0.98 * smooth_loss + 0.02 * loss.detach()
        if use_scheduler:
            scheduler.step(smooth_loss)

        if smooth_loss < best_loss:
            best_loss, best_step = smooth_loss, step

        if step == 3 or step % LOG_EVERY == 0:
            rate = optimizer.param_groups[0]["lr"]
            print(f"step {step}: learning rate {rate:.1e}, best step {best_step}", flush=True)

    return best_step
