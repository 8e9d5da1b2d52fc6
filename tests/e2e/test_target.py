# SPDX-License-Identifier: Apache-2.0
"""A process seen from outside: handles, symbols, threads, identity and source files."""

import errno
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from poking import BUILT, NOBODY, SYSTEM_PYTHON, children, poke, public_folder, status
from support import need_root

CONTAINER = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
WAIT = "input('ready\\n')"


@pytest.fixture(autouse=True)
def may_look():
    need_root()


@pytest.fixture
def folder():
    with public_folder() as path:
        yield path


@pytest.fixture
def python(start):
    def start_python(program=WAIT, prefix=(), **options):
        job = start([*prefix, SYSTEM_PYTHON, "-uc", program], **options)
        job.words = job.wait_for("ready").split()[1:]
        return job

    return start_python


def test_an_absent_and_an_exited_process_are_told_apart():
    with subprocess.Popen(["true"]) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert "has exited" in poke(child.pid, "identity", errno=errno.ESRCH)

    message = poke(2**31 - 1, "identity", errno=errno.ESRCH)
    assert "there is no process" in message and "gpusampd list" in message


THREADED = """
import ctypes, threading
def work():
    ctypes.CDLL(None).prctl(15, b"a) worker")
    input(f"ready {threading.get_native_id()}\\n")
threading.Thread(target=work).start()
"""


def test_a_thread_id_stands_for_its_process(python):
    job = python(THREADED)

    assert poke(job.words[0], "identity").split()[0] == str(job.pid)


def test_threads_in_a_container_have_both_ids(python):
    job = python(THREADED, prefix=CONTAINER)
    (pid,) = children(job.pid)
    (worker,) = set(os.listdir(f"/proc/{pid}/task")) - {str(pid)}

    assert poke(pid, "threads") == f"{pid} 1 python3\n{worker} {job.words[0]} a) worker\n"


def test_descendants_come_parents_first(python):
    job = python(
        "import os; os.fork() and os.wait(); os.fork() and os.wait();"
        "input(f'ready {os.getppid()} {os.getpid()}\\n')"
    )

    assert children(job.pid) == [int(pid) for pid in job.words]


def test_identity_has_the_innermost_rank_and_no_arguments(start, folder):
    (folder / "train.py").write_text(WAIT)
    job = start(
        [*NOBODY, SYSTEM_PYTHON, "-u", folder / "train.py", "--token=secret"],
        env={"RANK": 5, "SLURM_PROCID": 0, "SLURM_JOB_ID": 77},
    )
    job.wait_for("ready")

    assert poke(job.pid, "identity") == f"{job.pid} {job.pid} nobody 5 train.py 77\n"


@pytest.mark.parametrize(
    ("prefix", "replaced", "origin"),
    [([], True, "file"), (NOBODY, False, "file"), (NOBODY, True, "memory")],
)
def test_symbols_are_those_of_the_mapped_file(python, folder, prefix, replaced, origin):
    library = Path(shutil.copy(BUILT / "libtiny.so", folder))
    job = python(
        f"from ctypes import *; f = CDLL('{library}').tiny_add;"
        "input(f'ready {cast(f, c_void_p).value} {string_at(f, 16).hex()}\\n')",
        prefix=prefix,
    )
    if replaced:
        library.unlink()
        shutil.copy(BUILT / "libchurn.so", library)
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    if origin == "memory" and yama.exists() and int(yama.read_text()):
        poke(job.pid, "symbol", "libtiny", "tiny_add", prefix=prefix, errno=errno.EPERM)
        return

    address, offset, found_in = poke(
        job.pid, "symbol", "libtiny", "tiny_add", prefix=prefix
    ).split()
    assert (address, found_in) == (job.words[0], origin)
    assert (BUILT / "libtiny.so").read_bytes()[int(offset) :][:16].hex() == job.words[1]
    # Only the file has the symbols that are not exported.
    hidden = errno.ENOENT if origin == "memory" else 0
    poke(job.pid, "symbol", "libtiny", "total", prefix=prefix, errno=hidden)


@pytest.mark.parametrize(
    ("image", "name"),
    [("libc.so", "realpath"), ("libc.so", "pthread_cond_wait"), ("python3", "_PyRuntime")],
)
def test_symbols_agree_with_the_loader(python, image, name):
    """The first two have an older version too, and the last is data in a fixed-address program."""
    job = python(
        f"from ctypes import *; a = addressof(c_char.in_dll(CDLL(None), '{name}'));"
        "input(f'ready {a}\\n')"
    )

    assert poke(job.pid, "symbol", image, name).split()[0] == job.words[0]


def test_sources_are_read_with_the_jobs_rights(python, folder):
    for name, mode, group in [("open", 0o644, 0), ("closed", 0o640, 0), ("team", 0o640, 4242)]:
        (folder / name).write_text(name)
        (folder / name).chmod(mode)
        os.chown(folder / name, 0, group)
    (folder / "link").symlink_to(folder / "closed")
    job = python(prefix=[*NOBODY[:-1], "--groups=4242"], cwd=folder)

    assert poke(job.pid, "source", "open") == "open"
    assert poke(job.pid, "source", folder / "team") == "team"
    poke(job.pid, "source", "closed", errno=errno.EACCES)
    poke(job.pid, "source", "link", errno=errno.EACCES)


def test_a_root_job_without_capabilities_gets_none_from_us(python, folder):
    (folder / "theirs").touch(0o600)
    os.chown(folder / "theirs", 4242, 4242)
    job = python(prefix=["setpriv", "--bounding-set=-all"])

    assert int(status(job.pid, "CapEff"), 16) == 0
    poke(job.pid, "source", folder / "theirs", errno=errno.EACCES)
    poke(python().pid, "source", folder / "theirs")


def test_only_regular_files_of_bounded_size_are_sources(python, folder):
    os.mkfifo(folder / "fifo")
    with open(folder / "huge", "wb") as huge:
        huge.truncate(1 << 30)
    job = python(cwd=folder)

    for path in ["fifo", "/dev/zero", ".", "/proc/self/environ"]:
        poke(job.pid, "source", path, errno=errno.EINVAL)
    poke(job.pid, "source", "huge", errno=errno.EFBIG)
    poke(job.pid, "source", "/proc/self/exe", errno=errno.ELOOP)
    poke(job.pid, "source", "absent", errno=errno.ENOENT)


@pytest.mark.parametrize("reader", [[], NOBODY], ids=["root", "owner"])
def test_no_path_leads_out_of_the_jobs_root(python, folder, reader):
    (folder / "root/work").mkdir(parents=True)
    (folder / "a.py").write_text("outside")
    (folder / "root/a.py").write_text("inside")
    (folder / "root/work/up").symlink_to("../../a.py")
    (folder / "root/work/absolute").symlink_to(folder / "a.py")
    job = python(
        f"import os; os.chroot('{folder}/root'); os.chdir('/work'); {WAIT}",
        prefix=[*NOBODY, "unshare", "--map-root-user"],
    )

    for path in ["/a.py", "../a.py", "../../a.py", "up"]:
        assert poke(job.pid, "source", path, prefix=reader) == "inside"
    poke(job.pid, "source", "absolute", prefix=reader, errno=errno.ENOENT)
