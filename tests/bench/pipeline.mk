# SPDX-License-Identifier: Apache-2.0
# The benchmarks of the path from events to a report.

DRAIN_RINGS_OBJECTS := $(OUT)/obj/tests/bench/drain_rings.o $(OUT)/obj/tests/bench/made_up_job.o
TEST_NEEDS += build/tests/drain-rings

build/tests/drain-rings: $(DRAIN_RINGS_OBJECTS) $(OUT)/libgpusampd.a
	$(say) LINK $@
	@mkdir -p $(@D)
	$(Q)$(CC) $(SANITIZERS) $(LDFLAGS) $^ $(call LIBS) -o $@

-include $(DRAIN_RINGS_OBJECTS:.o=.d)

# HolisticTraceAnalysis brings pandas and JupyterLab, so it gets a virtualenv of its own.
HTA_PACKAGES := HolisticTraceAnalysis==0.5.0 pandas==3.1.2 numpy==2.4.6
HTA_VENV := $(or $(GPUSAMPD_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gpusampd)/hta
HTA_STAMP := $(HTA_VENV)/installed-$(shell echo $(HTA_PACKAGES) | sha256sum | cut -c1-16)

$(HTA_STAMP): | venv
	$(say) PIP $(HTA_VENV)
	$(Q)$(VENV)/bin/python -m venv --clear $(HTA_VENV)
	$(Q)$(HTA_VENV)/bin/pip install --quiet --no-cache-dir $(HTA_PACKAGES)
	@touch $@

.PHONY: bench-pipeline bench-size bench-traces

bench-pipeline: all venv build/tests/drain-rings ## the daemon's throughput, and `report` on 10 and 100 million events
	@setup/packages.sh bench
	$(Q)$(BENCH_RUN) tests/bench/throughput.py $(ARGS)

bench-size: all venv simgpu-12 build/tests/drain-rings build/tests/service/stream_pb2.py ## the size of recordings and of the service's history (root)
	@setup/packages.sh bench
	$(Q)$(BENCH_RUN) tests/bench/recording_size.py $(ARGS)

bench-traces: all venv $(HTA_STAMP) ## `report` beside HolisticTraceAnalysis, on a made-up trace or on TRACES='FILE...'
	@setup/packages.sh bench
	$(Q)$(BENCH_RUN) tests/bench/trace_speed.py $(HTA_VENV)/bin/python $(TRACES) $(ARGS)
