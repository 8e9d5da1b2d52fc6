# SPDX-License-Identifier: Apache-2.0
"""How the agent comes, goes and shares CUPTI. The simulated device aborts a job on any misuse."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from agent_support import DRIVER, PUPPET, E, Link, Puppet, launch_environment, until
from support import gpusampd, line_number, need_root


@pytest.fixture
def cache(tmp_path):
    return {"XDG_CACHE_HOME": tmp_path}


@pytest.fixture
def standby(start, cache):
    """standby(*functions, **variables) gives a job whose launcher has ended."""

    def begin(*first, **env):
        holder, environment = launch_environment(start, "standby", **cache)
        holder.stop()
        return Puppet(start, *first, **environment, **env)

    return begin


def wake(start, puppet):
    return Link(start, puppet.pid, "wake")


def record_a_step(start, puppet):
    link = until(lambda: (link := wake(start, puppet)).first.state == "open" and link)
    link.trace()
    puppet.do("step")
    link.ask("P")
    link.close()
    assert link.belonging_to(link.call_at("the step's launch"))[0].name == "stepper"


@pytest.mark.parametrize("major", [12, 13])
def test_a_launched_job_is_recorded_from_its_first_call(start, cache, major):
    _, environment = launch_environment(start, "record", **cache)
    puppet = Puppet(start, **environment, SIMGPU_CUDA=major)
    link = wake(start, puppet)
    status = link.ask("T")
    assert (status.state, status.reason) == ("waiting", "waiting for CUDA")
    puppet.do("initialise", "step")
    puppet.finish()
    link.wait("exited")

    assert link.of(E.EVENT_CALL)[0] == link.call_at("the very first call")
    assert not link.call_at("the very first call").flags
    assert [operation.device for operation in link.of(E.EVENT_OPERATION)] == ["Simulated GPU"]


def test_a_launched_job_runs_on_if_no_link_ever_comes(start, cache):
    _, environment = launch_environment(start, "record", **cache)
    Puppet(start, "initialise", "step", **environment).finish()


def test_a_launch_keeps_the_users_variables_and_leaves_other_programs_alone(start, cache):
    theirs = {"LD_PRELOAD": "libm.so.6", "CUDA_INJECTION64_PATH": "/their/tool.so"}
    _, environment = launch_environment(start, "record", **cache, **theirs)
    first, agent = environment["LD_PRELOAD"].split(":")
    assert (first, environment["CUDA_INJECTION64_PATH"]) == tuple(theirs.values())
    assert Path(agent).parent.stat().st_mode & 0o777 == 0o700

    listing = ["ls", "-l", "/proc/self/fd", "/proc/self/task"]
    done = subprocess.run(listing, env=environment, capture_output=True, text=True, check=True)
    assert "gpusampd-ring" not in done.stdout and not done.stderr
    assert done.stdout.count("dr-x") == 1


def test_a_launch_avoids_a_folder_that_others_can_write(start, tmp_path):
    (planted := tmp_path / f"cache/gpusampd-{os.geteuid()}").mkdir(parents=True)
    planted.chmod(0o777)
    places = {"XDG_CACHE_HOME": planted.parent, "HOME": tmp_path, "TMPDIR": tmp_path}
    _, environment = launch_environment(start, "standby", **places)

    assert Path(environment["CUDA_INJECTION64_PATH"]).parents[1] == tmp_path


def test_only_the_same_user_and_root_can_wake_an_agent(start):
    need_root()

    def user(uid):
        return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, 61001, 61001)
        os.chmod(folder, 0o755)
        driver = shutil.copy(DRIVER, folder)
        _, environment = launch_environment(
            start, "standby", user(61001), driver, XDG_CACHE_HOME=folder
        )
        program = ["/usr/bin/python3", "-c", "print('ready', flush=True); input()"]
        job = start([*user(61001), "env", *(f"{k}={v}" for k, v in environment.items()), *program])
        job.wait_for("ready")

        assert Link(start, job.pid, "wake", user(61002), driver).first.state == "refused"
        for prefix in (user(61001), []):
            link = Link(start, job.pid, "wake", prefix, driver)
            assert link.ask("T").state == "waiting"
            link.close()


def test_an_injected_agent_waits_for_cuda_and_is_woken_again_without_ptrace(start):
    need_root()
    puppet = Puppet(start, SIMGPU_PRELOAD=0)
    assert "has no agent" in wake(start, puppet).first.reason
    link = Link(start, puppet.pid)
    assert link.ask("T").state == "waiting"
    puppet.do("load")
    assert link.ask("T").state == "waiting"
    puppet.do("initialise")
    link.wait("active")
    link.close()

    record_a_step(start, puppet)
    puppet.finish()


@pytest.mark.parametrize("major", [12, 13])
def test_recordings_follow_each_other_closely_and_cupti_ends_finalised(start, standby, major):
    puppet = standby("initialise", "keep_stepping", SIMGPU_CUDA=major)
    for number in range(12):
        link = wake(start, puppet)
        link.trace()
        call = link.wait_for_event(lambda event: event.kind == E.EVENT_CALL)
        assert call.stack[0]["function"] == "step"
        if number % 3 == 0:
            link.ask("R")
        link.job.stop()

    def leaves_it_finalised():
        link = wake(start, puppet)
        link.trace()
        link.ask("R")
        link.close()
        return puppet.do("finalised") == "True"

    until(leaves_it_finalised)
    puppet.do("rest")
    puppet.finish()


def test_cupti_is_finalised_only_on_an_empty_device_in_a_job_that_exchanges(start, standby):
    puppet = standby("initialise", "keep_stepping")
    link = wake(start, puppet)

    def leaves_it_finalised():
        link.trace()
        puppet.do("exchange")
        link.ask("R")
        return puppet.do("finalised") == "True"

    assert not leaves_it_finalised()
    puppet.do("rest", "keep_draining")
    until(leaves_it_finalised)


def test_cupti_is_not_finalised_behind_a_kernel_that_never_ends(start, standby):
    puppet = standby("initialise")
    link = wake(start, puppet)
    link.trace()
    puppet.do("queue_endless_work", "keep_stepping")
    link.ask("R")

    assert puppet.do("finalised") == "False"
    puppet.do("rest")


@pytest.mark.parametrize(
    "habit,is_safe",
    [("keep_stepping", True), ("keep_exchanging", False), ("keep_replaying", False)],
)
def test_what_a_job_took_up_in_a_pause_decides_whether_cupti_is_finalised(
    start, standby, habit, is_safe
):
    puppet = standby("initialise")
    link = wake(start, puppet)

    def leaves_it_finalised():
        link.trace()
        link.ask("P")
        puppet.do(habit)
        link.ask("R")
        puppet.do("rest")
        return puppet.do("finalised") == "True"

    assert until(leaves_it_finalised) if is_safe else not leaves_it_finalised()


def test_the_agent_lets_go_of_an_idle_job_when_the_daemon_dies(start, standby):
    puppet = standby("initialise")
    link = wake(start, puppet)
    link.trace()
    assert puppet.do("subscribe") == "39"
    link.job.stop()

    until(lambda: puppet.do("subscribe") == "0")
    puppet.do("step")
    puppet.finish()


def test_a_second_daemon_is_refused_and_disturbs_nothing(start, standby):
    puppet = standby("initialise")
    link = wake(start, puppet)
    link.trace()
    assert "another gpusampd is recording" in wake(start, puppet).first.reason
    puppet.do("step")

    assert link.ask("P").state == "idle"
    assert len(link.of(E.EVENT_CALL)) == 2


def test_forks_and_signals_are_the_jobs_own(start, standby):
    puppet = standby("initialise")
    assert puppet.do("take_signal") == str(int(signal.SIGUSR1))
    link = wake(start, puppet)
    link.trace()
    assert puppet.do("step", "fork") == "0"
    puppet.do("step")
    link.ask("P")

    assert len(link.of(E.EVENT_OPERATION)) == 2
    puppet.finish()


def test_a_job_that_closes_every_descriptor_can_still_be_recorded(start, standby):
    record_a_step(start, standby("initialise", "close_descriptors"))


def test_exec_ends_the_link(start, standby):
    puppet = standby("initialise")
    link = wake(start, puppet)
    link.trace()
    puppet.job.say("replace_itself")
    link.wait("exited")

    assert puppet.job.process.poll() is None


def test_the_agent_samples_its_own_process(start, standby):
    puppet = standby("keep_computing")
    link = wake(start, puppet)
    link.job.say("S")
    for _ in range(100):
        link.wait_for_event(lambda event: event.kind == E.EVENT_SAMPLE)

    seen = {
        (sample.tid == puppet.pid, sample.type, sample.stack[0]["file"], sample.stack[0]["line"])
        for sample in link.of(E.EVENT_SAMPLE)
        if sample.stack
    }
    assert (True, E.HOST_OFF_CPU, str(PUPPET), line_number(PUPPET, "in sys.stdin")) in seen
    assert (False, E.HOST_CPU, "<churn>", 1) in seen
    puppet.do("rest")
    puppet.finish()


def test_a_stopped_job_does_not_hold_up_a_detach(start, standby):
    puppet = standby("initialise")
    link = wake(start, puppet)
    link.trace()
    os.kill(puppet.pid, signal.SIGSTOP)
    os.waitpid(puppet.pid, os.WUNTRACED)
    assert link.ask("R").state == "idle"
    link.close()
    os.kill(puppet.pid, signal.SIGCONT)

    record_a_step(start, puppet)
    puppet.finish()


def test_cupti_is_loaded_if_the_job_has_none(start, standby):
    puppet = standby("initialise_without_cupti", SIMGPU_PRELOAD=0, SIMGPU_CUDA=13)
    maps = Path(f"/proc/{puppet.pid}/maps")
    assert "libcupti" not in maps.read_text()
    wake(start, puppet).trace()

    assert "libcupti.so.13" in maps.read_text()


def test_a_cupti_that_will_not_start_is_explained(start, standby):
    puppet = standby("load_nvidias_cupti", "initialise_without_cupti", SIMGPU_PRELOAD=0)
    status = wake(start, puppet).ask("T")

    assert status.state == "failed" and "CUPTI would not start" in status.reason
    puppet.finish()


def test_another_subscriber_is_named(start, standby):
    puppet = standby("initialise", SIMGPU_CUPTI_TAKEN=1)
    status = wake(start, puppet).ask("T")

    assert status.state == "taken" and "holds CUPTI" in status.reason
    puppet.finish()


def test_a_newer_kineto_that_is_running_keeps_its_records(start, standby):
    puppet = standby("initialise", "start_newer_kineto", "step")
    status = wake(start, puppet).ask("T")

    assert status.state == "taken" and "torch.profiler has used CUPTI" in status.reason
    assert puppet.do("step", "stop_newer_kineto") == "2"
    puppet.finish()


def test_the_agent_steps_aside_for_a_newer_kineto(start, standby):
    puppet = standby("initialise")
    link = wake(start, puppet)
    link.trace()
    puppet.do("step", "start_newer_kineto", "keep_stepping")

    assert "took CUPTI's records" in link.wait("taken").reason
    link.ask("R")
    assert int(puppet.do("rest", "step", "stop_newer_kineto")) > 0
    assert puppet.do("finalised") == "False"
    puppet.finish()


def test_torch_profiler_works_after_a_recording_and_then_keeps_cupti(start, standby):
    puppet = standby("load_torch")
    link = wake(start, puppet)
    link.trace()
    puppet.do("torch_step")
    link.ask("R")
    types = [call.type for call in link.calls_at("reads a tensor")]
    assert types[-2:] == [E.CALL_COPY, E.CALL_STREAM_SYNC] and E.CALL_LAUNCH in types

    assert int(puppet.do("torch_profile")) > 0
    status = link.ask("T")
    assert status.state == "taken" and "torch.profiler" in status.reason
    link.close()
    result = json.loads(gpusampd("attach", puppet.pid, "--duration", "1s", "--json").stdout)
    assert result["level"] in ("no-inject", "cpu-only")
    assert "torch.profiler" in result["level_reason"]
    assert int(puppet.do("torch_profile")) > 0
    puppet.finish()


def test_torch_profiler_during_a_recording_sees_no_device_and_harms_nothing(start, standby):
    puppet = standby("load_torch")
    link = wake(start, puppet)
    link.trace()
    assert puppet.do("torch_profile") == "0"
    assert link.ask("R").state == "idle"

    launches = [call for call in link.calls_at("reads a tensor") if call.type == E.CALL_LAUNCH]
    assert launches and all(link.belonging_to(launch) for launch in launches)
    puppet.finish()
