# SPDX-License-Identifier: Apache-2.0
"""Prepares a Python process for the simulated device; `run` puts this on PYTHONPATH.

It imports nothing that Python has not already loaded, and leaves no frame on the job's stacks.
Any sitecustomize that it hides is run afterwards.
"""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
BUILD = os.environ.get("SIMGPU_BUILD", "")
STAND_INS = ("libcuda", "libcudart", "libcupti", "libcublasLt", "libcublas")


def stand_ins():
    """Maps each simulated library's file name to its path."""
    directory = os.environ["SIMGPU_LIBRARIES"]
    names = [name for name in os.listdir(directory) if name.split(".")[0] in STAND_INS]
    return {name: os.path.join(directory, name) for name in names}


def redirect_libraries(ctypes):
    """PyTorch opens NVIDIA's libraries by path, which would map the real ones beside ours."""
    real_dlopen = ctypes._dlopen
    paths = stand_ins()

    def dlopen(name, *arguments):
        if isinstance(name, str) and "/nvidia/" in name:
            name = paths.get(os.path.basename(name), name)
        return real_dlopen(name, *arguments)

    ctypes._dlopen = dlopen


def load_libraries():
    """Once they are loaded, they satisfy PyTorch's own dependencies on these names."""
    import ctypes

    for path in stand_ins().values():
        ctypes.CDLL(path)


def disable_cudnn(torch):
    torch._C._set_cudnn_enabled(False)


class ImportHook:
    """Calls `before` when a module is first imported, and `after` once it has been."""

    def __init__(self, name, after, before=None):
        self.name = name
        self.after = after
        self.before = before

    def find_spec(self, name, path=None, target=None):
        if name != self.name:
            return None
        finders = (finder for finder in sys.meta_path if not isinstance(finder, ImportHook))
        spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        if spec is None or spec.loader is None:
            return spec
        loader = spec.loader

        def exec_module(module):
            del loader.exec_module
            if self.before:
                self.before()
            loader.exec_module(module)
            self.after(module)

        loader.exec_module = exec_module
        return spec


def build_lines_library(path):
    import subprocess
    import sysconfig

    include = sysconfig.get_paths()["include"]
    partial = f"{path}.{os.getpid()}"
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-O2", "-DNDEBUG", f"-I{include}"]
    os.makedirs(os.path.dirname(path), exist_ok=True)
    subprocess.run([*command, os.path.join(HERE, "lines.c"), "-o", partial], check=True)
    os.replace(partial, path)


def prepare_lines():
    """Gives the truth log its Python lines, compiling the helper for this interpreter once."""
    stamp = int(os.stat(os.path.join(HERE, "lines.c")).st_mtime)
    name = f"lines-{sys.hexversion:x}{sys.abiflags}-{stamp}.so"
    path = os.path.join(BUILD, name)
    if not os.path.exists(path) and not os.access(BUILD, os.W_OK):
        path = os.path.join(os.path.dirname(os.path.abspath(os.environ["SIMGPU_LOG"])), name)
    if not os.path.exists(path):
        try:
            build_lines_library(path)
        except Exception as error:
            print(f"simgpu: the truth log will have no Python lines: {error}", file=sys.stderr)
            print("hint: install this Python's headers (python3-dev)", file=sys.stderr)
            return
    os.environ["SIMGPU_LINES_LIBRARY"] = path
    os.environ["SIMGPU_LINES_STDLIB"] = os.path.dirname(os.__file__)


def run_hidden_sitecustomize():
    ours = sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    try:
        import sitecustomize  # noqa: F401
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        # Last, so that minicuda can be imported and nothing else is hidden.
        sys.path.append(HERE)
        sys.modules.setdefault(__name__, ours)


if "SIMGPU_LIBRARIES" in os.environ:
    sys.meta_path.insert(0, ImportHook("torch", disable_cudnn, before=load_libraries))
    if "ctypes" in sys.modules:
        redirect_libraries(sys.modules["ctypes"])
    else:
        sys.meta_path.insert(0, ImportHook("ctypes", redirect_libraries))
    if os.environ.get("SIMGPU_LOG"):
        prepare_lines()
run_hidden_sitecustomize()
