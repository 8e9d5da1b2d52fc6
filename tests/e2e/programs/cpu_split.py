# SPDX-License-Identifier: Apache-2.0
"""Spends its CPU time on three lines, as 6 to 3 to 1."""

print("ready", flush=True)
while True:
    sum(range(60_000))  # six
    sum(range(30_000))  # three
    sum(range(10_000))  # one
