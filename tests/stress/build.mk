# SPDX-License-Identifier: Apache-2.0
# The programs that the injector is tested with, and the stress test of the whole product.

STRESS := build/stress
STRESS_CC = $(CC) $(BASE_FLAGS) $(CFLAGS) $(WARNINGS)
STRESS_PROGRAMS := $(addprefix $(STRESS)/,poke patient patient-static libtiny.so libchurn.so)
TEST_NEEDS += $(STRESS_PROGRAMS) $(STRESS)/glibc-2.28

.PHONY: stress

stress: all venv $(STRESS)/libchurn.so ## attach 1,000 times and kill gpusampd 200 times (ARGS=--help)
	$(Q)python3 tests/stress/stress.py $(ARGS)

$(STRESS)/glibc-2.28:
	$(Q)tests/stress/fetch-old-glibc $@

$(STRESS)/poke: $(OUT)/obj/tests/stress/poke.o $(OUT)/libgpusampd.a
	$(say) LINK $@
	@mkdir -p $(@D)
	$(Q)$(CC) $(SANITIZERS) $(LDFLAGS) $^ $(call LIBS) -o $@

$(STRESS)/patient $(STRESS)/patient-static: tests/stress/patient.c tests/stress/patient_x86_64.c \
		tests/stress/patient.h
	$(say) CC $@
	@mkdir -p $(@D)
	$(Q)$(STRESS_CC) $(if $(filter %-static,$@),-static -DWITHOUT_LIBDL) $(filter %.c,$^) -pthread -o $@

$(STRESS)/lib%.so: tests/stress/%.c
	$(say) CC $@
	@mkdir -p $(@D)
	$(Q)$(STRESS_CC) -Wno-missing-prototypes -shared -fPIC $< -pthread -o $@

build/tidy/tests/stress/%: TIDY_FLAGS += -Wno-missing-prototypes

-include $(OUT)/obj/tests/stress/poke.d
