# SPDX-License-Identifier: Apache-2.0
"""Unmodified PyTorch on the simulated device. One process runs every section of the tour."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import DEADLINE_S, PYTHON, ROOT, SIMGPU, line_number
from truth import Truth, Window

TOUR = ROOT / "tests/simgpu/checks/pytorch_tour.py"


class Tour:
    def __init__(self, directory):
        log, results = directory / "truth", directory / "results.json"
        env = {**os.environ, "SIMGPU_LOG": str(log), "SIMGPU_DEVICES": "2"}
        subprocess.run([SIMGPU, PYTHON, TOUR, results], env=env, check=True, timeout=DEADLINE_S)
        self.truth = Truth(log)
        self.sections = json.loads(results.read_text())

    def result(self, name):
        assert "error" not in self.sections[name], self.sections[name]["error"]
        return self.sections[name]["result"]

    def window(self, name):
        self.result(name)
        return Window(self.sections[name]["start_ns"], self.sections[name]["end_ns"])

    def ops(self, name, containing=""):
        start_ns, end_ns = self.window(name)
        ops = (op for op in self.truth.ops if start_ns <= op.submit_ns < end_ns)
        return [op for op in ops if containing in op.name]


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    return Tour(tmp_path_factory.mktemp("tour"))


def line(text):
    return str(TOUR), line_number(TOUR, text)


@pytest.mark.parametrize(
    ("model", "kernel"),
    [
        ("mlp", "sgemm"),
        ("cnn", "batch_norm_backward"),
        ("lstm", "lstm_cell_backward"),
        ("transformer_fp32", "fmha_cutlassB"),
        ("transformer_fp16", "flash_bwd"),
        ("transformer_bf16", "bf16_s16816gemm"),
    ],
)
def test_model_trains(tour, model, kernel):
    backward = [op for op in tour.ops(model) if op.call.autograd]
    assert any(kernel in op.name for op in backward)
    assert {op.line for op in backward} == {line(".backward()")}
    assert line("scaler.step(") in {op.line for op in tour.ops(model, "multi_tensor_apply")}
    assert tour.truth.wait_counts(tour.window(model))[line("loss.item()")] == 2


def durations(ops):
    return [op.end_ns - op.start_ns for op in ops]


def test_a_product_takes_time_by_its_size(tour):
    small, large, with_bias = durations(tour.ops("products", "gemm"))
    assert large / small == pytest.approx(8, rel=0.05)
    assert with_bias == large


def test_other_kernels_take_time_by_their_grid_and_have_mangled_names(tour):
    ops = tour.ops("elementwise")
    small, large = durations(ops)
    assert large / small == pytest.approx(4, rel=0.05)
    assert ops[0].name.startswith("_ZN2at6native29vectorized_elementwise_kernel")


def test_uploads_read_back_and_computed_counts_are_zero(tour):
    result = tour.result("reads")
    assert result["scalar"] == 7
    assert result["round_trip"] == [0, 1, 2, 3, 4]
    assert result["selected"] == 0
    assert "device='cuda:0'" in result["printed"]


def test_each_read_is_one_wait_on_its_own_line(tour):
    window = tour.window("waits")
    counts = tour.truth.wait_counts(window)
    assert [counts[line(text)] for text in ("# item", "# download", "# event")] == [3, 3, 3]
    assert set(tour.truth.blocked_ns(window, "copy")) == {line("# download")}
    assert durations(tour.ops("waits", "spin_kernel")) == [1_000_000] * 9


def test_events_time_the_work_between_them(tour):
    (sleep,) = tour.ops("event_timing")
    window = tour.window("event_timing")
    first, last = (
        call
        for call in tour.truth.calls
        if "EventRecord" in call.name and window.overlap_ns(call.start_ns, call.end_ns)
    )
    expected_ns = max(sleep.end_ns, last.start_ns) - first.end_ns
    longest_ns = max(sleep.end_ns, last.end_ns) - first.start_ns
    assert expected_ns - 100 <= tour.result("event_timing") * 1e6 <= longest_ns + 100


def test_empty_cache_frees_only_after_the_device_has_drained(tour):
    assert tour.result("empty_cache") >= 1 << 30
    (sleep,) = tour.ops("empty_cache")
    frees = [c for c in tour.truth.calls if c.line == line("cuda.empty_cache()")]
    assert min(c.end_ns for c in frees if c.name == "cudaFree") > sleep.end_ns


def test_running_out_of_memory_is_the_usual_error(tour):
    assert "CUDA out of memory" in tour.result("out_of_memory")


def test_a_loader_with_workers_uploads_from_pinned_memory(tour):
    assert [op.name for op in tour.ops("loader")] == ["Memcpy HtoD (pinned)"] * 4


def test_work_on_a_second_device_follows_the_peer_copy(tour):
    _, copy, multiply = tour.ops("two_devices")
    assert (copy.name, copy.device, multiply.device) == ("Memcpy PtoP", 0, 1)
    assert multiply.start_ns > copy.end_ns


def test_a_graph_runs_at_each_replay_and_not_at_capture(tour):
    ops = tour.ops("graph")
    assert [op.call.name for op in ops if op.graph] == ["cudaGraphLaunch"] * 6
    assert line("value.add_(1)") not in {op.line for op in ops}


def test_pytorchs_own_profiler_sees_kernels_and_their_launches(tour):
    events = json.loads(Path(tour.result("profiler")).read_text())["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    calls = {e["args"]["correlation"]: e for e in events if e.get("cat") == "cuda_runtime"}
    (sleep,) = (kernel for kernel in kernels if "spin_kernel" in kernel["name"])
    assert sleep["dur"] == pytest.approx(3000, rel=0.01)
    assert len(kernels) == 3
    assert {calls[k["args"]["correlation"]]["name"] for k in kernels} == {"cudaLaunchKernel"}


def test_only_the_simulated_libraries_are_mapped(tour):
    for name in ("libcuda.so", "libcudart.so", "libcupti.so", "libcublas.so"):
        (path,) = (path for path in tour.result("maps") if name in path)
        assert path.startswith(str((ROOT / "build/simgpu").resolve()))
