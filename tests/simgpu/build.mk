# SPDX-License-Identifier: Apache-2.0
#
# Builds the simulated device, once for each CUDA major version, into build/simgpu/cudaN/. It also
# works alone, which is how tests/simgpu/run uses it. CFLAGS and SANITIZE do not apply: these
# libraries are loaded into programs that were built without them.

SIMGPU_SRC := tests/simgpu
SIMGPU_OUT := build/simgpu
SIMGPU_Q := $(if $(filter 1,$(V)),,@)
SIMGPU_CFLAGS := -std=gnu11 -D_GNU_SOURCE -O2 -g -fPIC -pthread -fno-strict-aliasing \
	-Wall -Wextra -Wshadow -Wno-unused-parameter -Wno-missing-field-initializers \
	-Wno-deprecated-declarations $(if $(filter 1,$(WERROR)),-Werror)
simgpu_includes = -isystem $(SIMGPU_OUT)/include$(1) -I$(SIMGPU_OUT)/obj$(1)
simgpu_objects = $(patsubst $(SIMGPU_SRC)/%.c,$(SIMGPU_OUT)/obj$(1)/%.o,\
	$(wildcard $(SIMGPU_SRC)/$(2).c))

# PyTorch asks for each symbol under a version named after its library. As in NVIDIA's libraries,
# calls inside one of them do not go through the dynamic linker.
# $(1): CUDA major, $(2): file name, $(3): sources, $(4): exported symbols, $(5): libraries needed
define simgpu_library
$(SIMGPU_OUT)/cuda$(1)/$(2): $(call simgpu_objects,$(1),$(3)) $(5:%=$(SIMGPU_OUT)/cuda$(1)/%)
	@mkdir -p $$(@D)
	@echo '$(if $(5),$(2)) { global: $(4) local: *; };' >$(SIMGPU_OUT)/obj$(1)/$(2).map
	$(SIMGPU_Q)$$(CC) -shared -pthread -o $$@.new $$^ -ldl -Wl,-soname,$(2),-z,defs,-z,nodelete \
		-Wl,-Bsymbolic-functions,-rpath,'$$$$ORIGIN' \
		-Wl,--version-script,$(SIMGPU_OUT)/obj$(1)/$(2).map
	@mv $$@.new $$@

simgpu-$(1): $(SIMGPU_OUT)/cuda$(1)/$(2)
endef

# $(1): CUDA major, $(2): table, $(3): header, $(4): a pattern whose group is the name
define simgpu_table
$(SIMGPU_OUT)/obj$(1)/$(2)_names.inc: $(SIMGPU_OUT)/include$(1)/.complete
	@mkdir -p $$(@D)
	$(SIMGPU_Q)sed -nE 's/^ *$(4) *=.*/NAME(\1)/p' $(SIMGPU_OUT)/include$(1)/$(3) >$$@

$(SIMGPU_OUT)/obj$(1)/cupti/names.o simgpu-headers-$(1): $(SIMGPU_OUT)/obj$(1)/$(2)_names.inc
endef

define simgpu_flavour
.PHONY: simgpu-$(1) simgpu-headers-$(1)

$(SIMGPU_OUT)/include$(1)/.complete:
	$(SIMGPU_Q)$(SIMGPU_SRC)/fetch-headers $(1) $$(@D)
	@touch $$@

$(SIMGPU_OUT)/obj$(1)/%.o: $(SIMGPU_SRC)/%.c $(SIMGPU_OUT)/include$(1)/.complete
	@mkdir -p $$(@D)
	$(SIMGPU_Q)$$(CC) $(SIMGPU_CFLAGS) $(call simgpu_includes,$(1)) -MMD -MP -c -o $$@ $$<

$(eval $(call simgpu_library,$(1),libcuda.so.1,driver/*,cu[A-Z]*; sim_*;))
$(eval $(call simgpu_library,$(1),libcupti.so.$(1),cupti/*,cupti[A-Z]*;,libcuda.so.1))
$(eval $(call simgpu_library,$(1),libcudart.so.$(1),runtime/*,cuda*; __cuda*; simgpu*;,libcuda.so.1))
$(eval $(call simgpu_library,$(1),libcublas.so.$(1),cublas/cublas,cublas*;,\
	libcudart.so.$(1) libcuda.so.1))
$(eval $(call simgpu_library,$(1),libcublasLt.so.$(1),cublas/lt,cublas*;,\
	libcudart.so.$(1) libcuda.so.1))
$(eval $(call simgpu_table,$(1),driver,cupti_driver_cbid.h,CUPTI_DRIVER_TRACE_CBID_(cu\w+)))
$(eval $(call simgpu_table,$(1),runtime,cupti_runtime_cbid.h,CUPTI_RUNTIME_TRACE_CBID_(_*cuda\w+)))
$(eval $(call simgpu_table,$(1),result,cupti_result.h,(CUPTI_SUCCESS|CUPTI_ERROR_[^F ]\w+)))
endef

.PHONY: simgpu
simgpu: simgpu-12 simgpu-13 ## build the simulated device

$(eval $(call simgpu_flavour,12))
$(eval $(call simgpu_flavour,13))

TEST_NEEDS += simgpu

SIMGPU_TIDY := $(patsubst %,build/tidy/%.ok,$(wildcard $(SIMGPU_SRC)/*/*.c))
SIMGPU_PYTHON_INCLUDE = $(shell python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
$(SIMGPU_TIDY): TIDY_FLAGS = $(SIMGPU_CFLAGS) $(call simgpu_includes,13) \
	-isystem $(SIMGPU_PYTHON_INCLUDE)
$(SIMGPU_TIDY): | simgpu-headers-13

-include $(wildcard $(SIMGPU_OUT)/obj*/*/*.d)
