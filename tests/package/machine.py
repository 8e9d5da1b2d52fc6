# SPDX-License-Identifier: Apache-2.0
"""A copy of a minimal Debian 12, booted by systemd with processes and a network of its own."""

import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from serving import ALICE, JOB, SYSTEM_PYTHON, WAIT_LINE, as_user, until
from support import DEADLINE_S, PROGRAMS, ROOT, Job, gpusampd

ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive"}
HOME = "/home/alice"
DROP_INS = "/etc/systemd/system/gpusampd.service.d"
SETTINGS = "[discovery]\ninclude = user=alice env=TEST_NODE=package\nscan_every = 200ms\n"
GET = """
import urllib.request
token = open("/var/lib/gpusampd/token").read().strip()
request = urllib.request.Request("http://127.0.0.1:9747/metrics")
request.add_header("Authorization", "Bearer " + token)
print(urllib.request.urlopen(request).read().decode())
"""


class Machine:
    def __init__(self, stack, folder):
        self.stack = stack
        self.root = folder / "root"
        stack.callback(shutil.rmtree, self.root)
        subprocess.run(["cp", "-a", f"{ROOT}/build/debian-root/", self.root], check=True)
        version = re.search(r"\d\S+", gpusampd("--version").stdout)[0]
        shutil.copy(ROOT / f"build/gpusampd_{version}_amd64.deb", self.path("/gpusampd.deb"))
        self._download_dependencies()
        self._add_user()
        self._boot(folder / "console")

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def _before_boot(self, *command):
        subprocess.run(["chroot", self.root, *command], env=ENV, check=True)

    def _download_dependencies(self):
        for name in "/etc/resolv.conf", "/etc/hosts":
            self.path(name).write_text(Path(name).read_text())
        self._before_boot("apt-get", "install", "-qq", "--download-only", "/gpusampd.deb")

    def _add_user(self):
        """Her job and its libraries are in a home folder that nobody else may enter."""
        self._before_boot("useradd", "--create-home", f"--uid={ALICE}", "alice")
        home = self.path(HOME)
        for part in "build/simgpu/cuda12", "tests/simgpu":
            shutil.copytree(ROOT / part, home / part)
        shutil.copy(JOB, home / "train.py")
        shutil.copy(PROGRAMS / "deny.py", home)
        self._before_boot("chown", "-R", "alice:", HOME)
        self._before_boot("chmod", "700", HOME)
        self._before_boot("chmod", "500", f"{HOME}/build/simgpu")  # so that nothing is rebuilt

    def _boot(self, console):
        # As on a real node, jobs and services start with no seccomp filter. The variable does not
        # reach the systemd inside, which filters the service as the unit says.
        nspawn = subprocess.Popen(
            ["systemd-nspawn", "--boot", "--directory", self.root, "--register=no", "--keep-unit"]
            + ["--private-network", "--capability=all", "--console=read-only"]
            + ["--link-journal=no"],
            env={**ENV, "SYSTEMD_SECCOMP": "0"},
            stdin=subprocess.DEVNULL,
            stdout=self.stack.enter_context(console.open("w")),
            stderr=subprocess.STDOUT,
        )
        self.stack.enter_context(nspawn)
        self.stack.callback(nspawn.terminate)

        def find_init():
            assert nspawn.poll() is None, console.read_text()
            for pid in Path(f"/proc/{nspawn.pid}/task/{nspawn.pid}/children").read_text().split():
                with suppress(OSError):
                    booting = Path(f"/proc/{pid}/comm").read_text() == "systemd\n"
                    if booting and Path(f"/proc/{pid}/root/run/systemd/private").exists():
                        return pid
            return None

        self.enter = ["nsenter", "--target", until(find_init), "--all"]
        self.run("systemctl", "start", "basic.target")

    def run(self, *command, status=0):
        done = subprocess.run(
            [*self.enter, *map(str, command)],
            env=ENV,
            capture_output=True,
            text=True,
            timeout=DEADLINE_S,
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done.stdout + (done.stderr if done.returncode else "")

    def show(self, name):
        return self.run("systemctl", "show", "--value", "--property", name, "gpusampd").strip()

    def status(self):
        """The kernel's account of the service's process."""
        text = self.run("cat", f"/proc/{self.show('MainPID')}/status")
        return dict(re.findall(r"(\w+):\s*(.*)", text))

    def configure(self, text=""):
        self.path("/etc/gpusampd").mkdir(exist_ok=True)
        self.path("/etc/gpusampd/gpusampd.conf").write_text(SETTINGS + text)

    def restart(self, *drop_ins, extra=""):
        folder = self.path(DROP_INS)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name in drop_ins:
            shutil.copy(self.path("/usr/share/gpusampd/drop-ins") / name, folder)
        (folder / "test.conf").write_text(f"[Unit]\nStartLimitIntervalSec=0\n[Service]\n{extra}\n")
        self.run("systemctl", "daemon-reload")
        self.run("systemctl", "restart", "gpusampd")

    def job(self, stack, *prefix, wish="on"):
        """Starts a job of Alice's. Its `inner_pid` is its number in the machine."""
        job = stack.enter_context(
            Job(
                [*self.enter, *as_user(ALICE), "env", "-i", "-C", HOME, "PATH=/usr/bin"]
                + ["TEST_NODE=package", f"GPUSAMPD_SERVICE={wish}", "SIMGPU_SPIN=0"]
                + [*prefix, "tests/simgpu/run", SYSTEM_PYTHON, "train.py"]
            )
        )
        stack.callback(job.process.wait, DEADLINE_S)
        stack.callback(job.say, "sys.exit()")
        job.wait_for("ready")
        job.say("print('pid', os.getpid())")
        job.inner_pid = int(job.wait_for("pid").split()[1])
        job.wait_for("done")
        return job

    def total(self, name, *labels):
        rows = re.findall(rf"(?m)^{name}\{{(.*)\}} (\S+)$", self.run(SYSTEM_PYTHON, "-c", GET))
        return sum(float(value) for text, value in rows if all(part in text for part in labels))

    def wait_for_waits(self, job):
        labels = f'pid="{job.inner_pid}"', 'user="alice"', f'line="{WAIT_LINE}"'
        until(lambda: self.total("gpusampd_line_waits_total", *labels))

    def knock_out(self, how=signal.SIGKILL):
        """Signals the service, and waits until systemd has started another."""
        old = self.show("MainPID")
        self.run("sh", "-c", f"kill -{how:d} {old}")
        until(lambda: self.show("MainPID") not in (old, "0") and self.show("SubState") == "running")
