# SPDX-License-Identifier: Apache-2.0
"""The wheel, in a new virtualenv of an ordinary user to whom eBPF and ptrace are denied."""

import json
import os
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import zipfile
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import pytest
from jupyter_client import BlockingKernelClient
from jupyter_client.connect import write_connection_file
from support import DEADLINE_S, PROGRAMS, ROOT, SIMGPU, Job, gpusampd, need_root

NOBODY = 65534
MS = 1_000_000
BLOCKS = PROGRAMS / "blocks.py"
WAIT = "runtime.simgpuLaunch(b'work', 2_000_000, None); runtime.cudaDeviceSynchronize()"


def run(*command):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=DEADLINE_S
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def wheel():
    (path,) = (ROOT / "build/wheel").glob("*.whl")
    return path


@pytest.fixture(scope="module")
def user(wheel):
    need_root()
    run(SIMGPU, "true")
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder)
        home, venv = top / "home", top / "home/my venv"
        for part in ("tests/simgpu", "build/simgpu/cuda12"):
            shutil.copytree(ROOT / part, top / part)
        for file in (wheel, BLOCKS, PROGRAMS / "deny.py"):
            shutil.copy(file, top)
        tools = top / "site-packages"
        tools.mkdir()
        run("chmod", "-R", "a+rX", top)
        home.mkdir()
        os.chown(home, NOBODY, NOBODY)

        # pip and ipykernel are borrowed from the tests' virtualenv, which may be in a private home.
        lend = 'mount --bind -o ro "$1" "$2" && shift 2 && exec "$@"'
        plain = ["unshare", "--mount", "sh", "-c", lend, "-", sysconfig.get_path("purelib"), tools]
        plain += ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        plain += ["env", "-i", "-C", home, "PATH=/usr/bin:/bin", f"HOME={home}"]
        python = venv / "bin/python"
        run(*plain, "python3", "-m", "venv", "--without-pip", venv)
        (next(venv.glob("lib/python3*/site-packages")) / "tools.pth").write_text(f"{tools}\n")
        pip = [python, "-m", "pip", "--disable-pip-version-check"]
        run(*plain, *pip, "install", "--no-index", top / wheel.name)
        yield SimpleNamespace(
            home=home,
            venv=venv,
            plain=plain,
            denied=[*plain, "python3", top / "deny.py", top / "tests/simgpu/run"],
            python=python,
            blocks=top / BLOCKS.name,
        )


class Kernel:
    """A real ipykernel, and a front end's side of the talk with it."""

    def __init__(self, job, client):
        self.job, self.client = job, client

    def run(self, code, interrupt_at=None):
        """Runs a cell. An interrupt goes to the process group, as Jupyter's does."""
        cell = SimpleNamespace(shown=[], value=None, stdout="", stderr="")

        def take(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "display_data":
                cell.shown.append(content["data"])
            elif kind == "execute_result":
                cell.value = content["data"]["text/plain"]
            elif kind == "stream":
                setattr(cell, content["name"], getattr(cell, content["name"]) + content["text"])
                if interrupt_at and interrupt_at in content["text"]:
                    os.killpg(self.job.pid, signal.SIGINT)

        reply = self.client.execute_interactive(
            code, output_hook=take, stop_on_error=False, timeout=DEADLINE_S
        )
        cell.error = reply["content"].get("ename")
        return cell

    def report(self, name):
        return json.loads(self.run(f"import json; print(json.dumps({name}.report))").stdout)


@pytest.fixture(scope="module")
def kernel(user):
    file, _ = write_connection_file(
        str(user.home / "kernel.json"), ip=str(user.home / "ipc"), transport="ipc", key=b"test"
    )
    os.chown(file, NOBODY, NOBODY)
    with Job([*user.denied, user.python, "-m", "ipykernel_launcher", "-f", file]) as job:
        client = BlockingKernelClient(connection_file=file)
        client.load_connection_file()
        client.start_channels(hb=False)
        try:
            client.wait_for_ready(timeout=DEADLINE_S)
            started = Kernel(job, client)
            assert not started.run("%load_ext gpusampd\nfrom minicuda import runtime").error
            yield started
        finally:
            client.stop_channels()


def waits(report):
    return {(r["line"], r["source"].strip()): r["waits"] for r in report["lines"] if r.get("waits")}


def tags_of(text):
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(text)
    return tags


def test_the_wheel_has_its_tag_and_the_notices_of_what_is_linked_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        files = {name.split(".dist-info/")[-1]: archive.read(name) for name in archive.namelist()}

    assert b"Tag: py3-none-manylinux_2_28_x86_64\n" in files["WHEEL"]
    assert "gpusampd/py.typed" in files and b"Apache License" in files["licenses/LICENSE"]
    for package in ("libc6-dev", "libbpf-dev", "libelf-dev", "libzstd-dev", "libyajl-dev"):
        assert package.encode() in files["licenses/NOTICE"]
        assert b"opyright" in files[f"licenses/{package}"]
    assert b"LESSER GENERAL PUBLIC" in files["licenses/common-licenses/LGPL-2.1"]


def test_pip_puts_the_program_on_the_path(user):
    done = run(*user.plain, f"PATH={user.venv}/bin", "gpusampd", "--version")

    assert done.stdout == gpusampd("--version").stdout


def test_each_cell_gets_its_own_waits_and_no_others(kernel):
    for count in (7, 3):
        wait = f"{WAIT}  # naïve </iframe>"
        cell = kernel.run(f"%%gpusampd r\n\nfor _ in range({count}):\n    {wait}\n6 * 7")
        assert not kernel.run(WAIT).error
        report = kernel.report("r")

        assert (cell.error, cell.value, cell.stderr) == (None, "42", "")
        assert waits(report) == {(4, wait): count}
        assert report["level"] == "no-ebpf" and report["lost_records"] == 0
        assert report["devices"][0]["busy_ns"] == pytest.approx(count * 2 * MS, rel=0.01)

    (shown,) = cell.shown
    ((tag, frame),) = tags_of(shown["text/html"])
    assert (tag, frame["sandbox"]) == ("iframe", "allow-scripts")
    assert "cudaDeviceSynchronize()  # na" in frame["srcdoc"]
    assert "runtime.simgpuLaunch" in shown["text/plain"]


def test_a_block_in_a_cell_is_shown_and_saved(kernel, user):
    cell = kernel.run(f"import gpusampd\n{WAIT}\nwith gpusampd.record() as r:\n    {WAIT}\n{WAIT}")
    assert not kernel.run("r.save('block.gsp'); r.save('block.html')").error

    assert waits(kernel.report("r")) == {(4, WAIT): 1} and len(cell.shown) == 1
    saved = gpusampd("report", "--json", user.home / "block.gsp")
    assert json.loads(saved.stdout) == kernel.report("r")
    assert (user.home / "block.gsp").stat().st_mode & 0o777 == 0o600
    ((_, frame),) = tags_of(cell.shown[0]["text/html"])
    assert (user.home / "block.html").read_text() == frame["srcdoc"]


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("import time; print('now', flush=True)\nwhile 1: time.sleep(0.01)", "KeyboardInterrupt"),
    ],
)
def test_an_exception_or_an_interrupt_passes_through_and_leaves_the_report(kernel, ending, error):
    cell = kernel.run(f"%%gpusampd r\n{WAIT}\n{ending}", interrupt_at="now")

    assert (cell.error, cell.stderr, len(cell.shown)) == (error, "", 1)
    assert waits(kernel.report("r")) == {(2, WAIT): 1}


def test_a_wrong_argument_is_refused_before_the_cell_runs(kernel):
    cell = kernel.run("%%gpusampd --fast\nprint('ran')")

    assert (cell.error, cell.stdout) == ("UsageError", "") and "'--fast'" in cell.stderr


def scenario(user, name, *before):
    """What a function of blocks.py returns, and its messages."""
    done = run(*user.denied, *before, user.python, "-W", "error", user.blocks, name)
    return json.loads(done.stdout), done.stderr


def test_cuda_can_start_inside_the_block(user):
    result, messages = scenario(user, "first_use")

    assert list(waits(result["report"]).values()) == [5] and not messages
    assert result["inside_ns"] <= result["report"]["duration_ns"] <= result["outside_ns"]
    assert result["environment_is_kept"]


def test_a_block_without_cuda_is_sampled_although_it_has_python_children(user):
    report, messages = scenario(user, "no_cuda")

    assert report["level"] == "cpu-only" and not messages
    assert any("spin" in row["source"] and row["cpu_ns"] for row in report["lines"])


def test_the_agent_of_standby_is_used(user):
    result, messages = scenario(user, "first_use", user.venv / "bin/gpusampd", "run", "--standby")

    assert list(waits(result["report"]).values()) == [5] and not messages
    assert result["agents"] == 1


def test_nesting_and_forking_leave_the_recording_whole(user):
    result, messages = scenario(user, "nest_and_fork")

    assert list(waits(result["report"]).values()) == [6]
    assert "another block" in result["inner"] and messages.count("gpusampd: ") == 1


def test_a_killed_profiler_costs_only_its_own_report(user):
    result, messages = scenario(user, "killed")

    assert "signal 9" in result["error"] and "signal 9" in result["text"]
    assert messages == f"gpusampd: the recording is lost: {result['error']}\n"
    assert list(waits(result["next"]).values()) == [4]


def test_the_block_runs_when_the_profiler_cannot_start(user):
    program = user.venv / "bin/gpusampd"
    program.chmod(0o644)
    try:
        result, messages = scenario(user, "unprofiled")
    finally:
        program.chmod(0o755)

    assert result["ran"] and "Permission denied" in result["raised"]
    assert messages.startswith("gpusampd: the block runs unprofiled: ")


def test_marks_need_a_socket():
    assert "socket" in gpusampd("attach", os.getpid(), "--marks-fd", 1, status=2).stderr
