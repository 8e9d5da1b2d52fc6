#!/bin/sh
# SPDX-License-Identifier: Apache-2.0
# Usage: venv.sh LINK [REQUIREMENTS]. Points LINK at a virtualenv that holds requirements.txt, or
# the list given. It is large, so it lives in the user's cache, where every checkout shares it.
set -eu

requirements=${2:-$(dirname "$0")/requirements.txt}
cache=${GPUSAMPD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gpusampd}
venv=$cache/torch-$(sed -n 's/^torch==//p' "$requirements")
stamp=$venv/installed-$(sha256sum <"$requirements" | cut -c1-16)

mkdir -p "$cache" "$(dirname "$1")"
exec 9>"$venv.lock"
flock 9
if [ ! -e "$stamp" ]; then
	echo "Installing ${requirements##*/} into $venv (a 4 GB download, once)" >&2
	[ -x "$venv/bin/pip" ] || "${PYTHON:-/usr/bin/python3}" -m venv "$venv"
	"$venv/bin/pip" install --quiet --no-cache-dir --requirement "$requirements"
	touch "$stamp"
fi
ln -sfn "$venv" "$1"
