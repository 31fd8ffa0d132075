"""Gives each series a row of the state, lends a new one what its peers know, and forgets those that have gone."""

import logging
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.arrays import Flags, Floats, Indices, Singles
from monitor.core.frames import copied
from monitor.core.keys import EXPIRY
from monitor.core.series import Feature
from monitor.core.time import DAY, HOUR
from monitor.detectors.seasonal.counters import FEWEST_RISES
from monitor.detectors.seasonal.forecast import PLAIN, RATIO
from monitor.detectors.seasonal.state import ERRORS, EXPECTED, GAUGE, HIGH, KINDS, UP, Peers, SeasonalState
from monitor.detectors.seasonal.tails import usual_peaks
from monitor.detectors.seasonal.tuning import TUNING

log = logging.getLogger(__name__)

_FEWEST_PEERS = 3
# What such a name measures can fill up, so a rise that never ends is a fault and no counter.
_FILLS = r"(?i)(?:^|[^a-z])(?:used|pct|percent|free|avail|mem|rss|heap|size|temp|lag|backlog|depth)|%"
_SUCCESS = r"(?i)succe|availability|uptime|hit_?rat|apdex"


class Traits(NamedTuple):
    """The features of a batch, as arrays."""

    features: tuple[Feature, ...]
    names: pl.Series
    groups: pl.Series  # series that share one are peers
    kinds: Indices
    factors: Singles
    directions: Singles
    whole: Flags

    @classmethod
    def of(cls, features: tuple[Feature, ...]) -> "Traits":
        """Reads the traits off the features."""
        return cls(
            features,
            pl.Series("name", [each.name for each in features], pl.String),
            pl.Series("group", [each.name if each.kind == "gauge" else each.label for each in features], pl.String),
            np.array([KINDS.index(each.kind) for each in features], np.intp),
            np.array([each.factor for each in features], np.float32),
            np.array([each.direction for each in features], np.float32),
            np.array([each.whole for each in features], np.bool_),
        )


def slots_of(state: SeasonalState, traits: Traits, feature: Indices, keys: pl.Series, times: Floats) -> Indices:
    """Returns the row of each of some distinct series, which first come at these times. Past the limit it is -1."""
    hashes = _hashes(keys, traits.names.hash().to_numpy()[feature])
    if (index := state.__dict__.get("index")) is None:
        known = _hashes(state.names["key"], state.names["name"].hash().to_numpy())
        order = np.argsort(known)
        index = state.__dict__["index"] = np.append(known[order], ~np.uint64(0)), np.append(order, -1)
    places = np.searchsorted(index[0], hashes)
    slots: Indices = np.where(index[0][places] == hashes, index[1][places], -1)
    new, count = np.flatnonzero(slots < 0), len(state.names)
    if len(new) > limits.SERIES - count:
        new = new[: limits.SERIES - count]
        if not state.__dict__.get("full"):
            state.__dict__["full"] = True
            log.warning(
                "There are more than %s series, so new ones are not watched. "
                "Choose a `key` with fewer values, or fewer features.",
                f"{limits.SERIES:,}",
            )
    if len(new):
        slots[new] = count + np.arange(len(new))
        names = [keys[new].alias("key"), traits.names[feature[new]], traits.groups[feature[new]]]
        _add(state, pl.DataFrame([copied(each) for each in names]), traits.kinds[feature[new]], times[new])
    return slots


def review(state: SeasonalState) -> None:
    """Forgets the series that have gone, counts those that are active, and sums up what they can lend."""
    silent = state.clock.seconds - state.past.heard
    spacing = state.tail.span[:, 1] / np.maximum(state.tail.span[:, 0], 1)
    # A series that lived briefly is soon forgotten, so that keys which churn take little memory.
    stays = silent <= np.clip(4 * state.tail.age, max(HOUR, 4 * state.step), np.maximum(EXPIRY, 4 * spacing))
    state.width = max(1, int((stays & (silent <= np.maximum(DAY, 2 * spacing))).sum()))
    state.warm = bool((state.tail.known >= TUNING.warm_samples).any()) or state.clock.seconds > HOUR
    if not stays.all():
        for table in state.tables:
            table.resize(np.flatnonzero(stays), int(stays.sum()))
        state.names = state.names.filter(stays).select(copied(pl.all()))
        state.__dict__.pop("index", None)
    state.peers = _peers(state) if len(state.names) >= _FEWEST_PEERS and state.warm else Peers()


def _hashes(keys: pl.Series, names: np.ndarray) -> np.ndarray:
    """Hashes are never stored, since Polars may change them."""
    return np.asarray(keys.hash().to_numpy() * np.uint64(0x9E3779B97F4A7C15) + names)


def _named(names: pl.DataFrame, pattern: str) -> Flags:
    """Finds the series whose key or feature matches."""
    matches = pl.any_horizontal(pl.col("key", "name").str.contains(pattern).fill_null(False))
    return names.select(matches).to_series().to_numpy()


def _add(state: SeasonalState, names: pl.DataFrame, kinds: Indices, times: Floats) -> None:
    first = len(state.names)
    state.names = pl.concat([state.names, names], rechunk=True)
    state.__dict__.pop("index", None)
    for table in state.tables:
        table.resize(None, len(state.names))
    new, watch, forecast, tail = np.arange(first, len(state.names)), state.watch, state.forecast, state.tail
    if (kinds == GAUGE).any():
        watch.falls[new[_named(names, _FILLS)]] = 1 << 30
        tail.success[new] = _named(names, _SUCCESS)
    forecast.hour[new] = times // HOUR

    peers, lent, place = state.peers, np.zeros(len(new), bool), np.empty(0, np.intp)
    if peers.groups is not None and peers.peaks is not None:
        found = names.join(peers.groups.with_row_index(), "group", "left", maintain_order="left")["index"]
        lent, place = found.is_not_null().to_numpy(), found.drop_nulls().to_numpy().astype(np.intp)
        rows, gauges, theirs = new[lent], kinds[lent] == GAUGE, peers.groups[place]
        tail.borrowed[rows] = peers.peaks[place]
        rows, theirs, ratio = rows[gauges], theirs.filter(gauges), theirs["ratio"].to_numpy()
        counter, high = theirs["counter"].to_numpy(), theirs["high"].to_numpy()
        forecast.counter[rows], watch.rises[rows] = counter, FEWEST_RISES * counter
        # Until it has a level of its own, it may stand anywhere that is not far above all of its peers.
        forecast.curves[rows, EXPECTED] = theirs["level"].to_numpy()[:, None]
        forecast.typical[rows, UP] = np.where(high > 0, TUNING.above_peers * high, np.nan)
        forecast.curves[rows, HIGH] = forecast.typical[rows, UP, None]
        forecast.ratio[new[lent]] = ratio
    # Errors that begin in a stream that is under way are expected at their peers' rate, or else not at all.
    errors = (kinds == ERRORS) & state.warm
    forecast.ratio[new[~errors]] = np.nan
    rows = new[errors]
    forecast.ratio[rows], forecast.curves[rows] = np.nan_to_num(forecast.ratio[rows]), 0
    tail.borrowed[rows] = np.fmax(tail.borrowed[rows], TUNING.least_of_chance)
    state.level.steps[rows, PLAIN, -1], state.level.steps[rows, RATIO, -1] = 0, forecast.ratio[rows]
    state.level.latest[new[errors & ~lent]] = 0


def _peers(state: SeasonalState) -> Peers:
    groups = state.names["group"]
    if groups.n_unique() > len(groups) - _FEWEST_PEERS + 1:
        return Peers()
    forecast, extremes = state.forecast, state.watch.extremes[:, UP]
    own = state.tail.known > 0
    level = np.where(own, forecast.curves[:, EXPECTED, 1], extremes)
    peaks = usual_peaks(state.tail, gauges=True).reshape(len(groups), -1)
    peaks = np.fmax(peaks, TUNING.least_of_size * np.abs(level)[:, None] * ~own[:, None])
    peaks = np.where(np.isnan(forecast.ratio)[:, None], peaks, state.tail.quantiles[:, 1].reshape(peaks.shape))
    columns = {
        "group": groups,
        "level": level,
        "high": np.fmax(np.where(own, forecast.curves[:, HIGH, 1], np.nan), extremes),
        "ratio": forecast.ratio,
        "counter": forecast.counter,
        **{str(view): column for view, column in enumerate(peaks.T)},
    }
    members = pl.DataFrame(columns, nan_to_null=True).filter(state.level.faulty == 0)
    found = members.group_by("group", maintain_order=True).agg(
        pl.exclude("high", "counter").median(), pl.col("high").max(), pl.col("counter").mean() > 0.5, pl.len()
    )
    found = found.filter(pl.col("len") >= _FEWEST_PEERS)
    if found.is_empty():
        return Peers()
    usual = found.select(map(str, range(peaks.shape[1]))).to_numpy().astype(np.float32)
    return Peers(found.select("group", "level", "high", "ratio", "counter"), usual.reshape(len(found), -1, 2).copy())
