#!/bin/sh
# SPDX-License-Identifier: Apache-2.0
# Usage: prometheus.sh LINK. Points LINK at a folder with Debian's prometheus and promtool. They are
# unpacked in the user's cache, since installing them would start a server on every address.
set -eu

cache=${GPUSAMPD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gpusampd}/prometheus
mkdir -p "$cache" "$(dirname "$1")"
exec 9>"$cache/lock"
flock 9
if [ ! -d "$cache/bin" ]; then
	echo "Unpacking Debian's Prometheus into $cache" >&2
	rm -rf "$cache/part"
	mkdir -p "$cache/part/lists/partial"
	# The system's package lists may be stale or absent, and only root can renew those.
	apt() { (cd "$cache/part" && apt-get -qq -o "APT::Sandbox::User=$(id -un)" "$@"); }
	own=-oDir::State::Lists=$cache/part/lists
	if ! apt download prometheus && ! { apt "$own" update && apt "$own" download prometheus; }; then
		echo "Prometheus is missing: put prometheus and promtool into $cache/bin" >&2
		exit 0
	fi
	apt download promtool 2>/dev/null || true # a package of its own after Debian 12
	for package in "$cache"/part/*.deb; do
		dpkg-deb -x "$package" "$cache/part"
	done
	mv "$cache/part/usr/bin" "$cache/bin"
	rm -rf "$cache/part"
fi
ln -sfn "$cache/bin" "$1"
