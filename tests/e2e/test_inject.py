# SPDX-License-Identifier: Apache-2.0
"""The injector, with a tiny library, against processes in each state that has harmed others."""

import errno
import os
import random
import shutil
import signal
import subprocess
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from poking import (
    BUILT,
    NOBODY,
    PATIENT,
    POKE,
    SYSTEM_PYTHON,
    children,
    eventually,
    poke,
    public_folder,
    status,
)
from support import ROOT, missing, need_root

TINY = BUILT / "libtiny.so"
CHURN = ROOT / "tests/stress/churn.py"
JEMALLOC = Path("/usr/lib/x86_64-linux-gnu/libjemalloc.so.2")
SPINNING = {"registers", "vdso", "yield", "malloc"}

Result = namedtuple("Result", "value loaded pause_ns tries")


@pytest.fixture(autouse=True)
def may_trace():
    need_root()


def call(pid, entry="tiny_add", argument=1, name="tiny", library=TINY, **options):
    return Result(*map(int, poke(pid, "call", name, library, entry, argument, **options).split()))


def refusal(pid, code, timeout_ms=60000, library=TINY, entry="tiny_add", **options):
    return poke(pid, "call", "tiny", library, entry, 0, timeout_ms, errno=code, **options)


@pytest.fixture
def patient(start):
    def start_patient(state, prefix=(), program=PATIENT, **options):
        job = start([*prefix, program, state], **options)
        job.state = state
        job.wait_for("ready")
        if state not in SPINNING:
            eventually(lambda: status(job.pid, "State")[0] == "S")
        return job

    return start_patient


def assert_whole(job):
    if job.state in SPINNING:
        os.kill(job.pid, signal.SIGTERM)
    else:
        job.say()
    assert job.wait_for("state:") == "state: whole"


def kill_with_helper(injector):
    """As when a whole cgroup is killed. Stopped first, the injector starts no further helper."""
    os.kill(injector.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, injector.pid, os.WSTOPPED)
    for helper in children(injector.pid):
        os.kill(helper, signal.SIGKILL)
    injector.stop()


def descriptors(pid):
    return sorted(os.listdir(f"/proc/{pid}/fd"))


@pytest.mark.parametrize(
    "state", "read poll ppoll epoll registers vdso yield malloc dlerror other_filter".split()
)
def test_a_thread_is_given_back_as_it_was(patient, state):
    job = patient(state)
    before = descriptors(job.pid)

    first = call(job.pid, argument=40)
    assert (first.value, first.loaded) == (40, 1)
    assert first.pause_ns > 0
    assert call(job.pid, argument=-42, library="-")[:2] == (-2, 0)
    assert descriptors(job.pid) == before
    assert status(job.pid, "TracerPid") == "0"
    assert_whole(job)


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("handler", "in a signal handler"),
        ("loader", "loading a library"),
        ("coroutine", "short of stack"),
        ("write", "waiting in the kernel"),
    ],
)
def test_an_unsafe_moment_is_waited_out(patient, state, reason):
    job = patient(state)

    assert reason in refusal(job.pid, errno.ETIMEDOUT, timeout_ms=300)
    assert_whole(job)
    assert call(job.pid).loaded


def test_another_allocator_is_not_entered_twice(patient):
    if not JEMALLOC.exists():
        missing("needs libjemalloc2")
    job = patient("malloc", env={"LD_PRELOAD": JEMALLOC})

    for copy in range(10):
        assert call(job.pid, name=f"tiny{copy}").value == 1
    assert_whole(job)


def test_no_child_is_forked_from_a_busy_loader(patient):
    job = patient("forks")

    poke(job.pid, "repeat", "tiny", TINY, 60)
    assert_whole(job)


def test_a_churning_job_keeps_its_results_and_signals(start):
    job = start([SYSTEM_PYTHON, CHURN])
    job.wait_for("ready")

    for copy in range(30):
        assert call(job.pid, name=f"tiny{copy}")[:2] == (1, 1)
    job.say()
    job.wait_for("whole")


@pytest.mark.parametrize("state", ["registers", "read", "dlerror"])
def test_a_thread_restores_itself_if_the_injector_dies_in_a_call(patient, start, state):
    reading, writing = os.pipe()
    with open(reading), open(writing, "wb", buffering=0) as release:
        job = patient(state, pass_fds=[reading])
        injector = start([POKE, job.pid, "call", "tiny", TINY, "tiny_wait", reading])
        job.wait_for("inside")
        kill_with_helper(injector)
        eventually(lambda: status(job.pid, "TracerPid") == "0")
        release.write(b"!")
        assert_whole(job)


@pytest.mark.parametrize("event", [signal.SIGSTOP, signal.SIGKILL])
def test_a_call_is_seen_through_if_its_caller_is_stopped_or_killed(patient, start, event):
    """Only a live tracer can resume this timed wait."""
    reading, writing = os.pipe()
    with open(reading), open(writing, "wb", buffering=0) as release:
        job = patient("poll", pass_fds=[reading])
        injector = start([POKE, job.pid, "call", "tiny", TINY, "tiny_wait", reading])
        job.wait_for("inside")
        os.killpg(injector.pid, event)
        os.waitid(os.P_PID, injector.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        release.write(b"!")
        eventually(lambda: status(job.pid, "TracerPid") == "0")
        assert_whole(job)


@pytest.mark.parametrize("state", ["registers", "churn"])
def test_the_injector_may_be_killed_at_any_moment(patient, start, state):
    chance = random.Random(state)
    if state == "churn":
        job = start([SYSTEM_PYTHON, CHURN])
        job.wait_for("ready")
    else:
        job = patient(state)

    for attempt in range(40):
        injector = start([POKE, job.pid, "repeat", f"tiny{attempt}", TINY, 1000])
        injector.wait_for("1 1 ")
        time.sleep(chance.uniform(0, 0.012))
        # Without the helper, nothing keeps a fork out of a dlopen() that is under way.
        if state == "churn":
            injector.stop()
        else:
            kill_with_helper(injector)

    assert call(job.pid).value == 1
    if state == "churn":
        job.say()
        job.wait_for("whole")
    else:
        assert_whole(job)


def test_a_stopped_job_stays_stopped(patient):
    job = patient("poll")
    os.kill(job.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, job.pid, os.WSTOPPED)

    assert f"kill -CONT {job.pid}" in refusal(job.pid, errno.EAGAIN)
    assert status(job.pid, "State")[0] == "T"
    os.kill(job.pid, signal.SIGCONT)
    assert_whole(job)


@pytest.mark.parametrize("event", [signal.SIGSTOP, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_during_a_call_takes_effect(patient, event):
    reading, writing = os.pipe()
    with open(reading), open(writing, "wb", buffering=0) as release, ThreadPoolExecutor() as pool:
        job = patient("registers", pass_fds=[reading])
        code = errno.ESRCH if event == signal.SIGKILL else 0
        answer = pool.submit(poke, job.pid, "call", "tiny", TINY, "tiny_wait", reading, errno=code)
        job.wait_for("inside")
        os.kill(job.pid, event)
        release.write(b"!")
        output = answer.result()

    if event == signal.SIGKILL:
        assert "exited while" in output
    elif event == signal.SIGTERM:
        assert job.wait_for("state:") == "state: whole"
    else:
        eventually(lambda: status(job.pid, "State")[0] == "T")
        os.kill(job.pid, signal.SIGCONT)
        assert_whole(job)


def test_a_traced_job_names_its_tracer(start):
    traced = "import ctypes; ctypes.CDLL(None).ptrace(0, 0, 0, 0); print('ready'); input()"
    job = start([SYSTEM_PYTHON, "-uc", traced])
    job.wait_for("ready")

    assert f"traced by process {os.getpid()}" in refusal(job.pid, errno.EBUSY)


def test_injectors_that_race_load_one_copy(patient):
    job = patient("read")

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(call, [job.pid] * 4))
    assert sorted(result.value for result in results) == [1, 2, 3, 4]
    assert sum(result.loaded for result in results) == 1
    assert_whole(job)


def test_a_job_that_keeps_calling_exec_is_unharmed(start, tmp_path):
    script = tmp_path / "again.sh"
    script.write_text('[ -e "$0.end" ] && echo whole && exit\nread -t 0.02\nexec bash "$0"\n')
    job = start(["bash", script])

    for _ in range(15):
        assert call(job.pid).value >= 1
    Path(f"{script}.end").touch()
    job.wait_for("whole")


def test_bad_libraries_and_entry_points_leave_the_job_whole(patient):
    job = patient("dlerror")
    before = descriptors(job.pid)

    assert "has not loaded tiny" in refusal(job.pid, errno.ENOENT, library="-")
    assert "invalid ELF header" in refusal(job.pid, errno.ENOEXEC, library=CHURN)
    assert "no function absent" in refusal(job.pid, errno.ENOENT, entry="absent")
    assert "crashed" in refusal(job.pid, errno.EFAULT, entry="tiny_crash")
    assert descriptors(job.pid) == before
    assert_whole(job)


def test_the_jobs_own_memfd_libraries_are_not_confused_with_ours(start):
    program = f"""
import ctypes, os
input("ready\\n")
fd = os.memfd_create("own")
os.write(fd, open("{BUILT}/libchurn.so", "rb").read())
print("own:", hasattr(ctypes.CDLL(f"/proc/self/fd/{{fd}}"), "churn_start"))
os.close(fd)
input()
"""
    job = start([SYSTEM_PYTHON, "-uc", program])
    job.wait_for("ready")

    assert call(job.pid).loaded
    job.say()
    assert job.wait_for("own:") == "own: True"
    assert call(job.pid, name="second")[:2] == (1, 1)


def test_memory_is_shared_through_a_memfd(patient):
    job = patient("read")

    fd = call(job.pid, "tiny_share", 6).value
    assert os.readlink(f"/proc/{job.pid}/fd/{fd}").startswith("/memfd:tiny-shared")
    assert poke(job.pid, "memfd", "tiny-shared") == "shared\n"


@pytest.mark.parametrize(
    ("state", "reason"),
    [("fatal_filter", "could kill it for calling memfd_create"), ("failing_filter", "a memfd")],
)
def test_a_seccomp_filter_in_the_way_is_named(patient, state, reason):
    job = patient(state)

    assert reason in refusal(job.pid, errno.ENOTSUP)
    assert_whole(job)


def test_a_filter_that_cannot_be_read_is_trusted_only_if_we_share_it(patient):
    filtered = [PATIENT, "filtered"]
    job = patient("read", prefix=filtered)
    assert call(job.pid, prefix=filtered).loaded
    assert_whole(job)

    job = patient("fatal_filter", prefix=filtered)
    assert "might kill it" in refusal(job.pid, errno.ENOTSUP, prefix=filtered)
    assert_whole(job)


def test_a_static_program_is_refused(patient):
    job = patient("read", program=BUILT / "patient-static")

    assert "linked statically" in refusal(job.pid, errno.ENOTSUP)
    assert_whole(job)


def test_musl_is_refused(patient, tmp_path):
    if not shutil.which("musl-gcc"):
        missing("needs musl-tools")
    source = '#include <unistd.h>\nint main() { write(1, "ready\\n", 6); pause(); }'
    subprocess.run(
        ["musl-gcc", "-xc", "-", "-o", tmp_path / "a"], input=source.encode(), check=True
    )

    assert "uses musl" in refusal(patient("read", program=tmp_path / "a").pid, errno.ENOTSUP)


@pytest.mark.parametrize(
    ("state", "flag"), [("read", "-DWITHOUT_LIBDL"), ("forks", "-ldl")], ids=["libc", "libdl"]
)
def test_glibc_2_28(patient, tmp_path, state, flag):
    old = (BUILT / "glibc-2.28").resolve()
    if not old.is_dir():
        pytest.skip("glibc 2.28 comes from conda-forge: install micromamba")
    sources = sorted((ROOT / "tests/stress").glob("patient*.c"))
    subprocess.run(
        ["gcc", "-D_GNU_SOURCE", f"-I{ROOT}", f"--sysroot={old}", f"-B{old}/usr/lib64", *sources]
        + [f"-L{old}/lib64", f"-Wl,--dynamic-linker={old}/lib64/ld-2.28.so", "-pthread", flag]
        + ["-o", tmp_path / "old"],
        check=True,
    )
    job = patient(state, program=tmp_path / "old", env={"LD_LIBRARY_PATH": old / "lib64"})
    maps = Path(f"/proc/{job.pid}/maps").read_text()
    assert "libc-2.28.so" in maps and ("libdl" in maps) == (flag == "-ldl")

    for copy in range(10):
        assert call(job.pid, name=f"tiny{copy}")[:2] == (1, 1)
    assert_whole(job)


def test_a_job_of_another_user_in_its_own_namespaces(patient):
    with public_folder() as folder:
        container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
        job = patient("read", prefix=NOBODY + container, program=shutil.copy(PATIENT, folder))
        (pid,) = children(job.pid)

        assert status(pid, "NSpid").split() == [str(pid), "1"]
        assert call(pid).loaded
        assert_whole(job)


def test_an_ordinary_user_reaches_only_its_own_jobs(patient):
    with public_folder() as folder:
        options = {"library": shutil.copy(TINY, folder), "prefix": NOBODY}
        assert "belongs to root" in refusal(patient("read").pid, errno.EACCES, **options)

        job = patient("read", prefix=NOBODY, program=shutil.copy(PATIENT, folder))
        yama = Path("/proc/sys/kernel/yama/ptrace_scope")
        if yama.exists() and int(yama.read_text()):
            assert "ptrace_scope" in refusal(job.pid, errno.EPERM, **options)
        else:
            assert call(job.pid, **options).loaded
        assert_whole(job)
