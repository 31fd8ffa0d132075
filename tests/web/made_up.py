"""Values such as a daemon would hold, and a server that shows them."""

import contextlib
import http.client
import math
from datetime import UTC, datetime

import numpy as np
import polars as pl

from monitor.config import Config
from monitor.core.health import Health, Vitals
from monitor.core.incident import Incident, Reason, Trace
from monitor.core.series import Feature, Points, ScoredPoints
from monitor.outputs.meter import Meter
from monitor.web.server import Server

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


def trace(feature, usual, seen):
    steps = range(-90, 12)
    level = [usual * (1 + 0.2 * math.sin(step / 25)) for step in steps]
    values = [
        (each if step < 0 else seen) * (1 + 0.1 * math.sin(step**2)) for step, each in zip(steps, level, strict=True)
    ]
    times = [START + 60 * step for step in steps]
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
    return Incident(**(usual | changes))


def access_log():
    """Twelve hours, in which most requests fail from 10:00 to 10:30."""
    random, lines = np.random.default_rng(0), []
    for minute in range(720):
        at = datetime(2026, 1, 2, *divmod(minute, 60), tzinfo=UTC).strftime("%d/%b/%Y:%H:%M:%S +0000")
        for _ in range(random.poisson(30)):
            status = 502 if 600 <= minute < 630 and random.random() < 0.7 else 200
            lines.append(f'192.0.2.1 - - [{at}] "GET /pay?card=hunter2 HTTP/1.1" {status} 512 "-" "curl"\n')
    return "".join(lines)


def meter(name="web", **health):
    made = Meter(name)
    made.health = Health(**({"model_ready": True, "score_threshold": 6.0} | health))
    return made


@contextlib.contextmanager
def serving(meters=(), stored=(), vitals=None, scrape=lambda: b"up 1\n", **settings):
    config = Config(**({"listen": "127.0.0.1:0"} | settings))
    by_id = {each.id: each for each in stored}
    server = Server(lambda: config, scrape, lambda: meters, vitals or Vitals(), lambda: stored, by_id.get, dict)
    with contextlib.closing(server):
        yield server


def get(address, path, headers=None, method="GET"):
    """The response, with its body as `text`."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=90)) as connection:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        response.text = response.read().decode()
    return response
