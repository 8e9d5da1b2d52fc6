# SPDX-License-Identifier: Apache-2.0
"""What-if, against recordings with the wait really removed. `make bench-what-if` makes them."""

import pytest
from support import FIXTURES
from what_if import NAMES, TOLERANCE, step_times

RECORDINGS = FIXTURES / "what-if"


@pytest.mark.parametrize("name", NAMES)
def test_the_predicted_step_is_the_one_that_was_run(name):
    _, predicted, measured = step_times(RECORDINGS, name)
    assert predicted == pytest.approx(measured, rel=TOLERANCE)


def test_the_programs_range_from_no_gain_to_a_large_one():
    times = [step_times(RECORDINGS, name) for name in NAMES]
    gains = [1 - measured / recorded for recorded, _, measured in times]
    assert min(gains) < 0.02 and max(gains) > 0.3
