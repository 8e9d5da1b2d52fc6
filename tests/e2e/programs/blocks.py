# SPDX-License-Identifier: Apache-2.0
"""Uses of the installed wheel. Runs the function that is named, and prints its result as JSON."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gpusampd


def wait(count):
    from minicuda import runtime

    for _ in range(count):
        runtime.simgpuLaunch(b"work", 1_000_000, None)
        runtime.cudaDeviceSynchronize()


def first_use():
    environment = dict(os.environ)
    before_ns = time.monotonic_ns()
    with gpusampd.record() as r:
        start_ns = time.monotonic_ns()
        wait(5)
        end_ns = time.monotonic_ns()
    after_ns = time.monotonic_ns()
    wait(2)
    mapped = Path("/proc/self/maps").read_text().splitlines()
    return {
        "report": r.report,
        "inside_ns": end_ns - start_ns,
        "outside_ns": after_ns - before_ns,
        "environment_is_kept": environment == dict(os.environ),
        "agents": len({line.split()[4] for line in mapped if "gpusampd-agent" in line}),
    }


def no_cuda():
    helper = [sys.executable, "-c", "import sys; print(flush=True); sys.stdin.read()"]
    with subprocess.Popen(helper, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        with gpusampd.record() as r:
            end_s = time.thread_time() + 0.4
            while time.thread_time() < end_s:
                sum(range(100_000))  # spin
    return r.report


def nest_and_fork():
    with gpusampd.record() as outer:
        child = os.fork()
        if child:
            os.waitpid(child, 0)
            wait(1)
            with gpusampd.record() as inner:
                wait(2)
            wait(3)
    if not child:
        sys.exit()
    return {"report": outer.report, "inner": inner.error}


def killed():
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with gpusampd.record() as lost:
        wait(1)
        profiler = int(Path(f"/proc/self/task/{os.getpid()}/children").read_text())
        os.kill(profiler, signal.SIGKILL)
        os.waitid(os.P_PID, profiler, os.WEXITED | os.WNOWAIT)
        wait(2)
    with gpusampd.record() as r:
        wait(4)
    return {"error": lost.error, "text": lost.text, "next": r.report}


def unprofiled():
    ran = False
    with gpusampd.record() as r:
        ran = True
    try:
        return r.report
    except gpusampd.Error as error:
        return {"ran": ran, "raised": str(error)}


print(json.dumps(globals()[sys.argv[1]]()))
