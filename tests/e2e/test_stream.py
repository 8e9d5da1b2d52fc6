# SPDX-License-Identifier: Apache-2.0
"""The stream, as other programs and later releases read it."""

import re
import shutil
import subprocess

import pytest
import zstandard
from support import FIXTURES, PYTHON, ROOT, gpusampd, missing, report

FORMAT_1 = FIXTURES / "format-1.gsp"


def blocked_by_line(result):
    return {f"{r['file']}:{r['line']}": r["blocked_ns"] for r in result["lines"] if r["blocked_ns"]}


def test_the_documented_reader_needs_only_the_schema(tmp_path):
    if not shutil.which("protoc"):
        missing("needs protoc")
    protoc = ["protoc", "-I", ROOT / "proto", f"--python_out={tmp_path}", "stream.proto"]
    subprocess.run(protoc, check=True)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/stream.md").read_text(), re.S)
    (tmp_path / "reader.py").write_text(code)

    printed = subprocess.check_output([PYTHON, tmp_path / "reader.py", FORMAT_1], text=True)
    found = {place: int(ns) for place, ns in map(str.split, printed.splitlines())}
    assert found and found == blocked_by_line(report(FORMAT_1))


def test_a_recording_of_format_1_opens_whole():
    done = gpusampd("report", FORMAT_1)
    result = report(FORMAT_1)
    assert done.stderr == ""
    assert (result["level"], result["duration_ns"]) == ("full", 1_500_000_000)
    assert result["lines"][0]["source"] == "total.item()  # logged_loss"
    assert (result["lines"][0]["waits"], result["lines"][0]["blocked_ns"]) == (56, 1026606925)


def test_a_stream_without_compression_is_the_same_on_standard_input():
    with FORMAT_1.open("rb") as file:
        stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True).read()
    piped = gpusampd("report", "-", input=stream, text=False)
    assert piped.stdout.decode() == gpusampd("report", FORMAT_1).stdout


def test_joined_recordings_add_up(tmp_path):
    (tmp_path / "both.gsp").write_bytes(FORMAT_1.read_bytes() * 2)
    assert report(tmp_path / "both.gsp")["blocked_ns"] == 2 * report(FORMAT_1)["blocked_ns"]


def test_a_cut_recording_opens_up_to_its_last_whole_frame(tmp_path):
    (tmp_path / "cut.gsp").write_bytes(FORMAT_1.read_bytes()[:-2000])
    assert "cut.gsp was cut short" in gpusampd("report", tmp_path / "cut.gsp").stderr
    assert 0 < report(tmp_path / "cut.gsp")["blocked_ns"] < report(FORMAT_1)["blocked_ns"]


@pytest.mark.parametrize(
    ("size", "content", "message"),
    [(0, b"", "is empty"), (9, None, "cut short"), (None, b"\x7fELF" * 99, "is neither")],
)
def test_a_file_with_nothing_to_read_gets_one_message(tmp_path, size, content, message):
    (tmp_path / "x.gsp").write_bytes(FORMAT_1.read_bytes()[:size] if content is None else content)
    cause, remedy = gpusampd("report", tmp_path / "x.gsp", status=1).stderr.splitlines()
    assert "x.gsp" in cause and message in cause
    assert remedy.startswith("hint: ")


def test_the_border_can_move_after_the_recording():
    files = {line["file"] for line in report(FORMAT_1)["lines"] if line["launches"]}
    moved = report(FORMAT_1, "--user-code", "torch/optim")["lines"]
    assert not [file for file in files if "/torch/" in file]
    assert [line for line in moved if line["launches"] and "/torch/optim/" in line["file"]]
