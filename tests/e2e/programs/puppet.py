# SPDX-License-Identifier: Apache-2.0
"""A job that runs the function named on each line of its input, and prints what that returns."""

import ctypes
import os
import signal
import sys
import threading
from ctypes import byref, c_void_p
from pathlib import Path

MS, HOUR = 10**6, 3600 * 10**9
cuda = runtime = None
kept = []
stop = threading.Event()


def load():
    global cuda, runtime
    import minicuda

    cuda, runtime = minicuda, minicuda.runtime


def initialise():
    load()
    runtime.cudaFree(None)  # the very first call


def initialise_without_cupti():
    library = ctypes.CDLL(f"libcudart.so.{os.environ['SIMGPU_CUDA']}")
    return library.cudaFree(None)


def load_nvidias_cupti():
    """The real library, which will not start without a real driver."""
    (path,) = Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/lib/libcupti.so.*")
    # Not through CDLL, which the simulator points at its own.
    ctypes.CDLL(None).dlopen(bytes(path), os.RTLD_NOW)


def step():
    runtime.simgpuLaunch(b"stepper", MS, None)  # the step's launch
    runtime.cudaStreamSynchronize(None)  # the step's wait


def tour():
    host = ctypes.create_string_buffer(4096)
    device, pinned = c_void_p(), cuda.new(runtime.cudaMallocHost, 4096)
    side, event = cuda.new_stream(), cuda.new(runtime.cudaEventCreate)
    timed, shape = cuda.timed_function(b"by_driver"), (1, 1, 1, 1, 1, 1, 0)
    runtime.cudaMalloc(byref(device), 4096)  # allocate
    runtime.simgpuLaunch(b"by_runtime", 2 * MS, None)  # runtime launch
    cuda.driver.cuLaunchKernel(timed, *shape, side, cuda.lasting(MS), None)  # driver launch
    runtime.cudaMemcpy(host, device, 64, cuda.DEVICE_TO_HOST)  # download
    runtime.cudaMemcpyAsync(device, pinned, 128, cuda.HOST_TO_DEVICE, side)  # upload
    runtime.cudaMemcpyAsync(device, pinned, 0, cuda.HOST_TO_DEVICE, side)  # no bytes
    runtime.cudaMemcpy(host, pinned, 16, 0)  # host to host
    runtime.cudaMemsetAsync(device, 0, 256, None)  # fill
    runtime.cudaEventRecord(event, side)  # mark
    runtime.cudaStreamWaitEvent(None, event, 0)  # order
    runtime.cudaEventSynchronize(event)  # event wait
    runtime.cudaStreamSynchronize(side)  # stream wait
    runtime.cudaStreamSynchronize(c_void_p(1))  # legacy by name
    runtime.cudaStreamSynchronize(c_void_p(2))  # per thread
    runtime.cudaDeviceSynchronize()  # device wait
    runtime["cudaMalloc"](byref(c_void_p()), ctypes.c_size_t(1 << 46))  # too much
    runtime.cudaFree(device)  # release


def graph():
    main, side, captured = cuda.new_stream(), cuda.new_stream(), c_void_p()
    fork, join = cuda.new(runtime.cudaEventCreate), cuda.new(runtime.cudaEventCreate)
    runtime.cudaStreamBeginCapture(main, 0)
    runtime.simgpuLaunch(b"node", MS, main)  # captured
    runtime.cudaEventRecord(fork, main)
    runtime.cudaStreamWaitEvent(side, fork, 0)
    runtime.simgpuLaunch(b"node", MS, side)  # joined the capture
    runtime.cudaEventRecord(join, side)
    runtime.cudaStreamWaitEvent(main, join, 0)
    runtime.cudaStreamEndCapture(main, byref(captured))
    runtime.cudaGraphLaunch(cuda.new(runtime.cudaGraphInstantiate, captured, 0), main)  # replay
    runtime.simgpuLaunch(b"after", MS, side)  # after the capture
    runtime.cudaDeviceSynchronize()


def both_devices():
    for index in (0, 1):
        runtime.cudaSetDevice(index)
        step()


def in_thread():
    def work():
        ctypes.CDLL(None).prctl(15, b"pt_autograd_0")
        step()
        stepped.set()
        stop.wait()

    stepped, thread = threading.Event(), threading.Thread(target=work, daemon=True)
    thread.start()
    stepped.wait()
    return thread.native_id


def generated():
    """Each code object is freed before the next is made, so that most share their addresses."""
    for number in range(200):
        source = "\n" * (number % 7) + "runtime.cudaStreamSynchronize(None)"
        exec(compile(source, f"<cell {number:03}>", "exec"))


def subclass_name():
    """The text of such a name is not inside its object, so its length says nothing of that."""
    name = type("Name", (str,), {})("x" * 200_000_000)
    exec(compile("runtime.cudaStreamSynchronize(None)", "", "exec").replace(co_filename=name))


def recurse(depth=400):
    return recurse(depth - 1) if depth else step()


def queue_work():
    runtime.simgpuLaunch(b"queued", 150 * MS, None)


def queue_endless_work():
    runtime.simgpuLaunch(b"endless", HOUR, cuda.new_stream())


def exchange():
    runtime.simgpuLaunch(b"ncclDevKernel_SendRecv", MS, None)


def keep_exchanging():
    in_background(lambda: (exchange(), step()))


def keep_replaying():
    in_background(graph)


def keep_draining():
    in_background(lambda: (step(), runtime.cudaDeviceSynchronize()))


def wait_for_ever():
    runtime.simgpuLaunch(b"endless", HOUR, None)
    runtime.cudaStreamSynchronize(None)  # never returns


def wait_a_second():
    runtime.simgpuLaunch(b"long", 1000 * MS, None)
    runtime.cudaStreamSynchronize(None)  # returns after a second


def fill_the_queue():
    for _ in range(12):
        runtime.simgpuLaunch(b"filler", 20 * MS, None)
    runtime.cudaDeviceSynchronize()


def flood():
    for _ in range(100_000):
        runtime.cudaStreamSynchronize(None)


def in_background(function):
    def repeat():
        while not stop.is_set():
            function()

    stop.clear()
    kept.append(threading.Thread(target=repeat, daemon=True))
    kept[-1].start()


def keep_stepping():
    in_background(step)


def keep_queueing():
    in_background(lambda: runtime.simgpuLaunch(b"backlog", MS // 2, None))


def keep_computing():
    in_background(lambda: exec(compile("sum(range(20000))", "<churn>", "exec")))


def rest():
    stop.set()
    kept.pop().join()


def fork():
    if (child := os.fork()) == 0:
        folder = "/proc/self/fd"
        files = [os.path.realpath(f"{folder}/{name}") for name in os.listdir(folder)]
        with open("/proc/self/maps") as maps:
            sys.exit(int("gpusampd-ring" in maps.read() + str(files)))
    return os.waitpid(child, 0)[1]


def close_descriptors():
    os.closerange(3, 4096)


def replace_itself():
    os.execvp("cat", ["cat"])


def take_signal():
    """The agent's thread would take a signal that all others block, and the job would die of it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.kill(os.getpid(), signal.SIGUSR1)
    return int(signal.sigwait([signal.SIGUSR1]))


def subscribe():
    return cuda.cupti.cuptiSubscribe(byref(c_void_p()), None, None)


def finalised():
    """Finalising makes CUPTI forget its buffer callbacks, without which a flush fails."""
    return cuda.cupti.cuptiActivityFlushAll(0) != 0


def use_processor_clock():
    kept.insert(0, ctypes.CDLL(os.environ["KINETO_LIBRARY"]))
    return kept[0].kineto_set_clock()


def start_newer_kineto():
    return use_processor_clock() or kept[0].kineto_start()


def stop_newer_kineto():
    return kept[0].kineto_stop()


def load_torch():
    global torch
    import torch

    torch.ones(1, device="cuda")


def torch_step():
    torch.ones(8, device="cuda").sum().item()  # reads a tensor


def torch_profile():
    """How many operations on the device torch.profiler sees."""
    with torch.profiler.profile() as profile:
        torch_step()
    return sum(event.device_type.name == "CUDA" for event in profile.events())


print("ready", flush=True)
for line in sys.stdin:
    print("done", globals()[line.strip()](), flush=True)
