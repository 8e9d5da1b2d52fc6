# SPDX-License-Identifier: Apache-2.0
"""The files in systemd/monitoring, against a real Prometheus and pprof that read a real service."""

import json
import os
import re
import shutil
import socket
import subprocess
import urllib.parse
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest
from serving import TOOLS, WAIT_LINE, Node, until
from support import DEADLINE_S, ROOT, missing, need_root

MONITORING = ROOT / "systemd/monitoring"
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
RANGES = {"__range": "3h", "__rate_interval": "1m", "window": "15m"}
CHOICES = {"hostname": socket.gethostname(), "user": "root", "slurm_job": "77"}


def tool(name):
    path = ROOT / "build/prometheus" / name
    if not path.exists():
        missing(f"needs {name}: run 'make prometheus'")
    return path


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_S, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def node():
    need_root()
    with ExitStack() as stack:
        node = Node(stack)
        node.configure("[tracing]\nfull_every = 1s\nfull_for = 1m")
        job = node.job(RANK=3, SLURM_JOB_ID=77)
        node.serve(env={"LD_LIBRARY_PATH": TOOLS, "STAND_IN_PID": job.pid})
        until(lambda: node.total("gpusampd_job_gpu_busy_seconds_total"))
        yield node


@pytest.fixture(scope="module")
def prometheus(node):
    """Asks the API of a Prometheus that has the example's settings, but for address and pace."""
    settings = node.folder / "prometheus.yml"
    text = (MONITORING / settings.name).read_text().replace("15s", "500ms")
    settings.write_text(text.replace("127.0.0.1:9747", node.url.removeprefix("http://")))
    shutil.copy(MONITORING / "alerts.yml", node.folder)
    shutil.copy(node.state / "token", node.folder / "gpusampd.token")
    server = node.start(
        [tool("prometheus"), "--config.file", settings, "--web.listen-address", "127.0.0.1:0"]
        + ["--storage.tsdb.path", node.folder / "series"],
        stderr=subprocess.STDOUT,
    )
    address = re.search(r"address=(\S+)", server.wait_for('"Listening on"'))[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_ready():
        try:
            return opener.open(f"http://{address}/-/ready", timeout=DEADLINE_S).read()
        except urllib.error.HTTPError:
            return False

    def ask(path, **query):
        url = f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(query)}"
        with opener.open(url, timeout=DEADLINE_S) as response:
            return json.load(response)["data"]

    until(is_ready)
    return ask


def results(prometheus, panel, choices):
    """What Grafana would get for a panel, with its variables set so."""
    (target,) = panel["targets"]
    query = re.sub(r"\$(\w+)", lambda name: {**RANGES, **choices}[name[1]], target["expr"])
    return prometheus("query", query=query)["result"]


def test_the_rules_fire_when_they_should_and_only_then():
    run(tool("promtool"), "check", "rules", "--lint-fatal", MONITORING / "alerts.yml")
    run(tool("promtool"), "test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_promtool_passes_the_metrics_and_the_settings(node, prometheus):
    run(tool("promtool"), "check", "metrics", input=node.get("/metrics").read().decode())
    run(tool("promtool"), "check", "config", node.folder / "prometheus.yml")


def test_pprof_reads_the_endpoint(node):
    if not shutil.which("go"):
        missing("needs go")
    url = node.url.replace("//", f"//any:{node.token}@") + "/debug/pprof/profile?seconds=2"
    command = ["go", "tool", "pprof", "-top", "-lines", "-sample_index=blocked", url]
    env = {**os.environ, "PPROF_TMPDIR": str(node.folder), "no_proxy": "*"}
    until(lambda: re.search(rf"cum%\n.*train\.py:{WAIT_LINE}\n", run(*command, env=env)))


def test_the_rules_use_only_series_that_the_service_has(prometheus):
    groups = prometheus("rules")["groups"]
    queries = " ".join(rule["query"] for group in groups for rule in group["rules"])
    names = set(re.findall(r"gpusampd_\w+", queries))
    assert names and not [name for name in names if "blocked" in name]
    until(lambda: prometheus("query", query='up{job="gpusampd"} == 1')["result"])
    assert names <= set(prometheus("label/__name__/values"))


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_every_panel_has_data(prometheus, panel):
    everything = dict.fromkeys(CHOICES, ".*")
    rows = until(lambda: results(prometheus, panel, everything))
    until(lambda: results(prometheus, panel, CHOICES))
    assert not results(prometheus, panel, {**everything, "hostname": "elsewhere"})

    legend = re.findall(r"\{\{(\w+)\}\}", panel["targets"][0].get("legendFormat", ""))
    assert all(set(legend) <= set(row["metric"]) for row in rows)

    # increase() extrapolates each series by itself, so a share can overshoot in the first scrapes.
    def is_in_range():
        values = [float(row["value"][1]) for row in results(prometheus, panel, everything)]
        return values and all(0 <= value <= most for value in values)

    most = 1 if panel["fieldConfig"]["defaults"]["unit"] == "percentunit" else float("inf")
    until(is_in_range)


def test_the_dashboard_names_the_line_that_waits(prometheus):
    (panel,) = [panel for panel in PANELS if panel["title"] == "Lines that wait for the GPU"]
    rows = until(lambda: results(prometheus, panel, CHOICES))
    top = max(rows, key=lambda row: float(row["value"][1]))["metric"]
    assert (Path(top["file"]).name, int(top["line"])) == ("train.py", WAIT_LINE)


def test_every_variable_has_its_choices(prometheus):
    until(lambda: prometheus("query", query="gpusampd_job_info")["result"])
    found = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(
                r"label_values\((\w+), (\w+)\)", variable["query"]
            ).groups()
            (found[variable["name"]],) = prometheus(f"label/{label}/values", **{"match[]": series})
    assert found == CHOICES
