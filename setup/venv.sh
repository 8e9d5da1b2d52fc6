#!/bin/sh
# SPDX-License-Identifier: Apache-2.0
# Usage: venv.sh LINK. Points LINK at a virtualenv that holds requirements.txt. The virtualenv is
# large, so it lives in the user's cache, where every checkout shares it.
set -eu

requirements=$(dirname "$0")/requirements.txt
cache=${GPUSAMPD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gpusampd}
venv=$cache/torch-$(sed -n 's/^torch==//p' "$requirements")
stamp=$venv/installed-$(sha256sum <"$requirements" | cut -c1-16)

mkdir -p "$cache" "$(dirname "$1")"
exec 9>"$cache/lock"
flock 9
if [ ! -e "$stamp" ]; then
	echo "Installing PyTorch and the test tools into $venv (a 4 GB download, once)" >&2
	[ -x "$venv/bin/pip" ] || "${PYTHON:-/usr/bin/python3}" -m venv "$venv"
	"$venv/bin/pip" install --quiet --no-cache-dir --requirement "$requirements"
	touch "$stamp"
fi
ln -sfn "$venv" "$1"
