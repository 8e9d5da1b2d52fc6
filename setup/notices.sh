#!/bin/sh
# SPDX-License-Identifier: Apache-2.0
# Usage: notices.sh MAP. Prints the licence of everything in the binary that has this linker map.
# The texts are those of the Debian packages that own the files, so a new library cannot be missed.
set -eu

if ! command -v dpkg-query >/dev/null || [ ! -s "$1" ]; then
	echo "The notices need dpkg and the linker's map, $1: run 'make clean', on Debian or Ubuntu." >&2
	exit 1
fi

owner() {
	real=$(realpath "$1")
	found=$(dpkg-query -S "$real" 2>/dev/null || dpkg-query -S "${real#/usr}" 2>/dev/null) || {
		echo "No package owns $1, so its licence is unknown: link the distribution's copy." >&2
		exit 1
	}
	echo "${found%%: *}"
}

heading() {
	printf '\n======== %s ========\n\n' "$1"
}

# Archives from which a member was taken, and libraries that are only a header.
files="$(sed -n 's|^\(/[^ (]*\.a\)(.*|\1|p' "$1" | sort -u) /usr/include/htslib/khash.h"
owned=$(for file in $files; do
	package=$(owner "$file")
	echo "$package ${file##*/}"
done)
packages=$(echo "$owned" | cut -d' ' -f1 | sort -u)

cat <<'EOF'
gpusampd is under the Apache License 2.0, in the file LICENSE. Its eBPF programs are under GPL-2.0
or BSD-2-Clause, as you choose. The binary also holds code from the packages below, unmodified.

Some of them are under the GNU Lesser General Public License, which lets you change them, link
gpusampd with your version, and reverse-engineer the result to debug it. `apt-get source
SOURCE=VERSION` fetches a package's source, and `make LDFLAGS=-LFOLDER all static` in gpusampd's
source links with the archives in FOLDER. Whoever passes this binary on must offer both sources.

EOF
for package in $packages; do
	dpkg-query -W -f '  ${source:Package}=${source:Version}: ' "$package"
	echo "$owned" | awk -v package="$package" '$1 == package { print $2 }' | xargs
done

texts=
for package in $packages; do
	text=/usr/share/doc/${package%:*}/copyright
	heading "${package%:*}, from $(dpkg-query -W -f '${source:Package}' "$package")"
	cat "$text"
	texts="$texts $text"
done

# Debian's files refer to the common licences by path. The LGPL 3 is an addition to the GPL 3.
for licence in /usr/share/common-licenses/*; do
	# shellcheck disable=SC2086 # One word a file.
	if grep -qE "$licence([^-.0-9]|\.?\$|\. )" $texts || [ "${licence##*/}" = GPL-3 ]; then
		heading "$licence"
		cat "$licence"
	fi
done
