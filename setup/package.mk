# SPDX-License-Identifier: Apache-2.0
# The Debian package and the static tarball. docs/deploy.md describes them.

MAINTAINER ?= The gpusampd maintainers <root@localhost>
DEB := build/gpusampd_$(VERSION)_amd64.deb
DIST := gpusampd-$(VERSION)-linux-x86_64
SHARE = $(DESTDIR)$(PREFIX)/share

.PHONY: install-service deb dist test-package prometheus

# The notices are written from the linker's own account of what it took.
build/gpusampd build/static/gpusampd: private override LDFLAGS += -Wl,-Map=$@.map
build/gpusampd build/static/gpusampd: .EXTRA_PREREQS = setup/package.mk

install-service: install ## install, with the systemd unit, the dashboard and the documentation
	$(Q)install -d $(DESTDIR)$(PREFIX)/lib/systemd/system
	$(Q)sed 's|/usr/|$(PREFIX)/|' systemd/gpusampd.service \
		>$(DESTDIR)$(PREFIX)/lib/systemd/system/gpusampd.service
	$(Q)chmod 644 $(DESTDIR)$(PREFIX)/lib/systemd/system/gpusampd.service
	$(Q)install -D -m 644 -t $(SHARE)/gpusampd systemd/gpusampd.conf $(PROTOS)
	$(Q)install -D -m 644 -t $(SHARE)/gpusampd/drop-ins systemd/drop-ins/*
	$(Q)install -D -m 644 -t $(SHARE)/gpusampd/monitoring systemd/monitoring/*
	$(Q)install -D -m 644 -t $(SHARE)/doc/gpusampd LICENSE docs/*.md

deb: build/gpusampd ## build build/gpusampd_VERSION_amd64.deb
	@setup/packages.sh package
	$(say) PACK $(DEB)
	$(Q)rm -rf build/deb
	$(Q)$(MAKE) -s install-service SANITIZE= DESTDIR=build/deb PREFIX=/usr
	$(Q)setup/deb.sh build/deb $(VERSION) '$(MAINTAINER)' $(DEB)

dist: build/gpusampd build/static/gpusampd ## pack the static binary with its unit and notices
	$(say) PACK build/$(DIST).tar.gz
	$(Q)rm -rf build/dist
	$(Q)$(MAKE) -s install-service SANITIZE= DESTDIR=build/dist PREFIX=/usr/local
	$(Q)mv build/dist/usr/local build/dist/$(DIST)
	$(Q)install build/static/gpusampd build/dist/$(DIST)/bin
	$(Q)setup/notices.sh build/static/gpusampd.map >build/dist/$(DIST)/share/doc/gpusampd/NOTICES
	$(Q)tar -C build/dist --owner=0 --group=0 --mode=u=rwX,go=rX --sort=name \
		-czf build/$(DIST).tar.gz $(DIST)

TEST_NEEDS += prometheus $(if $(wildcard /var/lib/dpkg/status),dist)
prometheus:
	$(Q)setup/prometheus.sh build/prometheus

test-package: deps venv ## boot the .deb under systemd, and try a fresh clone's build (needs root)
	@setup/packages.sh test
	@setup/packages.sh boot
	@$(MAKE) -j$(JOBS) deb simgpu-12 build/tests/service/stream_pb2.py
	@setup/debian-root.sh build/debian-root
	$(Q)$(VENV)/bin/python -m pytest tests/package $(ARGS)

.PHONY: lint-deb
lint: lint-deb
lint-deb:
	@setup/packages.sh lint
	$(Q)shellcheck setup/debian/*
