# SPDX-License-Identifier: Apache-2.0
"""Runs in the virtual machine: samples programs, and copies the events to a serial port."""

import os
import sys
import time


def spawn(*command):
    """Starts a command, and returns its id, its input and its output."""
    read_input, write_input = os.pipe()
    read_output, write_output = os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, read_input, 0), (os.POSIX_SPAWN_DUP2, write_output, 1)]
    pid = os.posix_spawn(command[0], command, {"GPUSAMPD_DEBUG_BPF": "1"}, file_actions=actions)
    os.close(read_input)
    os.close(write_output)
    return pid, open(write_input, "w"), open(read_output, encoding="utf-8")


def copy_until(events, out, wanted):
    for line in events:
        out.write(line)
        if wanted(line):
            return


def after(count, text):
    seen = []
    return lambda line: line.startswith(text) and (seen.append(line) or len(seen) == count)


def frames(out):
    pid, _, said = spawn(sys.executable, "/programs/frames.py")
    said.readline()
    _, orders, events = spawn("/sampler-events", "ebpf", str(pid))
    copy_until(events, out, after(1000, "event\t6"))
    orders.close()
    out.writelines(events)
    os.kill(pid, 9)


def waits(out):
    command = (sys.executable, "/programs/runtime_waits.py", "/libcudart-waits.so", "/go")
    pid, _, said = spawn(*command)
    said.readline()
    _, orders, events = spawn("/sampler-events", "probes", str(pid))
    copy_until(events, out, after(200, "event\t6"))
    open("/go", "w").close()
    out.write(said.readline().replace(" ", "\t", 1))
    copied_ns = time.monotonic_ns()
    copy_until(events, out, lambda s: s.startswith("event\t6") and int(s.split()[4]) > copied_ns)
    orders.close()
    out.writelines(events)
    os.kill(pid, 9)


def holds_bpf_link(pid):
    """Waits until a process has attached an eBPF program, or has exited."""
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG):
        try:
            folder = f"/proc/{pid}/fd/"
            if any("link" in os.readlink(folder + fd) for fd in os.listdir(folder)):
                return True
        except FileNotFoundError:
            pass  # closed meanwhile
        time.sleep(0.1)
    return False


def report(out):
    pid, _, said = spawn(sys.executable, "/programs/cpu_split.py")
    said.readline()
    profiler, _, result = spawn("/gpusampd", "attach", str(pid), "--json", "--duration", "2s")
    out.write(f"ebpf\t{holds_bpf_link(profiler)}\n")
    out.write("report\t" + " ".join(result.read().split()) + "\n")
    os.kill(pid, 9)


with open("/dev/ttyS1", "w", encoding="utf-8") as port:
    for part in (frames, waits):
        port.write("part\n")
        part(port)
    report(port)
