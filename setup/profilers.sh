#!/bin/sh
# SPDX-License-Identifier: Apache-2.0
# Usage: profilers.sh LINK VENV. Points LINK at a virtualenv that holds the profilers which the
# benchmarks compare with. It borrows PyTorch from VENV, and changes nothing there.
set -eu

requirements=$(dirname "$0")/requirements-profilers.txt
torch=$(readlink -f "$2")
venv=$torch-profilers
stamp=$venv/installed-$(sha256sum <"$requirements" | cut -c1-16)

packages_of() {
	"$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
}

exec 9>"$venv.lock"
flock 9
if [ ! -e "$stamp" ]; then
	echo "Installing ${requirements##*/} into $venv" >&2
	[ -x "$venv/bin/pip" ] || "$torch/bin/python" -m venv "$venv"
	packages_of "$torch" >"$(packages_of "$venv")/torch.pth"
	"$venv/bin/pip" install --quiet --no-cache-dir --requirement "$requirements"
	touch "$stamp"
fi
ln -sfn "$venv" "$1"
