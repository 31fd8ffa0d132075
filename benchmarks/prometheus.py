"""What it costs to learn a Prometheus server's history, and to follow it by the minute.

    python -m benchmarks.prometheus [history] [live]

A stand-in gives the answers, with all of a float's digits as the real server's have, because loading a
hundred million points into a real one takes longer than reading them. Its own CPU time is not counted.
"""

import json
import re
import sys
import tempfile
import threading
import time
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.markdown import row, table
from benchmarks.measure import COMMAND, Daemon, Process

METRICS, SHAPES, MINUTES = 100, 25, 3


class StandIn(ThreadingHTTPServer):
    """Every host has the same metrics, each with a daily rhythm and noise."""

    def __init__(self, series):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.hosts = f"http://127.0.0.1:{self.server_port}", series // METRICS
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def data(self, path, form):
        names = [f"app_metric_{number}_bytes" for number in range(METRICS)]
        if path == "metadata":
            return "{}"
        if path.startswith("label"):
            return json.dumps([] if "[1-5]" in form["match[]"] else names)
        if path == "query":
            counts = [{"metric": {"__name__": name}, "value": [0, str(self.hosts)]} for name in names]
            return json.dumps({"result": counts})
        start, end, step = (int(float(form[name])) for name in ("start", "end", "step"))
        times, shapes = np.arange(start, end + 1, step), min(SHAPES, self.hosts)
        metric = int(re.search(r"metric_(\d+)", form["query"])[1])
        rhythm = 100 + 30 * np.sin(2 * np.pi * (times / 86400 + np.arange(shapes)[:, None] / shapes + metric / METRICS))
        values = rhythm + np.random.default_rng([metric, start]).normal(0, 3, rhythm.shape)
        points = pl.DataFrame({"t": np.tile(times, shapes), "v": values.ravel()}).select(
            pl.format('[{},"{}"]', "t", "v")
        )
        lists = [
            points.to_series().slice(shape * len(times), len(times)).str.join(",").item() for shape in range(shapes)
        ]
        result = (
            f'{{"metric":{{"device":"d{metric % 7}","env":"production","instance":"host-{host}.example.net:9100",'
            f'"job":"app"}},"values":[{lists[host % shapes]}]}}'
            for host in range(self.hosts)
        )
        return f'{{"result":[{",".join(result)}]}}'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path, _, query = self.path.removeprefix("/api/v1/").partition("?")
        form = dict(urllib.parse.parse_qsl(query or self.rfile.read(int(self.headers["Content-Length"])).decode()))
        body = f'{{"status":"success","data":{self.server.data(path, form)}}}'.encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def history():
    table("Learning the history", ("Series", "History", "Points", "CPU-seconds", "Peak MB"))
    for series, days in (500, 1), (5_000, 14):
        with StandIn(series) as server:
            words = COMMAND, "score", server.url, "--incidents", f"--set=prometheus.history={days}d"
            with Process(words) as process:
                cost = process.finish()
        row(f"{series:,}", f"{days}d", f"{series * days * 1440:,}", f"{cost.cpu:.1f}", f"{cost.megabytes:.0f}")


def live():
    table("Following by the minute", ("Series", "Share of a core", "Peak MB", "KB for each more series", "State MB"))
    smallest = None
    for series in 100, 50_000, 200_000:
        with StandIn(series) as server, tempfile.TemporaryDirectory() as folder:
            with Daemon(server.url, "--set=prometheus.history=20m", "--state-dir", folder) as daemon:
                # The first two steps after the history are left for the first checkpoint.
                first = daemon.reach("records_total", 1, every=5)("records_total") + 2 * server.hosts
                daemon.reach("records_total", first, every=15)
                cpu, began = daemon.cpu_so_far(), time.monotonic()
                time.sleep(60 * MINUTES)
                share = (daemon.cpu_so_far() - cpu) / (time.monotonic() - began)
                megabytes = daemon.stop().megabytes
            stored = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()) / 1e6
        smallest = smallest or megabytes
        row(f"{series:,}", share, f"{megabytes:.0f}", f"{1000 * (megabytes - smallest) / series:.1f}", f"{stored:.0f}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("history", "live"):
        {"history": history, "live": live}[name]()
