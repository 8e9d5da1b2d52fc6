# SPDX-License-Identifier: Apache-2.0
"""What the analysis concludes from traces of real GPUs."""

import pytest
from cases import named
from support import gpusampd, real_trace, report


def test_resnet_is_input_bound_as_published():
    result = report(real_trace("v100-resnet50-dataloader-bound-oldschema.json.gz"))
    loading = named(result["idle_causes"])["data_loading"] / result["duration_ns"]
    assert (result["verdict"], result["steps"]["count"]) == ("input-bound", 6)
    assert loading == pytest.approx(0.334, abs=0.01)
    assert result["findings"][0]["kind"] == "starved_loader"


def test_gaps_with_work_queued_are_blamed_on_no_line():
    result = report(real_trace("a100-recsys-cudagraph-nccl-queuefull.json.gz"))
    (device,) = result["devices"]
    on_lines = sum(line["caused_idle_ns"] for line in result["lines"])
    assert device["unexplained_ns"] > 0.85 * device["idle_ns"]
    assert on_lines + device["unexplained_ns"] == device["idle_ns"]
    assert result["verdict"] == "unknown"
    assert "harmless_wait" not in [finding["kind"] for finding in result["findings"]]


@pytest.mark.parametrize(
    ("trace", "function", "via", "reason"),
    [
        ("h100-owlv2-hidden-syncs-pystack.json.gz", "box_predictor", "Tensor.to", "upload"),
        ("gp100-cpu-copy-in-loop-pystack.json.gz", "first_sum", "Tensor.cpu", "scalar_read"),
    ],
)
def test_the_function_that_waits_is_named(trace, function, via, reason):
    top = report(real_trace(trace))["lines"][0]
    assert (top["function"], top["via"], top["wait_reason"]) == (function, via, reason)


@pytest.mark.parametrize(
    ("options", "heading", "name"),
    [
        (["--by", "function"], "FUNCTION", "first_sum"),
        (["--by", "operator"], "OPERATOR", "aten::add_"),
        (["--by", "kernel"], "KERNEL", "vectorized_elementwise_kernel<"),
        (["--tree"], "WITH ALL THAT IT CALLS", "<module>"),
    ],
)
def test_each_grouping_has_its_table(options, heading, name):
    trace = real_trace("gp100-cpu-copy-in-loop-pystack.json.gz")
    assert name in gpusampd("report", trace, *options).stdout.split(heading, 1)[1]


def test_groupings_and_the_tree_keep_the_totals():
    result = report(real_trace("gp100-cpu-copy-in-loop-pystack.json.gz"), "--tree")
    roots = [node for node in result["tree"] if node["depth"] == 0]
    for measure in ("blocked_ns", "device_ns", "launches"):
        total = sum(line[measure] for line in result["lines"])
        for rows in (result["functions"], result["operators"], roots):
            assert sum(row[measure] for row in rows) == total > 0
