# SPDX-License-Identifier: Apache-2.0
"""Finds and runs the gpusampd program that was installed with this package."""

from __future__ import annotations

import functools
import subprocess
from importlib import metadata
from pathlib import Path
from typing import IO

PACKAGE = Path(__file__).parent


class Error(Exception):
    """The profiler failed. The message gives the cause and, where there is one, the remedy."""


@functools.cache
def path() -> Path:
    """Not by PATH, which in a notebook's kernel is often that of another environment."""
    installed = metadata.distributions(name="gpusampd", path=[str(PACKAGE.parent)])
    listed = [file for each in installed for file in each.files or () if file.name == "gpusampd"]
    # `pip install --target` moves the program without correcting the list of files.
    for candidate in (PACKAGE.parent / "bin/gpusampd", *(Path(file.locate()) for file in listed)):
        if candidate.is_file():
            return candidate
    raise Error("the gpusampd program is missing\nhint: install the wheel again")


def complaints(output: bytes) -> str:
    """The errors, warnings and hints among what the program wrote to its standard error."""
    lines = output.decode(errors="replace").splitlines()
    kept = [line for line in lines if line.startswith(("gpusampd: ", "hint: "))]
    return "\n".join(line.removeprefix("gpusampd: ") for line in kept)


def failure(status: int, output: bytes) -> Error:
    ending = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
    return Error(complaints(output) or f"the profiler {ending}")


def view(recording: IO[bytes], *arguments: str) -> str:
    """The output of a command that reads this recording."""
    recording.seek(0)
    try:
        done = subprocess.run([path(), *arguments, "-"], stdin=recording, capture_output=True)
    except OSError as error:
        raise Error(f"cannot run gpusampd: {error}") from error
    if done.returncode != 0:
        raise failure(done.returncode, done.stderr)
    return done.stdout.decode(errors="replace")
