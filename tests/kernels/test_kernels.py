# SPDX-License-Identifier: Apache-2.0
"""The eBPF sampler on other kernels, each booted in QEMU with this machine's Python."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sampling import CALL, CPU, EVENTS, FRAME_CUT, IO, LOCK, SAMPLE, SLEEP, STATE, UNWOUND, Log
from support import PROGRAMS, ROOT, missing, row
from test_python import CHAINS, FRAMES, callers, line_number
from test_sampler import RUNTIME, SPLIT, WAITS, check_copies

PYTHON = os.path.realpath(sys.executable)
INIT = f"""#!/busybox sh
/busybox mkdir -p /proc /sys /dev
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sysfs /sys
/busybox mount -t devtmpfs dev /dev
{PYTHON} /guest.py
/busybox poweroff -f
"""
MODULES = """
import ctypes, linecache, sys, threading
for module in list(sys.modules.values()):
    print(getattr(module, "__file__", ""))
"""


def python_files():
    files = [PYTHON, *subprocess.check_output([PYTHON, "-S", "-c", MODULES], text=True).split()]
    binaries = [PYTHON, *(file for file in files if file.endswith(".so"))]
    return files + re.findall(
        r"\s(/\S+) \(", subprocess.check_output(["ldd", *binaries], text=True)
    )


@pytest.fixture(scope="module")
def initramfs(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    for file in python_files():
        (root / file[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / file[1:])
    for file in (shutil.which("busybox"), EVENTS, RUNTIME, Path(__file__).with_name("guest.py")):
        shutil.copy(file, root)
    shutil.copy(ROOT / "build/static/gpusampd", root)
    shutil.copytree(PROGRAMS, root / "programs")
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    archive = root.with_suffix(".cpio")
    with archive.open("wb") as out:
        subprocess.run(
            "find . | cpio --quiet -o -H newc", shell=True, cwd=root, stdout=out, check=True
        )
    return archive


def boot(kernel, initramfs, port):
    machine = ["-m", "768", "-smp", "2", "-nodefaults", "-display", "none", "-no-reboot"]
    system = ["-kernel", kernel, "-initrd", initramfs, "-append", "console=ttyS0 quiet panic=-1"]
    ports = ["-serial", "stdio", "-serial", f"file:{port}"]
    command = ["qemu-system-x86_64", *machine, *system, *ports]
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True, timeout=240)
    for part in port.read_text().split("part\n")[1:]:
        log = Log()
        for line in part.splitlines():
            log.add(line)
        assert "started" in log.said, log.said
        yield log


@pytest.mark.parametrize("version", ["5.10", "6.1", "6.12"])
def test_frames_states_and_probes(initramfs, tmp_path, version):
    kernel = ROOT / "build/kernels" / version
    if not kernel.exists():
        missing(f"Linux {version} was not fetched: run make test-kernels")
    frames, waits = boot(kernel, initramfs, tmp_path / "events")

    seen = [callers(event) for event in frames.events if event.type == CPU]
    for chain in CHAINS:
        assert [line_number(FRAMES, text) for text in chain] in seen
    for text, state in [("# locks", LOCK), ("# reads", IO)]:
        assert state in [event.type for event in frames.at(FRAMES, text, STATE)]
    assert any(e.type == SLEEP and e.stack[-1].kind == FRAME_CUT for e in frames.events)

    check_copies(waits, json.loads(waits.said["copied"][0]))
    assert any(event.flags & UNWOUND for event in waits.at(WAITS, "# already waiting", SAMPLE))
    assert len(waits.at(WAITS, "# already waiting", CALL)) == 1

    result = json.loads(waits.said["report"][0])
    six, three, one = (row(result, SPLIT, text) for text in ("# six", "# three", "# one"))
    assert six["cpu_ns"] > three["cpu_ns"] > one["cpu_ns"]
    assert waits.said["ebpf"] == ["True"]
