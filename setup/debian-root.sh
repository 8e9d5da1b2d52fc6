#!/bin/sh
# SPDX-License-Identifier: Apache-2.0
# Usage: debian-root.sh LINK. Points LINK at a minimal Debian 12 with systemd and Python, kept in the
# user's cache. Tests boot a copy of it.
set -eu

cache=${GPUSAMPD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gpusampd}
if [ "$(id -u)" != 0 ]; then
	echo "Making and booting a Debian root takes root: run 'sudo make test-package'." >&2
	exit 1
fi

mkdir -p "$cache" "$(dirname "$1")"
exec 9>"$cache/bookworm.lock"
flock 9
if [ ! -d "$cache/bookworm" ]; then
	echo "Installing Debian 12 into $cache/bookworm (once)" >&2
	rm -rf --one-file-system "$cache/bookworm.part"
	# What debootstrap mounts goes away with the namespace, however it ends.
	unshare --mount debootstrap --variant=minbase --include=systemd,systemd-sysv,dbus,python3 \
		bookworm "$cache/bookworm.part" >/dev/null
	mv "$cache/bookworm.part" "$cache/bookworm"
fi
ln -sfn "$cache/bookworm" "$1"
