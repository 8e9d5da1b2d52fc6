# SPDX-License-Identifier: Apache-2.0
"""Runs `gpusampd serve` for a long time with 8 jobs that come and go, and 50 unruly readers.

It prints the service's memory and descriptors as it goes. It fails if memory grows or passes
150 MB, a descriptor leaks, or a staying reader's summaries and reported losses do not add up to
what the service sent. The service is its own, on loopback, and finds only these jobs, which run on
the simulated device. Needs root.
"""

import argparse
import itertools
import os
import random
import socket
import statistics
import sys
import threading
import time
import urllib.parse
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

from serving import JOB, SYSTEM_PYTHON, Node, Stream, stream_pb2, until
from support import SIMGPU, Job

JOBS = 8
MEMORY_LIMIT_MB, GROWTH_LIMIT = 150, 1.1
# The small buffer makes a stalled reader lose summaries within a minute or two.
SETTINGS = "scan_every = 2s\n[service]\nreader_buffer = 32k\n[tracing]\nfull_every = 1m"
REPLACE_JOB_EVERY_S = 10
LONGEST_STALL_S = 240


class Soak:
    def __init__(self, node, duration_s):
        self.node, self.duration_s = node, duration_s
        self.ending = threading.Event()
        self.visits = itertools.count()
        self.jobs_started = 0

    def connect(self, kind):
        """A new connection to the "socket", its "control" twin, or the "http" port."""
        if kind == "http":
            address = urllib.parse.urlsplit(self.node.url)
            return socket.create_connection((address.hostname, address.port))
        client = socket.socket(socket.AF_UNIX)
        client.connect(f"{self.node.socket}{'.control' if kind == 'control' else ''}")
        return client

    def get(self, path):
        headers = {"Authorization": f"Bearer {self.node.token}"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(urllib.request.Request(self.node.url + path, headers=headers))

    def open_stream(self, kind):
        if kind == "http":
            return self.get("/stream")
        with self.connect(kind) as client:
            return client.makefile("rb")

    def start_job(self):
        self.jobs_started += 1
        job = Job([SIMGPU, SYSTEM_PYTHON, JOB], env={"TEST_NODE": self.node.mark, "SIMGPU_SPIN": 0})
        job.wait_for("ready")
        return job

    def metric(self, name):
        return int(self.node.total(f"gpusampd_{name}"))

    def usage(self):
        """Resident megabytes, descriptors and CPU seconds."""
        proc = Path(f"/proc/{self.node.service.pid}")
        fields = (proc / "stat").read_text().rpartition(")")[2].split()
        return (
            int(fields[21]) * os.sysconf("SC_PAGESIZE") / 1e6,
            len(os.listdir(proc / "fd")),
            (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"),
        )


class Reader(threading.Thread):
    """Stays from before the first job until the service stops, and keeps count."""

    def __init__(self, soak, kind, stalls=False):
        super().__init__(daemon=True)
        self.soak, self.stalls = soak, stalls
        self.stream = Stream(soak.open_stream(kind))
        self.received = self.told_lost = 0
        self.last_pid = None

    def run(self):
        stall_at = time.monotonic()
        while True:
            if self.stalls and time.monotonic() >= stall_at:
                longest_s = min(LONGEST_STALL_S, self.soak.duration_s)
                self.soak.ending.wait(random.uniform(0.5, 1) * longest_s)
                stall_at = time.monotonic() + 10
            self.last_pid, _, summary = self.stream.summary()
            lost = sum(row.count for row in summary.losses if row.type == stream_pb2.LOSS_READER)
            self.told_lost += lost
            self.received += not lost


def send_rubbish(soak, kind):
    while not soak.ending.wait(random.uniform(0.5, 2)):
        with soak.connect(kind) as client, suppress(OSError):
            next(soak.visits)
            client.settimeout(2)
            client.sendall(random.randbytes(random.choice([10, 1000, 100_000])))
            client.recv(100)


def come_and_go(soak, kind):
    while not soak.ending.wait(random.uniform(0.5, 2)):
        with soak.open_stream(kind) as stream:
            next(soak.visits)
            stream.read(random.randrange(1, 3000))


def scrape(soak, path):
    while not soak.ending.wait(5):
        with soak.get(path) as response:
            next(soak.visits)
            response.read()


def start_clients(soak):
    """20 prompt readers and 15 that stall; 9 that send rubbish, 4 that leave, and 2 scrapers."""
    readers = [Reader(soak, ("socket", "http")[n % 2], stalls=n >= 20) for n in range(35)]
    work = [(send_rubbish, kind) for kind in ("socket", "http", "control") * 3]
    work += [(come_and_go, kind) for kind in ("socket", "http") * 2]
    work += [(scrape, "/metrics"), (scrape, "/debug/pprof/profile?seconds=3")]
    visitors = [threading.Thread(target=f, args=(soak, what), daemon=True) for f, what in work]
    for thread in readers + visitors:
        thread.start()
    return readers, visitors


def churn(soak, jobs, visitors):
    """Replaces jobs until the time is up. Returns the memory, every few seconds."""
    start, memory_mb = time.monotonic(), []
    print("minute  resident MB  descriptors  CPU s  jobs  readers  summaries lost")
    for turn in itertools.count():
        resident_mb, descriptors, cpu_s = soak.usage()
        memory_mb.append(resident_mb)
        is_over = time.monotonic() - start >= soak.duration_s
        if turn % 6 == 0 or is_over:
            print(
                f"{(time.monotonic() - start) / 60:6.1f} {resident_mb:12.1f} {descriptors:12}"
                f" {cpu_s:6.1f} {soak.metric('jobs'):5} {soak.metric('readers'):8}"
                f" {soak.metric('reader_lost_summaries_total'):15}",
                flush=True,
            )
        assert all(visitor.is_alive() for visitor in visitors), "a client failed"
        if is_over:
            return memory_mb
        time.sleep(max(0, start + (turn + 1) * REPLACE_JOB_EVERY_S - time.monotonic()))
        job = jobs.pop(random.randrange(len(jobs)))
        if turn % 2:
            job.say("sys.exit()")
            job.process.wait()
        job.stop()
        jobs.append(soak.start_job())


def settle(soak, jobs, readers, visitors):
    """A loss is told with the next summary, so a last job runs until every reader has one."""
    soak.ending.set()
    for visitor in visitors:
        visitor.join()
    while jobs:
        jobs.pop().stop()
    with soak.start_job() as last:
        until(lambda: all(reader.last_pid == last.pid for reader in readers))
    until(lambda: all(last.pid in reader.stream.ended for reader in readers))
    until(lambda: soak.metric("jobs") == 0 and soak.metric("readers") == len(readers))


def warm_up(soak):
    """What the service opens for its first job, and keeps, is no leak."""
    with soak.start_job() as job:
        soak.node.wait_for_waits(job)
    until(lambda: soak.metric("jobs") == 0)


def resting_descriptors(soak):
    counts = []
    for _ in range(10):
        time.sleep(0.2)
        counts.append(soak.usage()[1])
    return min(counts)


def run(soak, jobs):
    """Returns each thing that must hold, in words, with whether it does."""
    warm_up(soak)
    before = resting_descriptors(soak)
    readers, visitors = start_clients(soak)
    for _ in range(JOBS):
        jobs.append(soak.start_job())
    memory_mb = churn(soak, jobs, visitors)
    settle(soak, jobs, readers, visitors)

    after = resting_descriptors(soak) - len(readers)
    quarter = max(1, len(memory_mb) // 4)
    early_mb = statistics.median(memory_mb[quarter : 2 * quarter])
    late_mb = statistics.median(memory_mb[-quarter:])
    totals = {reader.received + reader.told_lost for reader in readers}
    told = sum(reader.told_lost for reader in readers)
    counted = soak.metric("reader_lost_summaries_total")
    prompt_lost = sum(reader.told_lost for reader in readers if not reader.stalls)
    print(f"{soak.jobs_started} jobs, and {next(soak.visits)} short visits")
    return {
        f"memory peaks at {max(memory_mb):.1f} MB": max(memory_mb) < MEMORY_LIMIT_MB,
        f"memory is {early_mb:.1f} MB in the second quarter and {late_mb:.1f} MB in the last": (
            late_mb < GROWTH_LIMIT * early_mb
        ),
        f"descriptors at rest: {before} before, {after} after": after <= before,
        f"summaries received or told lost, for each reader: {sorted(totals)}": len(totals) == 1,
        # The service also counts what short visitors lost, who leave before they can be told.
        f"readers that stayed were told of {told} losses, and the service counted {counted}": (
            0 < told <= counted
        ),
        f"prompt readers lost {prompt_lost}": prompt_lost == 0,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    duration_s = parser.parse_args().minutes * 60
    if os.geteuid() != 0:
        sys.exit("the soak needs root, as the service does")

    with ExitStack() as stack:
        node, jobs = Node(stack), []
        stack.callback(lambda: [job.stop() for job in jobs])
        node.configure(SETTINGS)
        node.serve()
        # Its log must not fill the pipe.
        threading.Thread(target=node.service.process.stdout.read, daemon=True).start()
        results = run(Soak(node, duration_s), jobs)
        for words, holds in results.items():
            print("ok  " if holds else "FAIL", words, flush=True)
        threading.excepthook = lambda _: None  # the readers' streams end here
        node.stop()
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
