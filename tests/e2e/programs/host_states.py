# SPDX-License-Identifier: Apache-2.0
"""Does what each line of its input names, and then says so."""

import ctypes
import gc
import os
import sys
import threading
import time
import zlib

PR_SET_NAME = 15
PR_SET_PTRACER = 0x59616D61


def work(count):
    start = time.thread_time_ns()
    for _ in range(count):
        pass
    return time.thread_time_ns() - start


def split():
    """Each round takes about as long as a sampler's period, which invites falling in step."""
    used = [0, 0, 0]
    while sum(used) < 2_000_000_000:
        used[0] += work(36_000)  # most
        used[1] += work(18_000)  # some
        used[2] += work(6_000)  # least
    return used


def forever(action):
    def repeat():
        while True:
            action()

    threading.Thread(target=repeat, daemon=True).start()


def contend():
    for _ in range(2):
        forever(lambda: work(100_000))  # wants the GIL


def share_a_cpu():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    data = os.urandom(1 << 20)
    for _ in range(2):
        forever(lambda: zlib.compress(data))  # wants a CPU


def collect():
    kept = [[] for _ in range(200_000)]
    forever(lambda: gc.collect() + len(kept))  # collects


def short_thread():
    def live():
        ctypes.CDLL(None).prctl(PR_SET_NAME, b"named-late")
        sys.stdin.readline()  # lives

    thread = threading.Thread(target=live)
    thread.start()
    thread.join()


def switch_often():
    for _ in range(40_000):
        time.sleep(1e-6)


def replace_self():
    os.execv(sys.executable, [sys.executable, os.path.dirname(__file__) + "/frames.py"])


# Where Yama is on, a sampler without privilege may read only those who allow it.
ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)
print("ready", flush=True)
while name := sys.stdin.readline().strip():  # idles
    print("done", globals()[name](), flush=True)
