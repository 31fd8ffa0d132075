"""The demo's access log: the steady days of a small shop behind nginx, and one bad night."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from monitor.core.time import DAY, HOUR

_UPSTREAMS = pl.Series(["10.0.0.11:8080", "10.0.0.12:8080", "10.0.0.13:8080"])
_ROUTES = pl.DataFrame(
    [
        ("GET", "/", 0.22, 0.02),
        ("GET", "/products", 0.18, 0.06),
        ("GET", "/products/ID", 0.26, 0.04),
        ("GET", "/search", 0.12, 0.12),
        ("POST", "/cart", 0.10, 0.03),
        ("GET", "/orders/ID", 0.07, 0.05),
        ("POST", "/api/payments", 0.05, 0.25),
    ],
    schema=["method", "path", "share", "usual_seconds"],
    orient="row",
)
_USUAL_ERRORS = 0.0005


@dataclass(frozen=True)
class Fault:
    """What goes wrong, when, and for which requests. With no `path` or `upstream` it hits all of them."""

    hours_ago: float
    minutes: int
    what: str
    path: str | None = None
    upstream: str | None = None
    lost: float = 0.0  # the share of requests that never arrive
    slowdown: float = 1.0
    errors: float = 0.0


FAULTS = (
    Fault(9, 25, "one of three upstreams slows down", upstream="10.0.0.12:8080", slowdown=8),
    Fault(5, 30, "a load balancer drops most of the traffic", lost=0.95),
    Fault(0.4, 60, "a deploy breaks one route, which has 5% of the requests", path="/api/payments", errors=0.7),
)


def access_log(start: int, end: int, now: int, seed: int = 0) -> bytes:
    """Returns the lines from `start` up to `end`, with the faults placed before `now`."""
    rng = np.random.default_rng([seed, start])
    seconds = np.arange(start, end)
    rate = 1.5 + 0.5 * np.cos(2 * np.pi * (seconds - now) / DAY)
    at = np.repeat(seconds, rng.poisson(rate))
    count = len(at)
    routes = _ROUTES[rng.choice(len(_ROUTES), count, p=_ROUTES["share"].to_numpy())]
    upstreams = _UPSTREAMS.gather(rng.integers(len(_UPSTREAMS), size=count))
    took = routes["usual_seconds"].to_numpy() * rng.lognormal(0, 0.5, count)
    failed, lost = rng.random(count) < _USUAL_ERRORS, np.zeros(count, bool)
    for fault in FAULTS:
        since = at - (now - fault.hours_ago * HOUR)
        hit = (since >= 0) & (since < 60 * fault.minutes)
        for values, value in (routes["path"], fault.path), (upstreams, fault.upstream):
            if value:
                hit &= (values == value).to_numpy()
        took[hit] *= fault.slowdown
        failed[hit] |= rng.random(hit.sum()) < fault.errors
        lost[hit] |= rng.random(hit.sum()) < fault.lost
    lines = pl.DataFrame(
        {
            "client": rng.integers(1, 255, count),
            "time": pl.from_epoch(pl.Series(at)).dt.strftime("%d/%b/%Y:%H:%M:%S +0000"),
            "method": routes["method"],
            "path": routes["path"].str.strip_suffix("ID"),
            "id": pl.Series(rng.integers(1, 5000, count)).cast(str).set(~routes["path"].str.ends_with("ID"), ""),
            "status": np.where(failed, 502, rng.choice([200, 304, 404], count, p=[0.9, 0.08, 0.02])),
            "bytes": np.where(failed, 157, rng.lognormal(8.5, 0.6, count).astype(int)),
            "seconds": took.round(3),
            "upstream": upstreams,
        }
    ).filter(~lost)
    line = pl.format('203.0.113.{} - - [{}] "{} {}{} HTTP/1.1" {} {} "-" "Mozilla/5.0" {} {}\n', *lines.columns)
    return "".join(lines.select(line).to_series()).encode()
