# SPDX-License-Identifier: Apache-2.0
"""Writes the trace that torch.profiler would of a training loop, with Python stacks."""

import gzip
import itertools
import json
import random
from pathlib import Path
from typing import Any

PID, STREAM = 4242, 7
STEPS, LAYERS = 20, 400
WRAPPERS = [
    "torch/nn/modules/module.py(1771): _wrapped_call_impl",
    "torch/nn/modules/module.py(1779): _call_impl",
]
OPERATORS = ["addmm", "mul", "add", "gelu", "native_layer_norm", "softmax", "bmm", "copy_"]


class Trace:
    """Times are in microseconds."""

    def __init__(self) -> None:
        self.events: list[dict[str, Any]] = []
        self.now = self.device_free = 1_419_116_104_654.0
        self.random = random.Random(1)
        self.ids = itertools.count(1)
        self.open: list[dict[str, Any]] = []

    def spend(self, usual: float) -> None:
        self.now += usual * self.random.uniform(0.75, 1.25)

    def begin(self, category: str, name: str, args: dict[str, Any]) -> None:
        event = dict(ph="X", cat=category, name=name, pid=PID, tid=PID, ts=round(self.now, 3))
        self.open.append({**event, "dur": 0, "args": args})
        self.events.append(self.open[-1])
        self.spend(1)

    def end(self, count: int = 1) -> None:
        for _ in range(count):
            self.spend(1)
            event = self.open.pop()
            event["dur"] = round(self.now - event["ts"], 3)

    def enter(self, function: str) -> None:
        parent = self.open[-1]["args"].get("Python id") if self.open else None
        args = {"Python parent id": parent, "Python id": next(self.ids), "Ev Idx": len(self.events)}
        self.begin("python_function", function, args)

    def operator(self, name: str, external: int) -> None:
        args = {"External id": external, "Record function id": 0, "Ev Idx": len(self.events)}
        shapes = {"Input type": ["float"] * 2, "Input Dims": [[8, 256, 1024], [1024]]}
        self.begin("cpu_op", f"aten::{name}", args | shapes)

    def submit(self, call: str, category: str, name: str, ids: dict[str, int], **args: Any) -> None:
        """Leaves the call open."""
        flow = dict(id=ids["correlation"], cat="ac2g", name="ac2g")
        self.events.append(dict(ph="s", **flow, pid=PID, tid=PID, ts=round(self.now, 3)))
        self.begin("cuda_runtime", call, {**ids, "cbid": 211})
        self.spend(3)
        start = round(max(self.now + 5, self.device_free + 1), 3)
        length = round(self.random.uniform(2, 60), 3)
        self.device_free = start + length
        row = dict(pid=0, tid=STREAM, ts=start)
        args = dict(**ids, device=0, context=1, stream=STREAM, **args)
        self.events.append(dict(ph="X", cat=category, name=name, **row, dur=length, args=args))
        self.events.append(dict(ph="f", **flow, **row, bp="e"))

    def layer(self, number: int) -> None:
        name = OPERATORS[number % len(OPERATORS)]
        ids = {"External id": next(self.ids), "correlation": next(self.ids)}
        for function in [f"nn.Module: Layer_{number}", *WRAPPERS]:
            self.enter(function)
        self.enter(f"model/layer_{number % 20}.py({10 + number % 7 * 20}): forward")
        for _ in range(3):
            self.enter("torch/nn/modules/module.py(1949): __getattr__")
            self.end()
        self.enter(f"<built-in method {name} of type object at 0x7f31c0e1f5c0>")
        self.operator(name, ids["External id"])
        for inner in ("empty", "as_strided"):
            self.operator(inner, next(self.ids))
            self.end()
        kernel = f"void at::native::vectorized_elementwise_kernel<4, {name}_functor<float> >(int)"
        sizes = {"registers per thread": 32, "grid": [2048, 1, 1], "block": [128, 1, 1]}
        self.submit("cudaLaunchKernel", "kernel", kernel, ids, **sizes)
        self.end(5 + len(WRAPPERS))

    def read_loss(self) -> None:
        ids = {"External id": next(self.ids), "correlation": next(self.ids)}
        self.enter("<built-in method item of Tensor object at 0x7f31b02c4a90>")
        self.operator("item", ids["External id"])
        name = "Memcpy DtoH (Device -> Pageable)"
        self.submit("cudaMemcpyAsync", "gpu_memcpy", name, ids, bytes=4)
        self.now = self.device_free
        self.end(3)


def write(path: Path) -> None:
    trace = Trace()
    for step in range(STEPS):
        trace.begin("user_annotation", f"ProfilerStep#{step}", {"External id": next(trace.ids)})
        trace.enter("train.py(12): train_step")
        for number in range(LAYERS):
            trace.layer(number)
        trace.read_loss()
        trace.end(2)

    whole = {
        "schemaVersion": 1,
        "deviceProperties": [{"id": 0, "name": "Made-up GPU"}],
        "distributedInfo": {"rank": 0},
        "traceEvents": sorted(trace.events, key=lambda event: event["cat"]),
    }
    path.write_bytes(gzip.compress(json.dumps(whole, indent=2).encode(), compresslevel=6))
