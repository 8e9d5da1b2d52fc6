# SPDX-License-Identifier: Apache-2.0
"""The .deb and its unit under real systemd. The tests share one machine, and the last purges it."""

import json
import signal
from contextlib import ExitStack

import pytest
from machine import DROP_INS, HOME, Machine
from serving import ALICE, SYSTEM_PYTHON, WAIT_LINE, as_user, until
from support import need_root

pytestmark = pytest.mark.timeout(900)

DAC_OVERRIDE, KILL, SETGID, SETUID, SYS_PTRACE, SYS_ADMIN = 1, 5, 6, 7, 19, 21
INSTALL = "apt-get", "install", "-qq", "-oDpkg::Options::=--force-confold"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    need_root()
    with ExitStack() as stack:
        machine = Machine(stack, tmp_path_factory.mktemp("machine"))
        machine.configure()
        machine.run(*INSTALL, "/gpusampd.deb")
        yield machine


@pytest.fixture
def machine(installed):
    yield installed
    print(installed.run("journalctl", "--unit=gpusampd", "--lines=30", status=None))


@pytest.fixture
def stack(machine):
    with ExitStack() as stack:
        yield stack


def attach(machine, job):
    """As the job's user, who has no privilege, so the service does the work."""
    command = "gpusampd", "attach", job.inner_pid, "--duration", "2s", "--json"
    return json.loads(machine.run(*as_user(ALICE), *command))


def check_full(result):
    assert result["level"] == "full", result["level_reason"]
    (wait,) = [row for row in result["lines"] if row["line"] == WAIT_LINE and row.get("waits")]
    assert wait["source"].strip() == "runtime.cudaStreamSynchronize(None)"


def check_unharmed(job):
    job.say("print('tracer', open('/proc/self/status').read().split('TracerPid:')[1].split()[0])")
    assert job.wait_for("tracer") == "tracer 0"
    job.wait_for("done")


def test_installing_starts_and_enables_the_service(machine):
    assert (machine.show("SubState"), machine.show("UnitFileState")) == ("running", "enabled")
    assert machine.run("systemd-analyze", "verify", "gpusampd.service") == ""
    assert "denied" in machine.run(*as_user(ALICE), "cat", "/var/lib/gpusampd/token", status=1)


def test_the_service_is_confined(machine):
    status = machine.status()
    allowed = DAC_OVERRIDE, KILL, SETGID, SETUID, SYS_PTRACE, SYS_ADMIN
    assert int(status["CapBnd"], 16) == int(status["CapEff"], 16) == sum(1 << n for n in allowed)
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert (machine.show("MemoryMax"), machine.show("CPUQuotaPerSecUSec")) == (str(1 << 30), "1s")

    its_view = "nsenter", "--target", status["Pid"], "--mount"
    for path in "/etc/new", "/usr/new", "/var/lib/new":
        assert "Read-only" in machine.run(*its_view, "touch", path, status=1)
    machine.run(*its_view, "test", "-e", HOME, status=1)
    machine.run(*its_view, "test", "-w", "/var/lib/gpusampd")


def test_it_finds_another_users_job_and_comes_back_after_sigkill(machine, stack):
    job = machine.job(stack)
    machine.wait_for_waits(job)
    machine.knock_out()
    check_unharmed(job)
    machine.wait_for_waits(job)
    check_full(attach(machine, job))


def test_a_job_outlives_a_sigkill_in_a_full_window(machine, stack):
    machine.configure("[tracing]\nfull_every = 1s\nfull_for = 1m")
    stack.callback(machine.configure)
    machine.run("systemctl", "reload", "gpusampd")
    job = machine.job(stack)
    for _ in range(2):
        until(lambda: machine.total("gpusampd_job_gpu_busy_seconds_total"))
        machine.knock_out()
        check_unharmed(job)


def test_the_watchdog_replaces_a_service_that_hangs(machine):
    machine.restart(extra="WatchdogSec=5s\nWatchdogSignal=SIGKILL")
    first_ping = machine.show("WatchdogTimestampMonotonic")
    until(lambda: machine.show("WatchdogTimestampMonotonic") != first_ping)
    machine.knock_out(signal.SIGSTOP)
    assert "Watchdog timeout" in machine.run("journalctl", "--unit=gpusampd")


def test_a_job_with_a_seccomp_filter_is_injected_only_with_the_drop_in(machine, stack):
    machine.restart()
    job = machine.job(stack, SYSTEM_PYTHON, "deny.py")
    machine.wait_for_waits(job)
    result = attach(machine, job)
    assert result["level"] == "no-inject" and "seccomp" in result["level_reason"]

    machine.restart("inject-containers.conf")
    assert machine.status()["Seccomp"] == "0"
    check_full(attach(machine, job))
    check_unharmed(job)


def test_a_new_kernel_does_without_sys_admin(machine, stack):
    release = tuple(map(int, machine.run("uname", "-r").split(".")[:2]))
    if release < (6, 6) or int(machine.run("cat", "/proc/sys/kernel/perf_event_paranoid")) > 2:
        pytest.skip("needs Linux 6.6, and kernel.perf_event_paranoid of 2 or less")
    machine.restart("no-sys-admin.conf")
    assert not int(machine.status()["CapBnd"], 16) & 1 << SYS_ADMIN
    job = machine.job(stack)
    machine.wait_for_waits(job)
    check_full(attach(machine, job))


def test_upgrading_and_removing_keep_the_state_and_purging_does_not(machine):
    machine.run("rm", "-rf", DROP_INS)
    token = machine.path("/var/lib/gpusampd/token")
    secret, old = token.read_text(), machine.show("MainPID")
    machine.run(*INSTALL, "--reinstall", "/gpusampd.deb")
    assert machine.show("MainPID") not in (old, "0")

    machine.run("dpkg", "--remove", "gpusampd")
    assert machine.show("MainPID") == "0" and token.read_text() == secret
    machine.run("dpkg", "--purge", "gpusampd")
    assert not machine.run("find", "/etc", "/usr", "/var/lib", "-name", "gpusampd*")
