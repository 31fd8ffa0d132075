"""Fits what the keys of a stream share: each feature's units, its season, and what a new key borrows."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.config.settings import ModelSettings, seconds
from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.records import INCIDENT, KEY, TIME, Samples
from monitor.core.series import Kind
from monitor.detectors.density.scaling import Scaler
from monitor.detectors.density.transforms import fit_scaler, wanted
from monitor.detectors.series.forecast import ALWAYS_BAD, SHARES, Forecast
from monitor.detectors.series.season import DAY, Singles, fit_season, median
from monitor.detectors.series.surprise import Residuals
from monitor.engine.baselines import Baselines, rates
from monitor.engine.baselines.keys import Groups, KeyTable
from monitor.features.columns import Columns
from monitor.features.samples import LINES
from monitor.state.model_file import Job

_ENOUGH = 2_000  # samples, to tell a scale by
_GAUGE: tuple[Kind] = ("gauge",)
_SETTLED = 64  # samples
_REHEARSED = 256  # seconds, and samples at most
_QUARTER = 900.0  # thinning leaves some of each quarter of an hour
_FEWEST_RISES = 10
_FEWEST_CLEAN = 0.5  # the share of a history that must be free of incidents, for it to say how common errors are
_WILD = 1_000  # times the usual range: a value further out must not decide the units


@dataclass(frozen=True, slots=True)
class Past:
    """Samples as arrays, with each key's together."""

    order: Indices | slice  # of the samples as they were given
    x: Floats
    times: Floats  # NaN where they are not forecast in time
    keys: pl.Series
    groups: Groups
    in_incident: Flags

    @classmethod
    def of(cls, samples: Samples, columns: Columns, *, timed: bool) -> "Past":
        groups = Groups.of(KeyTable({}).slots(samples[KEY]))
        samples = samples[groups.order]
        times = samples[TIME].forward_fill().backward_fill().to_numpy() if timed else np.full(len(samples), np.nan)
        marks = samples[INCIDENT].fill_null(False).to_numpy() if INCIDENT in samples else np.zeros(len(samples), bool)
        return cls(groups.order, columns.matrix(samples), times, samples[KEY], Groups.of(groups.owner), marks)

    @property
    def gaps(self) -> Floats:
        """Seconds since the key's sample before, or NaN."""
        return self.times - self.groups.previous(self.times, np.full(len(self.groups.slots), np.nan))

    def replay(self, forecast: Forecast, job: Job) -> tuple[Singles, Residuals]:
        """The levels and the residuals that these samples would have met.

        A key's first minutes are gone through once beforehand, so that a busy start is not taken for its level.
        """
        baselines = Baselines(forecast, seconds(job.settings.adopt_after))
        groups, count = self.groups, int(_REHEARSED / max(forecast.spacing, 1))
        early = (groups.first[groups.last - groups.first >= count, None] + np.arange(count)).ravel()
        if len(early):
            baselines.observe(self.x[early], self.times[early], self.keys[early])
        seen = baselines.observe(self.x, self.times, self.keys)
        return seen.level, seen.residuals


def fit_forecast(past: Past, columns: Columns, job: Job, *, timed: bool) -> tuple[Forecast, Residuals]:
    """With the history's residuals under it. Unless `timed`, it only takes each key's level and spread off."""
    d, keyed = len(columns.names), job.settings.key is not None
    windowed = timed and LINES in job.history
    kinds: tuple[Kind, ...] = columns.kinds if timed else _GAUGE * d
    counters = _counters(past) & (timed and not windowed)
    x = past.x
    if counters.any():
        unknown = np.full((len(past.groups.slots), d), np.nan)
        x = rates(x, past.times, counters, past.groups, unknown, unknown[:, 0].copy())
    gaps = past.gaps[past.gaps > 0]
    spacing = float(np.median(gaps)) if len(gaps) else 1.0
    lines = x[x[:, 0] > 0, 0]
    forecast = Forecast(
        kinds=kinds,
        counters=counters,
        scaler=_scaler(x, past.groups, replace(columns, kinds=kinds), job.settings.model if timed else None, windowed),
        season=None,
        spacing=spacing,
        youth=_youth(past.times, spacing) if timed else 0.0,
        lines=float(np.median(lines) if len(lines) else 1) if windowed else None,
        lowest=np.full(d, -np.inf, np.float32),
        highest=np.full(d, np.inf, np.float32),
    )
    y = forecast.forward(x)
    if timed:
        centred = np.where(forecast.of_kind(*ALWAYS_BAD), 0, y - _key_means(y, past.groups)[past.groups.owner])
        forecast = replace(forecast, season=fit_season(past.times, centred, forecast.spacing, job.settings.timezone))

    level, residuals = past.replay(forecast, job)
    # A key's first levels stand on a sample or two.
    settled = np.arange(len(x)) - past.groups.first[past.groups.owner] >= min(
        _SETTLED, len(x) // len(past.groups.first) // 2
    )
    level = level[settled]
    lowest, highest = level.min(axis=0), level.max(axis=0)
    margin, bad = highest - lowest, forecast.of_kind(*ALWAYS_BAD)
    highest = np.where(bad, _usual_errors(y, past, columns, job) if bad.any() else 0, highest + margin)
    forecast = replace(forecast, lowest=np.where(bad, 0, lowest - margin), highest=highest.astype(np.float32))
    if keyed:
        sizes = _key_means(np.abs(residuals.now), past.groups)
        forecast = replace(forecast, spread=np.nan_to_num(median(np.where(sizes > 0, sizes, np.nan)), nan=1))
    return forecast, past.replay(forecast, job)[1] if keyed or bad.any() else residuals


def _youth(times: Floats, spacing: float) -> float:
    """By the clock and not by the samples, of which a thinned history or a passing key has few."""
    slot = max(_QUARTER, spacing)
    age = min(np.ptp(times) + spacing, len(np.unique(times // slot)) * slot)
    return float(max(0, 1 - age / DAY))


def _counters(past: Past) -> Flags:
    """The features that only rise, but for a few resets."""
    x = past.x
    earlier = past.groups.previous(x, np.full((len(past.groups.slots), x.shape[1]), np.nan))
    rises, falls = (x > earlier).sum(axis=0), (x < earlier).sum(axis=0)
    resets = (x < earlier / 2).sum(axis=0)
    found: Flags = (rises >= _FEWEST_RISES * (1 + 2 * resets)) & (falls - resets <= rises // 1000)
    return found & ~(x < 0).any(axis=0)


def _scaler(x: Floats, groups: Groups, columns: Columns, model: ModelSettings | None, windowed: bool) -> Scaler:
    """Counts go by their logarithm, as does whatever moves in proportion to its size. Shares stay as they are."""
    some = x[:: len(x) // _ENOUGH + 1]
    usual = pl.DataFrame(some, orient="row").fill_nan(None)
    low, high = (usual.quantile(share).to_numpy()[0].astype(float) for share in (0.05, 0.95))
    with np.errstate(all="ignore"):
        reach = np.where(high > low, _WILD * (high - low), np.inf)
        least, most = np.fmin.reduce(x), np.fmax.reduce(x)
        some = np.vstack([some, least, most]).clip(np.fmax(low - reach, -np.inf), np.fmin(high + reach, np.inf))
    transforms = wanted(columns.names, columns.kinds, model or ModelSettings())
    if model and model.transform is None:
        by_size = (least >= 0) & (windowed or _grows_with_level(x, groups))
        transforms = [None if log else transform for log, transform in zip(by_size, transforms, strict=True)]
    plain = np.isin(columns.kinds, (*SHARES, "new"))
    scaler = fit_scaler(some, ["none" if keep else each for keep, each in zip(plain, transforms, strict=True)])
    # A feature that never moved is measured in its own size.
    spread = np.where(least == most, np.where(scaler.centre == 0, 1, np.abs(scaler.centre)), scaler.spread)
    return replace(scaler, centre=np.where(plain, 0, scaler.centre), spread=np.where(plain, 1, spread))


def _grows_with_level(x: Floats, groups: Groups) -> Flags:
    """Whether the larger keys swing further, so that one season fits them all only as a factor."""
    if len(groups.slots) < 2:
        return np.zeros(x.shape[1], bool)
    with np.errstate(all="ignore"):
        values = x.astype(np.float32)
        levels = _key_means(values, groups)
        swings = _key_means(np.abs(values - levels[groups.owner]), groups)
        size, swing = (np.log(np.where((levels > 0) & (swings > 0), each, np.nan)) for each in (levels, swings))
        size, swing = size - median(size), swing - median(swing)
        grows: Flags = np.nansum(size * swing, axis=0) > np.nansum(size * size, axis=0) / 2 + 0.01
    return grows


def _key_means(values: Singles, groups: Groups) -> Singles:
    known = np.isfinite(values)
    sums = np.add.reduceat(np.where(known, values, 0), groups.first, dtype=np.float64)
    means: Singles = (sums / np.add.reduceat(known, groups.first, dtype=np.int32).clip(min=1)).astype(np.float32)
    return means


def _usual_errors(y: Singles, past: Past, columns: Columns, job: Job) -> Singles:
    """The highest share of errors that a key may call its level: twice what any has had outside incidents."""
    usual = 2 * _key_means(np.where(past.in_incident[:, None], np.nan, y), past.groups).max(axis=0)
    before = job.previous
    if before and before.forecast and np.mean(~past.in_incident) < _FEWEST_CLEAN:
        known = dict(zip(before.columns.names, before.forecast.highest, strict=True))
        usual = np.array([known.get(name, share) for name, share in zip(columns.names, usual, strict=True)])
    return np.where(np.array(columns.kinds) == "new", 0, usual)


def pooled(samples: Samples, columns: Columns, job: Job, forecast: Forecast | None = None) -> tuple[Forecast, Floats]:
    """The matrix of rows that have keys, as if they all came from one usual key. With the forecast used."""
    past = Past.of(samples, columns, timed=False)
    forecast, residuals = (
        (forecast, past.replay(forecast, job)[1]) if forecast else fit_forecast(past, columns, job, timed=False)
    )
    x = np.empty_like(past.x)
    x[past.order] = forecast.pooled(past.x, residuals.now)
    return forecast, x
