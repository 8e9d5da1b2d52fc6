#!/bin/sh
# SPDX-License-Identifier: Apache-2.0
# Usage: pythons.sh FOLDER VERSION... Points FOLDER/VERSION at an installation of each CPython
# ("3.12", "3.14t"): pyenv's, or else conda-forge's, kept in the user's cache. A version that cannot
# be had is reported, and its tests say that it is missing.
set -eu

folder=$1
shift
cache=${GPUSAMPD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gpusampd}/pythons
conda=$(command -v micromamba || command -v mamba || command -v conda || true)

installed() {
	number=${1%t}
	for prefix in "${PYENV_ROOT:-$HOME/.pyenv}/versions/$number".*[0-9]"${1#"$number"}" "$cache/$1"; do
		if [ -x "$prefix/bin/python$1" ]; then
			echo "$prefix"
			return
		fi
	done
}

mkdir -p "$folder" "$cache"
exec 9>"$cache/lock"
flock 9
for version; do
	if [ -z "$(installed "$version")" ] && [ -n "$conda" ]; then
		echo "Installing Python $version from conda-forge into $cache/$version" >&2
		abi=cp$(echo "$version" | tr -d .)
		case $version in 3.9 | 3.1[0-2]) abi=cpython ;; esac
		"$conda" create --quiet --yes --prefix "$cache/$version" --override-channels \
			--channel conda-forge "python=${version%t}.*=*_$abi" >/dev/null || true
	fi
	prefix=$(installed "$version")
	if [ -z "$prefix" ] && [ -x "/usr/bin/python$version" ]; then
		prefix=/usr
	fi
	if [ -n "$prefix" ]; then
		ln -sfn "$prefix" "$folder/$version"
	else
		echo "Python $version is missing: install it with pyenv, or install micromamba" >&2
	fi
done
