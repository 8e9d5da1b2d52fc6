# SPDX-License-Identifier: Apache-2.0
"""Every supported CPython, however it was built or installed, gives the right frames."""

import errno
import os
import shutil
import subprocess
import sys

import pytest
from live import STEPS, Attachment, sync_row, take_steps
from sampling import CPU, FRAME_CUT, IO, LOCK, SAMPLE, SLEEP, Sampling
from support import PROGRAMS, ROOT, SIMGPU, line_number, missing, need_root

VERSIONS = os.environ.get("GPUSAMPD_PYTHONS", "3.10 3.11 3.12 3.13").split()
METHODS = ["ebpf", "polling"]
FRAMES = PROGRAMS / "frames.py"
SYSTEM_PYTHON = os.path.realpath(sys.executable)

# The callers of spin(), innermost first, down to run_everything().
CHAINS = [
    ["# in a generator", "# delegating", "# drives the generator"],
    ["# in a coroutine", "# awaiting", "# drives the coroutine"],
    ["# in a constructor", "# constructs"],
    ["# called from C", "# sorts"],
    ["# recursing"] * 201 + ["# deep"],
]


def python(version):
    path = ROOT / f"build/pythons/{version}/bin/python{version}"
    if not path.exists():
        missing(f"Python {version} is not installed: see setup/pythons.sh")
    return path


def sample(start, command, method="polling", **options):
    job = start(command, **options)
    job.wait_for("ready")
    return Sampling(start, method, job.pid)


def callers(event):
    """The lines from spin()'s caller to the thread's own function, if it is in spin()."""
    if event.kind != SAMPLE or not event.stack or event.stack[0].function != "spin":
        return None
    return [frame.line for frame in event.stack[1:] if frame.file != "threading.py"]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_injected_agent_gives_each_wait_its_line(start, version):
    need_root()
    job = start([SIMGPU, python(version), STEPS, "--on-demand"])
    job.wait_for("ready")
    with Attachment(job.pid) as attachment:
        take_steps(job, 7)
        result = attachment.finish()

    assert result["processes"][0]["python"].startswith(version.rstrip("t"))
    assert (result["level"], sync_row(result)["waits"]) == ("full", 7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("version", VERSIONS)
def test_each_kind_of_frame_has_its_executing_line(start, version, method):
    log = sample(start, [python(version), FRAMES], method)
    found = log.said["started"][0]
    assert found.startswith(version.rstrip("t")) and found.endswith("t") == version.endswith("t")

    for chain in CHAINS:
        numbers = {text: line_number(FRAMES, text) for text in set(chain)}
        lines = [numbers[text] for text in chain]
        log.until(lambda event, lines=lines: callers(event) == lines and event.type == CPU)
    wide = line_number(FRAMES, "# under a wide name")
    event = log.until(lambda event: (callers(event) or [0])[0] == wide)
    assert event.stack[1].function == "größe_大小_𠀀"
    constructor = log.until(lambda event: callers(event) and "init" in event.stack[1].function)
    qualified = version not in ("3.9", "3.10")
    assert constructor.stack[1].function == ("Model.__init__" if qualified else "__init__")

    log.until_at(FRAMES, "# locks", type=LOCK)
    log.until_at(FRAMES, "# reads", type=IO)
    deep = log.until_at(FRAMES, "# sleeps", type=SLEEP).stack
    assert [frame.function for frame in deep[1:-1]] == ["recurse"] * 255
    assert deep[-1].kind == FRAME_CUT

    assert log.source("<cell é 3>") == ["x = 'π😀'", "", "x.item()", ""]
    assert log.source("<cell é 4>") == ["(none)"]


@pytest.mark.parametrize("version", VERSIONS)
def test_code_at_a_reused_address_is_told_apart(start, version):
    job = start([python(version), FRAMES, "replace"])
    job.wait_for("ready")
    log = Sampling(start, "ebpf", job.pid)
    told_apart = 0
    while told_apart < 3:
        n = int(job.wait_for("reused").split()[1])
        event = log.until(
            lambda e, n=n: e.stack and e.stack[0].file.startswith("<made") and e.stack[0].line >= n
        )
        told_apart += event.stack[0].line == n
    made = {e.stack[0] for e in log.events if e.stack and e.stack[0].file.startswith("<made")}
    # Line 1 is also where a module is before its first statement.
    assert all(frame.file == f"<made {frame.line}>" or frame.line == 1 for frame in made)


@pytest.mark.parametrize("version", VERSIONS)
def test_line_tables_are_read_as_python_reads_them(version):
    command = [python(version), PROGRAMS / "line_tables.py", ROOT / "build/tests/python-lines.so"]
    assert int(subprocess.check_output(command)) > 5000


def test_a_static_python_that_is_renamed_stripped_and_deleted(start, tmp_path):
    renamed = tmp_path / "trainer"
    subprocess.run(["strip", "-o", renamed, SYSTEM_PYTHON], check=True)
    job = start([renamed, FRAMES], env={"PYTHONHOME": sys.base_prefix})
    job.wait_for("ready")
    renamed.unlink()
    Sampling(start, "polling", job.pid).until_at(FRAMES, "# locks", type=LOCK)


def build(folder, name, source, *flags):
    command = ["cc", "-w", "-xc", "-", "-xnone", "-o", folder / name, *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return folder / name


def shared_library(folder):
    """A renamed copy of some version's libpython, and that version's prefix."""
    for version in VERSIONS:
        prefix = python(version).parents[1]
        for library in prefix.glob(f"lib/libpython{version}.so.1.0"):
            return shutil.copy(library, folder / "libscripting.so"), prefix
    return missing("no Python here has a shared library")


EMBEDDER = """
#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char **argv) {
    dlopen(argv[1], RTLD_NOW);
    void *library = dlopen(argv[2], RTLD_NOW | RTLD_GLOBAL | RTLD_DEEPBIND);
    puts("loaded");
    fflush(stdout);
    getchar();
    return ((int (*)(int, char **))dlsym(library, "Py_BytesMain"))(argc - 2, argv + 2);
}
"""

IMPOSTOR = "char _PyRuntime[4096]; const unsigned long Py_Version = %s;"


def test_an_embedded_python_is_found_once_it_runs_and_not_its_idle_twin(start, tmp_path):
    library, prefix = shared_library(tmp_path)
    twin = build(tmp_path, "libpython3.11.so", IMPOSTOR % "0x030b02f0", "-shared")
    host = build(tmp_path, "host", EMBEDDER, "-ldl")
    environment = {"PYTHONHOME": prefix, "LD_LIBRARY_PATH": prefix / "lib"}
    job = start([host, twin, library, FRAMES], env=environment)
    job.wait_for("loaded")
    os.unlink(library)
    assert int(Sampling(start, "polling", job.pid).said["failed"][0]) == errno.EAGAIN

    job.say()
    job.wait_for("ready")
    Sampling(start, "polling", job.pid).until_at(FRAMES, "# locks", type=LOCK)


@pytest.mark.parametrize(
    ("symbols", "code", "cause", "remedy"),
    [
        ("", errno.ENOEXEC, "is not Python", "gpusampd list"),
        (IMPOSTOR % "0x036301f0", errno.ENOTSUP, "Python 3.99.1", "3.9 to 3.15"),
        ("char _PyRuntime[4096]; void Py_Initialize() {}", errno.ENOTSUP, "3.8 or older", "3.9"),
    ],
)
def test_what_cannot_be_read_is_refused_with_a_remedy(
    start, tmp_path, symbols, code, cause, remedy
):
    main = 'int main() { write(1, "ready\\n", 6); pause(); }'
    said = sample(start, [build(tmp_path, "python3.12", symbols + main)]).said
    assert int(said["failed"][0]) == code
    assert cause in said["failed"][1] and remedy in said["failed"][2]
