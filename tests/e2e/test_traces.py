# SPDX-License-Identifier: Apache-2.0
"""`gpusampd report` on PyTorch profiler traces: real ones, resaved ones and broken ones."""

import csv
import gzip
import json

import pytest
from support import ROOT, TRACES, gpusampd, real_trace, report

SMALL = ROOT / "tests/fuzz/seeds/trace/step.json"
TEXT = SMALL.read_text(encoding="utf-8")


def expected_rows():
    if not TRACES.is_dir():
        return [{"file": "absent"}]
    with open(TRACES / "expected.tsv") as file:
        return list(csv.DictReader(file, delimiter="\t"))


@pytest.mark.parametrize("expected", expected_rows(), ids=lambda row: row["file"])
def test_a_real_trace_gives_the_figures_computed_apart(expected):
    result = report(real_trace(expected["file"]))
    blocked = result["blocked_by_kind"]

    assert result["level"] == "trace"
    for kind in ("sync", "copy", "memory"):
        assert blocked.get(kind, 0) == int(expected[f"{kind}_ns"]), kind
    assert blocked.get("queue_full", 0) == pytest.approx(int(expected["queue_full_ns"]), rel=0.25)
    assert sum(device["busy_ns"] for device in result["devices"]) == int(expected["busy_ns"])
    assert sum(line.get("blocked_ns", 0) for line in result["lines"]) == result["blocked_ns"]


def test_a_small_trace_gives_the_figures_in_its_text():
    result = report(SMALL)
    (process,), (device,) = result["processes"], result["devices"]

    assert result["duration_ns"] == 5_000_000
    assert result["start_time"].startswith("2023-11-14T22:13:20")
    assert (process["pid"], process["rank"], process["hostname"]) == (41, 2, "node")
    assert (device["name"], device["busy_ns"]) == ("Made-up GPU", 3_213_125)
    assert result["blocked_by_kind"]["sync"] == 884_002
    top = max(result["lines"], key=lambda line: line.get("blocked_ns", 0))
    assert (top["file"], top["line"], top["function"]) == ("entraîne.py", 4, "step")
    assert top["blocked_by_kind"]["copy"] == 1_930_001


def resave(change=lambda trace: trace, **options):
    return json.dumps(change(json.loads(TEXT)), **options).encode()


def with_events_reversed(trace):
    return {**trace, "traceEvents": trace["traceEvents"][::-1]}


VARIANTS = {
    "indented": resave(indent=8),
    "tabs": resave(indent="\t"),
    "one line": resave(separators=(",", ":")),
    "sorted keys": resave(sort_keys=True),
    "reversed events": resave(with_events_reversed),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 big-endian, no mark": TEXT.encode("utf-16-be"),
    "leading space": (" \n" * 100 + TEXT).encode(),
    "gzip under another name": gzip.compress(TEXT.encode()),
    "gzip in two members": gzip.compress(TEXT[:999].encode()) + gzip.compress(TEXT[999:].encode()),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_resaved_trace_gives_the_same_report(variant, tmp_path):
    path = tmp_path / "mes données à trier" / SMALL.name
    path.parent.mkdir()
    path.write_bytes(VARIANTS[variant])

    done = gpusampd("report", "--json", path)

    assert json.loads(done.stdout) == report(SMALL)
    assert done.stderr == ""


def test_a_bare_array_gives_the_same_report_as_its_events_alone(tmp_path):
    path, events = tmp_path / "trace.json", json.loads(TEXT)["traceEvents"]
    path.write_text(json.dumps({"traceEvents": events}))
    wrapped = report(path)
    path.write_text(json.dumps(events))

    assert report(path) == wrapped
    assert wrapped["lines"] == report(SMALL)["lines"]


def test_a_trace_comes_through_a_pipe():
    done = gpusampd("report", "--json", "-", input=gzip.compress(TEXT.encode()), text=False)

    assert json.loads(done.stdout)["lines"] == report(SMALL)["lines"]


def test_a_trace_of_the_cpu_alone_says_what_it_lacks(tmp_path):
    path = tmp_path / "cpu.json"
    path.write_text(
        json.dumps([e for e in json.loads(TEXT)["traceEvents"] if e.get("cat") == "cpu_op"])
    )

    result = report(path)

    assert "ProfilerActivity.CUDA" in result["level_reason"]
    assert result["verdict"] == "unknown"
    assert not result.get("devices")


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data)[:-8]])
def test_a_cut_trace_is_reported_with_a_warning(pack, tmp_path):
    path = tmp_path / "cut.json"
    path.write_bytes(pack(TEXT[: TEXT.index("cudaGraphLaunch")].encode()))

    done = gpusampd("report", "--json", path)

    assert "cut short" in done.stderr
    assert json.loads(done.stdout)["blocked_by_kind"]["sync"] == 4_002


REFUSED = {
    "empty": (b"", "empty"),
    "cut before any event": (TEXT[:200].encode(), "cut short"),
    "other JSON": (b'{"model": "resnet", "layers": [3, 4]}', "not a trace"),
    "another program's trace": (b'[{"ph": "X", "cat": "v8", "ts": 1, "dur": 1}]', "no events"),
    "not JSON": (b"{'traceEvents': []}", "not valid JSON at line 1"),
    "a table": (b"name,self_cpu_time\naten::mm,12\n", "trace"),
    "deep nesting": (b"[" * 100_000, "256 levels"),
    "a huge string": (gzip.compress(b'["' + b"a" * (50 << 20)), "4 MiB"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_file_that_is_no_trace_gets_one_error_with_a_remedy(case, tmp_path):
    content, cause = REFUSED[case]
    path = tmp_path / "input"
    path.write_bytes(content)

    done = gpusampd("report", path, status=1)

    message, hint = done.stderr.splitlines()
    assert str(path) in message and cause in message.replace(str(path), "")
    assert hint.startswith("hint: ")
    assert done.stdout == ""
