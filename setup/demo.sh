#!/bin/sh
# SPDX-License-Identifier: Apache-2.0
# Starts examples/moving_wait, attaches to it by its PID and prints the report. `make demo` runs it.
set -eu
cd "$(dirname "$0")/.."

gpusampd=build/gpusampd
python=build/venv/bin/python
job=
scratch=$(mktemp -d)

clean_up() {
	if [ -n "$job" ]; then
		kill "$job" 2>/dev/null || true
		wait "$job" 2>/dev/null || true
	fi
	rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

set -- "$python" examples/moving_wait/train.py

# Without the driver's library there is no need to spend seconds on importing PyTorch.
if "$python" -c 'import ctypes; ctypes.CDLL("libcuda.so.1"); import torch; torch.ones(1).cuda()' \
	2>/dev/null; then
	echo "Starting examples/moving_wait on this machine's GPU." >&2
else
	echo "PyTorch finds no GPU, so examples/moving_wait runs on the simulated device." >&2
	echo "PyTorch and gpusampd are real; the GPU's times are modelled." >&2
	set -- tests/simgpu/run "$@"
fi

if ! "$python" tests/gpu/may_trace.py; then
	echo "This user may not ptrace, so the job starts under 'gpusampd run --standby'." >&2
	set -- "$gpusampd" run --standby -- "$@"
fi

"$@" >"$scratch/output" &
job=$!
until grep -qs '^step' "$scratch/output"; do
	if ! kill -0 "$job" 2>/dev/null; then
		echo "The example ended before its first step." >&2
		exit 1
	fi
	sleep 0.2
done

printf '\n$ gpusampd attach %s --duration 5s\n' "$job" >&2
"$gpusampd" attach "$job" --duration 5s
