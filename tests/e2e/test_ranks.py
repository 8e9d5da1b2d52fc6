# SPDX-License-Identifier: Apache-2.0
"""report --by rank: on real traces, on two live ranks, and on ranks with chosen figures."""

import os

import made_up_ranks as made
import pytest
from live import MS, simulated
from support import PROGRAMS, gpusampd, line_number, real_trace, report, row
from truth import Truth

TWO_RANKS = PROGRAMS / "two_ranks.py"


def findings(result, kind):
    return [finding for finding in result["findings"] if finding["kind"] == kind]


def text_by_rank(*arguments):
    return " ".join(gpusampd("report", "--by", "rank", *arguments).stdout.split())


@pytest.fixture
def rank(tmp_path):
    """rank(number, compute_ms, nccl_ms, ...) gives the path of a new recording."""

    def write(number, *times, steps=10, **who):
        known = made.code()
        summary = made.framed(summary=made.summary(*times, steps=steps))
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.gsp"
        return made.write(path, known, made.identity(known, number, **who), [summary])

    return write


def test_rank_7_is_the_straggler_of_the_dlrm_traces():
    files = sorted(real_trace("v100-dlrm-8ranks").iterdir())
    result = report(*files)

    assert [r["rank"] for r in result["ranks"]] == list(range(8))
    assert result["ranks"][7]["communication_ns"] == 1_746_000
    assert result["ranks"][1]["communication_ns"] == 11_336_000
    assert result["straggler"]["rank"] == 7
    # It began the one traced step late, so no line of that step may be accused.
    (finding,) = findings(result, "straggler")
    assert "lies outside" in finding["evidence"] and finding["function"] == "rank 7"
    kinds = {f["kind"] for f in result["findings"] if f["function"] == "## forward ##"}
    assert "collective_wait" in kinds and "blocking_copy" not in kinds
    assert "The others wait for rank 7" in text_by_rank(*files)
    # These traces have no event edges, and the longest wait is for another stream.
    assert "ncclKernel_SendRecv" in result["lines"][0]["waited_for"][0]["kernels"][0]["name"]


def test_a_live_rank_that_stalls_is_blamed_with_its_line(tmp_path):
    recording = tmp_path / "job.gsp"
    settings = {
        "SIMGPU_COLLECTIVE": str(tmp_path / "collective"),
        "SIMGPU_LOG": str(tmp_path / "%p.log"),
        "SIMGPU_DEVICES": "2",
        "SIMGPU_SPIN": "0",
    }
    gpusampd("run", "-o", recording, "--", *simulated(TWO_RANKS), env={**os.environ, **settings})
    result = report(recording)
    stall = line_number(TWO_RANKS, "# the stall")

    assert [r["rank"] for r in result["ranks"]] == [0, 1]
    ends = []
    for found in result["ranks"]:
        log = Truth(tmp_path / f"{found['pid']}.log")
        collectives = [op for op in log.ops if op.name.startswith("nccl")]
        spent_ns = sum(op.end_ns - op.start_ns for op in collectives)
        assert found["communication_ns"] == pytest.approx(spent_ns, rel=0.02)
        assert found["compute_ns"] == pytest.approx(30 * 4 * MS, rel=0.02)
        ends.append([op.end_ns for op in collectives])
    assert len(ends[0]) == 30 and ends[0] == ends[1]

    assert result["straggler"]["rank"] == 1
    assert result["straggler"]["lines"][0]["line"] == stall
    assert result["straggler"]["lines"][0]["cause"] == "sleep"
    assert [finding["line"] for finding in findings(result, "straggler")] == [stall]
    assert {finding["line"] for finding in findings(result, "periodic_call")} <= {stall}
    awaited = row(result, TWO_RANKS, "# the wait")["waited_for"][0]
    assert awaited["line"] == line_number(TWO_RANKS, "# the collective")
    assert findings(result, "collective_wait") and not findings(result, "harmless_wait")


def test_each_rank_has_its_own_figures_and_the_stall_is_measured(rank):
    files = [rank(2, 60, 40), rank(1, 60, 10, 30), rank(0, 60, 40)]
    result = report(*files)

    assert result["ranks"][1] == {
        "rank": 1,
        "hostname": "node0",
        "pid": 1001,
        "covered_ns": 1000 * MS,
        "blocked_ns": 700 * MS,
        "device_covered_ns": 1000 * MS,
        "compute_ns": 600 * MS,
        "communication_ns": 100 * MS,
        "exposed_communication_ns": 100 * MS,
        "idle_ns": 300 * MS,
    }
    straggler = result["straggler"]
    assert (straggler["rank"], straggler["others_wait_ns"]) == (1, 300 * MS)
    assert straggler["idle_causes"] == [{"name": "io", "ns": 300 * MS}]
    assert [(r["line"], r["extra_ns"]) for r in straggler["lines"]] == [(made.STALL_LINE, 300 * MS)]
    text = text_by_rank(*files)
    assert "* 1 600 ms 60% 100 ms 10% 100 ms 10% 300 ms 30% 700 ms 70% node0:1001" in text
    assert "saves at most 30%" in text


def test_what_every_rank_does_is_not_held_against_the_straggler(rank):
    result = report(rank(0, 40, 30, 30), rank(1, 60, 10, 30))

    (line,) = result["straggler"]["lines"]
    assert (line["line"], line["cause"]) == (made.COMPUTE_LINE, "device_work")
    assert "idle_causes" not in result["straggler"]


def test_a_short_recording_does_not_make_a_straggler(rank):
    files = [rank(0, 60, 40, steps=3), rank(1, 61, 39), rank(2, 60, 40)]
    result = report(*files)

    assert "straggler" not in result and not findings(result, "straggler")
    assert "No straggler is named: no rank spends much less" in text_by_rank(*files)
    assert findings(result, "collective_wait") and not findings(result, "harmless_wait")


def test_a_lone_rank_asks_for_the_others(rank):
    result = report(rank(3, 60, 40))

    assert "only one rank" in result["no_straggler_reason"]
    assert "Record every rank" in findings(result, "collective_wait")[0]["advice"]


def test_a_wait_with_little_communication_is_still_harmless(rank):
    result = report(rank(0, 99, 1))

    assert findings(result, "harmless_wait") and not findings(result, "collective_wait")


def test_ranks_of_different_jobs_are_not_compared(rank):
    result = report(rank(0, 60, 40), rank(1, 60, 10, 30, job="2"))

    assert "straggler" not in result and "several jobs" in result["no_straggler_reason"]


def test_two_recordings_of_one_process_are_one_rank(rank):
    result = report(rank(0, 60, 40), rank(0, 60, 40), rank(1, 60, 10, 30))

    assert [r["communication_ns"] for r in result["ranks"]] == [800 * MS, 100 * MS]
    assert result["straggler"]["others_wait_ns"] == 300 * MS


def test_ranks_on_one_gpu_get_no_idle_time(rank):
    result = report(rank(0, 60, 40, gpu=0), rank(1, 60, 10, 30, gpu=0))

    assert [r["communication_ns"] for r in result["ranks"]] == [400 * MS, 100 * MS]
    assert not any("idle_ns" in r or "exposed_communication_ns" in r for r in result["ranks"])
    assert result["straggler"]["rank"] == 1


def test_a_long_table_keeps_its_extremes(rank):
    files = [rank(n, 60, 10, 30) if n == 9 else rank(n, 60 + n, 40 - n) for n in range(12)]
    text = text_by_rank(*files, "--top", 2)

    assert "node1:1009" in text and "node0:1000" in text and "node0:1001" not in text
    assert "10 more" in text
