#!/bin/sh
# SPDX-License-Identifier: Apache-2.0
# Usage: deb.sh TREE VERSION MAINTAINER OUTPUT. Makes a Debian package of what `make
# install-service` put into TREE. `make deb` runs it.
set -eu
umask 022

tree=$(realpath "$1")
setup=$(dirname "$0")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

strip "$tree/usr/bin/gpusampd"
install -D -m 644 "$tree/usr/share/gpusampd/gpusampd.conf" "$tree/etc/gpusampd/gpusampd.conf"
"$setup/notices.sh" build/gpusampd.map >"$tree/usr/share/doc/gpusampd/copyright"

# dpkg-shlibdeps runs only in something that looks like a source package.
mkdir "$scratch/debian" "$tree/DEBIAN"
touch "$scratch/debian/control"
depends=$(cd "$scratch" && dpkg-shlibdeps -O "$tree/usr/bin/gpusampd")
size_kib=$(du -sk "$tree" | cut -f1)

install -D -t "$tree/DEBIAN" "$setup/debian/postinst" "$setup/debian/prerm" "$setup/debian/postrm"
echo /etc/gpusampd/gpusampd.conf >"$tree/DEBIAN/conffiles"
(cd "$tree" && find usr -type f -exec md5sum {} + | sort -k2 >DEBIAN/md5sums)
cat >"$tree/DEBIAN/control" <<EOF
Package: gpusampd
Version: $2
Architecture: amd64
Maintainer: $3
Installed-Size: $size_kib
Depends: ${depends#shlibs:Depends=}, init-system-helpers
Section: devel
Priority: optional
Description: profiler for PyTorch jobs on NVIDIA GPUs
 Shows on which lines a running job waits for the GPU, which lines launched
 that work, and what the host does while the GPU is idle. The service records
 a node's jobs, and serves them to Prometheus and to pprof scrapers.
EOF
chmod -R u=rwX,go=rX,a-s "$tree"
dpkg-deb --root-owner-group -Zgzip --build "$tree" "$4" >/dev/null
