# SPDX-License-Identifier: Apache-2.0
"""The simulated device without PyTorch. Most checks live in tests/simgpu/checks/, because each
needs a fresh device and so a process of its own."""

import os
import re
import signal
import subprocess
import time

import pytest
from support import DEADLINE_S, PYTHON, ROOT, SIMGPU, missing
from truth import Truth

TIMELINE = ROOT / "tests/simgpu/checks/timeline.py"
CLIENT = ROOT / "tests/simgpu/checks/cupti_client.py"


def functions(program, prefix):
    return re.findall(rf"^def ({prefix}\w+)\(", program.read_text(), re.MULTILINE)


@pytest.fixture
def simulate(tmp_path):
    def run(*command, status=0, **variables):
        env = {
            **os.environ,
            "SIMGPU_LOG": str(tmp_path / "truth"),
            "SIMGPU_SPIN": "0",
            "PYTHONPATH": str(SIMGPU.parent),
            **{name: str(value) for name, value in variables.items()},
        }
        done = subprocess.run(
            [SIMGPU, *command],
            env=env,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=DEADLINE_S,
        )
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.mark.parametrize("check", functions(TIMELINE, "check_"))
def test_timeline(simulate, check):
    simulate(PYTHON, TIMELINE, check)


@pytest.mark.parametrize("major", [12, 13])
@pytest.mark.parametrize("check", functions(CLIENT, "check_"))
def test_cupti(simulate, check, major):
    simulate(PYTHON, CLIENT, check, SIMGPU_CUDA=major)


@pytest.mark.parametrize("misuse", functions(CLIENT, "misuse_"))
def test_misuse_aborts(simulate, misuse):
    assert "simgpu: " in simulate(PYTHON, CLIENT, misuse, status=-signal.SIGABRT).stderr


def test_nvidias_cupti_12_parses_the_buffers(simulate, tmp_path):
    found = list(PYTHON.parents[1].glob("lib/*/site-packages/nvidia/*/lib/libcupti.so.12"))
    if not found:
        missing("PyTorch's libcupti.so.12 is not in build/venv")
    # Under its own path, the simulator would be loaded in its place.
    (tmp_path / "real.so").symlink_to(found[0])
    simulate(PYTHON, CLIENT, "parse_with", "./real.so", SIMGPU_CUDA=12, SIMGPU_PRELOAD=0)


def test_nvidias_cupti_13_parses_the_buffers(simulate):
    simulate("true", SIMGPU_CUDA=13)
    toolkit = (ROOT / "build/simgpu/include13/cupti.h").resolve().parents[1]
    found = list(toolkit.glob("lib*/libcupti.so.13"))
    if not found:
        pytest.skip("no CUDA 13.0 toolkit is installed")
    simulate(PYTHON, CLIENT, "parse_with", found[0], SIMGPU_CUDA=13, SIMGPU_PRELOAD=0)


def test_a_c_program_is_injected_at_initialisation(simulate, tmp_path):
    (tmp_path / "tool.c").write_text(
        '#include <stdio.h>\nint InitializeInjection(void) { return puts("injected") > 0; }\n'
    )
    (tmp_path / "job.c").write_text(
        "#include <cuda_runtime_api.h>\nint main(void) { return cudaDeviceSynchronize(); }\n"
    )
    simulate("cc", "-shared", "-fPIC", "tool.c", "-o", "tool.so")
    build = ROOT / "build/simgpu"
    simulate("cc", f"-I{build}/include12", "job.c", build / "cuda12/libcudart.so.12", "-o", "job")

    assert simulate("./job", CUDA_INJECTION64_PATH=tmp_path / "tool.so").stdout == "injected\n"
    (call,) = Truth(tmp_path / "truth").calls
    assert (call.name, call.line) == ("cudaDeviceSynchronize", None)


def test_an_existing_sitecustomize_still_runs_and_torch_is_not_imported(simulate, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')\n")
    done = simulate(PYTHON, "-c", "import sys; print('torch' in sys.modules)", PYTHONPATH=tmp_path)
    assert done.stdout == "theirs\nFalse\n"


def test_generated_code_is_charged_to_its_caller(simulate, tmp_path):
    source = "from minicuda import runtime\nexec('runtime.cudaDeviceSynchronize()')\n"
    program = tmp_path / "job.py"
    program.write_text(source)
    simulate(PYTHON, program)
    assert Truth(tmp_path / "truth").wait_counts() == {(str(program), 2): 1}

    simulate(PYTHON, "-c", "from minicuda import runtime\nruntime.cudaDeviceSynchronize()")
    assert Truth(tmp_path / "truth").wait_counts() == {("<string>", 2): 1}


def test_a_bad_variable_is_named(simulate):
    program = "import minicuda; minicuda.runtime.cudaDeviceSynchronize()"
    done = simulate(PYTHON, "-c", program, status=-signal.SIGABRT, SIMGPU_DEVICES="two")
    assert "SIMGPU_DEVICES=two" in done.stderr


def test_the_log_shows_an_open_wait_and_survives_sigkill(start, tmp_path):
    program = tmp_path / "tâche.py"
    program.write_text(
        "from minicuda import runtime\n"
        "runtime.simgpuLaunch(b'endless', 10**13, None)\n"
        "print('launched', flush=True)\n"
        "runtime.cudaDeviceSynchronize()\n"
    )
    job = start([SIMGPU, PYTHON, program], env={"SIMGPU_LOG": tmp_path / "truth.%p"})
    job.wait_for("launched")
    log = tmp_path / f"truth.{job.pid}"
    deadline = time.monotonic() + DEADLINE_S
    while not Truth(log).waits:
        assert time.monotonic() < deadline
        os.sched_yield()
    job.stop()

    truth = Truth(log)
    assert truth.wait_counts() == {(str(program), 4): 1}
    assert truth.waits[0].calls[0].end_ns == 0
    assert truth.waits[0].blocked_ns() > 9 * 10**12
