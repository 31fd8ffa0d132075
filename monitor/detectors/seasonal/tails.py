"""Turns a view into evidence, by the series' own tail in that direction.

This is the method of block maxima. A series' past is cut into spans, each of which gives one peak for each view. The
usual peak is a middle quantile of those, so faults in a quarter of the spans do not move it. Past the usual peak the
tail is taken to be Pareto's. Evidence is the natural logarithm of how much rarer a value is than the usual peak.
"""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import GOLDEN, Flags, Indices, Singles, known, quantiles
from monitor.core.time import DAY
from monitor.detectors.seasonal.state import (
    COUNT,
    DOWN,
    PEAKS,
    SECONDS,
    UP,
    VALUES,
    VIEWS,
    Level,
    Past,
    Tail,
    Watch,
    halved,
    widened,
)
from monitor.detectors.seasonal.tuning import TUNING
from monitor.detectors.seasonal.views import DISTANCE, HELD, JUMP, LASTING, LOG_RATIO, ZEROS

MIDDLE, QUARTILE, DECILE = range(3)  # the quantiles of the peaks, counted from the top. The fourth is the record.
_OF_ONE_SAMPLE = np.isin(np.arange(VIEWS), (JUMP, DISTANCE))[:, None]
_LEAST_OF_COUNTS = np.array([*[TUNING.least_of_chance] * ZEROS, *TUNING.least_gap_and_ratio], np.float32)[:, None]
_TINY = 1e-30
_REMEMBERED = 20_000  # samples: older ones fade from the reservoir


@dataclass(frozen=True, slots=True)
class Scale:
    """Evidence is log(view / usual) / tail + offset, up to `most`. The arrays are (VIEWS, 2, series)."""

    usual: Singles
    tail: Singles
    offset: Singles
    most: Singles
    record: Singles | None = None  # (2, series) of gauges: past this a held view pages on the first day
    regularity: Singles | None = None  # (series,) of the others: how much more a gap says than it would by chance

    def reach(self, evidence: float) -> Singles:
        """Returns how far each view must go to give so much evidence, which is infinite while a series says nothing."""
        reach: Singles = self.usual * np.exp(self.tail * (evidence - self.offset))
        reach[HELD] = reach[HELD] if self.record is None else np.minimum(reach[HELD], self.record)
        return reach


def usual_peaks(tail: Tail, gauges: Flags | bool) -> Singles:
    """Returns the usual peak of each view, (series, VIEWS, 2), raised to the least change that could matter."""
    middle, upper = tail.quantiles[:, MIDDLE], tail.quantiles[:, QUARTILE]
    of_counts = np.maximum(upper, _LEAST_OF_COUNTS)
    of_counts[:, LASTING] = np.maximum(of_counts[:, LASTING], of_counts[:, HELD])
    of_size = np.where(tail.swing > 0, TUNING.least_of_size, TUNING.least_if_flat) * tail.size
    least = np.maximum(TUNING.least_of_swing * tail.swing, of_size) + _TINY
    of_gauges = np.where(_OF_ONE_SAMPLE, middle, upper)
    of_gauges[:, :LOG_RATIO] = np.maximum(of_gauges[:, :LOG_RATIO], least[:, None, None])
    of_gauges[:, LOG_RATIO] = np.maximum(of_gauges[:, LOG_RATIO], TUNING.least_collapse)
    return np.where(np.reshape(gauges, (-1, 1, 1)), of_gauges, of_counts)


def scale_of(tail: Tail, gauges: bool, threshold: float) -> Scale:
    """Returns the scale of each series' evidence. The stream's `threshold` includes what its width adds."""
    usual = np.fmax(usual_peaks(tail, gauges), tail.borrowed).transpose(1, 2, 0)
    # The peaks of short spans are lower than those of a day, and those of few samples are unsure.
    samples, seconds = np.maximum(tail.span.T, 1)
    doubt = TUNING.short_span * np.log(np.maximum(DAY / 2 / seconds, 1)) + TUNING.few_samples / samples
    doubt[tail.known < TUNING.warm_samples] = np.inf
    return _scale_of_gauges(tail, usual, doubt, threshold) if gauges else _scale_of_counts(tail, usual, doubt)


def _scale_of_counts(tail: Tail, usual: Singles, doubt: Singles) -> Scale:
    """A count that varies more than chance would make it has a heavier tail. One that varies far less is regular."""
    borrowed = tail.borrowed[:, JUMP, UP]
    lent = ~np.isnan(borrowed)
    dispersion = np.fmax(tail.quantiles[:, QUARTILE, :LASTING].max(axis=(1, 2)), borrowed) / TUNING.poisson_peak
    slope = np.full(usual.shape, TUNING.tail_of_counts[0], np.float32)
    slope[:ZEROS] = np.interp(dispersion, (1, 2), TUNING.tail_of_counts)
    regularity = _regularity(tail)
    regularity[dispersion < TUNING.steady_dispersion] = np.inf
    regularity[lent] = 1
    regularity = np.minimum(np.fmax(regularity, 1), TUNING.most_regularity) / dispersion.clip(1, 2) ** 2
    offset = np.full(usual.shape, np.where(lent, 0, -doubt))
    offset[ZEROS] = -doubt  # peers say nothing of its own rate
    return Scale(usual, slope, offset, np.full(usual.shape, np.inf, np.float32), None, regularity)


def _usual_gap(tail: Tail) -> Singles:
    """Returns how many events are expected from one of a count's events to the next, in its longer gaps."""
    gap: Singles = tail.quantiles[:, DECILE, ZEROS, DOWN] + tail.size
    return gap


def _regularity(tail: Tail) -> Singles:
    """Compares those gaps with the ones that chance would leave. It is above 1 for what comes by a timer."""
    by_chance = np.log1p(tail.known * np.minimum(tail.size, 1) / 3)
    regularity: Singles = (by_chance / _usual_gap(tail) - 1).astype(np.float32)
    return regularity


def is_overdue(tail: Tail, missed: Singles) -> Flags:
    """Tells which counts come by a timer, and have now missed more events than they usually do."""
    return (missed > _usual_gap(tail)) & (_regularity(tail) > TUNING.by_timer)


def _scale_of_gauges(tail: Tail, usual: Singles, doubt: Singles, threshold: float) -> Scale:
    middle, _, high, record = tail.quantiles.transpose(1, 2, 3, 0)
    borrowed, lent = tail.borrowed.transpose(1, 2, 0), ~np.isnan(tail.borrowed[:, JUMP, UP])
    doubt = np.where(lent, np.minimum(doubt, TUNING.borrowed_doubt * (tail.known > 0)), doubt)
    offset = np.full(usual.shape, np.array(TUNING.bonus, np.float32)[:, None, None] - doubt)
    # A wide stream has more chances of a high peak, but none of one that is far above any that a smooth series has had.
    raised = np.log(usual[HELD] / (2 * high[HELD] + _TINY)).clip(min=0) / TUNING.tail
    smooth = (tail.age > TUNING.settled_days * DAY) & (middle[JUMP].min(axis=0) > high[JUMP].max(axis=0) / 3)
    offset[HELD : LASTING + 1] += np.where(smooth, raised.clip(max=min(threshold - TUNING.threshold, TUNING.width)), 0)
    # One sample proves only so much. What has never moved has no scale, so there only the length of a change counts.
    flat, most = (tail.swing == 0) & ~lent, np.full(usual.shape, np.inf, np.float32)
    most[[JUMP, DISTANCE]] = TUNING.one_sample
    most[HELD, :, flat], most[LASTING, :, flat] = TUNING.flat
    bar = np.maximum(record[HELD], np.maximum(tail.swing, TUNING.least_record * tail.size))
    first_day = (tail.age < DAY) & (tail.known >= TUNING.warm_samples) & (bar > 0)
    bar = np.where(first_day, TUNING.record * np.fmax(bar, borrowed[HELD]), np.inf)
    return Scale(usual, np.full_like(usual, TUNING.tail), offset, most + offset.clip(min=-99), bar)


def evidence_of(views: list[Singles], scale: Scale, threshold: float) -> tuple[Singles, Singles, Flags]:
    """Returns the evidence of each value's most striking view, that view's sign, and where a change has lasted."""
    best, sign = np.full(views[0].shape, -np.inf, np.float32), np.zeros(views[0].shape, np.float32)
    slope = 1 / scale.tail
    base = scale.offset - np.log(scale.usual) * slope
    for index, view in enumerate(views):
        rise, size = view > 0, np.abs(view)
        own_slope, own_base = (np.where(rise, each[index, UP], each[index, DOWN]) for each in (slope, base))
        evidence = np.minimum(np.log(size) * own_slope + own_base, scale.most[index, UP])
        if scale.record is not None and index == HELD:
            past_record = np.log(size / np.where(rise, scale.record[UP], scale.record[DOWN]))
            evidence = np.maximum(evidence, np.where(past_record > 0, threshold + past_record / TUNING.tail, -np.inf))
        elif scale.regularity is not None:
            # However steady a count has been, it must also be further off than chance would take it.
            surprise = size * size / 2 if index < ZEROS else size * scale.regularity
            if index == LOG_RATIO:
                surprise = np.square(views[HELD]) / 2 * np.minimum(scale.regularity, 1)
            evidence = np.minimum(evidence, surprise - TUNING.chance)
        np.copyto(sign, view, where=evidence > best)
        np.fmax(best, evidence, out=best)
    return best, np.sign(sign), (best > threshold) & (views[LASTING] * sign > scale.usual[LASTING].min(axis=0))


def learn_values(past: Past, slots: Indices, numbers: Indices, values: Singles, learnt: Flags) -> None:
    """Keeps an even sample of each series' values, by reservoir sampling. The arrays are (depth, series)."""
    draw = numbers * GOLDEN % 1 * np.minimum(numbers + 1, _REMEMBERED)
    row, column = np.nonzero(learnt & (draw < VALUES))
    number = numbers[row, column]
    place = np.where(number < VALUES, number, number * 7919 // 7 % VALUES)
    past.values[slots[column], place] = halved(values[row, column])


def learn_peaks(
    watch: Watch, level: Level, tail: Tail, past: Past, slots: Indices, counted: Flags, renewed: Flags
) -> None:
    """Adds a block to the open span of the series in which it is `counted`, and closes the spans that are full.

    Where a span closes and the series is to be `renewed`, its swing is measured again.
    """
    level.span_sums += watch.sums[:, [COUNT, SECONDS]] * counted[:, None]
    level.span_peak = np.maximum(level.span_peak, watch.peak * counted[:, None, None])
    samples, seconds = level.span_sums.T
    # A span grows with the series' age, up to a day or, if that is longer, two dozen samples.
    wanted = np.clip(tail.known / PEAKS, TUNING.step_samples, 23), np.minimum(tail.age / PEAKS, 0.98 * DAY)
    if not len(full := np.flatnonzero((samples >= wanted[0]) & (seconds >= wanted[1]))):
        return
    rows, each = slots[full], np.arange(len(full))
    peaks = np.concatenate([widened(past.peaks[rows]), level.span_peak[full, ..., None]], axis=-1)
    spans = np.concatenate([widened(past.spans[rows]), level.span_sums[full, :, None].astype(np.float32)], axis=-1)
    # To make room, the two shortest neighbours become one. Once they are all long enough, the oldest goes.
    pairs = spans[:, :, 1:] + spans[:, :, :-1]
    first = known(pairs[:, 0]).argmin(axis=1)
    merges = (pairs[each, 0, first] <= 1.5 * 24) | (pairs[each, 1, first] <= 1.5 * DAY)
    some, first = each[merges], np.where(merges, first, 0)
    peaks[some, :, :, first[some] + 1] = np.maximum(peaks[some, :, :, first[some]], peaks[some, :, :, first[some] + 1])
    spans[some, :, first[some] + 1] = pairs[some, :, first[some]]
    before = (np.arange(PEAKS) < first[:, None])[:, None]
    peaks = np.where(before[:, None], peaks[..., :-1], peaks[..., 1:])
    spans = np.where(before, spans[..., :-1], spans[..., 1:])
    past.peaks[rows], past.spans[rows] = halved(peaks), halved(spans)

    tail.quantiles[full] = np.stack(quantiles(peaks, -0.5, -0.25, -0.1, -1e-9), axis=1)
    tail.span[full] = known(spans).sum(axis=-1) / (~np.isnan(spans)).sum(axis=-1)
    level.span_peak[full], level.span_sums[full] = 0, 0
    if len(full := full[renewed[full]]):
        values = widened(past.values[slots[full]])
        low, high = (known(end) for end in quantiles(values, TUNING.swing_share, -TUNING.swing_share))
        tail.floor[full], tail.swing[full] = low, high - low
