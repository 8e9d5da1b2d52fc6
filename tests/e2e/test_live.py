# SPDX-License-Identifier: Apache-2.0
"""The live screen of attach, driven through tmux."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from support import (
    DEADLINE_S,
    GPUSAMPD,
    PROGRAMS,
    PYTHON,
    SIMGPU,
    Job,
    line_number,
    missing,
    need_root,
    report,
)

PROGRAM = PROGRAMS / "two_waits.py"
LONG_WAIT, SHORT_WAIT, BIG_KERNEL, SLEEP = (
    f"two_waits.py:{line_number(PROGRAM, text)}"
    for text in ("# the long wait", "# the short wait", 'b"big', "time.sleep")
)
COLOUR = re.compile(r"\x1b\[(\d+;)*(3[0-8]|4[0-8])[;m]")
BARS = "▁▂▃▄▅▆▇█"


class Terminal:
    """One tmux pane of 80 by 24, on a server of its own."""

    def __init__(self, folder):
        self.socket = Path(folder) / "tmux"
        # All that was ever drawn, however briefly.
        self.log = Path(folder) / "log"

    def tmux(self, *words, check=True):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *map(str, words)]
        environment = {**os.environ, "LC_ALL": "C.UTF-8", "SHELL": "/bin/sh", "NO_COLOR": ""}
        done = subprocess.run(command, capture_output=True, env=environment, check=check)
        return done.stdout.decode()

    def attach(self, *words, **environment):
        settings = [f"{name}={value}" for name, value in environment.items()]
        command = shlex.join(["env", *settings, str(GPUSAMPD), "attach", *map(str, words)])
        script = (
            f"trap : INT; echo earlier output; modes=$(stty -g); {command}; status=$?; "
            '[ "$(stty -g)" = "$modes" ] && echo modes kept; echo "status $status"; exec cat'
        )
        self.tmux(
            "new-session", "-d", "-x", 80, "-y", 24, script, ";", "pipe-pane", f"cat >{self.log}"
        )

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def read(self, *options):
        return self.tmux("capture-pane", "-p", *options)

    def wait_for(self, wanted):
        """The screen, once it holds this text or passes this test."""
        deadline = time.monotonic() + DEADLINE_S
        while True:
            screen = self.read()
            if wanted(screen) if callable(wanted) else wanted in screen:
                return screen
            assert time.monotonic() < deadline and "\nstatus " not in screen, screen
            time.sleep(0.05)

    def scrollback(self):
        """All that the command left behind, once it has ended."""
        self.wait_for("\nstatus ")
        return self.read("-S", "-")


@pytest.fixture
def terminal():
    need_root()
    if not shutil.which("tmux"):
        missing("needs tmux")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        pane = Terminal(folder)
        yield pane
        pane.tmux("kill-server", check=False)


@pytest.fixture
def job():
    with Job([SIMGPU, PYTHON, PROGRAM]) as started:
        started.wait_for("ready")
        yield started


def ranked(screen):
    """The places in the table, from the top."""
    return re.findall(r"%  +(\w+\.py:\d+)", screen.partition(" LINE")[2])


def first_is(place):
    return lambda screen: ranked(screen)[:1] == [place]


def is_whole(screen):
    """Whether the history and both waits are there, and the legend, which is drawn last."""
    return all(text in screen for text in ("Step time", LONG_WAIT, SHORT_WAIT, "Space pause"))


def clock(screen):
    minutes, seconds = re.search(r" for (\d+):(\d\d)", screen).groups()
    return 60 * int(minutes) + int(seconds)


def below_title(screen):
    return screen.partition("\n")[2]


def test_ranking_detail_filter_and_the_report_left_behind(terminal, job, tmp_path):
    terminal.attach(job.pid, "--output", tmp_path / "live.gsp")
    screen = terminal.wait_for(lambda screen: is_whole(screen) and first_is(LONG_WAIT)(screen))
    assert f"two_waits.py (pid {job.pid}) on Simulated GPU" in screen
    assert re.search(rf"^GPU busy +[{BARS} ]+ now [\d.]+%$", screen, re.M)
    assert screen.splitlines()[23].startswith("q quit")
    assert COLOUR.search(terminal.read("-e"))

    terminal.press("Enter")
    screen = terminal.wait_for(lambda screen: f"{LONG_WAIT} in train" in screen and "Esc" in screen)
    assert re.search(r"^> +\d+ +runtime.cudaStreamSynchronize", screen, re.M)
    assert re.search(rf"waits for +\d+%  {BIG_KERNEL}", screen)
    terminal.press("End")
    screen = terminal.wait_for(lambda screen: "  train()" in screen)
    assert re.search(rf"innermost call first\n  {LONG_WAIT} .*\n  two_waits.py:\d+  train", screen)

    terminal.press("Left", "Down", "Enter")
    terminal.wait_for(f"{SHORT_WAIT} in train")
    terminal.press("Left", "g")
    terminal.wait_for(lambda screen: "*GPU TIME" in screen and first_is(BIG_KERNEL)(screen))
    terminal.press("Enter")
    terminal.wait_for(f"{BIG_KERNEL} in for?]2;x??ward")
    terminal.wait_for("""big?[2J?'kernel\"""")
    assert terminal.tmux("display-message", "-p", "#{pane_title}").strip() != "x"

    terminal.press("Left", "/", "SLEEPq")
    terminal.wait_for("No line matches")
    terminal.press("BSpace", "Enter")
    terminal.wait_for(lambda screen: ranked(screen) == [SLEEP] and "with 'SLEEP'" in screen)
    terminal.press("Escape")
    terminal.wait_for(is_whole)
    terminal.press("?")
    terminal.wait_for("the GPU had nothing to do")

    terminal.press("q")
    left = terminal.scrollback()
    assert left.startswith("earlier output\n")
    assert "PER WAIT" in left and LONG_WAIT in left and "q quit" not in left
    assert "modes kept\nstatus 0" in left
    assert report(tmp_path / "live.gsp")["blocked_ns"] > 0
    assert job.process.poll() is None


def test_pause_and_resize(terminal, job):
    terminal.attach(job.pid, LINES=30, COLUMNS=100)
    terminal.wait_for(is_whole)
    terminal.press("C-s", "Space")
    paused = terminal.wait_for(lambda screen: "PAUSED" in screen and "Space resume" in screen)
    later = terminal.wait_for(lambda screen: clock(screen) >= clock(paused) + 3)
    assert below_title(later) == below_title(paused)
    terminal.press("Space")
    terminal.wait_for(
        lambda screen: is_whole(screen) and screen.splitlines()[1] != paused.splitlines()[1]
    )

    terminal.tmux("resize-window", "-x", 160, "-y", 40)
    terminal.wait_for(
        lambda screen: "# café 模型" in screen and screen.splitlines()[39].startswith("q quit")
    )
    terminal.tmux("resize-window", "-x", 30, "-y", 5)
    terminal.wait_for("Too small")
    terminal.tmux("resize-window", "-x", 80, "-y", 24)
    terminal.wait_for(is_whole)

    terminal.press("C-c")
    left = terminal.scrollback()
    assert "PER WAIT" in left and "modes kept\nstatus 0" in left


def test_no_colour_and_no_utf8_until_the_job_ends(terminal, job):
    terminal.attach(job.pid, NO_COLOR=1, LC_ALL="C")
    terminal.wait_for(is_whole)
    terminal.tmux("resize-window", "-x", 160, "-y", 24)
    screen = terminal.wait_for(lambda screen: "# caf? ??" in screen and is_whole(screen))
    assert screen.isascii()
    assert re.search(r"^GPU busy +[-_.:=+*# ]+ now", screen, re.M)
    assert not COLOUR.search(terminal.read("-e"))

    job.stop()
    left = terminal.scrollback()
    assert "PER WAIT" in left and "status 0" in left


def test_choice_of_process(terminal, job, start, tmp_path):
    other_program = shutil.copy(PROGRAM, tmp_path / "other.py")
    other = start([SIMGPU, PYTHON, other_program])
    other.wait_for("ready")
    terminal.attach(job.pid, other.pid)

    def files(screen):
        return {place.split(":")[0] for place in ranked(screen)} - {"minicuda.py"}

    def is_both(screen):
        return "and 1 more process" in screen and files(screen) == {"two_waits.py", "other.py"}

    def is_alone(name, pid):
        return lambda screen: f"{name} (pid {pid})" in screen and files(screen) == {name}

    terminal.wait_for(lambda screen: is_both(screen) and "p process" in screen)
    unseen = [is_alone("two_waits.py", job.pid), is_alone("other.py", other.pid)]
    while unseen:
        terminal.press("p")
        screen = terminal.wait_for(lambda screen: any(test(screen) for test in unseen))
        unseen[:] = [test for test in unseen if not test(screen)]
    terminal.press("p")
    terminal.wait_for(is_both)
    terminal.press("q")
    assert "status 0" in terminal.scrollback()


def test_it_waits_for_figures_and_leaves_out_what_the_level_lacks(terminal, start, tmp_path):
    program = tmp_path / "idle.py"
    program.write_text("print('ready', flush=True)\ninput()\n")
    idle = start([PYTHON, program])
    idle.wait_for("ready")
    terminal.attach(idle.pid)
    screen = terminal.wait_for(lambda screen: "Level cpu-only" in screen and "OFF CPU" in screen)
    assert "BLOCKED" not in screen and "GPU busy" not in screen
    terminal.press("q")
    assert "status 0" in terminal.scrollback()
    assert b"Waiting for the first figures" in terminal.log.read_bytes()


@pytest.mark.parametrize("name", ["no-such-terminal", "dumb"])
def test_an_unusable_terminal_gets_plain_progress(terminal, job, name):
    terminal.attach(job.pid, TERM=name)
    assert "q quit" not in terminal.wait_for("at level")
    terminal.press("C-c")
    left = terminal.scrollback()
    assert f"two_waits.py (pid {job.pid})" in left and "modes kept\nstatus 0" in left
