# SPDX-License-Identifier: Apache-2.0
# The benchmarks of the path from events to a report.
