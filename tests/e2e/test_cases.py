# SPDX-License-Identifier: Apache-2.0
"""Programs from public bug reports, each with the answer that its user needed."""

import pytest
from cases import attach, named
from support import PROGRAMS, PYTHON, SIMGPU, Job, line_number, need_root
from truth import Truth

PROGRAM = PROGRAMS / "cases.py"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("cases") / "truth"


@pytest.fixture(scope="module")
def job(log):
    need_root()
    env = {"SIMGPU_DEVICES": 2, "SIMGPU_LOG": log}
    with Job([SIMGPU, PYTHON, PROGRAM], env=env) as started:
        yield started


@pytest.fixture
def case(job, tmp_path):
    def record(name, duration="1500ms"):
        job.say(name)
        job.wait_for("warm")
        return attach(job, PROGRAM, tmp_path, duration)

    return record


def check_blame_against_the_log(answer, log, text):
    truth = Truth(log)
    window = truth.window_of(answer.result)
    waiting = (str(PROGRAM), line_number(PROGRAM, text))
    expected = truth.blame_ns(window)[waiting]
    line = answer.line(text)
    found = {
        (w["file"], w["line"]) if w["kind"] == "line" else w["kind"]: w["blocked_ns"]
        for w in line["waited_for"]
    }
    assert expected
    for source in {*expected, *found}:
        assert found.get(source, 0) / line["blocked_ns"] == pytest.approx(
            expected[source] / truth.blocked_ns(window)[waiting], abs=0.03
        ), source


def test_a_download_waits_for_the_products_two_lines_up(case, log):
    answer = case("late_download")
    assert answer.is_at(answer["lines"][0], "column_sums.cpu()")
    assert answer.is_at(answer["lines"][0]["waited_for"][0], "product = a @ a")
    assert "gemm" in answer["lines"][0]["waited_for"][0]["kernels"][0]["name"]
    check_blame_against_the_log(answer, log, "column_sums.cpu()")


def test_a_boolean_mask_waits_for_its_shape(case):
    answer = case("boolean_mask")
    assert answer.line("x[x > 0]")["wait_reason"] == "data_dependent_shape"
    assert answer.is_at(answer["lines"][0]["waited_for"][0], "# ahead of the mask")
    assert answer.is_at(answer.finding("data_dependent_shape"), "x[x > 0]")


def test_torch_where_does_not_wait(case):
    answer = case("where_instead_of_mask")
    assert answer.line("torch.where")["launches"] > 0
    assert answer.line("torch.where")["waits"] == 0
    assert "data_dependent_shape" not in answer.kinds()


def test_a_small_upload_drains_the_queue_and_has_a_real_saving(case):
    answer = case("small_upload")
    finding = answer.finding("blocking_copy")
    assert answer.is_at(finding, "torch.tensor(timesteps)")
    assert "256 bytes" in finding["evidence"]
    assert answer.share(finding["estimated_saving_ns"]) > 0.25


def test_emptying_the_cache_waits_and_causes_new_allocations(case):
    answer = case("emptied_cache")
    line = answer.line("empty_cache()")
    assert line == answer["lines"][0]
    assert line["blocked_by_kind"]["memory"] == line["blocked_ns"] > 0
    assert answer.is_at(answer.finding("allocator_churn"), "empty_cache()")
    assert "allocation" in named(answer.line("blocks = [")["idle_causes"])


def test_clipping_many_gradients_is_host_overhead_and_no_wait(case):
    answer = case("many_gradients")
    assert answer["blocked_ns"] == 0
    assert answer.is_at(answer.finding("tiny_kernels"), "clip_grad_norm_")
    assert "Host overhead" in answer.finding("tiny_kernels")["evidence"]
    assert not answer.kinds() & {"cpu_operator", "model_on_cpu"}


def test_workers_that_start_slowly_are_input_on_the_for_line(case):
    answer = case("slow_workers", "3s")
    assert answer["verdict"] == "input-bound"
    assert answer.share(named(answer.line("in loader:")["idle_causes"])["data_loading"]) > 0.5
    assert answer.is_at(answer.finding("starved_loader"), "in loader:")
    assert "persistent_workers" in answer.finding("starved_loader")["advice"]


def test_longer_validation_is_gpu_work_and_no_loader_problem(case):
    answer = case("longer_validation", "2s")
    assert answer["verdict"] == "gpu-bound"
    assert answer.is_at(max(answer["lines"], key=lambda r: r["device_ns"]), "scores = model(")
    assert answer.is_at(answer["steps"]["slow"][0]["at"], "evaluate(model, padded)")
    assert "starved_loader" not in answer.kinds()


def test_a_well_tuned_loop_has_only_a_full_queue_and_no_finding(case):
    answer = case("well_tuned")
    assert answer["verdict"] == "gpu-bound"
    assert answer["blocked_by_kind"]["queue_full"] == answer["blocked_ns"] > 0
    assert answer["findings"] == []
    assert not [line for line in answer["lines"] if "if_removed" in line]


def test_work_on_an_unrelated_stream_gets_no_blame(case, log):
    answer = case("several_streams")
    assert answer.line("# unrelated")["device_ns"] > answer.line("# producer")["device_ns"]
    assert answer.line("# unrelated")["caused_blocked_ns"] == 0
    assert answer.blame("value.item()", "# producer") > answer.blame("value.item()", "# consumer")
    check_blame_against_the_log(answer, log, "value.item()")


def test_an_event_waits_for_the_graph_before_it(case, log):
    answer = case("replayed_graph")
    assert answer.is_at(answer.line("done.synchronize()")["waited_for"][0], "graph.replay()")
    check_blame_against_the_log(answer, log, "done.synchronize()")


def test_work_on_another_device_gets_no_blame(case, log):
    answer = case("two_devices")
    assert sorted(device["index"] for device in answer["devices"]) == [0, 1]
    assert answer.line("# second device")["device_ns"] > 0
    assert answer.line("# second device")["caused_blocked_ns"] == 0
    check_blame_against_the_log(answer, log, "values[0].item()")


def test_a_checkpoint_is_charged_to_its_own_lines_both_times(case):
    answer = case("checkpointed")
    # The forward pass runs three operations, and backward() runs the first two again.
    per_step = answer.line("(x @ weight).relu()")["launches"] / answer.line("total.item()")["waits"]
    assert per_step == pytest.approx(5, abs=0.5)
    assert answer.line("total.backward()")["device_ns"] > 0


def test_garbage_collection_is_named(case):
    answer = case("collected")
    assert answer.is_at(answer.finding("garbage_collection"), "gc.collect()")


def test_compiled_code_is_charged_to_the_line_that_calls_it(case):
    answer = case("compiled")
    assert answer.is_at(answer["lines"][0]["waited_for"][0], 'function(x, "a")')
    assert "recompilation" not in answer.kinds()


def test_a_line_that_keeps_recompiling_is_a_finding(case):
    answer = case("recompiled", "3s")
    assert answer.is_at(answer.finding("recompilation"), "again = function(")
    assert answer.line("again = function(")["idle_causes"][0]["name"] == "compilation"
