"""The demo's access log: a small shop's steady days, and one bad night."""

from dataclasses import dataclass

import numpy as np
import polars as pl

HOUR = 3600
_PATHS = ["/", "/products", "/products/42", "/search?q=kettle", "/cart", "/checkout", "/static/app.css"]


@dataclass(frozen=True)
class Fault:
    hours_ago: float
    minutes: int
    what: str
    traffic: float = 1.0
    slowdown: float = 1.0
    errors: float = 0.0


FAULTS = (
    Fault(9, 25, "the database slows down", slowdown=8),
    Fault(5, 30, "a load balancer drops most of the traffic", traffic=0.1),
    Fault(0.4, 60, "a deploy breaks the checkout", errors=0.12),
)


def access_log(start: int, end: int, now: int) -> bytes:
    """The lines from `start` up to `end`, with the faults placed before `now`."""
    rng = np.random.default_rng(end - start if end <= now else start)
    second = np.arange(start, end)
    traffic, slowdown, errors = np.ones((3, len(second))) * [[1], [1], [0.0005]]
    for fault in FAULTS:
        since = second - (now - fault.hours_ago * HOUR)
        during = (since >= 0) & (since < 60 * fault.minutes)
        traffic[during], slowdown[during], errors[during] = fault.traffic, fault.slowdown, fault.errors + 0.0005
    # The rhythm follows `now`, so that the story is the same at any time of day.
    rate = 1.5 + 0.5 * np.cos(2 * np.pi * (second - now) / (24 * HOUR))
    at = np.repeat(np.arange(len(second)), rng.poisson(rate * traffic))
    count = len(at)
    failed = rng.random(count) < errors[at]
    lines = pl.DataFrame(
        {
            "client": rng.integers(1, 255, count),
            "time": pl.from_epoch(pl.Series(second[at])).dt.strftime("%d/%b/%Y:%H:%M:%S +0000"),
            "path": pl.Series(_PATHS).gather(np.where(failed, 5, rng.integers(0, len(_PATHS), count))),
            "status": np.where(failed, 502, rng.choice([200, 304, 404], count, p=[0.9, 0.08, 0.02])),
            "bytes": np.where(failed, 157, rng.lognormal(8.5, 0.6, count).astype(int)),
            "seconds": (rng.lognormal(-3, 0.5, count) * slowdown[at]).round(3),
        }
    )
    line = pl.format('203.0.113.{} - - [{}] "GET {} HTTP/1.1" {} {} "-" "Mozilla/5.0" {}\n', *lines.columns)
    return "".join(lines.select(line).to_series()).encode()
