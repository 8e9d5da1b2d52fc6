# SPDX-License-Identifier: Apache-2.0
"""The PyTorch programs that the benchmarks profile.

Each function sets one up and returns its step, which ends with the device idle.
"""

import inspect
import threading
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

Step = Callable[[], object]

STACK_DEPTH = 40
THREADS = 150
WAKE_EVERY_S = 0.5


class TinyBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, state: Tensor) -> Tensor:
        hidden = self.linear(self.norm(state))
        gate = torch.sigmoid(hidden)
        update = torch.tanh(hidden) * gate
        return state + update


def deepened(function: Step, levels: int) -> Step:
    """Calls the function through this many frames, each with a code object of its own."""
    for level in range(levels):
        scope = {"inner": function}
        source = f"def level_{level}():\n    return inner()"
        exec(compile(source, f"/project/package/module_{level}.py", "exec"), scope)
        function = scope[f"level_{level}"]
    return function


def launch() -> Step:
    """A model of tiny layers, whose launches come from at least STACK_DEPTH frames."""
    model = nn.Sequential(*(TinyBlock(32) for _ in range(16))).cuda().requires_grad_(False)
    state = torch.zeros(8, 32, device="cuda")

    def step() -> float:
        return model(state).sum().item()

    # A hook runs as deep as the forward() beside it. The frame of this function stands in for the
    # one that will call the step.
    depths = []
    with model[0].register_forward_hook(lambda *_: depths.append(len(inspect.stack(0)))):
        step()
    above = len(inspect.stack(0))
    return deepened(step, STACK_DEPTH - (depths[0] - above))


def transformer() -> Step:
    """Training steps whose kernels take several times as long as their launches."""
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, device="cuda")
    model = nn.TransformerEncoder(layer, 2)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.zeros(8, 256, 1024, device="cuda")

    def step() -> float:
        loss = model(batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def threads() -> Step:
    """The launch-bound model, among threads that mostly sleep, as those of pools do."""

    def doze() -> None:
        while True:
            time.sleep(WAKE_EVERY_S)

    for _ in range(THREADS - 1):
        threading.Thread(target=deepened(doze, 8), daemon=True).start()
        time.sleep(WAKE_EVERY_S / THREADS)
    return launch()


def sync() -> Step:
    """Reads a value back after every launch."""
    value = torch.zeros(1, device="cuda")

    def step() -> None:
        for _ in range(20):
            value.add_(1)
            value.item()

    return step
