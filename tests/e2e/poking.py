# SPDX-License-Identifier: Apache-2.0
"""What the tests of daemon/target and daemon/inject share: tests/stress/poke, and users."""

import os
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from support import DEADLINE_S, ROOT

BUILT = ROOT / "build/stress"
POKE = BUILT / "poke"
PATIENT = BUILT / "patient"
SYSTEM_PYTHON = "/usr/bin/python3"
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def poke(*args, errno=0, prefix=()):
    """The output of poke, or its error if it is expected to fail with this errno."""
    # By descriptor, since another user may not be able to reach the checkout.
    with POKE.open("rb") as program:
        done = subprocess.run(
            [*prefix, f"/proc/self/fd/{program.fileno()}", *map(str, args)],
            capture_output=True,
            text=True,
            timeout=DEADLINE_S,
            pass_fds=[program.fileno()],
        )
    assert done.returncode == errno, done.stderr or os.strerror(done.returncode)
    return done.stderr if errno else done.stdout


def status(pid, key):
    """A field of a process's status file."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split(":", 1)[1].strip() for line in lines if line.startswith(key + ":"))


def eventually(condition):
    """Waits for a state that nothing announces."""
    deadline = time.monotonic() + DEADLINE_S
    while not condition():
        assert time.monotonic() < deadline, "the state never came"
        time.sleep(0.002)


def children(pid):
    return [int(child) for child in poke(pid, "descendants").split()]


@contextmanager
def public_folder():
    """A temporary folder that every user may read, unlike pytest's."""
    with tempfile.TemporaryDirectory(prefix="gpusampd-") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
