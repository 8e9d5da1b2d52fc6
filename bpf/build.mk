# SPDX-License-Identifier: Apache-2.0
# The eBPF object, which a generated skeleton embeds in the binary.

BPFTOOL ?= $(firstword $(shell PATH="$$PATH:/usr/sbin" command -v bpftool) bpftool)
LLVM_STRIP ?= llvm-strip
BPF_FLAGS = -target bpf -std=gnu11 -O2 -ffreestanding -I. \
	-idirafter /usr/include/$(shell $(CC) -print-multiarch) \
	$(filter-out -Wno-format-truncation -Wmissing-prototypes,$(WARNINGS)) -Wno-unused-parameter

GENERATED += $(GEN)/sampler.skel.h

$(GEN)/sampler.bpf.o: bpf/sampler.bpf.c $(wildcard bpf/*.h) \
		$(addprefix daemon/python/,walk.h frame.h layout.h)
	$(say) BPF $<
	@mkdir -p $(@D)
	$(Q)$(CLANG) $(BPF_FLAGS) -g -fdebug-compilation-dir=. -c $< -o $@
	$(Q)$(LLVM_STRIP) -g $@

$(GEN)/sampler.skel.h: $(GEN)/sampler.bpf.o
	$(say) SKEL $@
	$(Q)$(BPFTOOL) gen skeleton $< name sampler_bpf >$@

build/tidy/bpf/%: TIDY_FLAGS = $(BPF_FLAGS) -g
