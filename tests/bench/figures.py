# SPDX-License-Identifier: Apache-2.0
"""Confidence intervals, and the Markdown tables that the benchmarks print."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# The 97.5th percentile of Student's t, by degrees of freedom.
STUDENT = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 8: 2.31, 9: 2.26}
STUDENT |= {10: 2.23, 12: 2.18, 15: 2.13, 20: 2.09, 30: 2.04, 60: 2.00}


class Change(NamedTuple):
    """A relative change, with its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        digits = 0 if self.value >= 1 else 1 if self.high - self.low >= 0.005 else 2
        return "{:+.{d}%} ({:+.{d}%} to {:+.{d}%})".format(*self, d=digits)


def change(before: Sequence[float], after: Sequence[float]) -> Change:
    """Compares the means. The interval is Welch's, on the logarithm of their ratio."""
    errors = [
        (statistics.variance(group) / statistics.fmean(group) ** 2 / len(group), len(group) - 1)
        for group in (before, after)
    ]
    variance = sum(error for error, _ in errors)
    freedom = variance**2 / sum(error**2 / degrees for error, degrees in errors)
    student = STUDENT[max((degrees for degrees in STUDENT if degrees <= freedom), default=1)]
    ratio = statistics.fmean(after) / statistics.fmean(before)
    margin = math.exp(student * math.sqrt(variance))
    return Change(ratio - 1, ratio / margin - 1, ratio * margin - 1)


def percentile(values: Sequence[float], percent: float) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")
