# SPDX-License-Identifier: Apache-2.0
# The benchmarks and their tools.

TEST_NEEDS += build/tests/export-recording

build/tests/export-recording: $(OUT)/obj/tests/bench/export_recording.o $(OUT)/libgpusampd.a
	$(say) LINK $@
	@mkdir -p $(@D)
	$(Q)$(CC) $(SANITIZERS) $(LDFLAGS) $^ $(call LIBS) -o $@

-include $(OUT)/obj/tests/bench/export_recording.d

.PHONY: bench-html
bench-html: all venv build/tests/export-recording ## size and opening time of a ten-minute HTML report
	@setup/packages.sh test
	$(Q)PYTHONPATH=tests/e2e $(VENV)/bin/python tests/bench/html_report.py $(ARGS)
