# SPDX-License-Identifier: Apache-2.0
"""Jobs as they really are: under launchers, in containers and notebooks, and without privilege."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from live import (
    STEPS,
    Attachment,
    attach,
    check_waits,
    one_error,
    report_in,
    simulated,
    sync_row,
    take_steps,
)
from support import DEADLINE_S, GPUSAMPD, PROGRAMS, PYTHON, ROOT, SIMGPU, gpusampd, need_root

NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


def ready_pid(job):
    return int(job.wait_for("ready").split()[1])


def quoted(command):
    return shlex.join(map(str, command))


def test_torchrun_gives_its_ranks_and_is_itself_left_out(start):
    need_root()
    torchrun = [SIMGPU, PYTHON, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    here = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    job = start([*torchrun, *here, STEPS], env={"SIMGPU_SPIN": 0})
    pids = {ready_pid(job), ready_pid(job)}
    try:
        result = attach(job.pid, duration="2s")
    finally:
        # Each rank has a process group of its own, which only torchrun ends.
        job.process.terminate()
        job.process.wait()

    assert {process["pid"] for process in result["processes"]} == pids
    assert sorted(process["rank"] for process in result["processes"]) == [0, 1]
    assert all(p["level"] == "full" and p["blocked_ns"] > 0 for p in result["processes"])


def uv_run(tmp_path, *command):
    isolated = ["--offline", "--no-config", "--no-project", "--cache-dir", tmp_path]
    return [SIMGPU, PYTHON.with_name("uv"), "run", *isolated, "--python", PYTHON, *command]


def test_attach_finds_the_job_below_uv_run(start, tmp_path):
    need_root()
    job = start(uv_run(tmp_path, STEPS, "--on-demand"))
    pid = ready_pid(job)
    with Attachment(job.pid) as attachment:
        take_steps(job, 7)
        result = attachment.finish()

    assert [process["pid"] for process in result["processes"]] == [pid] != [job.pid]
    assert (result["level"], sync_row(result)["waits"]) == ("full", 7)


def test_run_records_the_job_below_uv_run_from_its_first_wait(tmp_path):
    done = gpusampd("run", "--json", "--", *uv_run(tmp_path, STEPS, "--steps", 9))

    assert sync_row(report_in(done.stderr))["waits"] == 9


def test_later_processes_below_a_shell_are_picked_up():
    brief = quoted([PYTHON, STEPS, "--steps", 4])
    script = f"RANK=0 {brief}; RANK=1 {brief}; RANK=2 exec {brief}"
    result = report_in(gpusampd("run", "--json", "--", SIMGPU, "sh", "-c", script).stderr)

    assert sorted(process["rank"] for process in result["processes"]) == [0, 1, 2]
    assert sync_row(result)["waits"] == 12


def test_attach_follows_an_exec_and_leaves_forked_workers_alone(start):
    need_root()
    become = (
        "import os, sys; print('waiting', flush=True); input(); os.execv(sys.argv[1], sys.argv[1:])"
    )
    job = start([SIMGPU, PYTHON, "-c", become, PYTHON, STEPS, "--workers", 1, "--steps", 600])
    job.wait_for("waiting")
    with Attachment(job.pid, "--duration", "3s") as attachment:
        job.say()
        worker = int(job.wait_for("worker").split()[1])
        result = attachment.finish(None)

    assert worker not in [process["pid"] for process in result["processes"]]
    assert "steps.py" in [process["program"] for process in result["processes"]]
    assert sync_row(result)["waits"] > 0


def test_a_job_in_its_own_namespaces_is_recorded_from_outside(start, tmp_path):
    need_root()
    hidden, log = tmp_path / "hidden", tmp_path / "truth"
    hidden.mkdir()
    inside = (
        f"mount -t tmpfs none {quoted([hidden])} && cp {quoted([STEPS, hidden])} && "
        f"exec {quoted([PYTHON, hidden / STEPS.name])}"
    )
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    job = start([SIMGPU, *unshare, "sh", "-c", inside], env={"SIMGPU_LOG": log})
    assert ready_pid(job) == 1
    result = attach(job.pid)

    (process,) = result["processes"]
    assert result["level"] == "full" and process["pid"] != 1
    assert "the step's wait" in sync_row(result)["source"] and not list(hidden.iterdir())
    check_waits(result, log)


def test_a_notebook_cell_is_shown_with_its_text(tmp_path):
    from jupyter_client.manager import KernelManager

    need_root()
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "kernel"))
    launch = [SIMGPU, PYTHON, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager.kernel_spec.argv = list(map(str, launch))
    manager.start_kernel(env={**os.environ, "IPYTHONDIR": str(tmp_path)})
    client = manager.client()

    def execute(cell):
        reply = client.execute_interactive(cell, timeout=DEADLINE_S)
        assert reply["content"]["status"] == "ok", reply

    try:
        client.start_channels()
        client.wait_for_ready(timeout=DEADLINE_S)
        execute("from minicuda import runtime\nruntime.cudaFree(None)")
        with Attachment(manager.provisioner.pid) as attachment:
            execute(
                "for _ in range(20):\n"
                "    runtime.simgpuLaunch(b'cell_kernel', 5_000_000, None)\n"
                "    runtime.cudaDeviceSynchronize()  # naïve\n"
            )
            first = attachment.finish()["lines"][0]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)

    assert (first["line"], first["waits"]) == (3, 20)
    assert first["source"].strip() == "runtime.cudaDeviceSynchronize()  # naïve"
    assert not os.path.exists(first["file"])


@pytest.fixture(scope="module")
def nobody():
    """Commands for an ordinary user, in a copy of what they need: a checkout may be private."""
    need_root()
    subprocess.run([SIMGPU, "true"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder)
        for part in ("tests/simgpu", "build/simgpu/cuda12"):
            shutil.copytree(ROOT / part, top / part)
        for file in (GPUSAMPD, STEPS, PROGRAMS / "deny.py"):
            shutil.copy(file, top)
        subprocess.run(["chmod", "-R", "a+rX,go-w", top], check=True)
        (top / "home").mkdir()
        os.chown(top / "home", NOBODY, NOBODY)

        user = [
            *AS_NOBODY,
            "env",
            "-i",
            "-C",
            top / "home",
            "PATH=/usr/bin:/bin",
            f"HOME={top}/home",
        ]
        yield SimpleNamespace(
            home=top / "home",
            plain=user,
            denied=[*user, "python3", top / "deny.py"],
            gpusampd=top / GPUSAMPD.name,
            steps=[top / "tests/simgpu/run", "python3", top / STEPS.name],
        )


def finished(command):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=DEADLINE_S
    )


def test_root_records_another_users_job(start, nobody):
    job = start([*nobody.plain, *nobody.steps])
    job.wait_for("ready")
    result = attach(job.pid, duration="300ms")

    assert result["level"] == "full"
    assert "the step's wait" in sync_row(result)["source"]


def test_source_that_the_job_may_not_read_stays_out(start, nobody):
    secret = nobody.home / "secret.py"
    secret.write_text("the secret\n")
    secret.chmod(0o600)
    script = f"print('ready', flush=True); exec(compile('while 1: pass', '{secret}', 'exec'))"
    job = start([*nobody.plain, "python3", "-c", script])
    job.wait_for("ready")
    result = attach(job.pid, duration="300ms")

    assert result["lines"][0]["file"] == str(secret)
    assert "the secret" not in json.dumps(result)


def test_a_user_is_told_why_another_users_job_is_closed(start, nobody):
    job = start(simulated(STEPS, "--on-demand"))
    job.wait_for("ready")
    done = finished([*nobody.plain, nobody.gpusampd, "attach", job.pid])

    assert done.returncode == 1
    assert "permission" in one_error(done) and "sudo" in done.stderr


def test_run_works_with_ebpf_and_ptrace_denied(nobody):
    run = [nobody.gpusampd, "run", "--json", "--output", "job.gsp", "--"]
    done = finished([*nobody.denied, *run, *nobody.steps, "--steps", 40])
    result = report_in(done.stderr)

    assert done.returncode == 0
    assert result["level"] == "no-ebpf" and "eBPF" in result["level_reason"]
    assert sync_row(result)["waits"] == 40
    assert "the step's wait" in sync_row(result)["source"]
    assert (nobody.home / "job.gsp").stat().st_uid == NOBODY


def test_standby_lets_attach_work_with_ebpf_and_ptrace_denied(start, nobody):
    command = [*nobody.denied, nobody.gpusampd]
    job = start([*command, "run", "--standby", "--", *nobody.steps, "--on-demand"])
    assert ready_pid(job) == job.pid

    # Yama closes this file too, and then the agent has to take the samples.
    locked = nobody.home.parent / "locked"
    locked.touch(mode=0)
    hide = f'mount --bind {locked} /proc/{job.pid}/mem && exec "$@"'

    for count, prefix in [(6, []), (31, ["unshare", "--mount", "sh", "-c", hide, "sh"])]:
        take_steps(job, 3)
        with Attachment(job.pid, command=[*prefix, *command]) as attachment:
            take_steps(job, count)
            result = attachment.finish()
        assert (result["level"], sync_row(result)["waits"]) == ("no-ebpf", count)
        assert sum(line.get("samples", 0) for line in result["lines"]) > 0


def test_doctor_names_what_is_denied_and_the_remedy(start, nobody):
    job = start([*nobody.denied, *nobody.steps, "--on-demand"])
    job.wait_for("ready")
    text = finished([*nobody.denied, nobody.gpusampd, "doctor", job.pid]).stdout

    assert "no  eBPF" in text and "no  ptrace" in text and "yes run" in text
    assert "$ gpusampd run --standby" in text
    assert "and no-ebpf for run" in text


def test_doctor_looks_below_a_shell_without_touching_the_job(start):
    need_root()
    job = start([SIMGPU, "sh", "-c", quoted([PYTHON, STEPS, "--on-demand"]) + "; true"])
    pid = ready_pid(job)
    machine, process = gpusampd("doctor", job.pid).stdout.split("\n\n")

    assert "yes eBPF" in machine and "yes ptrace" in machine
    assert process.startswith(f"Process {pid}: steps.py")
    assert "yes CUDA" in process and "level   full" in process
    assert "memfd:gpusampd" not in Path(f"/proc/{pid}/maps").read_text()


def test_doctor_fails_for_a_job_that_cannot_be_recorded(start):
    cat = start(["cat"])
    cat.say("ready")
    cat.wait_for("ready")

    assert "is not Python" in gpusampd("doctor", cat.pid, status=1).stdout
