"""Combines the evidence of a sample's series into one Gaussian p(x).

The strongest series counts in full, and each other that moves with it adds a little. Some evidence is taken off for the
number of series in the stream, as in Bonferroni's correction. The result is mapped to the normal score that is as rare,
and p(x) is the standard normal density there.
"""

import math
import zlib
from dataclasses import dataclass

import msgspec
import numpy as np
import polars as pl

from monitor.config import Settings
from monitor.core.arrays import Floats, Indices, Singles, known
from monitor.core.distinct import distinct, grouped
from monitor.core.scores import EXPLAINED, Explanation, Observations, Scores
from monitor.core.series import Points, ScoredPoints
from monitor.core.time import DAY, HOUR, local_times
from monitor.detectors.filters import unwanted
from monitor.detectors.seasonal import registry
from monitor.detectors.seasonal.blocks import Sorted
from monitor.detectors.seasonal.series import LARGEST, SeriesScorer
from monitor.detectors.seasonal.state import EVENTS, NEW, PEAKS, SeasonalState
from monitor.detectors.seasonal.tuning import TUNING
from monitor.detectors.svm import Seen, Svm

_LOG_PEAK = -math.log(2 * math.pi) / 2
_USUAL_PEAK = 3.5  # the normal score of a series' usual peak: the highest of a few thousand samples
_POINTS = 100_000  # that are scored at once, unless the stream is very wide
_DEPTH = 30  # samples of each series, in that case
_QUIET_SAMPLES, _FEWEST_QUIET_SAMPLES, _QUIET_SECONDS = 30, 3, (300.0, 1800.0)


def normal_score(evidence: Floats | Singles) -> Floats:
    """Returns the normal score that is as rare. Below the usual peak it is in proportion to the distance."""
    below = np.exp(2 * TUNING.tail * np.minimum(evidence, 0))
    score: Floats = np.sqrt(_USUAL_PEAK**2 * below + 2 * np.maximum(evidence, 0))
    return score


def log_density(evidence: Floats) -> Floats:
    """Returns log p for so much evidence."""
    return _LOG_PEAK - np.square(normal_score(evidence)) / 2


def score_of(log_p: Floats) -> Floats:
    """Returns how rare a log density is, in powers of ten."""
    return (_LOG_PEAK - log_p) / math.log(10)


@dataclass(frozen=True, slots=True)
class SeasonalScores(Scores):
    """Its `series` is never None."""

    starts: Indices  # (n + 1,) where each sample's points begin


class SeasonalDetector(msgspec.Struct, frozen=True, kw_only=True, tag="seasonal"):
    """ε, and the SVM with the features that it is shown."""

    log_epsilon: float = float(log_density(np.array(TUNING.threshold)))
    step: float = 60.0
    svm: Svm | None = None
    svm_features: tuple[str, ...] = ()

    online = True

    @property
    def score_threshold(self) -> float:
        """The score at ε."""
        return float(score_of(np.array(self.log_epsilon)))

    @property
    def quiet(self) -> float:
        """The seconds without an anomaly that end an incident."""
        least, most = _QUIET_SECONDS
        return max(min(max(_QUIET_SAMPLES * self.step, least), most), _FEWEST_QUIET_SAMPLES * self.step)

    @property
    def _paging(self) -> float:
        """The evidence at ε."""
        square = max(2 * (_LOG_PEAK - self.log_epsilon), 1e-6) / _USUAL_PEAK**2
        return (square - 1) * _USUAL_PEAK**2 / 2 if square > 1 else math.log(square) / (2 * TUNING.tail)

    def log_p_at(self, score: float) -> float:
        """Returns the log density that has this score."""
        return _LOG_PEAK - score * math.log(10)

    def start(self, previous: object) -> SeasonalState:
        """Returns the state of the detector before it, since that holds all that was learnt, or else a blank one."""
        state = previous if isinstance(previous, SeasonalState) else SeasonalState()
        state.step = self.step
        return state

    def score(self, state: SeasonalState, observations: Observations, settings: Settings) -> SeasonalScores:
        """Scores the points of samples that come in the order of their times, and learns from them."""
        points, count = observations.values, len(observations.times)
        assert isinstance(points, Points)
        batch = _Batch(state, observations, points, settings, self._paging)
        with np.errstate(all="ignore"):
            batch.run()
        series = ScoredPoints(points, observations.times, observations.keys, *batch.out)
        log_p = log_density(batch.evidence)
        score, anomaly = score_of(log_p), log_p < self.log_epsilon
        if self.svm and count:
            seen = Seen(normal_scores(series, self.svm_features), np.nan_to_num(log_p), np.nan_to_num(score), None)
            anomaly = self.svm.overrule(anomaly, seen) & ~np.isnan(log_p)
        return SeasonalScores(log_p, score, anomaly, anomaly, None, series, batch.starts)

    def explain(self, scores: SeasonalScores, rows: Indices) -> Explanation:
        """Ranks the series of some samples by how near each came to paging by itself."""
        series, counts = self.points(scores, rows), np.diff(scores.starts)[rows]
        owner, firsts = np.arange(len(rows)).repeat(counts), counts.cumsum() - counts
        at = np.arange(len(owner)) + (scores.starts[rows] - firsts)[owner]
        size = _errors_first(np.nan_to_num(series.strength[at]), series.points, at, owner)
        order = np.lexsort((-size, owner))
        at, size = np.append(at[order], 0), np.append(size[order], 0)
        ranks = np.arange(max(1, min(EXPLAINED, counts.max(initial=1))))
        place = np.minimum(firsts[:, None] + np.minimum(ranks, counts[:, None] - 1), len(order))
        point, contribution = at[place], np.square(size[place], dtype=np.float64) * (ranks < counts[:, None])
        # Several series may make an anomaly together, and then the strongest stands for it.
        contribution /= contribution[:, :1].clip(1e-12, 1)
        raw, judged = series.points.value[point], series.value[point]
        # The value as it came is exact, but a counter was judged by its rate.
        value = np.where(np.isclose(raw.clip(-LARGEST, LARGEST), judged, 1e-5, 0), raw, _decimal(judged))
        expected = _decimal(series.expected[point])
        features = series.points.features
        return Explanation(features, rows, series.points.feature[point], value, expected, contribution, point)

    def points(self, scores: SeasonalScores, rows: Indices) -> ScoredPoints:
        """Returns every point, since their bands are known already."""
        assert scores.series
        return scores.series


def normal_scores(series: ScoredPoints, names: tuple[str, ...]) -> Floats:
    """Returns the normal scores of these features as a matrix, with 0 where a sample has no such point."""
    places = {name: place for place, name in enumerate(names)}
    column = np.array([places.get(each.name, -1) for each in series.points.features], np.intp)[series.points.feature]
    z = np.zeros((len(series.times), len(names) + 1))
    z[series.points.sample, column] = series.taken
    return z[:, :-1]


def name_codes(names: list[str] | tuple[str, ...]) -> np.ndarray:
    """Returns a number for each feature's name, which is the same in every release."""
    return np.array([zlib.crc32(name.encode()) for name in names], np.uint32)


def _errors_first(strength: Singles, points: Points, at: Indices, owner: Indices) -> Singles:
    """Returns the size of each strength, but errors that page lead over what they bring about in their sample.

    That is a gauge, such as the size of the error page, or a total that falls, such as the requests that work.
    """
    kinds, size = np.array([each.kind for each in points.features]), np.abs(strength)
    if "errors" not in kinds or not len(at):
        return size
    whole_shares = (kinds == "share") & [each.whole for each in points.features]
    errors, gauges, shares = (each[points.feature[at]] for each in (kinds == "errors", kinds == "gauge", whole_shares))
    worst = np.zeros(owner[-1] + 1, np.float32)
    np.maximum.at(worst, owner[errors], size[errors])
    follows = (gauges | shares & (strength < 0)) & (worst[owner] > 1)
    return np.where(follows, np.minimum(size, np.float32(0.99) * worst[owner]), size)


def _decimal(values: Singles) -> Floats:
    """Widens by way of the shortest decimal, so that 0.1 is not printed as 0.10000000149."""
    return pl.Series(values.ravel()).cast(pl.String).cast(pl.Float64).to_numpy().reshape(values.shape)


class _Batch:
    """Goes through some samples a piece at a time. The state is reviewed at fixed samples between the pieces."""

    def __init__(
        self, state: SeasonalState, observations: Observations, points: Points, settings: Settings, paging: float
    ) -> None:
        self._state, self._observations, self._points, self._settings = state, observations, points, settings
        self._paging, self._traits = paging, registry.Traits.of(points.features)
        self._local = local_times(observations.times, settings.timezone)
        self.starts: Indices = np.searchsorted(points.sample, np.arange(len(self._local) + 1))
        self.evidence = np.full(len(self._local), np.nan)
        # value, expected, low, high, strength and normal score
        self.out = np.full((6, len(points.value)), np.nan, np.float32)

    def run(self) -> None:
        state, times, start = self._state, self._observations.times, 0
        clock = msgspec.structs.replace(state.clock).advance(times, DAY)
        while start < len(times):
            # A new stream is reviewed whenever its samples have doubled.
            if clock[start] >= state.review or state.samples & (state.samples - 1) == 0:
                self._review(float(clock[start]))
            most = self.starts[start] + max(_POINTS, _DEPTH * len(state.names))
            stop = min(
                int(np.searchsorted(clock, state.review)),
                start + (1 << state.samples.bit_length()) - state.samples,
                max(start + 1, int(np.searchsorted(self.starts, most, "right")) - 1),
            )
            self._score(start, stop, clock)
            state.clock.advance(times[start:stop], DAY)
            state.samples += stop - start
            start = stop

    def _review(self, clock: float) -> None:
        state = self._state
        registry.review(state)
        if clock // (DAY / 2) >= len(state.peaks) + state.forgotten_peaks:
            state.peaks.append(-2.0)
            state.forgotten_peaks = int(clock // (DAY / 2)) + 1 - len(state.peaks[-PEAKS - 1 :])
            del state.peaks[: -PEAKS - 1]
        period = HOUR if state.peers.groups is not None or self._observations.keys.count() else DAY / 2
        state.review = (clock // period + 1) * period

    def _score(self, start: int, stop: int, clock: Floats) -> None:
        state, points, traits = self._state, self._points, self._traits
        span = slice(self.starts[start], self.starts[stop])
        if span.start == span.stop:
            return
        sample, feature, out = points.sample[span], points.feature[span], self.out[:, span]
        width = TUNING.width * math.log1p(math.log(state.width))
        # The evidence of counts is bounded by chance already, so a log needs less of an allowance.
        allowance = width + self._restlessness() * (0.5 if (traits.kinds == EVENTS).any() else 1)
        evidence, gaps = self._score_series(span, start, stop, clock, width, allowance)
        if self._settings.filter:
            evidence[unwanted(self._settings.filter, points.features, feature, out[0] - out[1])] = -np.inf
        sign = known(out[4])
        out[5] = sign * normal_score(evidence)

        heads = np.flatnonzero(np.diff(sample, prepend=-1))
        support = np.log1p(np.maximum(evidence - np.float32(TUNING.support_from), 0))
        others = np.add.reduceat(support, heads) - np.maximum.reduceat(support, heads)
        others *= TUNING.support * np.minimum(1, TUNING.support_series / np.diff(heads, append=len(sample)))
        together = np.maximum.reduceat(evidence, heads) + others - width
        state.peaks[-1] = max(state.peaks[-1], float(together.max()) - TUNING.threshold)
        together -= allowance - width
        evidence -= allowance
        if len(news := np.flatnonzero((traits.kinds == NEW)[feature] & (points.value[span] >= 1))):
            weights = points.value[span][news]
            evidence[news], sign[news] = TUNING.threshold + TUNING.new + np.log(weights) / TUNING.tail, 1
            out[0, news], out[1:4, news], out[5, news] = weights, 0, normal_score(evidence[news])
            if self._settings.filter:
                evidence[news[unwanted(self._settings.filter, points.features, feature[news], weights)]] = -np.inf
            together = np.maximum(together, np.maximum.reduceat(evidence, heads))
        out[4] = sign * np.exp(np.minimum(TUNING.tail * (evidence - self._paging), 40))
        self.evidence[sample[heads]] = together

        numbers = state.samples + sample - start
        ordinary = (self.evidence[sample] < TUNING.threshold) & ~self._observations.held[sample]
        if len(chosen := np.flatnonzero(state.ordinary.chooses(numbers))):
            codes = name_codes([each.name for each in points.features])[feature[chosen]]
            state.ordinary.add(numbers[chosen], codes, np.where(ordinary, out[5], np.nan)[chosen], gaps[chosen])

    def _score_series(
        self, span: slice, start: int, stop: int, clock: Floats, width: float, allowance: float
    ) -> tuple[Singles, Singles]:
        """Fills in the values, the bands and the signs. Gives the evidence, and the seconds since each series spoke."""
        state, points, traits, held = self._state, self._points, self._traits, self._observations.held
        sample, feature, keys = points.sample[span], points.feature[span], self._observations.keys
        code = feature
        if keys.null_count() < len(keys):
            code = distinct(keys[start:stop].hash().to_numpy())[1][sample - start] * len(traits.kinds) + feature
        heads, which = distinct(code)
        slots = np.full(len(heads), -1)
        learnt = heads[(kept := traits.kinds[feature[heads]] != NEW)]
        first = sample[learnt]
        slots[kept] = registry.slots_of(state, traits, feature[learnt], keys[first], self._local[first])
        order = grouped(which, len(heads))
        if not (kept := slots >= 0).all():
            order = order[kept[which[order]]]
        evidence, gaps = np.full(len(sample), -np.inf, np.float32), np.full(len(sample), np.nan, np.float32)
        if not len(order):
            return evidence, gaps

        slots, counts, own, rows = slots[kept], np.bincount(which)[kept], feature[heads[kept]], sample[order]
        times, ends = self._local[rows], counts.cumsum()
        passed = np.diff(times, prepend=0)
        passed[ends - counts] = times[ends - counts] - state.watch.time[slots]
        state.past.heard[slots] = clock[rows[ends - 1]]
        batch = Sorted(
            slots=slots,
            counts=counts,
            kinds=traits.kinds[own],
            factors=traits.factors[own],
            directions=traits.directions[own],
            whole=traits.whole[own],
            times=times,
            values=points.value[span][order],
            totals=None if points.total is None else points.total[span][order],
            held=held[rows] if held.any() else None,
        )
        scored = SeriesScorer(state, batch, TUNING.threshold + width, self._paging + allowance, self._settings).score()
        for out, values in zip((*self.out[:5, span], evidence), scored, strict=True):
            out[order] = values
        gaps[order] = passed
        return evidence, gaps

    def _restlessness(self) -> float:
        """A stream that would page in most half-days needs somewhat more evidence, or it would overspend its budget."""
        peaks = sorted(self._state.peaks[:-1])
        if len(peaks) < 3:
            return 0.0
        share, most = TUNING.restless
        return min(max(peaks[int(share * (len(peaks) - 1))], 0), most)
