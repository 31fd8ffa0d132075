"""What the seasonal detector stores: arrays with one row for each series, about 3.8 KB a row."""

import functools
from typing import Annotated, Any, Self, TypeAlias, get_args

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.core.arrays import GOLDEN, Flags, Indices, Singles
from monitor.core.series import Kind
from monitor.core.time import Elapsed
from monitor.detectors.seasonal.tuning import TUNING

HOURS = 14 * 24  # whole weeks, so that an hour which was skipped still holds the same hour of an earlier week
PEAKS = 28
VALUES = 200  # in the sample that the swing is measured by
VIEWS = 5
RECENT = 11  # samples before the present one that the views look back on
UP, DOWN = 0, 1
KINDS: tuple[Kind, ...] = ("gauge", "mean", "count", "share", "errors", "new")
GAUGE, MEAN, EVENTS, SHARE, ERRORS, NEW = range(len(KINDS))

# The planes of `Watch.recent`, the curves of `Forecast.curves`, and the quantities in each row of sums.
VALUE, LOW, HIGH, TOTAL = range(4)
EXPECTED, SHAPE, USUAL = 0, 3, 4
COUNT, SUM, ADJUSTED, EXPOSURE, PHASE, OFF, SECONDS = range(7)

Array: TypeAlias = np.ndarray
_UNKNOWN = np.nan
_UNKNOWN_HALF = 0x7FC0
_ORDINARY_POINTS = 30_000


class Rows(msgspec.Struct):
    """Arrays with a row for each series. A field's annotation gives its type, a row's shape and a blank value."""

    @classmethod
    def blank(cls, count: int) -> Self:
        """Returns rows for so many new series."""
        return cls(*(np.full((count, *shape), value, kind) for kind, shape, value in _layout(cls)))

    def take(self, rows: Indices) -> Self:
        """Returns a copy of some rows."""
        return type(self)(*(array.take(rows, 0) for array in msgspec.structs.astuple(self)))

    def put(self, rows: Indices, source: Self) -> None:
        """Writes the rows of `source` at these places."""
        for array, values in zip(msgspec.structs.astuple(self), msgspec.structs.astuple(source), strict=True):
            array[rows] = values

    def resize(self, kept: Indices | None, count: int) -> None:
        """Keeps some rows, or all, and adds blank ones up to `count`. A large table is never held twice."""
        for name, (_, shape, value) in zip(self.__struct_fields__, _layout(type(self)), strict=True):
            array = np.require(getattr(self, name), requirements=["C", "O", "W"])
            old = len(array) if kept is None else len(kept)
            for start in range(0, 0 if kept is None else old, 4096):
                array[start:old][:4096] = array[kept[start : start + 4096]]  # type: ignore[index]
            array.resize((count, *shape), refcheck=False)
            array[old:] = value
            setattr(self, name, array)


@functools.cache
def _layout(rows: type[Rows]) -> list[tuple[Any, ...]]:
    return [get_args(rows.__annotations__[name])[1:] for name in rows.__struct_fields__]


class Watch(Rows):
    """What changes with every sample."""

    samples: Annotated[Array, "i8", (), 0]
    time: Annotated[Array, "f8", (), _UNKNOWN]  # of the last sample, in local seconds
    reading: Annotated[Array, "f8", (), _UNKNOWN]  # its raw value
    rises: Annotated[Array, "i8", (), 0]
    falls: Annotated[Array, "i8", (), 0]  # that were no reset of a counter
    resets: Annotated[Array, "i8", (), 0]
    recent: Annotated[Array, "f4", (4, RECENT), _UNKNOWN]
    missed: Annotated[Array, "f4", (), 0]  # the events that were expected since a count was last above zero
    sums: Annotated[Array, "f8", (7,), 0]  # of the open block
    extremes: Annotated[Array, "f4", (2,), _UNKNOWN]  # of the open hour, UP and DOWN
    peak: Annotated[Array, "f4", (VIEWS, 2), 0]  # of the open block


class Forecast(Rows):
    """What a series is expected to do in its open block."""

    counter: Annotated[Array, "?", (), False]
    hour: Annotated[Array, "f8", (), _UNKNOWN]  # local hours since 1970
    phase: Annotated[Array, "f4", (), 0.5]  # where in its hour a sample comes, on average
    curves: Annotated[Array, "f4", (5, 3), _UNKNOWN]  # at the hour before, this hour and the next
    ratio: Annotated[Array, "f4", (), _UNKNOWN]  # of a share to its total
    habit: Annotated[Array, "f4", (2,), _UNKNOWN]  # how high and how low it often goes at about this hour
    typical: Annotated[Array, "f4", (2,), _UNKNOWN]  # the ends of its level over the last days


class Tail(Rows):
    """How far a series usually strays from its forecast."""

    quantiles: Annotated[Array, "f4", (4, VIEWS, 2), 0]  # of the peaks: middle, upper, high and the record
    floor: Annotated[Array, "f4", (), 0]  # it is seldom below this
    swing: Annotated[Array, "f4", (), 0]  # from there to as seldom a high value
    size: Annotated[Array, "f4", (), 0]
    success: Annotated[Array, "?", (), False]  # its name says that it is a rate of success
    span: Annotated[Array, "f4", (2,), 0]  # the samples and the seconds behind one peak
    age: Annotated[Array, "f8", (), 0]  # seconds
    known: Annotated[Array, "i4", (), 0]  # the samples that it was learnt from
    borrowed: Annotated[Array, "f4", (VIEWS, 2), _UNKNOWN]  # the usual peaks of its peers, while it is young


class Level(Rows):
    """What changes when a block closes."""

    step_sums: Annotated[Array, "f8", (7,), 0]
    hour_sums: Annotated[Array, "f8", (7,), 0]
    span_sums: Annotated[Array, "f8", (2,), 0]  # samples and seconds
    span_peak: Annotated[Array, "f4", (VIEWS, 2), 0]
    steps: Annotated[Array, "f4", (3, TUNING.level_steps), _UNKNOWN]  # means: plain, less the season, and as a ratio
    level: Annotated[Array, "f4", (3,), _UNKNOWN]  # their medians
    latest: Annotated[Array, "f4", (), _UNKNOWN]  # the mean of the last block that was no fault
    centre: Annotated[Array, "f4", (), _UNKNOWN]  # the level of the last days, brought up to now
    trend: Annotated[Array, "f4", (), 0]  # in a day
    gain: Annotated[Array, "f4", (), 0]  # log of how much better the season has forecast than the level alone
    faulty: Annotated[Array, "i4", (), 0]  # the blocks in a row that were mostly anomalous


class Past(Rows):
    """The long records. They are read in place, and most of them are bfloat16."""

    means: Annotated[Array, "f4", (HOURS,), _UNKNOWN]
    highs: Annotated[Array, "u2", (HOURS,), _UNKNOWN_HALF]
    lows: Annotated[Array, "u2", (HOURS,), _UNKNOWN_HALF]
    peaks: Annotated[Array, "u2", (VIEWS, 2, PEAKS), _UNKNOWN_HALF]
    spans: Annotated[Array, "u2", (2, PEAKS), _UNKNOWN_HALF]  # the samples and the seconds behind each peak
    values: Annotated[Array, "u2", (VALUES,), _UNKNOWN_HALF]
    behind: Annotated[Array, "i8", (), 0]  # the blocks by which its time has gone back
    heard: Annotated[Array, "f8", (), 0]  # the stream's clock at its last sample


class Peers(msgspec.Struct):
    """What a new series borrows from the others that measure the same thing."""

    groups: pl.DataFrame | None = None  # for each group: its level, highest value, ratio, and whether it is a counter
    peaks: Array | None = None  # (groups, VIEWS, 2)


class OrdinarySamples(msgspec.Struct):
    """The points of an even share of all samples so far, which a refit learns from. The arrays are (points,)."""

    share: float = 1.0
    numbers: Array = msgspec.field(default_factory=lambda: np.empty(0, np.int64))  # of the samples
    names: Array = msgspec.field(default_factory=lambda: np.empty(0, np.uint32))  # codes of the features' names
    scores: Array = msgspec.field(default_factory=lambda: np.empty(0, np.float32))  # normal ones; NaN in an anomaly
    gaps: Array = msgspec.field(default_factory=lambda: np.empty(0, np.float32))  # seconds since the point before

    def chooses(self, numbers: Indices) -> Flags:
        """Returns which of these samples belong to the share."""
        return numbers * GOLDEN % 1 < self.share

    def add(self, *points: Array) -> None:
        """Takes in the four arrays of further points, and halves the share until all fit."""
        arrays = [np.append(old, new) for old, new in zip(msgspec.structs.astuple(self)[1:], points, strict=True)]
        while len(arrays[0]) > _ORDINARY_POINTS:
            self.share /= 2
            kept = self.chooses(arrays[0])
            arrays = [each[kept] for each in arrays]
        self.numbers, self.names, self.scores, self.gaps = arrays


def _no_names() -> pl.DataFrame:
    return pl.DataFrame(schema=dict.fromkeys(("key", "name", "group"), pl.String))


class SeasonalState(msgspec.Struct, tag="seasonal", dict=True):
    """All that has been learnt of a stream's series."""

    names: pl.DataFrame = msgspec.field(default_factory=_no_names)
    watch: Watch = msgspec.field(default_factory=lambda: Watch.blank(0))
    forecast: Forecast = msgspec.field(default_factory=lambda: Forecast.blank(0))
    tail: Tail = msgspec.field(default_factory=lambda: Tail.blank(0))
    level: Level = msgspec.field(default_factory=lambda: Level.blank(0))
    past: Past = msgspec.field(default_factory=lambda: Past.blank(0))
    peers: Peers = msgspec.field(default_factory=Peers)
    samples: int = 0
    clock: Elapsed = msgspec.field(default_factory=Elapsed)
    ordinary: OrdinarySamples = msgspec.field(default_factory=OrdinarySamples)
    step: float = 60.0  # the usual seconds between two samples of a key
    review: float = 0.0  # on the clock, when the series are next counted and their peers summed up
    width: int = 1  # how many series were active at the last review
    warm: bool = False  # and whether any of them could be judged by then
    peaks: list[float] = []  # how far past the threshold the stream went, in each of the last half-days
    forgotten_peaks: int = 0

    @property
    def tables(self) -> tuple[Rows, ...]:
        return self.watch, self.forecast, self.tail, self.level, self.past


def halved(values: Singles) -> NDArray[np.uint16]:
    """Rounds to bfloat16, which has a float's range and two or three digits."""
    bits = np.ascontiguousarray(np.where(np.isnan(values), np.nan, values), np.float32).view(np.uint32)
    return ((bits + 0x8000) >> 16).astype(np.uint16)


def widened(halves: NDArray[np.uint16]) -> Singles:
    """Undoes `halved`."""
    return (halves.astype(np.uint32) << 16).view(np.float32)
