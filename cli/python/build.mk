# SPDX-License-Identifier: Apache-2.0
# The wheel. The program is static, so its tag is that of the agent, which needs glibc 2.28.

WHEEL := build/wheel/gpusampd-$(VERSION)-py3-none-manylinux_2_28_$(shell uname -m).whl
TEST_NEEDS += $(WHEEL)

.PHONY: wheel

wheel: $(WHEEL) ## pack the static program and its Python wrapper into build/wheel/, for pip

$(WHEEL): cli/python/pack.py $(wildcard cli/python/gpusampd/*.py) build/static/gpusampd \
		$(GEN)/agent.so docs/notebooks.md LICENSE
	$(say) WHEEL $@
	@mkdir -p $(@D) && rm -f $(@D)/*.whl
	$(Q)CC='$(CC)' python3 $< --output $@ --program build/static/gpusampd \
		--agent $(GEN)/agent.so --link-flags='$(subst -lyajl,-lyajl_s,$(call LIBS,--static))'
