# SPDX-License-Identifier: Apache-2.0
"""run: the command behaves as if gpusampd were not there, and is recorded from its first call."""

import os
import pty
import signal
import subprocess

import pytest
from live import MS, STEPS, one_error, report_in, simulated, sync_row, take_steps
from support import GPUSAMPD, PYTHON, gpusampd, report

# Says which signals came, in order.
COUNT_SIGNALS = """
import signal
wanted = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGWINCH}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while True:
    print("got", signal.Signals(signal.sigwait(wanted)).name, flush=True)
"""


def test_every_wait_is_recorded_from_the_first(tmp_path):
    recording = tmp_path / "job.gsp"
    done = gpusampd("run", "--json", "-o", recording, "--", *simulated(STEPS, "--steps", 25))
    result = report_in(done.stderr)

    assert done.stdout.startswith("ready") and done.stdout.count("\n") == 1
    assert result["level"] == ("full" if os.geteuid() == 0 else "no-ebpf")
    assert sync_row(result)["waits"] == 25
    assert sum(line.get("launches", 0) for line in result["lines"]) == 25
    assert report(recording) == result


def test_the_command_keeps_its_streams_arguments_and_status():
    script = "import sys; print(input(), sys.argv[1:]); print('oops', file=sys.stderr); exit(42)"
    done = gpusampd("run", PYTHON, "-c", script, "--json", "a b", input="hello\n", status=42)

    assert done.stdout == "hello ['--json', 'a b']\n"
    assert done.stderr.startswith("oops\n")


def test_the_command_inherits_signal_settings_and_no_descriptor():
    look = ["sh", "-c", "exec grep -E '^Sig(Ign|Blk)' /proc/self/status"]
    for command in (look, ["ls", "/proc/self/fd"]):
        plain, profiled = (
            subprocess.run(["nohup", *prefix, *command], capture_output=True, check=True).stdout
            for prefix in ([], [GPUSAMPD, "run", "--"])
        )
        assert plain and profiled == plain


def test_a_command_that_dies_of_a_signal_passes_that_on():
    gpusampd("run", "--", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)


@pytest.mark.parametrize(("command", "status"), [("no-such-command", 127), ("/dev/null", 126)])
def test_a_command_that_cannot_run_leaves_the_old_output(tmp_path, command, status):
    old = tmp_path / "old.gsp"
    old.write_text("precious")

    assert command in one_error(gpusampd("run", "--output", old, "--", command, status=status))
    assert old.read_text() == "precious"


def test_a_command_without_python_says_so_and_leaves_no_file(tmp_path):
    done = gpusampd("run", "--output", tmp_path / "new.gsp", "--", "true")

    assert "no Python" in one_error(done)
    assert not list(tmp_path.iterdir())


def test_an_unwritable_output_does_not_stop_the_command(tmp_path):
    command = simulated(STEPS, "--steps", 3)
    done = gpusampd("run", "--json", "--output", tmp_path / "absent/job.gsp", "--", *command)

    assert "cannot write to" in done.stderr
    assert sync_row(report_in(done.stderr))["waits"] == 3


def test_each_signal_reaches_the_command_once(start):
    ours, theirs = pty.openpty()
    take_terminal = ["sh", "-c", f'exec "$@" <>{os.ttyname(theirs)}', "sh"]
    job = start([*take_terminal, GPUSAMPD, "run", "--", PYTHON, "-c", COUNT_SIGNALS])
    job.wait_for("ready")

    for name, send in [
        ("SIGTERM", lambda: os.kill(job.pid, signal.SIGTERM)),
        ("SIGINT", lambda: os.write(ours, b"\x03")),
        ("SIGINT", lambda: os.killpg(job.pid, signal.SIGINT)),
        ("SIGINT", lambda: os.kill(job.pid, signal.SIGINT)),
        ("SIGHUP", lambda: os.kill(job.pid, signal.SIGHUP)),
        ("SIGUSR2", lambda: os.kill(job.pid, signal.SIGUSR2)),
    ]:
        send()
        assert job.wait_for("got") == f"got {name}"
        # A second copy would come before this one, which has a higher number.
        os.kill(job.pid, signal.SIGWINCH)
        assert job.wait_for("got") == "got SIGWINCH"
    job.stop()
    os.close(ours)
    os.close(theirs)


def test_the_duration_ends_only_the_recording(start):
    command = [GPUSAMPD, "run", "--json", "-d", "300ms", "--", *simulated(STEPS, "--on-demand")]
    job = start(command, stderr=subprocess.STDOUT)

    assert str(300 * MS) in job.wait_for('"duration_ns"')
    take_steps(job, 3)
    job.process.stdin.close()
    assert job.process.wait() == 0


def test_the_job_survives_the_death_of_gpusampd(start):
    job = start([GPUSAMPD, "run", "--", *simulated(STEPS, "--on-demand")])
    job.wait_for("ready")
    take_steps(job, 3)

    os.kill(job.pid, signal.SIGKILL)
    os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)
    take_steps(job, 50)


@pytest.mark.parametrize("arguments", [[], ["--standby", "-o", "x", "--", "true"]])
def test_misuse(arguments):
    assert "gpusampd run --help" in one_error(gpusampd("run", *arguments, status=2))
