# SPDX-License-Identifier: Apache-2.0
"""On the service's socket, users have their own jobs and nobody else's."""

import json
import shutil
import signal
import subprocess
from contextlib import ExitStack

import pytest
from serving import ALICE, BOB, JOB, WAIT_LINE, Node, as_user, has_agent, until
from support import DEADLINE_S, line_number, need_root, report

PR_SET_DUMPABLE = 4


@pytest.fixture(scope="module")
def shared():
    """A node with a job of Alice's, one of Bob's, and one of Alice's that is not dumpable."""
    need_root()
    with ExitStack() as stack:
        node = Node(stack)
        node.alices, node.bobs = node.job(uid=ALICE), node.job(uid=BOB)
        node.closed = node.job(uid=ALICE)
        node.closed.say(f"libc.prctl({PR_SET_DUMPABLE}, 0, 0, 0, 0)")
        node.closed.wait_for("done")
        node.serve()
        for job in node.alices, node.bobs, node.closed:
            node.wait_for_waits(job)
        yield node


def pids_in(done):
    return {process["pid"] for process in json.loads(done.stdout)["processes"]}


def test_a_user_streams_only_their_own_jobs(shared):
    alices, roots = shared.stream(ALICE), shared.stream()
    seen = set()
    while len(seen) < 3:
        seen.add(roots.summary()[0])
    # The definitions of every job that a reader may see come before any summary.
    assert alices.summary()[0] == shared.alices.pid
    assert len(alices.channels) == 1


def test_a_user_has_only_their_own_history(shared):
    history = ["report", "--since", "1h", "--json"]
    assert pids_in(shared.run(*history, uid=ALICE)) == {shared.alices.pid}
    assert pids_in(shared.run(*history, "--user", BOB)) == {shared.bobs.pid}
    assert "adds up 3 jobs" in shared.run(*history).stderr
    assert "has nothing" in shared.run(*history, "--user", BOB, uid=ALICE, status=1).stderr
    direct = shared.run(*history, "--state-dir", shared.state, uid=ALICE, status=1)
    assert "Permission denied" in direct.stderr


def test_a_user_attaches_to_their_own_job_at_the_full_level(shared):
    home = shared.folder / "alice"
    home.mkdir()
    shutil.chown(home, ALICE)
    arguments = [shared.alices.pid, "--duration", "1s", "--json", "--output", home / "run.gsp"]
    result = json.loads(shared.run("attach", *arguments, uid=ALICE).stdout)

    assert (result["level"], result["duration_ns"]) == ("full", 1_000_000_000)
    wait = result["lines"][0]
    assert (wait["line"], wait["source"].strip()) == (
        WAIT_LINE,
        "runtime.cudaStreamSynchronize(None)",
    )
    assert line_number(JOB, "simgpuLaunch") in [row.get("line") for row in wait["waited_for"]]
    assert report(home / "run.gsp")["blocked_ns"] == result["blocked_ns"]


def test_an_interrupted_attach_reports_and_leaves_out_other_users_children(shared):
    # Root's Python becomes Alice's shell, and keeps a child that is Bob's.
    simulator = shared.shared() / "tests/simgpu/run"
    python = f"{simulator} /usr/bin/python3 {shared.folder}/train.py <&3"
    alice, bob = " ".join(as_user(ALICE)), " ".join(as_user(BOB))
    parent = shared.start(["sh", "-c", f"exec 3<&0; {bob} {python} & exec {alice} {python}"])
    parent.wait_for("ready")
    parent.wait_for("ready")

    attach = shared.start(
        [*as_user(ALICE), shared.shared() / "gpusampd", "attach", parent.pid, "--json"],
        env={"GPUSAMPD_SOCKET": shared.socket},
        stderr=subprocess.PIPE,
    )
    assert b"at level full" in attach.process.stderr.readline()
    attach.process.send_signal(signal.SIGINT)
    result = json.loads(attach.process.communicate(timeout=DEADLINE_S)[0])
    assert [process["pid"] for process in result["processes"]] == [parent.pid]
    parent.stop()


def test_nobody_attaches_to_another_users_or_a_privileged_process(shared):
    set_uid = shared.start(
        ["setpriv", f"--ruid={ALICE}", f"--euid={BOB}", "sh", "-pc", "echo ready; read line"]
    )
    set_uid.wait_for("ready")
    for job, reason in [
        (shared.bobs, "is not yours"),
        (shared.closed, "not dumpable"),
        (set_uid, "set-uid"),
    ]:
        refusal = shared.run("attach", job.pid, "--duration", "1s", uid=ALICE, status=1)
        assert reason in refusal.stderr
        assert not has_agent(job)
    both = f"attach 0 0 1 0 {shared.alices.pid} {shared.bobs.pid}"
    assert "is not yours" in shared.request(both, uid=ALICE)


def test_the_operator_can_forbid_injection(shared):
    shared.reload("[tracing]\nallow_injection = no")
    done = shared.run("attach", shared.bobs.pid, "--duration", "500ms", "--json", uid=BOB)
    result = json.loads(done.stdout)
    assert result["level"] == "no-inject" and "forbid" in result["level_reason"]
    assert not has_agent(shared.bobs)
    shared.reload("")


def test_one_user_cannot_take_every_place(shared):
    greedy = [shared.connect(BOB) for _ in range(40)]
    until(lambda: shared.total("gpusampd_readers_refused_total") == 8)
    assert shared.connect(ALICE).recv(1)
    for client in greedy:
        client.close()
