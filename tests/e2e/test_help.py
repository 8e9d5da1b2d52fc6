# SPDX-License-Identifier: Apache-2.0
"""The help, the manual page and the bash completion, which must all name the same things."""

import os
import re
import shutil
import subprocess
from functools import cache

import pytest
from support import GPUSAMPD, ROOT, gpusampd, missing

MANUAL = ROOT / "cli/help/gpusampd.1"
COMPLETION = ROOT / "cli/help/gpusampd.bash"
COMMANDS = re.findall(r"^COMMAND\((\w+)\)", (ROOT / "cli/commands.def").read_text(), re.M)
OPTION = r"--[a-z][a-z-]*"


@cache
def help_of(command):
    return gpusampd(command, "--help").stdout


def options_of(command):
    """The options that begin a line of the command's help."""
    return set(re.findall(rf"^ +(?:-\w, )?({OPTION})", help_of(command), re.M))


@cache
def manual_sections():
    """The text below each heading of the manual page."""
    parts = re.split(r"^\.S[HS] (.*)\n", MANUAL.read_text().replace("\\-", "-"), flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def complete(*words, cwd=None):
    """What bash offers for the last of these words."""
    script = """
        source "$1"; shift
        COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _gpusampd "$1"
        for word in "${COMPREPLY[@]}"; do printf '%s\\n' "$word"; done
    """
    command = ["bash", "-c", script, "bash", COMPLETION, GPUSAMPD, *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=cwd)
    assert done.stderr == ""
    return set(done.stdout.splitlines())


def test_every_command_is_listed_and_completed():
    listed = gpusampd("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    assert [line.split()[0] for line in listed.splitlines()] == COMMANDS
    assert complete("") == {*COMMANDS, "help", "--help", "--version"}
    assert complete("help", "") == set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_starts_with_examples(command):
    heading, example = help_of(command).splitlines()[:2]
    assert heading == "Examples:"
    assert f"gpusampd {command}" in example


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_every_option(command):
    sections = manual_sections()
    assert command in sections, f"add the command to {MANUAL}"
    shared = [sections[name] for name in re.findall(r"[A-Z]+ OPTIONS", sections[command])]
    named = set(re.findall(OPTION, "".join([sections[command], *shared])))
    assert options_of(command) - named == set(), f"add these to {MANUAL}"


@pytest.mark.parametrize("command", COMMANDS)
def test_completion_has_every_option(command):
    assert complete(command, "--") == options_of(command) | {"--help"}


def test_every_measure_of_fail_if_is_completed_and_in_the_manual():
    table = re.findall(r'= \{"(\w+)", UNIT_', (ROOT / "cli/views/checks.c").read_text())
    assert "gpu_idle" in table
    assert complete("report", "--fail-if", "") == set(table)
    assert set(table) <= set(re.findall(r"\w+", help_of("report")))
    assert set(table) <= set(re.findall(r"\w+", manual_sections()["report"]))


def test_completion_of_values_and_operands(tmp_path):
    (tmp_path / "a run.gsp").touch()
    (tmp_path / "a folder").mkdir()
    assert complete("report", "--by", "k") == {"kernel"}
    assert complete("report", "--by", "=", "f") == {"function"}
    assert complete("report", "--json", "a r", cwd=tmp_path) == {"a run.gsp"}
    assert complete("diff", "--library", "", cwd=tmp_path) == {"a folder"}
    assert complete("attach", "--duration", "", cwd=tmp_path) == set()
    assert "bash" in complete("run", "--", "bas")
    assert complete("run", "--", "python", "--js", cwd=tmp_path) == set()


def test_the_manual_formats_without_a_warning():
    if not shutil.which("groff"):
        missing("needs groff")
    command = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", MANUAL]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert "gpusampd diff before after" in done.stdout


def test_both_are_installed(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    command = ["make", "--old-file=all", "install", f"DESTDIR={tmp_path}", "PREFIX=/usr"]
    subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=True)
    share = tmp_path / "usr/share"
    assert (share / "man/man1/gpusampd.1").read_text() == MANUAL.read_text()
    assert (share / "bash-completion/completions/gpusampd").read_text() == COMPLETION.read_text()
