# SPDX-License-Identifier: Apache-2.0
# The manual page and the bash completion, which `make install` includes.

.PHONY: install-help
install: install-help

install-help:
	install -D -m 644 cli/help/gpusampd.1 $(DESTDIR)$(PREFIX)/share/man/man1/gpusampd.1
	install -D -m 644 cli/help/gpusampd.bash \
		$(DESTDIR)$(PREFIX)/share/bash-completion/completions/gpusampd
