# SPDX-License-Identifier: Apache-2.0
"""The service's history: what `report --since` makes of it, its caps, a crash and a full disk."""

import errno
import json
import os
import time
from pathlib import Path

import pytest
import serving
from serving import WAIT_LINE, until

node = serving.node


def files(node):
    return sorted((node.state / "history").glob("*.gsp"))


def history(node, *arguments):
    return json.loads(node.run("report", "--json", *arguments).stdout)


def test_a_job_is_explained_after_it_has_gone_and_the_service_has_crashed(node):
    node.configure("[history]\nwrite_every = 1s")
    node.serve()
    job = node.job(SLURM_JOB_ID=77)
    node.wait_for_waits(job)
    waits = node.total("gpusampd_line_waits_total", line=WAIT_LINE)
    assert history(node, "--since", "1h")["waits"] >= waits
    node.service.stop()
    with open(files(node)[0], "ab") as file:
        file.write(b"\x28\xb5\x2f\xfd\x04")  # the beginning of a frame

    node.serve()
    node.wait_for_waits(job)
    waits += node.total("gpusampd_line_waits_total", line=WAIT_LINE)
    job.stop()
    node.service.wait_for("finished with train.py")
    assert len(files(node)) == 2

    result = history(node, "--since", "1h", "--job", 77)
    assert [process["pid"] for process in result["processes"]] == [job.pid]
    line = result["lines"][0]
    assert line["line"] == WAIT_LINE and "Synchronize" in line["source"] and line["waits"] >= waits
    assert history(node, files(node)[1])["level"] == "no-inject"
    tomorrow = time.strftime("%Y-%m-%d %H:%M", time.localtime(time.time() + 86400))
    for choice in ["--until", "1h"], ["--since", tomorrow], ["--job", 78], ["--user", "nobody"]:
        assert "has nothing" in node.run("report", *choice, status=1).stderr
    assert "no full window" in node.run("report", "--full-windows", status=1).stderr

    node.stop()
    assert "cannot reach the service" in node.run("report", "--since", "1h", status=1).stderr
    assert history(node, "--state-dir", node.state) == result


def test_the_oldest_files_go_first_and_new_ones_rotate(node):
    folder = node.state / "history"
    folder.mkdir(parents=True)
    for name, age_s in ("0-1-1.gsp", 7300), ("0-2-2.gsp", 300), ("0-3-3.gsp", 200), ("notes", 9999):
        (folder / name).write_bytes(b"x" * (100 if age_s > 300 else 5000))
        os.utime(folder / name, (time.time() - age_s,) * 2)

    node.configure("[history]\nmax_age = 2h")
    node.serve()
    assert sorted(os.listdir(folder)) == ["0-2-2.gsp", "0-3-3.gsp", "notes"]
    node.reload("[history]\nmax_size = 8k\nwrite_every = 1s")
    until(lambda: sorted(os.listdir(folder)) == ["0-3-3.gsp", "notes"])

    job = node.job()
    until(lambda: len(list(folder.glob(f"0-{job.pid}-*"))) >= 2)
    assert len(history(node, "--since", "1m")["processes"]) == 1


def test_a_full_disk_loses_nothing_of_a_running_job(node):
    folder = node.state / "history"
    folder.mkdir(parents=True)
    node.configure("[history]\nwrite_every = 1s")
    mount = f'mount -t tmpfs -o size=256k tmpfs {folder} && exec "$@"'
    node.serve(prefix=["unshare", "--mount", "sh", "-c", mount, "sh"])
    ballast = Path(f"/proc/{node.service.pid}/root{folder}/ballast")
    with pytest.raises(OSError) as failure:
        ballast.write_bytes(bytes(1 << 20))
    assert failure.value.errno == errno.ENOSPC

    job = node.job()
    node.service.wait_for("No space left on device")
    node.wait_for_waits(job)
    assert node.total("gpusampd_history_write_failures_total") > 0
    ballast.unlink()
    node.service.wait_for("being written again")

    stream = node.stream()
    stream.summary()
    before = node.total("gpusampd_line_waits_total")
    written = history(node, "--since", "1h")["waits"]
    assert 0 < before <= written <= node.total("gpusampd_line_waits_total")


def test_the_options_are_checked(node):
    assert "--since takes a time" in node.run("report", "--since", "dawn", status=2).stderr
    assert "not both" in node.run("report", "--since", "1h", "run.gsp", status=2).stderr
