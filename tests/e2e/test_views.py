# SPDX-License-Identifier: Apache-2.0
"""annotate, diff and report --fail-if: on traces with known times, and on recordings."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import (
    PROGRAMS,
    PYTHON,
    ROOT,
    SIMGPU,
    Job,
    gpusampd,
    line_number,
    need_root,
    real_trace,
    report,
    row,
)

MILLISECOND = 1_000_000
PROGRAM = PROGRAMS / "two_waits.py"


def prose(*args, **options):
    """The output with its lines unwrapped."""
    return " ".join(gpusampd(*args, **options).stdout.split())


def diff(before, after):
    return json.loads(gpusampd("diff", "--json", before, after).stdout)


def write_trace(path, steps_ms, waits=("train.py(10): log",), marked=True):
    """Each step is 2 ms of idle GPU and a kernel for the rest, waited for in the first function."""
    events = []

    def add(category, name, start_us, end_us, pid=1, **args):
        span = {"ph": "X", "pid": pid, "tid": 7, "ts": start_us, "dur": end_us - start_us}
        events.append({**span, "cat": category, "name": name, "args": args})

    now = 1000
    for step, length_ms in enumerate(steps_ms):
        end, first = now + round(1000 * length_ms), 100 * step + 1
        if marked:
            add("user_annotation", f"ProfilerStep#{step}", now, end)
        add("python_function", "train.py(1): forward", now, now + 2000)
        add("cuda_runtime", "cudaLaunchKernel", now + 1890, now + 1895, correlation=first)
        add("kernel", "gemm", now + 1900, end - 100, pid=0, device=0, stream=7, correlation=first)
        begin = now + 2000
        for index, function in enumerate(waits):
            until = end - 90 + 10 * index
            add("python_function", function, begin, until)
            sync = {"correlation": first + 1 + index}
            add("cuda_runtime", "cudaDeviceSynchronize", begin + 1, until - 1, **sync)
            begin = until
        now = end
    path.write_text(json.dumps({"traceEvents": events}))
    return path


@pytest.fixture
def traces(tmp_path):
    names = iter(range(10))
    return lambda *args, **options: write_trace(tmp_path / f"{next(names)}.json", *args, **options)


def record(pid, path, duration="1500ms", *options):
    gpusampd("attach", pid, "--duration", duration, "--output", path, *options)
    return path


def record_text(folder, text, *options):
    """Records a program with this text, which is gone by the time anything reads the recording."""
    need_root()
    program = folder / "job.py"
    program.write_text(text)
    with Job([SIMGPU, PYTHON, program]) as job:
        job.wait_for("ready")
        record(job.pid, folder / "job.gsp", "1500ms", *options)
    program.write_text("changed since\n" * 50)
    return folder / "job.gsp"


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    text = PROGRAM.read_text().replace("# the short wait", "# the short wait \x1b[2J\u202e 100%s")
    return record_text(tmp_path_factory.mktemp("recorded"), text)


# ---- annotate ----


def test_annotate_shows_the_source_as_recorded(recording):
    text = gpusampd("annotate", recording, "job.py").stdout
    assert "changed since" not in text
    for number, line in enumerate(PROGRAM.read_text().splitlines(), 1):
        assert f" {number}  {line}".rstrip() in text

    wait = line_number(PROGRAM, "# the long wait")
    (waits,) = [line["waits"] for line in report(recording)["lines"] if line["line"] == wait]
    assert re.search(
        rf"^ *{waits} +[\d.]+ m?s .* {wait}  .*# the long wait\n +\^ Block", text, re.M
    )
    assert f"for work from line {line_number(PROGRAM, 'big')} " in " ".join(text.split())
    assert "# the short wait ?[2J? 100%s" in text


def test_annotate_alone_shows_the_functions_that_took_time(recording):
    text = gpusampd("annotate", recording).stdout
    assert "def train():" in text and "def forward():" in text
    assert "import itertools" not in text


def test_annotate_json_agrees_with_the_report(recording):
    result = json.loads(gpusampd("annotate", "--json", recording, "./elsewhere/job.py").stdout)
    (file,) = result["files"]
    assert file["file"] == str(recording.with_suffix(".py"))
    assert [line["line"] for line in file["lines"]] == list(range(1, len(file["lines"]) + 1))

    expected = [line for line in report(recording)["lines"] if line["file"] == file["file"]]
    assert len(expected) >= 4
    for line in expected:
        annotated = file["lines"][line["line"] - 1]
        assert {**annotated, "source": annotated["source"].lstrip()} == line


def test_annotate_names_the_files_that_it_has(recording):
    error = gpusampd("annotate", recording, "ob.py", status=1).stderr
    assert "no source file named ob.py" in error and "is in job.py" in error


def test_annotate_of_a_trace_says_that_it_has_no_source(traces):
    text = prose("annotate", traces([50] * 4))
    assert "4 191 ms" in text or "4 192 ms" in text
    assert "10 (in log)" in text and "A trace holds no source" in text


# ---- diff ----


def test_diff_tells_a_wait_that_moved(traces):
    before = traces([50] * 10, waits=["train.py(10): log", "train.py(20): best"])
    after = traces([50] * 20, waits=["train.py(17): best"])
    result = diff(before, after)
    assert (result["per"], result["outcome"], result["saved_ns"]) == ("step", "within_spread", 0)
    assert (result["before"]["waits"], result["after"]["waits"]) == (2, 1)
    (move,) = result["moves"]
    assert (move["from"]["line"], move["to"]["line"]) == (10, 17)
    assert move["blocked_ns"] == pytest.approx(47.9 * MILLISECOND, rel=0.01)

    text = prose("diff", before, after)
    assert "Nothing was gained" in text and "train.py:17 (was 20)" in text
    assert "A wait moved: 47.9 ms a step was not saved, but went from train.py:10" in text


def test_diff_tells_time_that_was_saved(traces):
    slow, fast = traces([50] * 10), traces([30] * 10)
    result = diff(slow, fast)
    assert (result["outcome"], result["saved_ns"]) == ("faster", 20 * MILLISECOND)
    assert "moves" not in result
    (kernel,) = result["kernels"]
    assert kernel["before_ns"] - kernel["after_ns"] == pytest.approx(20 * MILLISECOND, rel=0.001)
    assert "Faster by 20.0 ms a step (40%)" in prose("diff", slow, fast)
    assert "Slower by 20.0 ms a step (67%)" in prose("diff", fast, slow)


@pytest.mark.parametrize(
    ("before", "after", "outcome", "words"),
    [
        ([40, 60] * 50, [36, 56] * 50, "within_spread", "wide enough to hide one"),
        ([50] * 100, [46] * 100, "faster", "beyond the steps' own spread"),
        ([50] * 100, [49.8] * 100, "within_spread", "Nothing was gained"),
        (([20] * 9 + [220]) * 20, [20] * 200, "faster", "Faster by 20.0 ms"),
        ([20] * 9 + [220], [20] * 10, "within_spread", "record for longer"),
        ([50, 50], [30, 30], "unknown", "too few steps"),
    ],
    ids=["noisy", "steady", "tiny", "regular evaluation", "one outlier", "few"],
)
def test_diff_judges_by_the_spread(traces, before, after, outcome, words):
    files = traces(before), traces(after)
    assert diff(*files)["outcome"] == outcome
    assert words in prose("diff", *files)


def test_diff_without_steps_compares_totals(traces):
    files = traces([50], marked=False), traces([30] * 4)
    result = diff(*files)
    assert (result["per"], result["outcome"]) == ("recording", "unknown")
    assert result["after"]["waits"] == 4
    assert "only if both cover the same work" in prose("diff", *files)


def test_diff_follows_lines_that_an_edit_shifted(recording, tmp_path):
    """The new line has the long wait's old number and its very text, but waits for nothing."""
    wait = "        runtime.cudaStreamSynchronize(None)  # the long wait\n"
    text = PROGRAM.read_text().replace("        forward()\n", f"        pass\n{wait}{'#' * 4}\n")
    text = text.replace("####\n", "        pass\n" * 3 + "        forward()\n")
    after = record_text(tmp_path, text)
    result = diff(recording, after)

    old = line_number(PROGRAM, "# the long wait")
    pairs = {
        (line.get("before", {}).get("line"), line.get("after", {}).get("line"))
        for line in result["lines"]
        if "# the long wait" in line.get("source", "")
    }
    assert pairs == {(old, old + 5), (None, old)}
    assert "\x1b" not in gpusampd("diff", recording, after).stdout


def test_diff_does_not_judge_steps_of_different_loops(recording, tmp_path):
    text = PROGRAM.read_text().replace("train()", "validate()").replace("None)", "None )")
    text = text.replace("Synchronize()", "Synchronize( )").replace("forward()", "forward( )")
    after = record_text(tmp_path, text)
    result = diff(recording, after)
    assert result["outcome"] == "unknown" and "saved_ns" not in result
    assert "a loop in train, and in AFTER of one in validate" in prose("diff", recording, after)


def test_diff_of_moving_wait_without_its_scheduler(start, tmp_path):
    need_root()
    loop = ROOT / "examples/moving_wait/loop.py"
    command = [SIMGPU, PYTHON, loop.with_name("train.py")]
    jobs = [start(command), start([*command, "--no-scheduler"])]
    for job in jobs:
        job.wait_for("step 3")

    # Both at once, so that they meet the same load. One job can still be unlucky for a while, and
    # diff is right to call it slower then.
    files = [tmp_path / "before.gsp", tmp_path / "after.gsp"]
    for _ in range(5):
        with ThreadPoolExecutor() as pool:
            list(pool.map(record, [job.pid for job in jobs], files, ["2s"] * 2))
        result = diff(*files)
        if result["outcome"] == "within_spread" and "moves" in result:
            break

    assert result["outcome"] == "within_spread"
    move = result["moves"][0]
    assert move["from"]["line"] == line_number(loop, "scheduler.step(")
    assert move["to"]["line"] == line_number(loop, "if smooth_loss < best_loss")
    assert not row(report(files[1]), loop, "scheduler.step(")
    text = prose("diff", *files)
    assert "A wait moved" in text and re.search("Nothing was gained|No gain or loss shows", text)


def test_diff_of_blocking_and_non_blocking_copies():
    files = [
        real_trace(f"a100-streams-{kind}-queuefull-pystack.json.gz")
        for kind in ("blocking", "nonblocking")
    ]
    result = diff(*files)
    assert result["per"] == "recording" and "moves" not in result
    for side, file in zip(("before", "after"), files, strict=True):
        assert result[side]["blocked_by_kind"] == report(file)["blocked_by_kind"]
    assert result["lines"][0]["before"]["function"] == "streams2"
    assert result["lines"][0]["function"] == "streams1"
    assert result["kernels"][0]["name"] == "download"
    assert "189 ms 99.0 ms -90.1 ms in copies" in prose("diff", *files)


def test_names_in_a_trace_stay_text(traces):
    name = 'a"b\x1b[2J\n%s\x9b'
    before, after = traces([50] * 4, waits=[f"x\x07.py(3): {name}"]), traces([50] * 4)
    for words in (("diff", before, after), ("annotate", before)):
        text = gpusampd(*words).stdout
        assert 'a"b?[2J?%s?' in text and text.replace("\n", "").isprintable()
    assert diff(before, after)["moves"][0]["from"]["function"] == name


@pytest.mark.parametrize(
    "words",
    [["diff"], ["diff", "a"], ["diff", "-", "-"], ["annotate"], ["annotate", "a", "b", "c"]],
)
def test_misuse(words):
    assert f"gpusampd {words[0]} --help" in gpusampd(*words, status=2).stderr


def test_a_missing_file_is_named(traces):
    assert "absent.gsp" in gpusampd("diff", traces([50]), "absent.gsp", status=1).stderr
    assert "absent.gsp" in gpusampd("annotate", "absent.gsp", status=1).stderr


# ---- report --fail-if ----


@pytest.mark.parametrize(
    ("holds", "does_not"),
    [
        ("gpu_idle>9.5%", "gpu_idle>10.5%"),
        ("blocked > 89%", "blocked > 91%"),
        ("waits_per_step>=2", "waits_per_step>2"),
        ("launches_per_step<=1", "launches_per_step<1"),
        ("step_time>19ms", "step_time>0.02s"),
        ("step_time_mean<21ms", "step_time_mean<20ms"),
        ("step_time_p95>=20ms", "step_time_p95>20ms"),
        ("blocked_per_step>17ms", "blocked_per_step>18ms"),
        ("lost_records<1", "lost_records>0"),
    ],
)
def test_fail_if(traces, holds, does_not):
    trace = traces([20] * 10, waits=["train.py(10): log", "train.py(20): best"])
    assert gpusampd("report", trace, "--fail-if", does_not).stderr == ""
    done = gpusampd("report", trace, "--json", "--fail-if", holds, "--fail-if", does_not, status=3)
    assert done.stderr.startswith(f"gpusampd: '{holds}' holds") and done.stderr.count("\n") == 1
    assert json.loads(done.stdout)["steps"]["count"] == 10


def test_fail_if_is_not_fooled_by_the_steps_that_the_window_cuts(recording):
    gpusampd("report", recording, "--fail-if", "waits_per_step>2", "--fail-if", "waits_per_step<2")


def test_a_measure_that_cannot_be_known_fails(traces, tmp_path):
    no_steps = traces([50], marked=False)
    checks = ["--fail-if", "step_time>1s", "--fail-if", "blocked>1%"]
    error = gpusampd("report", no_steps, *checks, status=1).stderr
    assert "cannot check 'step_time>1s': no steps" in error and "'blocked>1%' holds" in error

    no_gpu = tmp_path / "cpu.gsp"
    gpusampd("run", "--output", no_gpu, "--", PYTHON, "-c", "import time; time.sleep(1)")
    for check in ("gpu_idle>20%", "blocked>20%", "waits_per_step>2"):
        error = gpusampd("report", no_gpu, "--fail-if", check, status=1).stderr
        assert f"cannot check '{check}'" in error


@pytest.mark.parametrize(
    "expression",
    [
        *("", "gpu_idle", "idle>5%", "gpu_idle=5%", "gpu_idle>", "gpu_idle>0.2", "gpu_idle>101%"),
        *("step_time>50", "step_time>5%", "waits_per_step>2ms", "waits_per_step>nan"),
        *("waits_per_step>-1", "waits_per_step>1.2.3", "blocked>5% or gpu_idle>5%"),
    ],
)
def test_a_bad_expression_is_misuse_before_any_file_is_read(expression):
    error = gpusampd("report", "absent.gsp", "--fail-if", expression, status=2).stderr
    assert f"'{expression}'" in error and "absent.gsp" not in error
