# SPDX-License-Identifier: Apache-2.0
# What the samplers' tests run, and the tests over every Python and kernel.

SAMPLER_TOOLS := build/tests/sampler-events build/tests/python-lines.so \
	build/tests/libcudart-waits.so
TEST_NEEDS += $(SAMPLER_TOOLS)

# Static, so that it also runs in a virtual machine.
build/tests/sampler-events: $(OUT)/obj/tests/sampler/events.o $(OUT)/libgpusampd.a
	$(say) LINK $@
	@mkdir -p $(@D)
	$(Q)$(CC) -static -s $(LDFLAGS) $^ $(shell pkg-config --static --libs libbpf libdw) -o $@

-include $(OUT)/obj/tests/sampler/events.d

build/tests/python-lines.so: daemon/python/lines.c
build/tests/libcudart-waits.so: tests/sampler/runtime.c
build/tests/python-lines.so build/tests/libcudart-waits.so:
	$(say) CC $<
	@mkdir -p $(@D)
	$(Q)$(CC) $(BASE_FLAGS) $(CFLAGS) -shared -fPIC $< -o $@

.PHONY: test-matrix test-pythons test-kernels test-cuda13

test-matrix: test-pythons test-kernels test-cuda13 ## test every Python, kernels in QEMU, and CUDA 13

test-pythons: all venv all-pythons $(SAMPLER_TOOLS)
	$(Q)GPUSAMPD_PYTHONS='$(ALL_PYTHONS)' $(VENV)/bin/python -m pytest tests/e2e/test_python.py

test-cuda13: all venv simgpu
	@setup/venv.sh build/venv-cuda13 setup/requirements-cuda13.txt
	$(Q)$(VENV)/bin/python -m pytest tests/e2e/matrix_pytorch.py

test-kernels: venv static $(SAMPLER_TOOLS)
	@setup/packages.sh matrix
	$(Q)tests/kernels/fetch build/kernels
	$(Q)$(VENV)/bin/python -m pytest tests/kernels
