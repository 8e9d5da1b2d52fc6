# SPDX-License-Identifier: Apache-2.0

TEST_NEEDS += $(OUT)/link-driver

$(OUT)/link-driver: $(OUT)/obj/tests/agent/link_driver.o $(OUT)/libgpusampd.a
	$(say) LINK $@
	$(Q)$(CC) $(SANITIZERS) $(LDFLAGS) $^ $(call LIBS) -o $@

-include $(OUT)/obj/tests/agent/link_driver.d

TEST_NEEDS += build/libkineto-double.so

build/libkineto-double.so: tests/agent/kineto.c daemon/agent/cuda_abi.h daemon/agent/x86_64.h
	$(say) CC $<
	@mkdir -p $(@D)
	$(Q)$(CC) $(BASE_FLAGS) $(WARNINGS) -O2 -shared -fPIC $< -o $@

AGENT_BENCH := build/agent-bench/libcuda.so.1 build/agent-bench/libcupti.so.12
BENCH_PYTHON ?= python3

$(AGENT_BENCH): tests/bench/agent_call.c daemon/agent/cuda_abi.h
	$(say) CC $<
	@mkdir -p $(@D)
	$(Q)$(CC) $(BASE_FLAGS) $(WARNINGS) -O2 -shared -fPIC $< -o $@

.PHONY: bench-agent
bench-agent: build/link-driver $(AGENT_BENCH) ## time the agent's own work in each CUDA call
	$(Q)$(BENCH_PYTHON) tests/bench/agent_call.py
