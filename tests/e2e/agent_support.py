# SPDX-License-Identifier: Apache-2.0
"""Steers programs/puppet.py and a link to its agent, through tests/agent/link_driver.c."""

import json
import re
import time
from types import SimpleNamespace

from support import DEADLINE_S, PROGRAMS, PYTHON, ROOT, SIMGPU, line_number

PUPPET = PROGRAMS / "puppet.py"
DRIVER = ROOT / "build/link-driver"


def read_enums():
    """The constants of daemon/model/event.h."""
    text = re.sub(r"/\*.*?\*/", "", (ROOT / "daemon/model/event.h").read_text(), flags=re.S)
    values = {}
    for body in re.findall(r"^enum \w+ {(.*?)}", text, flags=re.S | re.M):
        value = -1
        for name, first, shift in re.findall(r"(\w+)(?: = (\d+)(?: << (\d+))?)?", body):
            value = int(first) << int(shift or 0) if first else value + 1
            values[name] = value
    return SimpleNamespace(**values)


E = read_enums()


def until(condition):
    """Polls for what gives no event, and returns it."""
    deadline = time.monotonic() + DEADLINE_S
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


class Puppet:
    def __init__(self, start, *first, prefix=(), python=PYTHON, **env):
        env["KINETO_LIBRARY"] = ROOT / "build/libkineto-double.so"
        self.job = start([*prefix, SIMGPU, python, PUPPET], env=env)
        self.pid = self.job.pid
        self.job.wait_for("ready")
        self.do(*first)

    def do(self, *names):
        """Runs these functions, and returns what the last one did, as text."""
        result = None
        for name in names:
            self.job.say(name)
            result = self.job.wait_for("done").split()[1]
        return result

    def finish(self):
        self.job.process.stdin.close()
        assert self.job.process.wait(DEADLINE_S) == 0


class Link:
    def __init__(self, start, pid, how="inject", prefix=(), driver=DRIVER):
        self.job = start([*prefix, driver, how, pid])
        self.events, self.states = [], []
        self.first = self.wait("open", "refused")

    def read(self):
        record = SimpleNamespace(**{"state": None, **json.loads(self.job.wait_for("{"))})
        (self.states if record.state else self.events).append(record)
        return record

    def wait(self, *states):
        while (record := self.read()).state not in states:
            pass
        return record

    def wait_for_event(self, condition):
        while (record := self.read()).state or not condition(record):
            pass
        return record

    def ask(self, letter):
        """Makes a request, and returns the state that it settles in."""
        self.job.say(letter)
        self.wait("settled")
        return next(s for s in reversed(self.states) if s.state not in ("settled", "marked"))

    def trace(self):
        status = self.ask("T")
        assert status.state == "active", status
        return status

    def mark(self):
        self.job.say("M")
        return self.wait("marked")

    def close(self):
        self.job.process.stdin.close()
        assert self.job.process.wait(DEADLINE_S) == 0

    def of(self, kind):
        return [event for event in self.events if event.kind == kind]

    def calls_at(self, comment):
        line = line_number(PUPPET, f"# {comment}")
        return [c for c in self.of(E.EVENT_CALL) if c.stack and c.stack[0]["line"] == line]

    def call_at(self, comment):
        (call,) = self.calls_at(comment)
        return call

    def belonging_to(self, call, kind=E.EVENT_OPERATION):
        ids = {call.correlation, call.alias} - {0}
        return [event for event in self.of(kind) if ids & {event.correlation, event.alias}]

    def lost(self, kind):
        return sum(loss.amount for loss in self.of(E.EVENT_LOSS) if loss.type == kind)


def launch_environment(start, mode, prefix=(), driver=DRIVER, **env):
    """The process that holds a launch, and the variables that it gives a command."""
    holder = start([*prefix, driver, mode], env=env)
    entries = json.loads(holder.wait_for("prepared"))["environment"]
    return holder, dict(entry.split("=", 1) for entry in entries)
