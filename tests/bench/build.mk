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

.PHONY: bench-ranks bench-soak

bench-ranks: all venv build/tests/service/stream_pb2.py ## time a report over 1,024 ranks
	$(Q)PYTHONPATH=tests/e2e $(VENV)/bin/python tests/bench/merge_ranks.py $(ARGS)

bench-soak: all venv simgpu-12 build/tests/service/stream_pb2.py ## strain the service for 20 minutes (root; ARGS='--minutes N')
	$(Q)PYTHONPATH=tests/e2e $(VENV)/bin/python tests/bench/soak.py $(ARGS)

.PHONY: bench bench-slowdown bench-footprint venv-profilers

BENCH_RUN = PYTHONPATH=tests/e2e:tests/simgpu $(VENV)/bin/python

venv-profilers: venv
	@setup/profilers.sh build/venv-profilers $(VENV)

bench-slowdown: all venv-profilers simgpu-12 build/tests/service/stream_pb2.py ## slowdown beside other profilers, in 12 minutes (root; ARGS=--help)
	$(Q)$(BENCH_RUN) tests/bench/slowdown.py $(ARGS)

bench-footprint: all venv simgpu-12 build/tests/service/stream_pb2.py ## time to the first data, pause, memory and idle cost, in 17 minutes (root; ARGS=--help)
	$(Q)$(BENCH_RUN) tests/bench/footprint.py $(ARGS)

include tests/bench/pipeline.mk

BENCHMARKS := agent slowdown footprint pipeline size traces

# One at a time even under -j, since each needs the machine to itself.
bench: ## run the six benchmarks that have targets (root)
	@failed=; for name in $(BENCHMARKS); do \
		printf '\n## make bench-%s\n' $$name; \
		$(MAKE) bench-$$name ARGS= || failed="$$failed bench-$$name"; \
	done; \
	[ -z "$$failed" ] || { echo "failed:$$failed" >&2; exit 1; }
