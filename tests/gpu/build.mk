# SPDX-License-Identifier: Apache-2.0
#
# Packs the check for real hardware. docs/gpu-check.md describes it.

GPU_BUNDLE := build/gpu-bundle
GPU_BUNDLE_FILES := $(wildcard tests/gpu/*.py tests/gpu/programs/*.py examples/*/*.py)

.PHONY: gpu-bundle
gpu-bundle: $(GPU_BUNDLE).tar.gz ## pack a self-test for a machine with a GPU and PyTorch

# Without CFLAGS or a stack protector: it is loaded by whatever libc the other machine has.
build/gpu/libprobe.so: tests/gpu/probe.c
	$(say) CC $<
	@mkdir -p $(@D)
	$(Q)$(CC) -std=gnu11 -O2 -fPIC -shared -s -fno-stack-protector $(WARNINGS) \
		-Wno-missing-prototypes $< -o $@

build/tidy/tests/gpu/%: TIDY_FLAGS = -std=gnu11

$(GPU_BUNDLE).tar.gz: build/static/gpusampd build/gpu/libprobe.so $(GPU_BUNDLE_FILES) \
		docs/gpu-check.md LICENSE
	$(say) PACK $@
	$(Q)rm -rf $(GPU_BUNDLE) && mkdir -p $(GPU_BUNDLE)
	$(Q)cp build/static/gpusampd build/gpu/libprobe.so LICENSE $(GPU_BUNDLE)
	$(Q)cp docs/gpu-check.md $(GPU_BUNDLE)/README.md
	$(Q)cp --parents examples/*/*.py $(GPU_BUNDLE)
	$(Q)cd tests/gpu && cp --parents *.py programs/*.py ../../$(GPU_BUNDLE)
	$(Q)tar -C build --owner=0 --group=0 --sort=name -czf $@ gpu-bundle

TEST_NEEDS += $(GPU_BUNDLE).tar.gz
