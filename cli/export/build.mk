# SPDX-License-Identifier: Apache-2.0
#
# The parts of pprof's and Perfetto's schemas that the exports write.

EXPORT_SCHEMAS := $(basename $(notdir $(wildcard cli/export/*.proto)))
GENERATED += $(EXPORT_SCHEMAS:%=$(GEN)/%.pb-c.h)
SOURCES += $(EXPORT_SCHEMAS:%=gen/%.pb-c.c)

$(GEN)/%.pb-c.c $(GEN)/%.pb-c.h: cli/export/%.proto
	$(say) PROTOC $<
	@mkdir -p $(@D)
	$(Q)protoc-c --proto_path=cli/export --c_out=$(GEN) $<
