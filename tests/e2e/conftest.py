# SPDX-License-Identifier: Apache-2.0
"""Fixtures of the end-to-end tests."""

from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("support")

from support import Job  # noqa: E402


@pytest.fixture
def start():
    """start(command, env=...) gives a Job that ends with the test."""
    with ExitStack() as jobs:
        yield lambda command, **options: jobs.enter_context(Job(command, **options))
