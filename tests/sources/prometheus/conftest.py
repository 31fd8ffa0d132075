"""A real Prometheus and a real VictoriaMetrics that hold the same made-up hour, and a stand-in that can misbehave."""

import gzip
import json
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from monitor.cli.options import Choice
from monitor.cli.setup import load
from monitor.sources.prometheus import client, source
from tests.harness import free_port, program, until

END = int(time.time()) // 60 * 60 - 4 * 3600
START = END - 3600
GONE = END - 1200  # the last scrape of target b is just before this


def _samples():
    """Yields each series with its scrape interval, and its value as a function of the seconds since START."""
    for target in 'instance="a",job="web"', 'instance="b",job="web"':
        yield f"temperature{{{target}}}", 15, lambda t: 20.5
        yield f'http_requests_total{{{target},code="200"}}', 15, lambda t: 10 * t
        yield f'http_errors_total{{{target},kind="x"}}', 15, lambda t: t if t > 600 else None
        for bound, share in ("0.1", 0.5), ("1.0", 1), ("+Inf", 1):
            yield f'took_seconds_bucket{{{target},le="{bound}"}}', 15, lambda t, share=share: 10 * share * t
        yield f"took_seconds_count{{{target}}}", 15, lambda t: 10 * t
        yield f"took_seconds_sum{{{target}}}", 15, lambda t: 3 * t
    a = 'instance="a",job="web"'
    yield f"slow_total{{{a}}}", 300, lambda t: 2 * t
    yield f"restarting_total{{{a}}}", 15, lambda t: 4 * (t % 1500 or 1500)
    yield f"interrupted_total{{{a}}}", 15, lambda t: None if 1000 < t < 1200 else 3 * t
    yield f'calls_total{{{a},status="200"}}', 15, lambda t: 3 * t
    yield f'calls_total{{{a},status="503"}}', 15, lambda t: t if t > 2700 else None
    yield f"pause_seconds_sum{{{a}}}", 15, lambda t: t
    yield f"pause_seconds_count{{{a}}}", 15, lambda t: 4 * t
    yield f'pause_seconds{{{a},quantile="1.0"}}', 15, lambda t: 0.5
    yield f'odd{{{a},path="/é \\"x\\" ]],[\\\\"}}', 15, lambda t: 1
    yield f"broken{{{a}}}", 15, lambda t: "NaN"
    yield 'thread_count{job="batch"}', 15, lambda t: 7
    for name in "process_open_fds", "node_exporter_build_info":  # it runs for one minute in ten
        yield f'{name}{{instance="c",job="node"}}', 15, lambda t: 1 if (START + t) % 600 < 60 else None
    for noise in "up", "scrape_samples_scraped", "go_goroutines", "app_info", "anomaly_monitor_series", "job:x:sum":
        yield f"{noise}{{{a}}}", 15, lambda t: 1
    for clock in "node_time_seconds", "last_backup_seconds":
        yield f"{clock}{{{a}}}", 15, lambda t: START + t


def _lines(unit):
    for series, interval, value in sorted(_samples(), key=lambda each: each[0]):
        for moment in range(START + 5, GONE if 'instance="b"' in series else END, interval):
            if (number := value(moment - START)) is not None:
                yield f"{series} {number} {moment * unit}\n"


@contextmanager
def _serving(words, url):
    def ready():
        try:
            return urllib.request.urlopen(url, timeout=5).status
        except OSError:
            return False

    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            until(ready, what=words[0])
            yield
        finally:
            process.kill()


@pytest.fixture(scope="session")
def prometheus(tmp_path_factory):
    """It has a path prefix, and so few samples to a query that it refuses the larger ones."""
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    (folder / "history").write_text("".join(_lines(1)) + "# EOF\n")
    (folder / "empty.yml").write_text("{}")
    load = ["tsdb", "create-blocks-from", "openmetrics", "-q", folder / "history", folder / "db"]
    subprocess.run([program("promtool"), *load], check=True)
    words = [program("prometheus"), f"--config.file={folder}/empty.yml", f"--storage.tsdb.path={folder}/db"]
    words += [f"--web.listen-address={address}", "--web.route-prefix=/prom", "--query.max-samples=400"]
    with _serving(words, f"http://{address}/prom/-/ready"):
        yield f"http://{address}/prom"


@pytest.fixture(scope="session")
def victoria(tmp_path_factory):
    address = f"127.0.0.1:{free_port()}"
    words = [
        program("victoria-metrics"),
        f"-httpListenAddr={address}",
        f"-storageDataPath={tmp_path_factory.mktemp('vm')}",
    ]
    url = f"http://{address}"
    with _serving(words, f"{url}/health"):
        urllib.request.urlopen(f"{url}/api/v1/import/prometheus", "".join(_lines(1000)).encode())

        def stored():
            urllib.request.urlopen(f"{url}/internal/force_flush")
            return b'"up"' in urllib.request.urlopen(f"{url}/api/v1/export?match[]=up").read()

        until(stored)
        yield url


@pytest.fixture(params=["prometheus", "victoria"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def times():
    """The first time of the real servers' data, the time at which target b is gone, and the end."""
    return START, GONE, END


@pytest.fixture
def settings():
    def settings(url, *sets):
        return load(Choice(None, None, ("prometheus.history=6h", *sets)), (url,))[0].streams["default"]

    return settings


class StandIn(ThreadingHTTPServer):
    """Has the gauge `load` for each of `targets`. `fault` may return a status, a body and headers for a request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.targets, self.types, self.requests = ["a", "b"], {}, []
        self.fault = lambda path, form: None
        self.clock = lambda: time.time()

    def data(self, path, form):
        if path == "metadata":
            return {name: [{"type": kind}] for name, kind in self.types.items()}
        if path.startswith("label"):
            return [] if "[1-5]" in form["match[]"] else ["load", *self.types]
        if path == "query":
            return {"result": [{"metric": {"__name__": "load"}, "value": [0, str(len(self.targets))]}]}
        start, end, step = (int(float(form[name])) for name in ("start", "end", "step"))
        values = [[moment, "1.5"] for moment in range(start, end + 1, step)]
        return {"result": [{"metric": {"instance": target}, "values": values} for target in self.targets]}

    def handle_error(self, *_):
        pass


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.removeprefix("/api/v1/").partition("?")
        form = dict(urllib.parse.parse_qsl(query or self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.server.requests.append((path, form, self.headers))
        whole = 200, {"status": "success", "data": self.server.data(path, form)}, {}
        status, body, headers = self.server.fault(path, form) or whole
        self.send_response(status)
        body = body if isinstance(body, bytes) else json.dumps(body, indent=1).encode()
        if self.headers["Accept-Encoding"] == "gzip":
            body, headers = gzip.compress(body), headers | {"Content-Encoding": "gzip"}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def date_time_string(self):
        return super().date_time_string(self.server.clock())

    def log_message(self, *_):
        pass


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(client, "RETRY_SECONDS", (0, 0))
    monkeypatch.setattr(source, "RETRY_SECONDS", (0.02, 0.02))
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
