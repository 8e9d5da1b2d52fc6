# SPDX-License-Identifier: Apache-2.0
#
# Builds the agent, which daemon/link/embedded.c embeds. CFLAGS and SANITIZE do not apply: it is loaded
# into programs that were built without them, perhaps under an older glibc.

AGENT := $(GEN)/agent.so
AGENT_OBJECTS := $(patsubst %.c,build/agent/%.o,$(wildcard daemon/agent/*.c) daemon/python/versions.c)
AGENT_FLAGS := -O2 -fPIC -fvisibility=hidden -fno-plt -U_FORTIFY_SOURCE \
	-include daemon/agent/x86_64.h

build/agent/%.o: %.c
	$(say) CC $<
	@mkdir -p $(@D)
	$(Q)$(CC) $(BASE_FLAGS) $(AGENT_FLAGS) $(WARNINGS) -MD -MP -c $< -o $@

$(AGENT): $(AGENT_OBJECTS)
	$(say) LINK $@
	@mkdir -p $(@D)
	$(Q)$(CC) -shared $^ -o $@ -Wl,-z,defs,-z,nodelete,-z,now,-z,noexecstack \
		-Wl,--no-as-needed -lc -l:libdl.so.2 -l:libpthread.so.0

$(OUT)/obj/daemon/link/embedded.o: $(AGENT)

-include $(AGENT_OBJECTS:.o=.d)
