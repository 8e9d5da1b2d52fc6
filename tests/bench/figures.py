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


def pooled(parts: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The sum of the numerators over that of the denominators, and its relative variance."""
    above, below = map(sum, zip(*parts))
    residuals = [numerator / above - denominator / below for numerator, denominator in parts]
    return above / below, statistics.variance(residuals) * len(parts)


def change(before: Sequence[tuple[float, float]], after: Sequence[tuple[float, float]]) -> Change:
    """Compares two pooled ratios, such as time over work, with Welch's interval on a log scale."""
    (old, old_variance), (new, new_variance) = pooled(before), pooled(after)
    variance = old_variance + new_variance
    freedom = variance**2 / (
        old_variance**2 / (len(before) - 1) + new_variance**2 / (len(after) - 1)
    )
    student = STUDENT[max((degrees for degrees in STUDENT if degrees <= freedom), default=1)]
    margin = math.exp(student * math.sqrt(variance))
    return Change(new / old - 1, new / old / margin - 1, new / old * margin - 1)


def percentile(values: Sequence[float], percent: float) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")
