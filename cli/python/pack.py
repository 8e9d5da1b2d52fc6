# SPDX-License-Identifier: Apache-2.0
"""Packs the wheel from files that make has built. Run it from the top of the checkout."""

from __future__ import annotations

import argparse
import base64
import hashlib
import os
import re
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

METADATA = """\
Metadata-Version: 2.1
Name: gpusampd
Version: {version}
Summary: A profiler that shows which lines of a PyTorch job wait for the GPU
License: Apache-2.0; the program includes libraries under the terms in licenses/NOTICE
Classifier: Environment :: GPU :: NVIDIA CUDA
Classifier: Framework :: IPython
Classifier: Operating System :: POSIX :: Linux
Classifier: Typing :: Typed
Requires-Python: >=3.9
Description-Content-Type: text/markdown

"""
WHEEL = "Wheel-Version: 1.0\nGenerator: gpusampd\nRoot-Is-Purelib: false\nTag: {tag}\n"
NOTICE = """\
gpusampd is under the Apache License 2.0, in LICENSE.

The program is linked statically with the Debian packages below, unmodified. Each one's copyright
and licence notices are in the file of its name, and the licences that those refer to are in
common-licenses/. `apt-get source SOURCE=VERSION` gives a package's source. Some are under the GNU
LGPL: to link the program with your own build of one, run `make static` in gpusampd's source.

"""
# What the program holds although no -l names it.
IMPLIED = ("libc.a", "libgcc.a", "htslib/khash.h")
COMMON_LICENSES = Path("/usr/share/common-licenses")


def query_packages(*arguments: str) -> str:
    try:
        done = subprocess.run(["dpkg-query", *arguments], capture_output=True, text=True)
    except FileNotFoundError:
        sys.exit("the wheel takes its licence notices from dpkg\nhint: build it on Debian 12")
    return done.stdout


def package_of(name: str) -> str:
    """The Debian package with this library, as the compiler finds it, or with this header."""
    path = f"/usr/include/{name}"
    if name.endswith(".a"):
        compiler = os.environ.get("CC", "cc").split()
        found = subprocess.check_output([*compiler, f"-print-file-name={name}"], text=True)
        path = os.path.realpath(found.strip())
    owner = query_packages("--search", path).partition(":")[0]
    if not owner:
        sys.exit(f"no package has {path}, so its licence is unknown\nhint: run `make deps`")
    return owner


def licences(link_flags: list[str]) -> dict[str, bytes]:
    names = {f"lib{flag[2:]}.a" for flag in link_flags if flag.startswith("-l")}
    files = {"LICENSE": Path("LICENSE").read_bytes()}
    notice = NOTICE
    for package in sorted({package_of(name) for name in names.union(IMPLIED)}):
        form = "${Package}, from ${source:Package}=${source:Version}\n"
        notice += query_packages("--show", f"--showformat={form}", package)
        files[package] = Path("/usr/share/doc", package, "copyright").read_bytes()
        for cited in re.findall(r"common-licenses/([\w.-]*\w)", files[package].decode()):
            if (COMMON_LICENSES / cited).is_file():
                files[f"common-licenses/{cited}"] = (COMMON_LICENSES / cited).read_bytes()
    return {**files, "NOTICE": notice.encode()}


def record_line(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"


def write_wheel(path: Path, files: dict[str, bytes], record: str) -> None:
    listing = "".join(record_line(name, data) for name, data in files.items()) + f"{record},,\n"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in {**files, record: listing.encode()}.items():
            # Its date is the same in every build.
            entry = zipfile.ZipInfo(name)
            mode = 0o755 if data.startswith(b"\x7fELF") else 0o644
            entry.external_attr = (stat.S_IFREG | mode) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="gpusampd-VERSION-TAG.whl")
    parser.add_argument("--program", type=Path, required=True)
    parser.add_argument("--agent", type=Path, required=True)
    parser.add_argument("--link-flags", required=True, help="those of the program")
    options = parser.parse_args()

    _, version, tag = options.output.stem.split("-", 2)
    info = f"gpusampd-{version}.dist-info"
    package = Path("cli/python/gpusampd")
    sources = sorted([*package.glob("*.py"), package / "py.typed"])
    description = Path("docs/notebooks.md").read_bytes()
    notices = licences(options.link_flags.split())
    files = {
        **{f"gpusampd/{source.name}": source.read_bytes() for source in sources},
        "gpusampd/gpusampd-agent.so": options.agent.read_bytes(),
        f"gpusampd-{version}.data/scripts/gpusampd": options.program.read_bytes(),
        **{f"{info}/licenses/{name}": text for name, text in notices.items()},
        f"{info}/METADATA": METADATA.format(version=version).encode() + description,
        f"{info}/WHEEL": WHEEL.format(tag=tag).encode(),
    }
    write_wheel(options.output, files, f"{info}/RECORD")


if __name__ == "__main__":
    main()
