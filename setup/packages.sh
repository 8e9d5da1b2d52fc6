#!/bin/sh
# SPDX-License-Identifier: Apache-2.0
# Usage: packages.sh GROUP. Installs whichever of that group's packages in packages.txt are missing.
set -eu

wanted=$(awk -v group="$1" '$1 == group { print $2 }' "$(dirname "$0")/packages.txt" | xargs)

if ! command -v dpkg-query >/dev/null; then
	echo "Not a Debian system: assuming that the equivalents of these are installed: $wanted" >&2
	exit 0
fi

missing=
for package in $wanted; do
	if [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
		missing="$missing $package"
	fi
done
[ -n "$missing" ] || exit 0

sudo=
if [ "$(id -u)" != 0 ]; then
	if ! command -v sudo >/dev/null; then
		echo "Packages are missing and there is no sudo. As root, run: apt-get install$missing" >&2
		exit 1
	fi
	sudo=sudo
fi

echo "Installing Debian packages${sudo:+ with sudo}:$missing" >&2
$sudo apt-get update -qq
# shellcheck disable=SC2086 # One word a package.
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
	-o DPkg::Lock::Timeout=300 $missing >/dev/null
