# SPDX-License-Identifier: Apache-2.0
#
# The libFuzzer targets. Only the readers and what they feed are compiled again with instruments;
# the rest comes from the ordinary library.

FUZZ := build/fuzz
FUZZ_TARGETS := trace recording ring lines
FUZZ_SECONDS ?= 300
FUZZ_FLAGS := -O1 -gline-tables-only -fsanitize=address
FUZZ_SOURCES := tests/fuzz/analyse.c cli/input.c daemon/python/lines.c daemon/python/stacks.c \
	$(addprefix daemon/link/,calibration.c ring.c translator.c) daemon/stream/decoder.c \
	$(wildcard cli/trace/*.c daemon/analysis/*.c daemon/model/*.c daemon/report/*.c proto/*.c) \
	daemon/base/text.c
FUZZ_OBJECTS := $(FUZZ_SOURCES:%.c=$(FUZZ)/obj/%.o)
FUZZ_MAINS := $(FUZZ_TARGETS:%=$(FUZZ)/obj/tests/fuzz/fuzz_%.o)

.PHONY: fuzz $(FUZZ_TARGETS:%=fuzz-%)
fuzz: $(FUZZ_TARGETS:%=fuzz-%) ## fuzz each reader for FUZZ_SECONDS (300); fuzz-trace runs one

# The corpus grows from run to run. An input that fails is saved as build/fuzz/TARGET-crash-HASH.
$(FUZZ_TARGETS:%=fuzz-%): fuzz-%: $(FUZZ)/% $(FUZZ)/seeds
	@mkdir -p $(FUZZ)/corpus/$*
	$< -max_total_time=$(FUZZ_SECONDS) -timeout=25 -max_len=8192 -verbosity=0 -print_funcs=0 \
		-print_final_stats=1 -artifact_prefix=$<- $(FUZZ)/corpus/$* $(FUZZ)/seeds/$*

$(FUZZ_OBJECTS) $(FUZZ_MAINS): $(FUZZ)/obj/%.o: %.c | $(OUT)/libgpusampd.a
	$(say) FUZZCC $<
	@mkdir -p $(@D)
	$(Q)$(CLANG) $(BASE_FLAGS) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MD -MP -c $< -o $@

$(FUZZ)/readers.a: $(FUZZ_OBJECTS)
	$(Q)rm -f $@ && $(AR) qcs $@ $^

$(FUZZ_TARGETS:%=$(FUZZ)/%): $(FUZZ)/%: $(FUZZ)/obj/tests/fuzz/fuzz_%.o $(FUZZ)/readers.a \
		$(OUT)/libgpusampd.a
	$(say) LINK $@
	$(Q)$(CLANG) $(FUZZ_FLAGS) -fsanitize=fuzzer $^ $(call LIBS) -o $@

$(FUZZ)/make-seeds: $(OUT)/obj/tests/fuzz/make_seeds.o $(OUT)/libgpusampd.a
	$(say) LINK $@
	@mkdir -p $(@D)
	$(Q)$(CC) $(SANITIZERS) $(LDFLAGS) $^ $(call LIBS) -o $@

# The binary seeds are made afresh, so that they follow the formats.
$(FUZZ)/seeds: $(FUZZ)/make-seeds $(wildcard tests/fuzz/seeds/*/*)
	$(Q)rm -rf $@ && cp -r tests/fuzz/seeds $@ && mkdir -p $(FUZZ_TARGETS:%=$@/%)
	$(Q)cd $@ && ../make-seeds trace/step.json

TEST_NEEDS += $(FUZZ_TARGETS:%=$(FUZZ)/%) $(FUZZ)/seeds

-include $(FUZZ_OBJECTS:.o=.d) $(FUZZ_MAINS:.o=.d) $(OUT)/obj/tests/fuzz/make_seeds.d
