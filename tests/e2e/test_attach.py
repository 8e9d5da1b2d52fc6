# SPDX-License-Identifier: Apache-2.0
"""How attach begins and ends, what it writes, and what it says when it cannot."""

import json
import os
import pty
import re
import signal
import socket
import stat
import subprocess
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from live import MS, STEPS, Attachment, attach, one_error, simulated, sync_row, take_steps
from support import DEADLINE_S, GPUSAMPD, PYTHON, Job, gpusampd, need_root, report

NOBODY = 65534
CLOCK_NANOSLEEP = 230


@pytest.fixture(scope="module")
def job():
    """Takes steps when asked to, and is attached to again and again."""
    need_root()
    labels = {"RANK": 3, "SLURM_JOB_ID": 77}
    with Job(simulated(STEPS, "--on-demand"), env=labels) as started:
        started.wait_for("ready")
        yield started


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_gives_the_report_and_the_recording(job, number, tmp_path):
    recording = tmp_path / "a run.gsp"
    with Attachment(job.pid, "--output", recording) as attachment:
        take_steps(job, 7)
        result = attachment.finish(number)

    assert attachment.announcement == "Recording 1 process at level full.\n"
    assert sync_row(result)["waits"] == 7
    assert attachment.errors.endswith(f"gpusampd report '{recording}'\n")
    assert report(recording) == result


def test_the_report_comes_when_the_job_exits(start):
    need_root()
    short = start(simulated(STEPS, "--on-demand"))
    short.wait_for("ready")
    with Attachment(short.pid) as attachment:
        short.say("9")
        short.process.stdin.close()
        result = attachment.finish(None)

    assert short.process.wait() == 0
    assert sync_row(result)["waits"] == 9
    assert "the step's wait" in sync_row(result)["source"]


def test_a_recording_replaces_a_file_privately_and_belongs_to_the_sudo_user(job, tmp_path):
    path = tmp_path / f"{socket.gethostname()}-{job.pid}-3-77%.gsp"
    path.write_bytes(b"old" * 100_000)
    path.chmod(0o666)
    sudo = {**os.environ, "SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}

    gpusampd("attach", job.pid, "-d", "100ms", "-o", tmp_path / "%h-%p-%r-%j%%.gsp", env=sudo)

    status = path.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o600, NOBODY, NOBODY)
    assert b"oldold" not in path.read_bytes()
    assert report(path)["duration_ns"] == 100 * MS


def test_a_recording_on_standard_output_moves_the_report(job):
    done = gpusampd("attach", job.pid, "--json", "-d", "100ms", "--output", "-", text=False)
    piped = gpusampd("report", "--json", "-", input=done.stdout, text=False)

    assert json.loads(piped.stdout) == json.loads(done.stderr.split(b"\n", 1)[1])


def test_a_reader_that_leaves_a_fifo_costs_only_the_recording(job, tmp_path):
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    with subprocess.Popen(["head", "-c", "1", fifo], stdout=subprocess.DEVNULL) as reader:
        with Attachment(job.pid, "--output", fifo) as attachment:
            reader.wait()
            take_steps(job, 3)
            assert sync_row(attachment.finish(status=1))["waits"] == 3
    assert "Broken pipe" in attachment.errors and "hint: " in attachment.errors


def test_a_full_disk_costs_only_the_recording(job):
    with Attachment(job.pid, "--output", "/dev/full") as attachment:
        take_steps(job, 3)
        assert sync_row(attachment.finish(status=1))["waits"] == 3
    assert "No space left" in attachment.errors and "hint: " in attachment.errors


def test_a_delay_comes_before_the_window(job):
    not_before = datetime.now(timezone.utc) + timedelta(seconds=0.5)
    result = attach(job.pid, "--delay", "500ms", duration="50ms")

    assert result["start_time"] > not_before.strftime("%Y-%m-%dT%H:%M:%S.%f")
    assert result["duration_ns"] == 50 * MS


def test_a_terminal_shows_progress_and_is_left_clean(job, start):
    ours, theirs = pty.openpty()
    attaching = start(
        [GPUSAMPD, "attach", job.pid, "-d", "1h"], stderr=theirs, env={"TERM": "xterm"}
    )
    shown = b""
    while not re.search(rb"\rRecording 1 process at level full: [\d.]+ s of ", shown):
        shown += os.read(ours, 65536)
    attaching.process.terminate()
    assert attaching.process.wait() == 0

    os.write(theirs, b"END")
    while not shown.endswith(b"END"):
        shown += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert shown.endswith(b"\r\x1b[KEND")


@pytest.mark.parametrize("where", ["absent/job.gsp", "."])
def test_an_unwritable_output_is_refused_before_the_job_is_touched(start, tmp_path, where):
    fresh = start(simulated(STEPS, "--on-demand"))
    fresh.wait_for("ready")

    done = gpusampd("attach", fresh.pid, "--output", tmp_path / where, status=1)
    assert f"cannot write to {tmp_path}" in one_error(done)
    assert "memfd:gpusampd" not in Path(f"/proc/{fresh.pid}/maps").read_text()


def refusal(pid, tmp_path):
    """What attach says about a PID that it cannot profile. The old output must survive."""
    old = tmp_path / "old.gsp"
    old.write_text("precious")
    message = one_error(gpusampd("attach", pid, "--output", old, status=1))
    assert old.read_text() == "precious"
    return message


def test_no_such_process(tmp_path):
    unused = int(Path("/proc/sys/kernel/pid_max").read_text())
    assert str(unused) in refusal(unused, tmp_path)


def test_not_python(start, tmp_path):
    cat = start(["cat"])
    cat.say("ready")
    cat.wait_for("ready")
    assert "is not Python" in refusal(cat.pid, tmp_path)


def test_a_new_process_is_given_time_to_become_python(start):
    need_root()
    job = start(["sh", "-c", 'read -r line; exec "$@"', "sh", *simulated(STEPS)])
    tool = start([GPUSAMPD, "attach", job.pid, "--delay", "1s", "--duration", "1s", "--json"])
    # It sleeps only once it has looked, and found a shell.
    while not Path(f"/proc/{tool.pid}/syscall").read_text().startswith(f"{CLOCK_NANOSLEEP} "):
        assert tool.process.poll() is None, "it gave up on the shell"
    job.say()
    result = json.loads(tool.process.communicate(timeout=DEADLINE_S)[0])

    assert [process["pid"] for process in result["processes"]] == [job.pid]
    assert sync_row(result)["waits"] > 0


def test_an_unknown_python(start, tmp_path):
    source = """
        #include <unistd.h>
        const unsigned long Py_Version = 0x036300f0;
        char _PyRuntime[1 << 16] = {1};
        int main(void) { write(1, "ready\\n", 6); pause(); }
    """
    program = tmp_path / "python"
    subprocess.run(
        ["cc", "-rdynamic", "-xc", "-", "-o", program], input=source.encode(), check=True
    )
    future = start([program])
    future.wait_for("ready")
    assert "Python 3.99" in refusal(future.pid, tmp_path)


def test_a_duration_ends_the_wait_for_a_python_that_never_starts(start, tmp_path):
    source = """
        #include <unistd.h>
        const unsigned long Py_Version = 0x030b00f0;
        char _PyRuntime[1 << 16];
        int main(void) { write(1, "ready\\n", 6); pause(); }
    """
    program = tmp_path / "embedder"
    subprocess.run(
        ["cc", "-rdynamic", "-xc", "-", "-o", program], input=source.encode(), check=True
    )
    shell = start(["sh", "-c", '"$0"; true', program])
    shell.wait_for("ready")

    done = gpusampd("attach", shell.pid, "--duration", "100ms", status=1)
    assert "Python is not running yet in process" in done.stderr and not done.stdout


def test_a_job_that_exits_before_the_window(start, tmp_path):
    short = start([PYTHON, "-c", "print('ready', flush=True); input()"])
    short.wait_for("ready")
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    command = [GPUSAMPD, "attach", short.pid, "--delay", "1h", "--output", fifo]
    waiting = start(command, stderr=subprocess.PIPE)

    # The FIFO opens once attach has accepted the job.
    with open(fifo, "rb") as reader:
        short.say()
        assert reader.read() == b""
    assert waiting.process.wait() == 1
    message, hint = waiting.process.stderr.read().decode().splitlines()
    assert f"process {short.pid} exited before" in message and hint.startswith("hint: ")


@pytest.mark.parametrize(
    "arguments",
    [[], ["train.py"], ["1", "--duration", "soon"], ["1", "--output", "%x"], ["1", "--standby"]],
)
def test_misuse(arguments):
    assert "gpusampd attach --help" in one_error(gpusampd("attach", *arguments, status=2))
