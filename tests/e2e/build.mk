# SPDX-License-Identifier: Apache-2.0
# WHAT_IF=tests/fixtures/what-if renews the recordings that the tests use.
WHAT_IF ?= build/what-if

.PHONY: bench-what-if
bench-what-if: all venv ## remove seven waits for real, and compare with what was predicted
	$(Q)$(VENV)/bin/python tests/bench/what_if_error.py $(WHAT_IF)
