"""From a fault in the input to a webhook, through the real daemon, Prometheus and Alertmanager."""

import json
import random
import subprocess
import threading
import time
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from msgspec.structs import replace

from monitor.config import Config, Settings
from monitor.core.health import Health, Vitals
from monitor.core.incident import Incident, Place, Reading, Reason
from monitor.core.outcome import Outcome
from monitor.outputs import alertmanager as posting
from monitor.outputs import meter
from monitor.outputs.metrics import Exporter
from tests.harness import ROOT, Daemon, call, free_port, program, until
from tests.servers import Alertmanager, Prometheus


def rows(count, cpu=30):
    noise = random.Random(count).gauss
    return "".join(json.dumps({"cpu": noise(cpu, 2), "load": noise(4, 1)}) + "\n" for _ in range(count))


FAULT = rows(50, cpu=97)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / "model"
    call("fit", "-", "--model", file, "--set", "model.kind=multivariate", stdin=rows(5000).encode())
    return file


class Host:
    """A daemon that can be restarted. Its stream NAME reads stdin, and NAME-later reads the file `later`."""

    def __init__(self, folder, name, model, **config):
        self.folder, self.port = folder / name, free_port()
        self.folder.mkdir()
        self.later = self.folder / "later.jsonl"
        self.later.touch()
        inputs = {name: "-", f"{name}-later": str(self.later)}
        streams = {stream: {"input": [path], "model": {"file": str(model)}} for stream, path in inputs.items()}
        config |= {"streams": streams, "state_dir": str(self.folder / "state")}
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config))

    def start(self, stack):
        self.daemon = stack.enter_context(Daemon(self.folder, "--config", self.folder / "config.yaml", port=self.port))
        self.daemon.reach("model_ready", 2)
        return self.daemon


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.mark.parametrize(
    "words",
    [
        ("promtool", "check", "config", "prometheus.yml"),
        ("promtool", "test", "rules", "rules_test.yml"),
        ("amtool", "check-config", "alertmanager.yml"),
    ],
    ids=lambda words: words[-1],
)
def test_shipped_file_passes_its_tool(words):
    done = subprocess.run([program(words[0]), *words[1:]], cwd=ROOT / "prometheus", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_fault_pages_once_either_way_and_not_again_after_a_restart(tmp_path, model, stack):
    alertmanager = stack.enter_context(Alertmanager(tmp_path))
    alertmanager.start()
    ruled = Host(tmp_path, "ruled", model)
    posted = Host(tmp_path, "posted", model, alertmanager=alertmanager.url)
    hosts = [ruled, posted]
    prometheus = stack.enter_context(Prometheus(tmp_path, hosts, alertmanager))
    prometheus.start()

    def paged():
        return sorted(alert["labels"]["stream"] for alert in alertmanager.told())

    def ruled_on():
        return sorted(each["metric"]["stream"] for each in prometheus.query('ALERTS{alertname="AnomalyIncident"}'))

    for host in hosts:
        host.start(stack).write(rows(3000) + FAULT)
    until(lambda: len(paged()) >= 2 and len(prometheus.query("anomaly_monitor_incident_keys")) == 2)
    assert paged() == ["posted", "ruled"]
    for alert in alertmanager.told():
        assert (alert["labels"]["feature"], alert["labels"]["severity"]) == ("cpu", "warning")
        link = alert["annotations"]["link"]
        host = ruled if alert["labels"]["stream"] == "ruled" else posted
        assert link == f"{host.daemon.url}/incidents/{alert['labels']['id']}"
        assert "cpu" in host.daemon.get(link.removeprefix(host.daemon.url))

    for host in hosts:
        assert host.daemon.stop() == 0
    until(lambda: len(prometheus.query("up == 0")) == 2)
    for host in hosts:
        host.start(stack).write(FAULT)
        host.daemon.reach("anomalies_total", 50)
        host.later.write_text(FAULT)  # a page for the restart would have come by the time that this one does
    until(lambda: len(paged()) >= 4 and len(prometheus.query("anomaly_monitor_incident_keys")) == 4)
    assert paged() == ["posted", "posted-later", "ruled", "ruled-later"]
    assert ruled_on() == ["ruled", "ruled-later"]


class Outputs:
    """The real exporter and poster of a daemon, told of incidents by the test."""

    def __init__(self, stack, alertmanager=None):
        streams = {"web": Settings(), "db": Settings(), "fleet": Settings(input=("http://127.0.0.1:9090",))}
        config = Config(streams=streams, alertmanager=alertmanager)
        self.meters = [meter.Meter(name) for name in streams]
        self.poster = stack.enter_context(closing(posting.Alertmanager(lambda: config, Vitals())))
        exporter = Exporter(lambda: self.meters, Vitals(heartbeat=time.time()), lambda: config)

        class Metrics(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.end_headers()
                self.wfile.write(exporter.scrape())

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Metrics))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(server.shutdown)
        self.port = server.server_port

    def show(self, *still_open, closed=()):
        closed = tuple(replace(each, end=each.start, outcome="recovered") for each in closed)
        for each in self.meters:
            each.add(Outcome(incidents=tuple(one for one in closed if one.stream == each.stream)), time.time())
            own = tuple(one for one in still_open if one.stream == each.stream)
            each.health = Health(model_ready=True, open_incidents=own)
        self.poster.update(still_open, closed)


def incident(id, stream, start, group, **more):
    known = {"key": None, "score": 9.0, "feature": "status 5xx", "reasons": [Reason("status 5xx", 212.0, 3.0)]}
    return Incident(id=id, stream=stream, start=start, group=group, **known, **more)


@pytest.mark.parametrize("way", ["rule", "post"])
def test_group_notifies_once_and_again_when_it_turns_critical(tmp_path, stack, monkeypatch, way):
    monkeypatch.setattr(meter, "LINGER", 0.5)
    monkeypatch.setattr(posting, "SHORTEST", 0.5)
    alertmanager = stack.enter_context(Alertmanager(tmp_path))
    alertmanager.start()
    outputs = Outputs(stack, alertmanager.url if way == "post" else None)
    if way == "rule":
        stack.enter_context(Prometheus(tmp_path, [outputs], alertmanager)).start()

    def notified(count):
        """The receiver and the incidents of each notification, once there are so many."""

        def so_far():
            messages = [each for each in alertmanager.messages if "group" in each["groupLabels"]]
            return [(each["receiver"], [alert["labels"]["id"] for alert in each["alerts"]]) for each in messages]

        until(lambda: len(so_far()) >= count)
        return so_far()

    def arrived(id):
        until(lambda: any(alert["labels"].get("id") == id for alert in alertmanager.active()))

    first = incident("a", "web", 100.0, "a", where=[Place("path", "/cart", 0.9)])
    outputs.show(first)
    assert notified(1) == [("chat", ["a"])]
    assert "/cart" in alertmanager.told()[0]["annotations"]["summary"]

    # Another stream joins, the place changes, and then the first incident closes while the second goes on.
    second = incident("b", "db", 60.0, "a")
    outputs.show(replace(first, where=[Place("path", "/pay", 0.9)]), second)
    arrived("b")
    outputs.show(second, closed=[first])
    worse, also_worse = (incident(id, "web", 200.0, "a", severity="critical") for id in "cd")
    outputs.show(second, worse)
    assert notified(2)[1:] == [("pager", ["c"])]

    outputs.show(second, worse, also_worse)
    arrived("d")
    outputs.show(second, worse, also_worse, incident("e", "db", 300.0, "e"))
    assert notified(3)[2:] == [("chat", ["e"])]


def test_scoring_goes_on_while_alertmanager_is_down_and_the_page_comes_when_it_is_back(tmp_path, model, stack):
    alertmanager = stack.enter_context(Alertmanager(tmp_path))
    daemon = Host(tmp_path, "web", model, alertmanager=alertmanager.url).start(stack)
    daemon.write(FAULT + rows(3000))
    assert daemon.reach("samples_total", 3050) == 3050
    until(lambda: daemon.metric("alertmanager_ok") == 0)
    alertmanager.start()
    (alert,) = until(alertmanager.told)
    assert alert["annotations"]["description"].startswith("cpu: ")
    daemon.reach("alertmanager_ok", 1)


def test_every_query_of_the_dashboard_has_an_answer_and_adds_up_across_daemons(tmp_path, model, stack):
    hosts = []
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        hosts.append(Host(tmp_path / name, "web", model))
    outputs = Outputs(stack)
    band = Reading("db-1:9100", 'node_load1{job="node"}', 9.0, 1.0, 0.0, 3.0)
    outputs.show(incident("a", "fleet", 0.0, "a", where=[Place("instance", "db-1:9100", 1.0)], readings=[band]))
    prometheus = Prometheus(tmp_path, [*hosts, outputs], stack.enter_context(Alertmanager(tmp_path)))
    stack.enter_context(prometheus)
    prometheus.start()
    daemons = [host.start(stack) for host in hosts]
    until(lambda: len(prometheus.query("up == 1")) == 3)
    for daemon in daemons:
        daemon.write(rows(3000) + "{not json\n" + FAULT)
    until(lambda: len(prometheus.query("anomaly_monitor_incident_keys")) == 3)
    assert prometheus.query('anomaly_monitor_incident_expected{metric="node_load1",job="node",instance="db-1:9100"}')

    dashboard = json.loads((ROOT / "prometheus/dashboard.json").read_text())
    answers = {}
    for panel in dashboard["panels"]:
        stream = "fleet" if panel["title"] in ("Where", "Open incidents against what was expected") else "web"
        for target in panel["targets"]:
            query = target["expr"].replace("$instance", ".*").replace("$stream", stream)
            query = query.replace("$__rate_interval", "5m").replace("$__range", "1h")
            answers[panel["title"]] = until(lambda query=query: prometheus.query(query), what=query)
    stats = ("Open incidents", "Daemons down", "Daemons in trouble", "Streams warming up")
    assert [answers[title][0]["value"][1] for title in stats] == ["2", "0", "0", "0"]
    assert {row["metric"]["url"] for row in answers["Incidents in this time range"]} == {each.url for each in daemons}
    for variable in dashboard["templating"]["list"][1:]:
        metric, label = variable["query"].removeprefix("label_values(").removesuffix(")").split(", ")
        values = prometheus.get(f"/api/v1/label/{label}/values", **{"match[]": metric})["data"]
        assert len(values) == {"stream": 4, "instance": 3}[label]
