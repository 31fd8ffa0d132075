"""Made-up logs, and a driver that takes them as far as their series and evidence, with no detector."""

import random
import time

import numpy as np
import polars as pl

from monitor.config.settings import Settings
from monitor.core import codec
from monitor.core.records import TIME, Chunk
from monitor.core.series import ScoredPoints
from monitor.features.sampler import Sampler
from monitor.features.series import SeriesMaker, SeriesMakerState
from monitor.features.state import SamplerState, WindowPlan
from monitor.formats.reader import Reader
from tests.features.logs import T0

_REQUEST = '{client} - - [{0}] "{method} {path} HTTP/1.1" {status} 512 "-" "{agent}" rt={took:.3f} upstream={upstream}'
ROUTES = {"/": 0.02, "/cart": 0.05, "/items/{}": 0.1, "/pay": 0.4}  # with their median seconds


def iso(second):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(T0 + second))


def shop(windows, change=None, lines=120, seed=0, width=60):
    """An access log. `change` is given each window's number and request, and may alter it or return False."""
    draw = random.Random(seed)
    for number in range(windows * lines):
        path = draw.choices(list(ROUTES), [4, 2, 3, 1])[0]
        request = {
            "client": f"10.0.0.{draw.randrange(60)}",
            "path": path.format(draw.randrange(999)),
            "method": "POST" if path == "/pay" else "GET",
            "status": 200,
            "agent": draw.choice(["Mozilla/5.0 Firefox/130.0", "ShopApp/5.2 (Android)", "curl/8.5.0"]),
            "took": ROUTES[path] * draw.lognormvariate(0, 0.3),
            "upstream": f"10.9.0.{draw.randrange(1, 5)}:80",
            "chance": draw.random(),
        }
        if not change or change(number // lines, request) is not False:
            stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(T0 + number * width // lines))
            yield _REQUEST.format(stamp, **request)


def app(windows, messages, width=60):
    """A text log. `messages` gives the lines of each window, which are spread over it."""
    for window in range(windows):
        own = messages(window)
        yield from (f"{iso(width * (window + i / len(own)))} {line}" for i, line in enumerate(own))


class Watch:
    def __init__(self, width=60, **settings):
        self.settings, self._width = Settings(timezone="UTC", window=f"{width}s", **settings), width
        self._reader, self.maker = Reader(self.settings), SeriesMaker(self.settings)
        self._sampler, self._line, self._parts, self.features = None, 1, [], {}

    def feed(self, lines, source="app.log", last=False):
        text = "".join(line + "\n" for line in lines)
        chunk = Chunk(source, source, self._line, text.encode(), last=last)
        self._line += text.count("\n")
        self._samples = []
        for records in self._reader.parse(chunk):
            plan = WindowPlan(self._width, 0, timed=True)
            self._sampler = self._sampler or Sampler(self.settings, records.schema, plan)
            self._samples.append(self._sampler.extract(records)[0])
        if last:
            self._samples.append(self._sampler.finish()[0])
        if some := [part for part in self._samples if len(part)]:
            self._observe(pl.concat(some, how="diagonal"))
        return self

    def read(self, lines):
        return self.feed(lines, last=True)

    def restart(self):
        if self._sampler:
            self.stored = codec.dumps([self._sampler.snapshot(), self.maker.snapshot()])
            sampler, maker = codec.typed(codec.loads(self.stored), tuple[SamplerState, SeriesMakerState])
            self._sampler, self.maker = Sampler(self.settings, self._reader.schema), SeriesMaker(self.settings, maker)
            self._sampler.restore(sampler)
        return self

    def _observe(self, samples):
        self._last = samples, (points := self.maker.points(samples, self._reader.schema))
        self.features |= {each.name: each for each in points.features}
        names = pl.Series([each.name for each in points.features], dtype=pl.String)[points.feature]
        windows = ((samples[TIME] - T0) // self._width).cast(int)[points.sample]
        columns = {"window": windows, "key": samples["§key"][points.sample], "name": names, "value": points.value}
        self._parts.append(pl.DataFrame(columns | {"total": points.total}, nan_to_null=True))

    @property
    def points(self):
        return pl.concat(self._parts).sort("window", "key", "name")

    def series(self, name, key=None):
        """The values of one series, by window."""
        return dict(self.points.filter(pl.col("key").eq_missing(key), name=name).select("window", "value").rows())

    def evidence(self, window, *names):
        """Explains a window of the last batch, given the features at fault. Each is expected at its earlier median."""
        (samples, points), own = self._last, self._parts[-1]
        usual = dict(self.points.filter(pl.col("window") < window).group_by("name").agg(pl.median("value")).rows())
        expected = np.array([usual.get(name, 0.0) for name in own["name"]], np.float32)
        rest = dict.fromkeys(list(ScoredPoints.__annotations__)[5:], expected)
        scored = ScoredPoints(points, samples[TIME].to_numpy(), samples["§key"], points.value, expected, **rest)
        ranked = [((own["window"] == window) & (own["name"] == name)).arg_true()[0] for name in names]
        once, again = self.maker.evidence(samples, scored, points.sample[ranked[:1] * 2], [ranked] * 2)
        assert once == again
        return once
