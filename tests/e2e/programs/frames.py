# SPDX-License-Identifier: Apache-2.0
"""Runs in each kind of Python frame in turn, while other threads wait in known places."""

import gc
import linecache
import os
import sys
import threading
import time

ONE_LINE = "while clock() < end: pass"
clock = time.perf_counter


def spin(seconds=0.005):
    end = clock() + seconds
    while clock() < end:
        pass


def generator():
    yield
    spin()  # in a generator


def delegating():
    yield from generator()  # delegating


async def coroutine():
    spin()  # in a coroutine


async def awaiting():
    await coroutine()  # awaiting


def größe_大小_𠀀():
    spin()  # under a wide name


class Model:
    def __init__(self):
        spin(0.0002)  # in a constructor


def recurse(depth, then):
    return recurse(depth - 1, then) if depth else then()  # recursing


def through_c(_):
    spin()  # called from C


def run_everything():
    while True:
        list(delegating())  # drives the generator
        try:
            awaiting().send(None)  # drives the coroutine
        except StopIteration:
            pass
        größe_大小_𠀀()
        for _ in range(25):
            Model()  # constructs
        recurse(200, spin)  # deep
        sorted([1], key=through_c)  # sorts


def replace_code():
    """Code of file <made N> runs on line N, and is freed before the next is made."""
    addresses = set()
    for n in range(1, 1_000_000):
        code = compile("\n" * (n - 1) + ONE_LINE, f"<made {n}>", "exec")
        if id(code) in addresses:
            print("reused", n, flush=True)
        addresses.add(id(code))
        exec(code, {"clock": clock, "end": clock() + 0.04})
        del code
        gc.collect()  # without a GIL, only this frees code


def wait_in_threads():
    lock = threading.Lock()
    lock.acquire()
    pipe, _ = os.pipe()
    for wait in (
        lambda: recurse(400, lambda: time.sleep(9999)),  # sleeps
        lambda: lock.acquire(),  # locks
        lambda: os.read(pipe, 1),  # reads
    ):
        threading.Thread(target=wait, daemon=True).start()


linecache.cache["<cell é 3>"] = (0, None, ["x = 'π😀'\n", "\n", "x.item()"], "<cell é 3>")
print("ready", flush=True)
if sys.argv[1:] == ["replace"]:
    replace_code()
wait_in_threads()
# Without a GIL, a thread other than the first runs its own copy of the bytecode.
worker = threading.Thread(target=run_everything)
worker.start()
worker.join()
