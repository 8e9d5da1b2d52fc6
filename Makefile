# SPDX-License-Identifier: Apache-2.0
# Everything generated goes under build/. `make help` lists the targets.

.DELETE_ON_ERROR:
.SECONDARY:
.SUFFIXES:
.DEFAULT_GOAL := all
MAKEFLAGS += --no-print-directory

VERSION := 0.1.0
PREFIX ?= /usr/local
CFLAGS ?= -O2 -g
CLANG ?= clang
JOBS ?= $(shell nproc)

GEN := build/gen
VENV := build/venv
OUT := build
ifeq ($(SANITIZE),1)
OUT := build/sanitize
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
endif

ifeq ($(V),1)
say := @:
else
Q := @
say := @printf '  %-7s %s\n'
endif

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes \
	-Wno-format-truncation $(if $(filter 1,$(WERROR)),-Werror)
# Times in a file can be anything, so sums of them must wrap and not be undefined.
BASE_FLAGS := -std=gnu11 -fwrapv -D_GNU_SOURCE -DGPUSAMPD_VERSION='"$(VERSION)"' -I. -isystem $(GEN)
PACKAGES := libbpf libdw libelf libprotobuf-c libzstd zlib yajl libevent_core libevent_extra inih
LIBS = $(shell pkg-config $(1) --libs $(PACKAGES)) -liberty -lm -pthread

# The build.mk fragments add to these lists.
PROTOS := $(wildcard proto/*.proto)
GENERATED := $(PROTOS:proto/%.proto=$(GEN)/%.pb-c.h)
SOURCES := $(filter-out daemon/agent/% cli/main.c, \
	$(wildcard proto/*.c daemon/*/*.c cli/*.c cli/*/*.c))
TEST_NEEDS :=

-include $(wildcard bpf/build.mk daemon/*/build.mk cli/*/build.mk tests/*/build.mk setup/*.mk)

OBJECTS := $(SOURCES:%.c=$(OUT)/obj/%.o) $(PROTOS:proto/%.proto=$(OUT)/obj/gen/%.pb-c.o)
UNIT_OBJECTS := $(patsubst %.c,$(OUT)/obj/%.o,$(wildcard tests/unit/*.c))

.PHONY: all static deps venv demo test test-unit test-e2e lint format install clean help

all: $(OUT)/gpusampd ## build build/gpusampd (needs neither PyTorch nor a GPU)

static: build/static/gpusampd ## build build/static/gpusampd, which needs no libraries

$(GEN)/%.pb-c.c $(GEN)/%.pb-c.h: proto/%.proto
	$(say) PROTOC $<
	@mkdir -p $(@D)
	$(Q)protoc-c --proto_path=proto --c_out=$(GEN) $<

COMPILE = $(CC) $(BASE_FLAGS) $(CPPFLAGS) $(CFLAGS) $(SANITIZERS) -MD -MP -c $< -o $@

$(OUT)/obj/gen/%.o: $(GEN)/%.c | $(GENERATED)
	$(say) CC $<
	@mkdir -p $(@D)
	$(Q)$(COMPILE)

$(OUT)/obj/%.o: %.c | $(GENERATED)
	$(say) CC $<
	@mkdir -p $(@D)
	$(Q)$(COMPILE) $(WARNINGS)

$(OUT)/libgpusampd.a: $(OBJECTS)
	$(say) AR $@
	$(Q)rm -f $@ && $(AR) qcs $@ $^

$(OUT)/gpusampd: $(OUT)/obj/cli/main.o $(OUT)/libgpusampd.a
	$(say) LINK $@
	$(Q)$(CC) $(SANITIZERS) $(LDFLAGS) $^ $(call LIBS) -o $@

build/static/gpusampd: $(OUT)/obj/cli/main.o $(OUT)/libgpusampd.a
	$(say) LINK $@
	@mkdir -p $(@D)
	$(Q)$(CC) -static -s $(LDFLAGS) $^ $(subst -lyajl,-lyajl_s,$(call LIBS,--static)) -o $@

$(OUT)/unit-tests: $(UNIT_OBJECTS) $(OUT)/libgpusampd.a
	$(say) LINK $@
	$(Q)$(CC) $(SANITIZERS) $(LDFLAGS) $^ $(call LIBS) -lcriterion -o $@

-include $(OBJECTS:.o=.d) $(UNIT_OBJECTS:.o=.d) $(OUT)/obj/cli/main.d

deps: ## install the Debian packages that the build needs
	@setup/packages.sh build

venv: ## make build/venv/bin/python, with the CUDA build of PyTorch (cached outside the checkout)
	@setup/packages.sh python
	@setup/venv.sh $(VENV)

demo: deps venv ## profile examples/moving_wait, on the simulated device if there is no GPU
	@$(MAKE) -j$(JOBS) all
	@setup/demo.sh

test: deps venv ## run the unit tests under ASan and UBSan, then the end-to-end tests
	@setup/packages.sh test
	@$(MAKE) -j$(JOBS) all $(TEST_NEEDS)
	@$(MAKE) -j$(JOBS) SANITIZE=1 test-unit
	@$(MAKE) test-e2e

test-unit: $(OUT)/unit-tests ## run the unit tests alone (ARGS goes to Criterion)
	$(Q)$< $(ARGS)

test-e2e: all venv $(TEST_NEEDS) ## run the end-to-end tests alone (ARGS goes to pytest)
	$(Q)$(VENV)/bin/python -m pytest $(ARGS)

C_FILES = $(shell find $(wildcard bpf proto daemon cli tests) -name '*.[ch]' | sort)
TIDY_STAMPS = $(patsubst %,build/tidy/%.ok,$(filter %.c,$(C_FILES)))

# With its default of 225,000 states a function, the analyzer would take most of CI's time.
ANALYZER_FLAGS ?= -Xclang -analyzer-config -Xclang max-nodes=10000

# A fragment sets TIDY_FLAGS for its own files: build/tidy/DIR/%: TIDY_FLAGS = ...
TIDY_FLAGS = $(BASE_FLAGS) $(WARNINGS) -Wno-unknown-warning-option
build/tidy/%.ok: % .clang-tidy | $(GENERATED)
	$(say) TIDY $<
	@mkdir -p $(@D)
	$(Q)clang-tidy --quiet $< -- $(TIDY_FLAGS) $(ANALYZER_FLAGS) -fno-caret-diagnostics
	@touch $@

lint: deps venv ## check the format, run clang-tidy, ruff and mypy, and compile with -Werror
	@setup/packages.sh lint
	$(Q)clang-format --dry-run --Werror $(C_FILES)
	$(Q)$(VENV)/bin/ruff format --check .
	$(Q)$(VENV)/bin/ruff check .
	$(Q)$(VENV)/bin/mypy
	$(Q)shellcheck .ci/run setup/*.sh cli/help/*.bash tests/simgpu/run tests/simgpu/fetch-headers
	@$(MAKE) -j$(JOBS) WERROR=1 all $(TEST_NEEDS)
	@$(MAKE) -j$(JOBS) $(TIDY_STAMPS)

format: venv ## reformat the C and Python sources
	$(Q)clang-format -i $(C_FILES)
	$(Q)$(VENV)/bin/ruff format .

install: all ## install under PREFIX (/usr/local), below DESTDIR if that is set
	install -D -m 755 $(OUT)/gpusampd $(DESTDIR)$(PREFIX)/bin/gpusampd

clean: ## remove build/ (the PyTorch cache stays)
	rm -rf build

help: ## list these targets
	@sed -n 's/^\([a-z0-9-]*\):.*## \(.*\)/\1|\2/p' Makefile $(filter %.mk,$(MAKEFILE_LIST)) | \
		awk -F'|' '{ printf "  make %-13s %s\n", $$1, $$2 }'
	@echo 'V=1 shows commands, SANITIZE=1 builds into build/sanitize, WERROR=1 adds -Werror.'
