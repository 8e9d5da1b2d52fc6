# SPDX-License-Identifier: Apache-2.0
"""Compares what the replay predicts for removing a wait with a run that really has it removed."""

from support import report

NAMES = [
    "second_read_follows",
    "device_has_other_work",
    "logged_loss",
    "upload_in_mid_step",
    "host_becomes_the_limit",
    "queue_becomes_the_limit",
    "two_streams",
]
TOLERANCE = 0.05


def step_times(folder, name):
    """The mean step in ns: as recorded, as predicted without the wait, and as run without it."""
    before = report(folder / f"{name}.gsp")
    after = report(folder / f"{name}-removed.gsp")
    (line,) = [line for line in before["lines"] if line.get("source", "").endswith(f"# {name}")]
    saved = line["if_removed"]["estimated_saving_ns"] / before["covered_ns"]
    recorded = before["steps"]["mean_ns"]
    return recorded, recorded * (1 - saved), after["steps"]["mean_ns"]
