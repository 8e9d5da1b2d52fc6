# SPDX-License-Identifier: Apache-2.0
"""The agent's library as a binary: what it assumes of NVIDIA's, and what it needs from glibc."""

import re
import subprocess

import pytest
from support import ROOT

AGENT = ROOT / "build/gen/agent.so"
ABI = (ROOT / "daemon/agent/cuda_abi.h").read_text()
ROWS = [
    [cell.strip('" ') for cell in row.split(",")]
    for row in re.findall(r"^CALL\((.*)\)", (ROOT / "daemon/agent/calls.def").read_text(), re.M)
]

SIZE = "count|size|bytesize|ByteCount|N"
AREA = {0: "width|Width|WidthInBytes", 8: "height|Height"}
# For each shape, the names that NVIDIA may give the field at each distance from its start.
SHAPES = {
    **dict.fromkeys(["PLAIN", "BEGIN_CAPTURE", "END_CAPTURE"], {}),
    **dict.fromkeys(["BYTES", "UPLOAD", "DOWNLOAD", "WORDS_16", "WORDS_32"], {0: SIZE}),
    **dict.fromkeys(["AREA", "AREA_16", "AREA_32"], AREA),
    **dict.fromkeys(["RUNTIME_3D", "RUNTIME_PEER_3D", "DRIVER_2D", "DRIVER_3D"], {0: "p|pCopy"}),
    "EVENT": {0: "event|hEvent"},
    "CONFIG": {0: "config"},
    "VOLUME": {0: "extent"},
    "BYTES_KIND": {0: SIZE, 8: "kind"},
    "AREA_KIND": {**AREA, 16: "kind"},
    "SYMBOL": {0: SIZE, 16: "kind"},
    "BATCH": {0: "sizes", 8: "count"},
}


class Headers:
    def __init__(self, major):
        self.folder = ROOT / f"build/simgpu/include{major}"
        patterns = ["cupti_*cbid.h", "cupti_activity*.h", "generated_cuda_*meta.h"]
        text = "".join(f.read_text() for pattern in patterns for f in self.folder.glob(pattern))
        self.words = set(re.findall(r"\w+", text))
        self.parameters = {
            name: re.findall(r"(\w+);", body)
            for name, body in re.findall(r"struct (\w+)_params_st {(.*?)}", text, re.S)
        }

    def require(self, facts):
        """Compiles each fact as an assertion."""
        includes = ["cupti.h", "daemon/agent/cuda_abi.h"]
        source = [f"#include <{name}>" for name in includes]
        source += [f'_Static_assert({fact}, "{fact}");' for fact in facts]
        command = ["cc", "-w", "-fsyntax-only", f"-I{self.folder}", f"-I{ROOT}", "-xc", "-"]
        done = subprocess.run(command, input="\n".join(source), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def flavours():
    return [Headers(12), Headers(13)]


def test_constants_are_nvidias(flavours):
    pairs = re.findall(r"(\w+) = \w+,\s*/\* (.*?) \*/", ABI)
    assert len(pairs) == ABI.count(" = ") - 4  # all but the four version numbers
    for headers in flavours:
        headers.require(f"(int){ours} == (int){theirs}" for ours, theirs in pairs)


def test_records_have_nvidias_layout(flavours):
    facts = {headers: [] for headers in flavours}
    for ours, versions, body in re.findall(r"(struct \w+) { /\* (.*?) \*/(.*?)}", ABI, re.S):
        fields = re.findall(r"(\w+)(?:\[\d+\])?[,;]", re.sub(r"/\*.*?\*/", "", body))
        for theirs in versions.split():
            having = [h for h in flavours if theirs in h.words or theirs == "CUpti_CallbackData"]
            assert having, theirs
            for headers in having:
                for field in (field for field in fields if not field.startswith("unused")):
                    facts[headers] += [
                        f"offsetof({ours}, {field}) == offsetof({theirs}, {field})",
                        f"sizeof((({ours} *)0)->{field}) == sizeof((({theirs} *)0)->{field})",
                    ]
    for headers in flavours:
        assert len(facts[headers]) > 100
        headers.require(facts[headers])


def facts_of_parameters(headers, function, stream_at, shape, shape_at):
    wanted = {int(shape_at) + distance: names for distance, names in SHAPES[shape].items()}
    fields = headers.parameters.get(function, [])
    if stream_at.isdigit():
        wanted[int(stream_at)] = "stream|hStream"
    else:
        assert not {"stream", "hStream"} & set(fields), function
    for offset, names in wanted.items():
        (field,) = [field for field in fields if re.fullmatch(names, field)]
        yield f"offsetof({function}_params, {field}) == {offset}"
        yield f"sizeof((({function}_params *)0)->{field}) >= {4 if field == 'kind' else 8}"


def test_every_function_has_nvidias_ids_and_offsets(flavours):
    facts = {headers: [] for headers in flavours}
    for domain, name, version, usual_id, per_thread_id, _, *layout in ROWS:
        prefix = f"CUPTI_{domain}_TRACE_CBID_"
        if domain == "RUNTIME":
            since = version if "Batch" in name else r"_v\d+"
            variant = re.compile(rf"{prefix}({name}_pt(sz|ds){since})")
        else:
            variant = re.compile(rf"{prefix}({name}{version}_pt(sz|ds))")
        ids = {name + version: usual_id}
        ids.update({m[1]: per_thread_id for m in map(variant.fullmatch, flavours[1].words) if m})
        assert len(ids) == 1 + (per_thread_id != "0"), name

        for function, number in ids.items():
            # CUDA 13 keeps the ids of the functions that it has dropped, but not their parameters.
            having = [h for h in flavours if prefix + function in h.words]
            described = [h for h in having if function in h.parameters] or having
            assert having, function
            for headers in having:
                facts[headers].append(f"{prefix}{function} == {number}")
            for headers in described:
                facts[headers] += facts_of_parameters(headers, function, *layout)
    for headers in flavours:
        headers.require(facts[headers])


def dynamic_symbols(which):
    listing = subprocess.check_output(["nm", "--dynamic", which, AGENT], text=True)
    return [line.split()[-1] for line in listing.splitlines()]


def test_only_the_entry_points_are_exported():
    assert dynamic_symbols("--defined-only") == ["InitializeInjection", "gpusampd_agent_start"]


def test_it_needs_only_glibc_2_28():
    versions = re.findall(r"@GLIBC_2\.(\d+)", " ".join(dynamic_symbols("--undefined-only")))
    assert max(map(int, versions)) <= 28

    dynamic = subprocess.check_output(["readelf", "--dynamic", AGENT], text=True)
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", dynamic)) - {"ld-linux-x86-64.so.2"}
    assert needed == {"libc.so.6", "libdl.so.2", "libpthread.so.0"}
    assert "NODELETE" in dynamic and "STATIC_TLS" not in dynamic


def test_glibc_2_28_loads_it(tmp_path):
    old = (ROOT / "build/stress/glibc-2.28").resolve()
    if not old.is_dir():
        pytest.skip("glibc 2.28 comes from conda-forge: install micromamba")
    source = """
        #include <dlfcn.h>
        #include <gnu/libc-version.h>
        #include <stdio.h>
        int main(int argc, char **argv)
        {
            puts(dlopen(argv[1], RTLD_NOW) ? gnu_get_libc_version() : dlerror());
        }
    """
    subprocess.run(
        ["gcc", f"--sysroot={old}", f"-B{old}/usr/lib64", "-xc", "-", f"-L{old}/lib64", "-ldl"]
        + [f"-Wl,--dynamic-linker={old}/lib64/ld-2.28.so", "-o", tmp_path / "old"],
        input=source.encode(),
        check=True,
    )
    said = subprocess.check_output(
        [tmp_path / "old", AGENT], env={"LD_LIBRARY_PATH": old / "lib64"}
    )

    assert said == b"2.28\n"
