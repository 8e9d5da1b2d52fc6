# SPDX-License-Identifier: Apache-2.0
"""A service of a test's own, which can find only that test's jobs, and clients for it."""

import importlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from support import DEADLINE_S, GPUSAMPD, PROGRAMS, ROOT, SIMGPU, Job, line_number, need_root

JOB = PROGRAMS / "node_job.py"
WAIT_LINE = line_number(JOB, "cudaStreamSynchronize")
SYSTEM_PYTHON = "/usr/bin/python3"
TOOLS = ROOT / "build/tests/service"
ALICE, BOB = 61001, 61002

sys.path.append(str(TOOLS))
stream_pb2 = importlib.import_module("stream_pb2")


def until(probe):
    """The first true value that the probe gives."""
    deadline = time.monotonic() + DEADLINE_S
    while not (value := probe()):
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.05)
    return value


def as_user(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"] if uid else []


@contextmanager
def effective_user(uid):
    """A socket's peer is whoever connected, whatever that process becomes afterwards."""
    os.setegid(uid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


def has_agent(job):
    return "gpusampd" in " ".join(
        re.findall(r"memfd:\S+", Path(f"/proc/{job.pid}/maps").read_text())
    )


class Stream:
    """Reads records from a binary file, and checks that every id is defined before it is used."""

    def __init__(self, file):
        self.file = file
        self.channels = {}
        self.ended = []  # PIDs

    def _record(self):
        size = shift = 0
        while True:
            (byte,) = self.file.read(1)
            size |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return stream_pb2.Record.FromString(self.file.read(size))

    def step(self):
        """Takes one record. Returns (pid, channel, summary) if it is a summary."""
        record = self._record()
        body = record.WhichOneof("body")
        if body == "header":
            assert record.header.magic == "gpusampd" and record.header.summaries_only
            self.channels[record.channel] = stream_pb2.Definitions()
        elif body == "definitions":
            self.channels[record.channel].MergeFrom(record.definitions)
        elif body == "end":
            self.ended += [process.pid for process in self.channels.pop(record.channel).processes]
        elif body == "summary":
            known = self.channels[record.channel]
            assert all(row.line <= len(known.frames) for row in record.summary.lines)
            assert all(row.stack <= len(known.stack_frames) for row in record.summary.stacks)
            assert len(known.processes) == (record.channel != 0)
            return sum(process.pid for process in known.processes), known, record.summary
        return None

    def summary(self):
        while not (found := self.step()):
            pass
        return found


class Node:
    """A folder that every user can reach, with a configuration, a socket and a state folder."""

    def __init__(self, stack):
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpusampd")))
        self.folder.chmod(0o755)
        self.mark = uuid.uuid4().hex
        self.config = self.folder / "gpusampd.conf"
        self.socket = self.folder / "socket"
        self.state = self.folder / "state"
        self.configure()

    def configure(self, text=""):
        self.config.write_text(
            f"[service]\nsocket = {self.socket}\nstate_dir = {self.state}\nlisten = 127.0.0.1:0\n"
            f"[discovery]\ninclude = env=TEST_NODE={self.mark}\nscan_every = 100ms\n{text}\n"
        )

    def start(self, command, **options):
        return self.stack.enter_context(Job(command, **options))

    def serve(self, *arguments, prefix=(), env=None):
        command = [*prefix, GPUSAMPD, "serve", "--config", self.config, *arguments]
        self.service = self.start(command, stderr=subprocess.STDOUT, env=env)
        self.url = self.service.wait_for("serving on").split()[-1]
        self.token = (self.state / "token").read_text().strip()

    def stop(self):
        self.service.process.terminate()
        assert self.service.process.wait(DEADLINE_S) == 0

    def reload(self, text, expect="reloaded"):
        self.configure(text)
        self.service.process.send_signal(signal.SIGHUP)
        return self.service.wait_for(expect)

    def shared(self):
        """Copies of gpusampd and the simulator, since other users may not reach the checkout."""
        copy = self.folder / "checkout"
        if not copy.exists():
            for part in ("build/simgpu/cuda12", "tests/simgpu/python"):
                shutil.copytree(ROOT / part, copy / part)
            shutil.copy(SIMGPU, copy / "tests/simgpu")
            shutil.copy(GPUSAMPD, copy / "gpusampd")
            subprocess.run(["chmod", "-R", "a+rX", copy], check=True)
        return copy

    def job(self, *arguments, uid=0, name="train.py", prefix=(), **env):
        script = self.folder / name
        shutil.copy(JOB, script)
        script.chmod(0o644)
        simulator = self.shared() / "tests/simgpu/run" if uid else SIMGPU
        job = self.start(
            [*prefix, *as_user(uid), simulator, SYSTEM_PYTHON, script, *arguments],
            env={"TEST_NODE": self.mark, **env},
            cwd=self.folder,
        )
        job.wait_for("ready")
        return job

    def run(self, *arguments, uid=0, status=0):
        """Runs a gpusampd command that knows of this service alone."""
        program = self.shared() / "gpusampd" if uid else GPUSAMPD
        done = subprocess.run(
            list(map(str, [*as_user(uid), program, *arguments])),
            env={**os.environ, "GPUSAMPD_SOCKET": str(self.socket)},
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=DEADLINE_S,
        )
        assert done.returncode == status, done.stderr
        return done

    def connect(self, uid=0, suffix=""):
        client = self.stack.enter_context(socket.socket(socket.AF_UNIX))
        with effective_user(uid):
            client.connect(f"{self.socket}{suffix}")
        client.settimeout(DEADLINE_S)
        return client

    def stream(self, uid=0):
        return Stream(self.stack.enter_context(self.connect(uid).makefile("rb")))

    def request(self, line, uid=0):
        """The first answer on the socket for requests."""
        with self.connect(uid, ".control") as client, client.makefile("rb") as answers:
            client.sendall(line.encode() + b"\n")
            return answers.readline().decode()

    def get(self, path, headers=None):
        """The response, whatever its status."""
        if headers is None:
            headers = {"Authorization": f"Bearer {self.token}"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(
                urllib.request.Request(self.url + path, headers=headers), timeout=DEADLINE_S
            )
        except urllib.error.HTTPError as refusal:
            response = refusal
        return self.stack.enter_context(response)

    def series(self, name, **wanted):
        """The (labels, value) of each series of this name that has these labels."""
        with self.get("/metrics") as response:
            text = response.read().decode()
        found = []
        for labels, value in re.findall(rf"(?m)^{name}\{{(.*)\}} (\S+)$", text):
            labels = dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels))
            if all(labels.get(key) == str(value) for key, value in wanted.items()):
                found.append((labels, float(value)))
        return found

    def total(self, name, **wanted):
        return sum(value for _, value in self.series(name, **wanted))

    def pids(self):
        return {int(labels["pid"]) for labels, _ in self.series("gpusampd_job_info")}

    def wait_for_waits(self, job):
        until(lambda: self.total("gpusampd_line_waits_total", pid=job.pid, line=WAIT_LINE))


@pytest.fixture
def node():
    need_root()
    with ExitStack() as stack:
        yield Node(stack)
