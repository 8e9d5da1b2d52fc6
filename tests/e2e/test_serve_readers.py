# SPDX-License-Identifier: Apache-2.0
"""What the service gives its readers: the stream, the HTTP routes, and gpusampd watch."""

import base64
import gzip
import os
import shlex
import shutil
import socket
import subprocess
from collections import Counter
from contextlib import ExitStack

import pytest
import serving
import test_live
from browser import Browser
from serving import TOOLS, WAIT_LINE, Node, Stream, stream_pb2, until
from support import DEADLINE_S, GPUSAMPD, PYTHON, ROOT, missing, need_root

node, terminal = serving.node, test_live.terminal
NAME = "<i>train.py"


@pytest.fixture(scope="module")
def busy():
    """A service that has been recording a job, for the tests that only read."""
    need_root()
    with ExitStack() as stack:
        busy = Node(stack)
        busy.serve()
        busy.first = busy.job(name=NAME)
        busy.wait_for_waits(busy.first)
        yield busy


def send_raw(node, data):
    host, port = node.url.removeprefix("http://").split(":")
    client = node.stack.enter_context(socket.create_connection((host, port), DEADLINE_S))
    client.sendall(data)
    return client


def test_late_readers_get_a_complete_stream(busy):
    for stream in busy.stream(), Stream(busy.get("/stream")):
        waits = []
        while not waits:
            pid, known, summary = stream.summary()
            waits = [row for row in summary.lines if row.waits]
        frame = known.frames[waits[0].line - 1]
        assert pid == busy.first.pid
        assert (known.strings[frame.file - 1], frame.line) == (str(busy.folder / NAME), WAIT_LINE)


def test_a_slow_reader_is_told_what_it_lost_and_delays_nobody(node):
    node.configure("[service]\nreader_buffer = 1k")
    node.serve()
    slow, fast = node.stream(), node.stream()
    node.connect().sendall(b"\xff" * 1000)
    until(lambda: node.total("gpusampd_readers") == 3)
    got, lost = Counter(), Counter()

    def read(stream):
        if found := stream.step():
            pid, _, summary = found
            told = [row.count for row in summary.losses if row.type == stream_pb2.LOSS_READER]
            got[stream, pid] += not told
            lost[stream, pid] += sum(told)

    def total(counts, stream):
        return sum(count for (reader, _), count in counts.items() if reader is stream)

    first = node.job()
    while node.total("gpusampd_reader_lost_summaries_total") < 2:
        read(fast)
    second = node.job()
    while not got[fast, second.pid]:
        read(fast)
    first.stop()
    second.stop()
    while len(fast.ended) < 2:
        read(fast)
    while total(got, slow) + total(lost, slow) < total(got, fast):
        read(slow)

    assert total(lost, fast) == 0 < lost[slow, first.pid]
    assert got[slow, first.pid] + lost[slow, first.pid] == got[fast, first.pid]
    # The second job came and went while it was behind.
    assert lost[slow, 0] == got[fast, second.pid]


def test_readers_are_limited_and_leave_nothing_behind(node):
    node.configure("[service]\nmax_readers = 3")
    node.serve()
    descriptors = node.total("process_open_fds")
    request = f"GET {{}} HTTP/1.1\r\nAuthorization: Bearer {node.token}\r\n\r\n"
    readers = [
        node.connect(),
        send_raw(node, request.format("/stream").encode()),
        send_raw(node, request.format("/debug/pprof/profile?seconds=2").encode()),
    ]
    until(lambda: node.total("gpusampd_readers") == 3)
    with node.get("/stream") as refusal:
        assert refusal.status == 503 and b"max_readers" in refusal.read()
    assert node.connect().recv(1) == b""

    for reader in readers:
        reader.close()
    until(lambda: node.total("gpusampd_readers") == 0)
    until(lambda: node.total("process_open_fds") <= descriptors)
    node.get("/stream")
    node.stop()


def test_every_route_but_health_needs_the_token(busy):
    def basic(password):
        return {"Authorization": "Basic " + base64.b64encode(f"me:{password}".encode()).decode()}

    wrong = busy.token[:-1] + "x"
    assert busy.get("/healthz", {}).read() == b"ok\n"
    for path in "/", "/job", "/metrics", "/stream", "/debug/pprof/profile", "/absent":
        for headers in {}, {"Authorization": f"Bearer {wrong}"}, basic(wrong), basic(""):
            refusal = busy.get(path, headers)
            assert refusal.status == 401 and "Basic" in refusal.headers["WWW-Authenticate"]
    assert busy.get("/metrics", basic(busy.token)).status == 200


def test_bad_requests_are_refused(busy):
    for path, status in [
        ("/absent", 404),
        ("/job?pid=1", 404),
        ("/job?pid=x", 400),
        ("/metrics?&&", 400),
        ("/debug/pprof/profile?seconds=301", 400),
    ]:
        assert busy.get(path).status == status, path
    for request, answer in [
        (b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 17_000 + b"\r\n\r\n", b" 431 "),
        (b"GET /healthz HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n", b"413 Request Entity Too"),
        (b"\x00\xff rubbish\r\n\r\n", b"400 Bad Request"),
    ]:
        assert answer in send_raw(busy, request).recv(100)
    assert "longer than 1024 bytes" in busy.request("history " + "1" * 2000)
    assert "does not understand" in busy.request("attach -1 0 1 x")
    assert busy.get("/healthz").status == 200


def test_the_list_of_jobs_links_to_their_reports(busy):
    with Browser() as browser:
        browser.driver.get(busy.url.replace("//", f"//anyone:{busy.token}@"))
        cells = browser.texts("td")
        assert cells[:2] == [NAME, str(busy.first.pid)] and f"{NAME}:{WAIT_LINE}" in cells
        assert not browser.all("i")
        browser.one("td a").click()
        until(lambda: "runtime.cudaStreamSynchronize(None)" in browser.one("body").text)
        assert not browser.driver.get_log("browser")


def test_go_reads_a_profile_of_the_jobs_that_were_asked_for(busy, tmp_path):
    if not shutil.which("go"):
        missing("needs Debian's golang-go")
    path = "/debug/pprof/profile?seconds=1&pid="
    url = busy.url.replace("//", f"//anyone:{busy.token}@") + path + str(busy.first.pid)
    command = ["go", "tool", "pprof", "-top", "-lines", "-symbolize=none", url]
    env = {**os.environ, "PPROF_TMPDIR": str(tmp_path), "no_proxy": "*"}
    until(lambda: f"{NAME}:{WAIT_LINE}" in subprocess.check_output(command, env=env, text=True))
    assert NAME.encode() not in gzip.decompress(busy.get(path + "1").read())


def test_the_example_client_reads_both_ways(busy):
    env = {"PYTHONPATH": TOOLS, "GPUSAMPD_TOKEN": busy.token, "no_proxy": "*"}
    for client in [
        busy.start([PYTHON, ROOT / "examples/stream_client.py", address], env=env)
        for address in (busy.socket, busy.url + "/stream")
    ]:
        assert client.wait_for(f"{NAME}:{WAIT_LINE}").startswith(f"{busy.first.pid} waited")
        client.stop()


def test_watch_follows_a_socket_and_a_url_across_a_restart(node):
    node.serve()
    job = node.job()
    watchers = [
        node.start([GPUSAMPD, "watch", *arguments], stderr=subprocess.STDOUT)
        for arguments in ([node.socket], [node.url, "--token-file", node.state / "token"])
    ]
    for watcher in watchers:
        row = watcher.wait_for(f"train.py:{WAIT_LINE}").split()
        assert row[1:5] == [str(job.pid), "root", "train.py", "no-inject"] and row[6] == "-"
    node.service.stop()
    for watcher in watchers:
        watcher.wait_for("reconnecting")
    node.serve("--listen", node.url.removeprefix("http://"))
    for watcher in watchers:
        watcher.wait_for(f"train.py:{WAIT_LINE}")
        watcher.process.terminate()
        assert watcher.process.wait(DEADLINE_S) == 0


def test_watch_says_why_it_cannot_begin(busy):
    assert "wants its token" in busy.run("watch", busy.url, status=1).stderr
    assert "cannot reach the service" in busy.run("watch", busy.folder / "absent", status=1).stderr
    assert "no TLS" in busy.run("watch", busy.url.replace("http", "https"), status=1).stderr


def test_watch_on_a_terminal_is_the_live_screen(busy, terminal):
    command = shlex.join([str(GPUSAMPD), "watch", str(busy.socket)])
    script = f'echo; {command}; echo "status $?"; exec cat'
    terminal.tmux("new-session", "-d", "-x", 100, "-y", 24, script)
    assert "The last minute of 1 process" in terminal.wait_for(f"{NAME}:{WAIT_LINE}")
    terminal.press("q")
    assert "status 0" in terminal.scrollback()
