"""Prometheus scrapes a server under load, and evaluates every query that conf/ has."""

import json
import math
import re
import shutil
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import graphs
import numpy as np
import pytest
from harness import ROOT, Server, fake_gpus, wait_for

CONF = ROOT / "conf" / "prometheus"
ALERT_TESTS = Path(__file__).with_name("alerts.yml")
DASHBOARD = json.loads((ROOT / "conf" / "grafana" / "dashboard.json").read_text())
TARGETS = [(p["title"], target) for p in DASHBOARD["panels"] for target in p.get("targets", [])]
ROWS, ROUNDS = 3, 4


def promtool(*words, **options):
    result = subprocess.run(["promtool", *words], capture_output=True, **options)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()


class Prometheus:
    """With the shipped config, but for the server's address and quicker intervals."""

    def __init__(self, folder, server):
        config = (CONF / "prometheus.yml").read_text().replace("15s", "500ms")
        assert "inferd:8501" in config
        config = config.replace("inferd:8501", f"127.0.0.1:{server.port}")
        (folder / "prometheus.yml").write_text(config)
        shutil.copy(CONF / "rules.yml", folder)
        self.moment = {}
        self.log = folder / "log"
        with self.log.open("wb") as log:
            command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
            command += ["--web.listen-address=127.0.0.1:0"]
            self.process = subprocess.Popen(command, cwd=folder, stderr=log)

    def wait_until_ready(self):
        def find():
            log = self.log.read_text()
            assert self.process.poll() is None, log
            return "ready to receive" in log and re.search(r'Listening on" address=(\S+)', log)

        self.address = wait_for(find, "Prometheus")[1]

    def get(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.urlopen(url) as reply:
            return json.load(reply)["data"]

    def query(self, expression):
        """The labels and the value of each series."""
        found = self.get("query", query=expression, **self.moment)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def hold_at_last_scrape(self):
        """On a loaded machine a later scrape may time out, which makes every series stale."""
        ((_, seconds),) = wait_for(lambda: self.query("timestamp(inferd_build_info)"))
        self.moment = {"time": seconds + 0.001}

    def rules(self):
        return [rule for group in self.get("rules")["groups"] for rule in group["rules"]]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    graphs.save(root, "net", graphs.mlp(8, 64, 2))
    graphs.save(root, "card", graphs.mlp(8, 64, 2), config={"devices": ["gpu:0"]})
    graphs.save(root, 'broken "one"\\', b"this is no model")
    with Server(root, env=fake_gpus()) as started:
        yield started


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, server):
    """Once it has seen each of several rounds of requests, with a failure in each."""
    started = Prometheus(tmp_path_factory.mktemp("prometheus"), server)
    try:
        started.wait_until_ready()
        inputs = {"x": np.ones((ROWS, 8), "f")}
        for count in range(1, ROUNDS + 1):
            server.infer("net", inputs)
            server.infer("card", inputs)
            assert server.try_infer("net", inputs, {"timeout": 1}).status == 504
            wait_for(lambda n=count: started.query(f"sum(inferd_requests_total) == {3 * n}"))
        started.hold_at_last_scrape()
        yield started
    finally:
        started.process.terminate()
        started.process.wait()


def test_promtool_accepts_the_config_and_the_rules():
    promtool("check", "config", CONF / "prometheus.yml")


def test_each_alert_fires_when_it_should():
    promtool("test", "rules", ALERT_TESTS)
    alerts = set(re.findall(r"alert: (\w+)", (CONF / "rules.yml").read_text()))
    assert alerts == set(re.findall(r'alertname="(\w+)"', ALERT_TESTS.read_text()))


def test_promtool_accepts_the_metrics(server, prometheus):
    promtool("check", "metrics", input=server.get("/metrics").body)


def test_the_rules_read_series_that_exist(prometheus):
    wait_for(lambda: {rule["health"] for rule in prometheus.rules()} == {"ok"}, "healthy rules")
    for rule in prometheus.rules():
        for side in rule["query"].split(" unless on (instance) "):
            measured = re.sub(r" (>|==) [\d.]+$", "", side)
            values = [value for _, value in prometheus.query(measured)]
            assert any(math.isfinite(value) for value in values), rule["name"]


def test_a_broken_model_is_noticed(prometheus):
    def find():
        alerts = prometheus.get("alerts")["alerts"]
        return [each for each in alerts if each["labels"]["alertname"] == "InferdModelNotServed"]

    (alert,) = wait_for(find, "the alert")
    assert alert["annotations"]["summary"].startswith('No version of broken "one"\\ is served')


def expand(prometheus, expression):
    """As Grafana does, with each variable at All."""
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            metric, label = re.fullmatch(
                r"label_values\((\w+), (\w+)\)", variable["query"]
            ).groups()
            values = prometheus.get(f"label/{label}/values", **{"match[]": metric})
            assert values, variable["name"]
            pattern = variable.get("allValue", "|".join(values))
            expression = expression.replace(f"${variable['name']}", pattern)
    return expression.replace("$__rate_interval", "10m")


@pytest.mark.parametrize(("title", "target"), TARGETS, ids=[title for title, _ in TARGETS])
def test_each_query_of_the_dashboard_has_data(prometheus, title, target):
    found = prometheus.query(expand(prometheus, target["expr"]))
    named = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
    assert any(math.isfinite(value) and named <= set(labels) for labels, value in found), found

    expected = {"Servers": 1, "Versions ready": 2, "Rows in a run": ROWS}
    if title in expected:
        assert {round(value, 6) for _, value in found} == {expected[title]}


def test_each_query_of_the_manual_has_data(prometheus):
    table = (ROOT / "docs" / "metrics.md").read_text().split("## Queries")[1].split("\n## ")[0]
    queries = re.findall(r"\| `(.*?)(?: > 0)?` \|", table)
    assert queries and all(prometheus.query(query) for query in queries)
