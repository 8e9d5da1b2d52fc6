# SPDX-License-Identifier: Apache-2.0
"""gpusampd serve: which jobs it finds, at which level, its settings, and its life as a service."""

import os
import signal
import socket
from pathlib import Path

import pytest
import serving
from serving import SYSTEM_PYTHON, TOOLS, WAIT_LINE, has_agent, until
from support import DEADLINE_S, PROGRAMS, gpusampd, line_number

node = serving.node


def test_jobs_are_found_labelled_and_forgotten(node):
    node.serve()
    descriptors = node.total("process_open_fds")
    idle = [SYSTEM_PYTHON, "-c", "input()"]
    node.start(idle, env={"TEST_NODE": node.mark})
    node.job(TEST_NODE="another")
    node.job(GPUSAMPD_SERVICE="off")
    job = node.job("--key=hunter2", name='we"ird.py', RANK=3, SLURM_JOB_ID=77)
    node.wait_for_waits(job)

    ((labels, _),) = node.series("gpusampd_job_info")
    assert labels == dict(
        hostname=socket.gethostname(),
        pid=str(job.pid),
        user="root",
        program='we\\"ird.py',
        rank="3",
        slurm_job="77",
        level="no-inject",
    )
    assert node.total("gpusampd_jobs_unrecorded") == 0
    assert b"hunter2" not in node.get("/metrics").read()
    assert not has_agent(job)
    # What this level cannot know is absent, not zero.
    assert not node.series("gpusampd_line_device_seconds_total")
    assert not node.series("gpusampd_gpu_coarse_utilization_ratio")

    job.stop()
    until(lambda: not node.pids() and node.total("process_open_fds") <= descriptors)
    node.stop()
    assert not node.socket.exists()


def test_an_exec_or_a_reused_pid_makes_a_new_job(node):
    node.serve()
    job = node.job()
    node.wait_for_waits(job)
    stream = node.stream()
    assert stream.summary()[0] == job.pid

    second = node.folder / "second.py"
    second.write_text(serving.JOB.read_text())
    job.say(f"os.execv(sys.executable, [sys.executable, '{second}'])")
    until(lambda: node.series("gpusampd_job_info", program="second.py"))
    assert len(node.series("gpusampd_job_info")) == 1
    while "second.py" not in stream.summary()[1].strings:
        pass
    assert stream.ended == [job.pid]

    # The service does not get to see the PID vacant.
    node.service.process.send_signal(signal.SIGSTOP)
    job.stop()
    node.job(name="third.py", prefix=[SYSTEM_PYTHON, PROGRAMS / "with_pid.py", job.pid])
    node.service.process.send_signal(signal.SIGCONT)
    until(lambda: node.series("gpusampd_job_info", program="third.py", pid=job.pid))
    assert len(node.series("gpusampd_job_info")) == 1


def test_a_job_in_a_container_is_found(node):
    node.serve()
    node.job(prefix=["unshare", "--pid", "--fork", "--mount-proc"])
    ((labels, _),) = until(lambda: node.series("gpusampd_line_waits_total", line=WAIT_LINE))
    status = Path(f"/proc/{labels['pid']}/status").read_text()
    assert f"NSpid:\t{labels['pid']}\t1\n" in status


def test_reloading_applies_rules_and_survives_a_bad_file(node):
    node.configure("opt_in = yes")
    node.serve()
    silent, willing = node.job(name="silent.py"), node.job(GPUSAMPD_SERVICE="on")
    assert until(node.pids) == {willing.pid}

    error = node.reload("opt_in = perhaps", expect="opt_in")
    assert f"{node.config}:{line_number(node.config, 'perhaps')}:" in error
    node.service.wait_for("keeping the last good settings")
    assert node.total("gpusampd_config_last_reload_successful") == 0
    assert node.pids() == {willing.pid}

    node.reload("exclude = user=root program=train*")
    until(lambda: node.pids() == {silent.pid})
    assert node.total("gpusampd_config_last_reload_successful") == 1


def test_full_windows_follow_the_operator_and_the_job(node):
    windows = "[tracing]\nfull_every = 1s\nfull_for = 1s\n"
    node.configure(windows + "allow_injection = no")
    node.serve()
    eager, shy = node.job(GPUSAMPD_SERVICE="full"), node.job(GPUSAMPD_SERVICE="no-inject")
    node.wait_for_waits(eager)
    assert not has_agent(eager)

    node.reload(windows)
    stream, levels = node.stream(), []
    while levels[-3:] != ["LEVEL_FULL", "LEVEL_NO_INJECT", "LEVEL_FULL"]:
        pid, _, summary = stream.summary()
        for row in summary.processes:
            level = serving.stream_pb2.Level.Name(row.level)
            if pid == eager.pid and levels[-1:] != [level]:
                levels.append(level)
    launch = line_number(serving.JOB, "simgpuLaunch")
    assert node.total("gpusampd_line_caused_blocked_seconds_total", line=launch) > 0
    busy = node.total("gpusampd_job_gpu_busy_seconds_total")
    assert 0 < busy < node.total("gpusampd_job_gpu_covered_seconds_total") / 2
    assert has_agent(eager) and not has_agent(shy)

    node.service.stop()
    eager.say("pass")
    eager.wait_for("done")


def test_nvml_gives_coarse_utilisation(node):
    job = node.job()
    node.serve(env={"LD_LIBRARY_PATH": TOOLS, "STAND_IN_PID": job.pid})
    until(lambda: node.series("gpusampd_job_gpu_info", pid=job.pid, uuid="GPU-0"))
    ((labels, value),) = node.series("gpusampd_gpu_coarse_utilization_ratio")
    assert (labels["uuid"], labels["model"], value) == ("GPU-0", "Stand-in 0", 0.37)
    assert b"coarse" in node.get("/").read()


def test_the_service_manager_is_kept_informed(node):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(node.folder / "notify"))
        manager.settimeout(DEADLINE_S)

        def next_state():
            return next(text for text in iter(lambda: manager.recv(99), b"") if b"DOG" not in text)

        node.serve(env={"NOTIFY_SOCKET": node.folder / "notify", "WATCHDOG_USEC": 1_000_000})
        assert [manager.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        node.reload("")
        assert next_state().startswith(b"RELOADING=1\nMONOTONIC_USEC=")
        assert next_state() == b"READY=1"
        node.stop()
        assert next_state() == b"STOPPING=1"


@pytest.mark.parametrize(
    "line, complaint",
    [
        ("colour = blue", "there is no setting 'colour'"),
        ("max_size = 1G", "max_size belongs in the section [history]"),
        ("  scan_every = soon", "scan_every takes a time from 100ms to 1d, not 'soon'"),
        ("exclude = uid=0", "exclude takes conditions such as user="),
        ("max_jobs", "this is neither [SECTION] nor KEY = VALUE"),
        ("exclude = user=" + "x" * 300, "this is not a line of text under"),
    ],
    ids=["key", "section", "value", "rule", "syntax", "length"],
)
def test_a_bad_configuration_names_its_line(node, line, complaint):
    node.configure(line)
    error = gpusampd("serve", "--config", node.config, status=1).stderr
    assert f"{node.config}:{line_number(node.config, line)}: {complaint}" in error
    assert not node.state.exists()


def test_what_another_service_has_is_refused(node):
    node.serve()
    second = ["serve", "--config", node.config]
    assert "keeps its state in" in gpusampd(*second, status=1).stderr
    second += ["--state-dir", node.folder / "second"]
    assert "another service is listening" in gpusampd(*second, status=1).stderr
    address = node.url.removeprefix("http://")
    second += ["--socket", node.folder / "second.sock", "--listen", address]
    assert f"{address}: Address already in use" in gpusampd(*second, status=1).stderr
    assert node.get("/healthz").status == 200 and node.socket.exists()


def test_it_comes_back_after_being_killed_with_the_same_token(node):
    node.serve()
    token = node.token
    assert len(token) == 64 and os.stat(node.state / "token").st_mode & 0o077 == 0
    node.service.stop()
    node.serve()
    assert node.token == token and node.get("/metrics").status == 200
