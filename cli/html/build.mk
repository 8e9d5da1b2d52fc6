# SPDX-License-Identifier: Apache-2.0
#
# Joins the page's scripts into one, which cli/html/html.c embeds with the page and its styles.

# In the order in which they depend on each other.
HTML_SCRIPTS := $(patsubst %,cli/html/%.js, \
	base callers summary source detail timeline course flame tables main)

$(GEN)/page.js: $(HTML_SCRIPTS)
	$(say) JOIN $@
	@mkdir -p $(@D)
	$(Q)cat $^ >$@

$(OUT)/obj/cli/html/html.o: cli/html/page.html cli/html/page.css $(GEN)/page.js

# The scripts share one scope, so they are checked as one. Debian's eslint has its modules there.
.PHONY: lint-js
lint: lint-js
lint-js: $(GEN)/page.js ## run eslint on the scripts of the HTML report
	@setup/packages.sh lint
	$(Q)NODE_PATH=/usr/share/nodejs eslint --no-eslintrc --config cli/html/eslint.json \
		--format unix $<
