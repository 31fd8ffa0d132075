"""Values such as a daemon would hold, and a server that shows them."""

import contextlib
import http.client
import math
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from monitor.config import Config
from monitor.core.health import Health, Vitals
from monitor.core.incident import Incident, Place, Reading, Reason, Signature, Trace
from monitor.core.series import Feature, Points, ScoredPoints
from monitor.outputs.meter import Meter
from monitor.state.store import Change, Store
from monitor.state.timeline import Timeline
from monitor.web.server import Server
from monitor.web.status import Daemon
from tests import harness

START = 1_767_323_045.0  # 2026-01-02 03:04:05 UTC
NOW = 1_767_326_400.0  # 2026-01-02 04:00:00 UTC


def scored(times, keys, features, strength, expected=100.0):
    """Each feature of each key at each time. The band is a fifth each way, and the value follows the strength."""
    keys = list(keys)
    times = np.repeat(np.array(times, float), len(keys))
    samples, shape = np.arange(len(times)), (len(times), len(features))
    strength, expected = (np.broadcast_to(np.float32(each), shape).ravel() for each in (strength, expected))
    value = expected + expected / 5 * strength
    named = tuple(Feature(name, name.partition(": ")[0]) for name in features)
    points = Points(named, np.repeat(samples, shape[1]), np.tile(np.arange(shape[1]), shape[0]), value.astype(float))
    keys = pl.Series(keys, dtype=pl.String).gather(samples % len(keys))
    return ScoredPoints(points, times, keys, value, expected, expected * 4 / 5, expected * 6 / 5, strength)


def trace(feature, usual, seen, start=START):
    steps = range(-90, 12)
    level = [usual * (1 + 0.2 * math.sin(step / 25)) for step in steps]
    values = [
        (each if step < 0 else seen) * (1 + 0.1 * math.sin(step**2)) for step, each in zip(steps, level, strict=True)
    ]
    times = [start + 60 * step for step in steps]
    return Trace(feature, np.array([times, values, *np.outer([0.7, 1.3], level)]))


def incident(**changes):
    usual = {
        "id": "3f9a61c2",
        "stream": "web",
        "key": "host-3",
        "start": START,
        "score": 14.25,
        "feature": "status 5xx",
        "reasons": [Reason("status 5xx", 212, 4), Reason("bytes", 30_000, 120_000)],
        "examples": ['"GET /cart?id=*** HTTP/1.1" 502 157', "Traceback (most recent call last):\n\tKeyError: 'price'"],
        "source": "access.log",
        "line": 48_211,
        "traces": [trace("status 5xx", 4, 212), trace("bytes", 120_000, 30_000)],
    }
    return Incident(**(usual | {"group": changes.get("id", usual["id"])} | changes))


def access_log(until=None):
    """Twelve hours, in which most requests fail from 10:00 to 10:30. With `until`, it stops at 10:30, moved to then."""
    random, lines = np.random.default_rng(0), []
    midnight = until - 630 * 60 if until else datetime(2026, 1, 2, tzinfo=UTC).timestamp()
    for minute in range(630 if until else 720):
        at = datetime.fromtimestamp(midnight + 60 * minute, UTC).strftime("%d/%b/%Y:%H:%M:%S +0000")
        for _ in range(random.poisson(30)):
            status = 502 if 600 <= minute < 630 and random.random() < 0.7 else 200
            lines.append(f'192.0.2.1 - - [{at}] "GET /pay?card=hunter2 HTTP/1.1" {status} 512 "-" "curl"\n')
    return "".join(lines)


def meter(name="web", **health):
    made = Meter(name)
    made.health = Health(**({"model_ready": True, "score_threshold": 6.0} | health))
    return made


def fleet(count=500, now=None):
    """Returns the meters, incidents and scored points of a week of four streams, one of which has 40 hosts."""
    now, random = (now or time.time()) // 60 * 60, np.random.default_rng(0)
    hosts = [f"web-{number:02}" for number in range(1, 41)]

    def on_host(id, key, start, feature="cpu", usual=21, seen=97, **more):
        told = {"reasons": [Reason(feature, seen, usual)], "traces": [trace(feature, usual, seen, start)], "step": 60}
        told |= {"where": [Place("host", key)], "examples": [], "source": None, "group": id}
        return incident(id=id, stream="hosts", key=key, start=start, feature=feature, **(told | more))

    def on_route(id, start, **more):
        told = {
            "reasons": [Reason("status 5xx", 212, 3, True), Reason("request_time", 2.4, 0.061)],
            "where": [Place("path", "/api/payments", 0.94, 199, 0.4), Place("upstream", "10.9.0.3", 1.0, 212, 1)],
            "examples": ['203.0.113.7 - - "POST /api/payments?card=*** HTTP/1.1" 502 157 "-" "Mozilla/5.0" 2.412'],
            "traces": [trace("status 5xx", 3, 212, start), trace("request_time", 0.061, 2.4, start)],
            "group": id,
        }
        return incident(id=id, stream="shop", key=None, start=start, step=300, **(told | more))

    stored = []
    for number, start in enumerate(np.sort(now - random.integers(120, 10_000, count) * 60).tolist()):
        ending = random.choice(["recovered", "adopted", "dismissed"], p=[0.9, 0.05, 0.05]).item()
        closed = {"end": start + 60 * int(random.integers(2, 40)), "outcome": ending}
        closed["severity"] = "critical" if random.random() < 0.1 else "warning"
        what = [("cpu", 21, 97), ("disk_read_bytes", 4e8, 3e10), ("load", 1.2, 14)][number % 3]
        host = hosts[int(40 * random.random() ** 2)]
        id = f"{number * 2654435761 % 16**10:010x}"
        stored.append(on_host(id, host, start, *what, **closed) if number % 10 else on_route(id, start, **closed))
    readings = [Reading(None, "status 5xx", 180, 3, 0, 14), Reading(None, "request_time", 2.1, 0.06, 0.03, 0.1)]
    shop = on_route("route", now - 660, severity="critical", group="outage", readings=readings)
    still_open = [on_host(f"host{n}", hosts[n], now - 780 + 20 * n, group="outage") for n in range(9)]
    silence = {"reasons": [Reason("seconds of silence", 110, 60)], "signature": Signature(silent=True)}
    still_open.append(on_host("silent", "web-33", now - 1030, since=now - 1140, traces=[], **silence))
    meters = [
        meter("db"),
        meter("mail", model_ready=False, problems=("/var/log/mial.log does not exist. Check the path in `input`.",)),
        meter("hosts", open_incidents=tuple(still_open), series=120),
        meter("shop", open_incidents=(shop,)),
    ]
    for each in meters[0], *meters[2:]:
        each.last_record, each.records, each.samples = now, 1_204_311, 48_211
    times = now - np.arange(4 * 1440)[::-1] * 60
    rhythm = (1 + 0.4 * np.sin(times / 86400 * 2 * np.pi)).repeat(40)[:, None] * [21, 4e8, 1.2]
    strength = random.normal(0, 0.13, rhythm.shape)
    strength[-40 * 190 + 16 : -40 * 170 : 40, 1] += 0.6
    return (
        meters,
        [*stored, *still_open, shop],
        scored(times, hosts, ["cpu", "disk_read_bytes", "load"], strength, rhythm),
    )


@contextlib.contextmanager
def serving(meters=(), stored=(), points=None, vitals=None, scrape=lambda: b"up 1\n", **settings):
    """Serves the pages. `points` are those of the stream `hosts`, and the server has the `store`."""
    config = Config(**({"listen": "127.0.0.1:0"} | settings))
    folder = config.state_dir and Path(config.state_dir)
    with contextlib.ExitStack() as stack:
        store, timeline = (stack.enter_context(contextlib.closing(kind(folder))) for kind in (Store, Timeline))
        streams = {each.stream for each in (*meters, *stored)}
        store.commit({name: Change(incidents=[each for each in stored if each.stream == name]) for name in streams})
        if points:
            timeline.configure({"hosts": []})
            timeline.add("hosts", [points], time.time())
            timeline.flush(time.time())
        server = Server(Daemon(lambda: config, lambda: meters, vitals or Vitals(), store, store, timeline), scrape)
        server.store = store
        yield stack.enter_context(contextlib.closing(server))


@contextlib.contextmanager
def nginx(folder, front, location):
    """Runs the real nginx at `front`, with one `location` block."""
    folders = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders}"
        f"server {{ listen {front}; proxy_http_version 1.0; {location} }} }}"
    )
    process = subprocess.Popen([harness.program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
    try:
        harness.until((folder / "pid").exists)
        yield
    finally:
        process.terminate()
        process.wait()


def get(address, path, headers=None, method="GET", body=None):
    """The response, with its body as `text`."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=90)) as connection:
        connection.request(method, path, body, headers=headers or {})
        response = connection.getresponse()
        response.text = response.read().decode()
    return response
