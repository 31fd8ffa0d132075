"""Made-up series, and a stream that replays them in this process."""

from concurrent.futures import Future

import numpy as np
import polars as pl

from monitor.config import Settings
from monitor.config.overrides import overridden
from monitor.config.reading import build
from monitor.core import codec
from monitor.core.records import Chunk
from monitor.engine.stream import Stream
from monitor.engine.training import train
from monitor.state.schema import StreamState
from tests.made_up import MONDAY

MINUTE, HOUR, DAY = 60, 3600, 86400


def at_once(job):
    future = Future()
    future.set_result(train(job))
    return future


def clock(days, every=5 * MINUTE):
    """Seconds since Monday."""
    return np.arange(0, int(days * DAY), every)


def noise(t, mean=50.0, seed=0):
    return np.random.default_rng(seed).normal(mean, mean / 50, len(t))


def during(t, start, seconds):
    return (t >= start) & (t < start + seconds)


def table(t, **columns):
    times = pl.Series("time", (MONDAY + t) * 1000).cast(pl.Datetime("ms", "UTC"))
    return pl.DataFrame({"time": times, **columns}).sort("time", maintain_order=True)


def fleet(t, **cpu_of_hosts):
    """NaN is a sample that never came."""
    hosts = [table(t, host=[host] * len(t), cpu=cpu) for host, cpu in cpu_of_hosts.items()]
    return pl.concat(hosts).filter(pl.col("cpu").is_not_nan()).sort("time", maintain_order=True)


def access_log(t, lines, errors):
    """So many lines, and of them so many with status 500, at each time."""
    stamps = table(t)["time"].dt.strftime("%d/%b/%Y:%H:%M:%S +0000")
    line = '10.0.0.1 - - [{}] "GET / HTTP/1.1" {} 512\n'.format
    return "".join(
        line(at, 500) * bad + line(at, 200) * (n - bad) for at, n, bad in zip(stamps, lines, errors, strict=True)
    )


class Replay:
    def __init__(self, *sets, model=None, groups=None, name="s"):
        self.settings = build(Settings, overridden({"timezone": "UTC"}, sets))
        self.stream = Stream(name, self.settings, at_once, model, groups)
        self.news, self._verdicts, self._line = [], [], 1

    def feed(self, data, now=None):
        """`now`, like every time here, is in seconds since Monday."""
        text = data if isinstance(data, str) else data.write_csv(include_header=self._line == 1)
        chunk = Chunk("input", "input", self._line, text.encode(), arrived=None if now is None else MONDAY + now)
        self._line += text.count("\n")
        return self._note(self.stream.feed(chunk))

    def tick(self, now):
        return self._note(self.stream.tick(MONDAY + now))

    def restart(self):
        state, parts = codec.loads(codec.dumps(self.stream.snapshot()))
        self.stream = Stream(self.stream.name, self.settings, at_once)
        self.stream.restore(codec.typed(state, StreamState), parts)

    def finish(self):
        return self._note(self.stream.finish())

    def _note(self, outcome):
        self.news += outcome.incidents
        self._verdicts.append(outcome.verdicts)
        return self

    @property
    def verdicts(self):
        return pl.concat(self._verdicts)

    def incidents(self, since=0):
        """Each as it was last reported, in the order in which they opened."""
        latest = {incident.id: incident for incident in self.news}
        return [each for each in latest.values() if each.start is None or each.start >= MONDAY + since]

    def starts(self, since=0):
        return [incident.start - MONDAY for incident in self.incidents(since)]


def replay(data, *sets):
    return Replay(*sets).feed(data).finish()
