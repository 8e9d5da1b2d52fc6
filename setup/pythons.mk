# SPDX-License-Identifier: Apache-2.0
# The interpreters that the tests attach to, linked as build/pythons/VERSION.

PYTHONS := 3.10 3.11 3.12 3.13
ALL_PYTHONS := 3.9 3.10 3.11 3.12 3.13 3.13t 3.14 3.14t 3.15
TEST_NEEDS += pythons

.PHONY: pythons all-pythons python-layouts

pythons:
	$(Q)setup/pythons.sh build/pythons $(PYTHONS)

all-pythons:
	$(Q)setup/pythons.sh build/pythons $(ALL_PYTHONS)

python-layouts: all-pythons ## rewrite the CPython layouts from each version's headers
	$(Q)setup/pythons-layouts.py $(foreach v,$(ALL_PYTHONS),build/pythons/$v/bin/python$v) \
		build/pythons/3.15/bin/python3.15+t >build/layouts.def
	$(Q)mv build/layouts.def daemon/python/layouts_x86_64.def
