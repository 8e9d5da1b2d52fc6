# SPDX-License-Identifier: Apache-2.0
"""The tarball of `make dist`, unpacked outside the checkout. tests/package boots the .deb."""

import re
import shutil
import subprocess

import pytest
from installed import check_main_job
from support import ROOT, gpusampd, missing, need_root


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if not shutil.which("dpkg-query"):
        missing("the notices need dpkg")
    folder = tmp_path_factory.mktemp("dist")
    version = re.search(r"\d\S+", gpusampd("--version").stdout)[0]
    tarball = ROOT / f"build/gpusampd-{version}-linux-x86_64.tar.gz"
    if not tarball.exists():
        missing("needs 'make dist'")
    subprocess.run(["tar", "-C", folder, "--strip-components=1", "-xf", tarball], check=True)
    return folder


def test_the_binary_needs_no_library_and_profiles_a_job(prefix, tmp_path):
    need_root()
    program = prefix / "bin/gpusampd"
    segments = subprocess.check_output(["readelf", "--segments", program], text=True)
    assert "LOAD" in segments and "INTERP" not in segments
    check_main_job(program, tmp_path)


def test_the_unit_points_at_what_the_tarball_holds(prefix):
    unit = (prefix / "lib/systemd/system/gpusampd.service").read_text()
    paths = re.findall(r"/usr/(\S+)", unit)
    assert "local/bin/gpusampd" in paths
    assert all((prefix / path.removeprefix("local/")).is_file() for path in paths)


def test_the_notices_cover_every_archive_that_was_linked(prefix):
    notices = (prefix / "share/doc/gpusampd/NOTICES").read_text()
    linked = (ROOT / "build/static/gpusampd.map").read_text()
    archives = set(re.findall(r"/(lib[\w.-]+\.a)\(", linked)) - {"libgpusampd.a"}
    listed = re.findall(r"(?m)^  ([\w.+-]+)=\S+: (.*)$", notices)
    assert {"libc.a", "libelf.a", "libbpf.a"} <= archives
    assert archives | {"khash.h"} == {name for _, names in listed for name in names.split()}
    for source, _ in listed:
        assert f", from {source} ========\n" in notices
    for licence in "LGPL-2.1", "LGPL-3", "GPL-3":
        assert f"\n======== /usr/share/common-licenses/{licence} ========\n" in notices
