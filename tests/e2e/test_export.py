# SPDX-License-Identifier: Apache-2.0
"""pprof, Perfetto, folded stacks and CSV, read by other people's code, against `report --json`."""

import csv
import io
import os
import re
import resource
import shutil
import signal
import stat
import subprocess
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest
from exporting import FUNCTION, PROGRAM, export, make_up, record_awkward_job
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from support import (
    DEADLINE_S,
    GPUSAMPD,
    gpusampd,
    line_number,
    missing,
    need_root,
    real_trace,
    report,
)

TIMES = ["blocked", "device", "caused_idle", "caused_blocked", "cpu", "off_cpu", "host"]
TRACES = [
    "a100-streams-blocking-queuefull-pystack.json.gz",
    "unnamed-cudagraph-pystack-mixedschema.json.gz",
    "unnamed-triton-no-launch-records-pystack.json.gz",
    "a100-event-wait-multistream.json.gz",
]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return record_awkward_job(tmp_path_factory.mktemp("awkward"))


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    return make_up(tmp_path_factory.mktemp("made-up"))


@pytest.fixture(params=["awkward", "made_up", *TRACES])
def recording(request):
    name = request.param
    return real_trace(name) if name in TRACES else request.getfixturevalue(name)


def total(result, measure):
    return sum(line.get(f"{measure}_ns", 0) for line in result["lines"])


def known_times(result):
    known = [measure for measure in TIMES if total(result, measure)]
    assert "device" in known
    return known


def pprof(path, *options):
    if not shutil.which("go"):
        missing("needs Debian's golang-go")
    command = ["go", "tool", "pprof", *options, path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_S)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def pprof_flat(path, measure):
    """Nanoseconds by the end of each row: its function, file and line."""
    options = ["-top", "-lines", "-unit=ns", "-nodefraction=0", f"-sample_index={measure}"]
    rows = re.split(r"(?m)^ *(\d+)(?:ns)? +\S+% +\S+% +\S+ +\S+%  ", pprof(path, *options))[1:]
    return [(place.rstrip("\n"), int(ns)) for ns, place in zip(rows[::2], rows[1::2])]


def test_pprof_top_lines_agrees_with_the_report(recording, tmp_path):
    profile, result = tmp_path / "out.pprof", report(recording)
    gpusampd("export", recording, "--output", profile)
    for measure in known_times(result):
        flat = pprof_flat(profile, measure)
        assert sum(ns for _, ns in flat) == total(result, measure)
        for line in result["lines"]:
            if line["line"] and line.get(f"{measure}_ns"):
                ending = f"{line['file']}:{line['line']}"
                found = sum(ns for place, ns in flat if place.endswith(" " + ending))
                assert found == line[f"{measure}_ns"], (measure, ending)


def test_pprof_full_stacks_end_in_the_library(made_up, tmp_path):
    profile = tmp_path / "out.pprof"
    gpusampd("export", made_up, "-o", profile, "--full-stacks", "--measure", "device")
    assert "Type: device" in pprof(profile, "-top")
    place, ns = pprof_flat(profile, "device")[0]
    assert place.endswith("torch/nn/modules/module.py:12")
    assert ns == total(report(made_up), "device")


def test_folded_totals_agree_with_the_report(recording):
    result = report(recording)
    for measure in known_times(result):
        lines = export(recording, "folded", "--measure", measure).decode().splitlines()
        assert sum(int(line.rsplit(" ", 1)[1]) for line in lines) == total(result, measure)


def read_csv(recording, *options):
    return list(
        csv.DictReader(io.StringIO(export(recording, "csv", *options).decode(), newline=""))
    )


@pytest.mark.parametrize("by", ["line", "kernel"])
def test_csv_has_the_numbers_of_the_report(recording, by):
    rows, expected = read_csv(recording, "--by", by), report(recording)[f"{by}s"]
    assert len(rows) == len(expected) > 0
    for row, line in zip(rows, expected):
        numbers = {key: str(value) for key, value in line.items() if type(value) is int}
        numbers |= {
            f"blocked_by_kind.{k}": str(v) for k, v in line.get("blocked_by_kind", {}).items()
        }
        assert numbers.items() <= row.items()


def read_perfetto(recording):
    """Slices and flows, put together in time order as Perfetto's importer does."""
    trace = Trace.FromString(export(recording, "perfetto"))
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "a field is not in Perfetto's schema"
    tracks, texts, marks = {}, {}, []
    for packet in trace.packet:
        if packet.HasField("track_descriptor"):
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor.name
        for field, entries in packet.interned_data.ListFields():
            for entry in entries:
                text = entry.str.decode() if hasattr(entry, "str") else entry.name
                texts[field.name, entry.iid] = text
        if packet.HasField("track_event"):
            marks.append((packet.timestamp, packet.track_event))

    slices, flows, open_slices, open_flows = [], [], defaultdict(list), {}
    for time_ns, event in sorted(marks, key=lambda mark: mark[0]):
        stack = open_slices[event.track_uuid]
        if event.type == TrackEvent.TYPE_SLICE_END:
            stack.pop().end_ns = time_ns
            continue
        found = SimpleNamespace(
            track=tracks[event.track_uuid],
            category=texts["event_categories", event.category_iids[0]],
            name=texts["event_names", event.name_iid],
            start_ns=time_ns,
            end_ns=time_ns,
            parent=stack[-1] if stack else None,
        )
        for note in event.debug_annotations:
            value = (
                note.uint_value or texts["debug_annotation_string_values", note.string_value_iid]
            )
            setattr(found, texts["debug_annotation_names", note.name_iid], value)
        slices.append(found)
        for flow in event.flow_ids:
            if flow in open_flows:
                flows.append((open_flows[flow], found))
            open_flows[flow] = found
        flows += [(open_flows.pop(flow), found) for flow in event.terminating_flow_ids]
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            assert found.category == "blocked" or not stack, "slices overlap on a track"
            stack.append(found)
    assert not any(open_slices.values())
    return slices, flows


def test_perfetto_decodes_with_its_own_schema_and_agrees_with_the_report(recording):
    (slices, _), result = read_perfetto(recording), report(recording)
    lengths = Counter()
    for found in slices:
        lengths[found.category] += found.end_ns - found.start_ns
    assert lengths["blocked"] == result["blocked_ns"]
    assert lengths["device"] == total(result, "device") > 0


def test_perfetto_flows_lead_from_launch_to_kernel_to_wait(made_up):
    slices, flows = read_perfetto(made_up)
    kernels = [found for found in slices if found.category == "device"]
    waits = [found for found in slices if found.category == "blocked"]
    launched = [
        (a, b) for a, b in flows if (a.name, b.name) == ("cudaLaunchKernel", "layer_kernel")
    ]
    awaited = [(a, b.parent) for a, b in flows if b.name == "wait ends"]
    assert len(launched) == len(kernels) == 20 * len(waits) == 20 * len(awaited) > 0
    assert all(launch.line == kernel.line for launch, kernel in launched)
    for kernel, wait in awaited:
        assert kernel.line.startswith("layer_19.py:") and wait.line.startswith("train.py:30")
        assert wait.end_ns - kernel.end_ns == 5000


def test_perfetto_leads_from_a_kernel_to_the_copy_that_queued_behind_it(awkward):
    _, flows = read_perfetto(awkward)
    lines = {b.parent.line for a, b in flows if (a.name, b.name) == ("short", "wait ends")}
    assert [line.split()[0] for line in lines] == [
        f"{PROGRAM.name}:{line_number(PROGRAM, '> waits')}"
    ]


def test_awkward_text_stays_text(awkward, tmp_path):
    waiting = report(awkward)["lines"][0]
    assert waiting["function"] == FUNCTION and '</script>";' in waiting["file"]

    row = read_csv(awkward)[0]
    assert (row["file"], row["source"]) == (waiting["file"], waiting["source"])
    assert row["function"] == "'" + FUNCTION

    stacks = [line.split(";") for line in export(awkward, "folded").decode().splitlines()]
    (frames,) = [stack for stack in stacks if "=cmd" in stack[-1]]
    assert len(frames) == 2 and frames[1].startswith('=cmd|"a"\uff1bb?c </script><b> (')

    gpusampd("export", awkward, "--output", tmp_path / "out.pprof")
    assert pprof_flat(tmp_path / "out.pprof", "blocked")[0][0].startswith(FUNCTION)

    wait = [found for found in read_perfetto(awkward)[0] if found.category == "blocked"][-1]
    assert wait.stack.startswith(FUNCTION) and wait.line.endswith(waiting["source"])


def test_what_the_level_does_not_know_is_left_out(tmp_path):
    recording = make_up(tmp_path, "no-inject")
    assert "blocked_ns" in read_csv(recording)[0] and "device_ns" not in read_csv(recording)[0]
    gpusampd("export", recording, "--output", tmp_path / "out.pprof")
    types = pprof(tmp_path / "out.pprof", "-raw")
    assert "blocked/nanoseconds" in types and "device/" not in types
    options = ["--format", "folded", "--measure", "device", "-o", "-"]
    done = gpusampd("export", recording, *options, status=1)
    assert "device is not known at the level no-inject" in done.stderr and not done.stdout


def test_library_moves_the_border(made_up):
    rows = read_csv(made_up, "--library", "/job/layer_1.py")
    assert "/job/layer_1.py" in {row["file"] for row in read_csv(made_up)} - {
        r["file"] for r in rows
    }


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--format html", "needs --output"),
        ("-o -", "needs --format"),
        ("-o - --format svg", "not 'svg'"),
        ("-o - --format folded --measure joy", "not 'joy'"),
        ("-o - --format csv --measure cpu", "--measure is for"),
        ("-o - --format html --by kernel", "--by is for"),
    ],
)
def test_misuse(made_up, options, complaint):
    assert complaint in gpusampd("export", made_up, *options.split(), status=2).stderr


def test_an_input_is_not_overwritten(tmp_path):
    recording = make_up(tmp_path, seconds=1)
    before = recording.read_bytes()
    done = gpusampd("export", recording, "--format", "csv", "-o", recording, status=2)
    assert "one of the inputs" in done.stderr and recording.read_bytes() == before


@pytest.fixture
def old_file(tmp_path):
    """A file that must be unchanged, and alone in its folder, when the test ends."""
    path = tmp_path / "folder/old.pftrace"
    path.parent.mkdir()
    path.write_text("precious")
    yield path
    assert path.read_text() == "precious" and list(path.parent.iterdir()) == [path]


def test_a_bad_second_input_keeps_the_old_file(made_up, old_file):
    assert "neither" in gpusampd("export", made_up, PROGRAM, "-o", old_file, status=1).stderr


def test_summaries_alone_make_no_perfetto_trace(tmp_path, old_file):
    done = gpusampd("export", make_up(tmp_path, "summaries"), "-o", old_file, status=1)
    assert "no single events" in done.stderr


def test_a_failed_write_keeps_the_old_file(made_up, old_file):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    done = gpusampd("export", made_up, "-o", old_file, status=1, preexec_fn=limit)
    assert "File too large" in done.stderr and "hint:" in done.stderr


def test_a_signal_keeps_the_old_file(start, old_file):
    job = start([GPUSAMPD, "export", "-", "-o", old_file])
    # This is more than a pipe holds, so it returns once the export is under way.
    job.process.stdin.write(b"{" + b" " * 200_000)
    job.process.stdin.flush()
    assert len(list(old_file.parent.iterdir())) == 2
    job.process.send_signal(signal.SIGTERM)
    assert job.process.wait(DEADLINE_S) == -signal.SIGTERM


def test_a_file_is_private_and_a_link_to_it_stays(made_up, tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.write_text("old")
    real.chmod(0o644)
    link.symlink_to(real)
    gpusampd("export", made_up, "-o", link)
    assert link.is_symlink() and real.read_bytes() == export(made_up, "csv")
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


def test_under_sudo_the_file_is_the_users(made_up, tmp_path):
    need_root()
    path = tmp_path / "out.html"
    gpusampd(
        "export", made_up, "-o", path, env={**os.environ, "SUDO_UID": "4321", "SUDO_GID": "4322"}
    )
    found = path.stat()
    assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (4321, 4322, 0o600)
