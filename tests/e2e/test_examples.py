# SPDX-License-Identifier: Apache-2.0
"""The five examples give their right answers, and so do loops inside training frameworks."""

import pytest
from cases import attach, named
from support import PROGRAMS, PYTHON, ROOT, SIMGPU, gpusampd, need_root, report


@pytest.fixture
def example(start, tmp_path):
    def record(name, *options, duration="2s", file="train.py"):
        need_root()
        folder = ROOT / "examples" / name
        job = start([SIMGPU, PYTHON, folder / "train.py", *options])
        job.wait_for("step")
        answer = attach(job, folder / file, tmp_path, duration)
        job.stop()
        return answer

    return record


@pytest.fixture
def framework(start, tmp_path):
    def record(name):
        need_root()
        job = start([SIMGPU, PYTHON, PROGRAMS / name, tmp_path], env={"HF_HUB_OFFLINE": 1})
        job.wait_for("warm")
        answer = attach(job, PROGRAMS / name, tmp_path, "3s")
        job.stop()
        return answer

    return record


def test_moving_wait_is_harmless_and_would_move_to_the_if(example):
    answer = example("moving_wait", file="loop.py")
    scheduler = answer["lines"][0]
    assert answer["verdict"] == "gpu-bound"
    assert answer.is_at(scheduler, "scheduler.step(")
    assert scheduler["via"] == "ReduceLROnPlateau.step"
    assert answer.is_at(scheduler["waited_for"][0], "loss.backward()")
    assert answer.is_at(scheduler["waited_for"][1], "outputs = model(")
    assert scheduler["if_removed"]["estimated_saving_ns"] < scheduler["blocked_ns"] / 16
    assert answer.is_at(scheduler["if_removed"]["moves_to"], "if smooth_loss <")
    assert answer["steps"]["waits_per_step"] == 2

    finding = answer.finding("harmless_wait")
    assert answer.is_at(finding, "scheduler.step(")
    assert f"loop.py:{answer.line('loss.backward()')['line']}" in finding["advice"]
    assert "gemm" in finding["advice"]

    assert report(answer.recording) == answer.result
    assert "gemm" in gpusampd("report", answer.recording, "--by", "kernel").stdout
    assert answer["functions"][0]["function"] == "fit"
    assert answer["functions"][0]["blocked_ns"] == answer["blocked_ns"]


def test_tiny_kernels_do_run_on_the_gpu(example):
    answer = example("tiny_kernels", duration="3s")
    assert answer["verdict"] == "launch-bound"
    assert "CUDA graph" in answer.finding("tiny_kernels")["advice"]
    assert answer.share(answer["devices"][0]["idle_ns"]) > 0.8
    assert answer["steps"]["count"] > 10

    (mul,) = [operator for operator in answer["operators"] if operator["name"] == "aten::mul"]
    assert 0 < mul["device_ns"] / mul["launches"] < 10_000
    assert "aten::mul" in gpusampd("report", answer.recording, "--by", "operator").stdout
    assert not answer.kinds() & {"cpu_operator", "model_on_cpu"}


def test_cpu_embedding_names_the_operator_and_the_upload(example):
    answer = example("cpu_embedding", duration="3s")
    backward = answer.line("loss.backward()")
    assert answer["verdict"] == "cpu-bound"
    assert backward["operators"][0]["name"] == "aten::embedding_dense_backward"
    assert "cpu_operator" in named(backward["idle_causes"])
    assert backward["wait_parts"]["read_bytes"] > 0
    assert answer.line("vectors.cuda()")["wait_parts"]["written_bytes"] > 0
    assert answer.is_at(answer.finding("model_on_cpu"), "vectors.cuda()")


def test_small_batches_wait_twice_a_step_for_little(example):
    answer = example("small_batches")
    assert answer["verdict"] == "launch-bound"
    assert answer["steps"]["waits_per_step"] == 2
    assert answer.share(answer["if_all_removed"]["estimated_saving_ns"]) < 0.1
    assert "batch size" in answer.finding("tiny_kernels")["advice"]


def test_eval_in_loop_is_mostly_under_the_line_that_validates(example):
    answer = example("eval_in_loop", duration="7s")
    assert answer.is_at(answer.finding("periodic_call"), "= validate(")
    assert answer.is_at(answer["steps"]["slow"][0]["at"], "= validate(")
    assert answer.is_at(answer.finding("starved_loader"), "in loader:")
    assert "num_workers" in answer.finding("starved_loader")["advice"]

    tree = report(answer.recording, "--tree")["tree"]
    # A sample whose outer frames could not be read gives the line a second, later node.
    call = next(node for node in tree if answer.is_at(node, "= validate("))
    parts = ("blocked_ns", "cuda_call_ns", "cpu_ns", "off_cpu_ns")
    assert answer.share(sum(call[part] for part in parts)) > 0.6
    assert call["blocked_ns"] > 0 and named(call["idle_causes"])["data_loading"] > 0


def test_waits_inside_hugging_faces_trainer_have_their_own_lines(framework):
    answer = framework("hf_trainer.py")
    waiting = [line for line in answer["lines"] if line["waits"] >= answer["steps"]["count"]]
    assert len(waiting) >= 2
    assert all("/transformers/" in line["file"] for line in waiting)
    assert not answer.line("trainer.train()").get("waits")
    assert [note for note in answer["notes"] if "transformers" in note]
    assert [f for f in answer["findings"] if "logging_nan_inf_filter" in f["advice"]]


def test_waits_inside_lightning_have_their_own_lines(framework):
    answer = framework("lightning_trainer.py")
    assert "/lightning/" in answer["lines"][0]["file"]
    assert answer.line("loss = self.layers(")["device_ns"] > 0
    assert not answer.line("trainer.fit(").get("waits")
    assert [note for note in answer["notes"] if "lightning" in note]
    assert [f for f in answer["findings"] if "prog_bar=False" in f["advice"]]
