"""Records and a driver for the tests of features."""

import polars as pl

from monitor.config.settings import Settings
from monitor.core import codec
from monitor.core.records import KEY, LEVEL, LEVELS, LINE, MESSAGE, NONE_REJECTED, SOURCE, TEXT, TIME, Records, Schema
from monitor.features.sampler import Sampler
from monitor.features.samples import LINES, RECORDS
from monitor.features.state import SamplerState, WindowPlan
from monitor.formats.logs.messages import gist

T0 = 1_700_006_400.0  # midnight
DAY = 86400


def schema(*numeric, is_log=True):
    return Schema(format="text", is_log=is_log, time="time", numeric=numeric)


def records(seconds, message="all is well", *, level=None, key=None, **fields):
    """Times count from T0. Each other argument is one value for all, or a sequence."""
    seconds = list(seconds)

    def column(value, kind=None):
        return pl.Series([value] * len(seconds) if value is None or isinstance(value, str) else value, dtype=kind)

    frame = pl.DataFrame(
        {
            SOURCE: column("app.log", pl.String),
            LINE: column(range(1, len(seconds) + 1), pl.Int64),
            TIME: column([None if second is None else T0 + second for second in seconds], pl.Float64),
            KEY: column(key, pl.String),
            MESSAGE: column(message, pl.String),
            LEVEL: column(level, pl.Enum(LEVELS)),
            **{name: column(values) for name, values in fields.items()},
        }
    )
    text = pl.format("#{} {}", LINE, pl.col(MESSAGE).fill_null("request"))
    return frame.with_columns(gist(pl.col(MESSAGE)), text.alias(TEXT))


class Driver:
    """A sampler, and all that it has given. It checks at each step that every record is accounted for."""

    def __init__(self, schema=schema(), plan=None, quiet=0, **settings):  # noqa: B008
        self.schema, self.settings = schema, Settings(**settings)
        self.sampler = Sampler(self.settings, schema, plan, quiet)
        self.parts, self.rejections, self.unaccounted = [], [NONE_REJECTED], 0

    def feed(self, frame, origin="a", waiting=(), now=None, schema=None):
        self.unaccounted += len(frame)
        self.schema = schema or self.schema
        given = Records(frame, NONE_REJECTED, origin, waiting, schema)
        return self._keep(*self.sampler.extract(given, None if now is None else T0 + now))

    def tick(self, *seconds):
        for second in seconds:
            self._keep(*self.sampler.tick(T0 + second))
        return self

    def finish(self):
        self._keep(*self.sampler.finish())
        assert self.sampler.pending == 0
        return self

    def restart(self):
        self.saved = codec.dumps(self.sampler.snapshot())
        self.sampler = Sampler(self.settings, self.schema)
        self.sampler.restore(codec.typed(codec.loads(self.saved), SamplerState))
        return self

    @property
    def samples(self):
        return pl.concat(self.parts, how="diagonal")

    @property
    def lines(self):
        """The records in each sample, by its time."""
        return dict(zip(self.samples[TIME] - T0, self.samples[LINES], strict=True))

    @property
    def rejected(self):
        return sorted(pl.concat(self.rejections).select("line", "reason").rows())

    def _keep(self, samples, rejected):
        self.parts.append(samples)
        self.rejections.append(rejected)
        self.unaccounted -= len(rejected) + (samples[RECORDS].sum() if RECORDS in samples else len(samples))
        assert self.unaccounted == self.sampler.pending
        return self


def minutes(wait=5, **settings):
    """A driver whose one-minute windows are decided already."""
    return Driver(plan=WindowPlan(60, wait, timed=True), window="1m", **settings)


def in_pieces(driver, frame, cuts):
    """Feeds the frame cut at those rows, with a restart at every other cut."""
    edges = [0, *sorted(cuts), len(frame)]
    for i in range(len(edges) - 1):
        driver.feed(frame[edges[i] : edges[i + 1]])
        if i % 2:
            driver.restart()
    return driver.finish()


def word(number):
    """A different word for each number, which no mask takes for a variable."""
    return "w" + "".join("ghijklmnop"[int(digit)] for digit in str(number))
