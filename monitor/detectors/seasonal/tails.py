"""Turns a view into evidence, by the series' own tail in that direction.

This is the method of block maxima. A series' past is cut into spans, each of which gives one peak for each view. The
usual peak is a middle quantile of those, so faults in a quarter of the spans do not move it. Past the usual peak the
tail is taken to be Pareto's. Evidence is the natural logarithm of how much rarer a value is than the usual peak.
"""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import GOLDEN, Flags, Indices, Singles, quantiles
from monitor.core.time import DAY
from monitor.detectors.seasonal.state import (
    COUNT,
    DOWN,
    PEAKS,
    SECONDS,
    UP,
    VALUES,
    Level,
    Past,
    Tail,
    Watch,
    halved,
    widened,
)
from monitor.detectors.seasonal.tuning import TUNING
from monitor.detectors.seasonal.views import COLLAPSE, HELD, JUMP, LASTING, PLAIN

MIDDLE, UPPER, HIGH, RECORD = range(4)  # the quantiles of the peaks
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
        """Returns how far each view must go to give so much evidence."""
        reach: Singles = self.usual * np.exp(np.minimum(self.tail * (evidence - self.offset), 30))
        reach[HELD] = reach[HELD] if self.record is None else np.minimum(reach[HELD], self.record)
        return reach


def usual_peaks(tail: Tail, gauges: bool) -> Singles:
    """Returns the usual peak of each view, (series, VIEWS, 2), raised to the least change that could matter."""
    middle, upper = tail.quantiles[:, MIDDLE], tail.quantiles[:, UPPER]
    if not gauges:
        chance = TUNING.least_of_chance
        counts: Singles = np.maximum(upper, np.array([chance, chance, chance, 1, 0.5], np.float32)[:, None])
        counts[:, LASTING] = np.maximum(counts[:, LASTING], counts[:, HELD])
        return counts
    of_size = np.where(tail.swing > 0, TUNING.least_of_size, TUNING.least_if_flat) * tail.size
    least = np.maximum(TUNING.least_of_swing * tail.swing, of_size) + _TINY
    usual: Singles = upper.copy()
    usual[:, [JUMP, PLAIN]] = middle[:, [JUMP, PLAIN]]
    usual[:, :COLLAPSE] = np.maximum(usual[:, :COLLAPSE], least[:, None, None])
    usual[:, COLLAPSE] = np.maximum(usual[:, COLLAPSE], TUNING.least_collapse)
    return usual


def scale_of(tail: Tail, gauges: bool, threshold: float) -> Scale:
    """Returns the scale of each series' evidence. The stream's `threshold` includes what its width adds."""
    middle, upper, high, record = tail.quantiles.transpose(1, 2, 3, 0)
    borrowed, lent = tail.borrowed.transpose(1, 2, 0), ~np.isnan(tail.borrowed[:, 0, 0])
    usual = np.fmax(usual_peaks(tail, gauges).transpose(1, 2, 0), borrowed)
    # The peaks of short spans are lower than those of a day, and those of few samples are unsure.
    samples, seconds = np.maximum(tail.span.T, 1)
    doubt = TUNING.short_span * np.log(np.maximum(DAY / 2 / seconds, 1)) + TUNING.few_samples / samples
    doubt = np.where(tail.known < TUNING.warm_samples, np.inf, doubt)
    most = np.full(usual.shape, np.inf, np.float32)
    if not gauges:
        # A count that varies more than chance would make it has a heavier tail. One that varies far less is regular.
        dispersion = np.fmax(upper[:LASTING].max(axis=(0, 1)), borrowed[JUMP, UP]) / TUNING.poisson_peak
        slope = np.full(usual.shape, TUNING.tail_of_counts[0], np.float32)
        slope[:PLAIN] = np.interp(dispersion, (1, 2), TUNING.tail_of_counts)
        by_chance = np.log1p(tail.known * np.minimum(tail.size, 1) / 3)  # the events that its longer gaps would miss
        regularity = np.where(dispersion < 1 / 8, 4, by_chance / (high[PLAIN, DOWN] + tail.size) - 1)
        regularity = np.where(lent, 1, np.nan_to_num(regularity).clip(1, 4)) / dispersion.clip(1, 2) ** 2
        offset = np.broadcast_to(np.where(lent, 0, -doubt), usual.shape).copy()
        offset[PLAIN] = -doubt  # peers say nothing of its own rate
        return Scale(usual, slope, offset, most, None, regularity.astype("f4"))

    doubt = np.where(lent, np.minimum(doubt, TUNING.borrowed_doubt * (tail.known > 0)), doubt)
    offset = np.broadcast_to(np.array(TUNING.bonus, np.float32)[:, None, None] - doubt, usual.shape)
    # A wide stream has more chances of a high peak, but none of one that is far above any that a smooth series has had.
    raised = np.log(usual[HELD] / (2 * high[HELD] + _TINY)).clip(min=0) / TUNING.tail
    smooth = (tail.age > 2 * DAY) & (middle[JUMP].min(axis=0) > high[JUMP].max(axis=0) / 3)
    offset = offset.copy()
    offset[HELD : LASTING + 1] += np.where(smooth, raised.clip(max=min(threshold - TUNING.threshold, TUNING.width)), 0)
    # One sample proves only so much. What has never moved has no scale, so there only the length of a change counts.
    flat = (tail.swing == 0) & ~lent
    most[[JUMP, PLAIN]] = TUNING.one_sample
    most[HELD, :, flat], most[LASTING, :, flat] = TUNING.flat, 12
    bar = np.maximum(record[HELD], np.maximum(tail.swing, tail.size / 4))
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
            surprise = size * size / 2 if index < PLAIN else size * scale.regularity
            if index == COLLAPSE:
                surprise = np.square(views[HELD]) / 2 * np.minimum(scale.regularity, 1)
            # A fall is surprising only if the rate is right, and that of a young series is unsure.
            unsure = np.where(rise, 0, scale.offset[PLAIN, DOWN])
            evidence = np.minimum(evidence, surprise + unsure - TUNING.chance)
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
    watch: Watch, level: Level, tail: Tail, past: Past, slots: Indices, counted: Flags, leapt: Flags
) -> None:
    """Adds a block to the open span of the series in which it is `counted`, and closes the spans that are full."""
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
    first = np.nan_to_num(pairs[:, 0]).argmin(axis=1)
    merges = (pairs[each, 0, first] <= 1.5 * 24) | (pairs[each, 1, first] <= 1.5 * DAY)
    some, first = each[merges], np.where(merges, first, 0)
    peaks[some, :, :, first[some] + 1] = np.maximum(peaks[some, :, :, first[some]], peaks[some, :, :, first[some] + 1])
    spans[some, :, first[some] + 1] = pairs[some, :, first[some]]
    kept = np.arange(PEAKS) + (np.arange(PEAKS) >= first[:, None])
    peaks, spans = np.take_along_axis(peaks, kept[:, None, None], -1), np.take_along_axis(spans, kept[:, None], -1)
    past.peaks[rows], past.spans[rows] = halved(peaks), halved(spans)

    tail.quantiles[full] = np.stack(quantiles(peaks, -0.5, -0.25, -0.1, -1e-9), axis=1)
    tail.span[full] = np.nansum(spans, axis=-1) / (~np.isnan(spans)).sum(axis=-1)
    level.span_peak[full], level.span_sums[full] = 0, 0
    # Among few values, the first sample of a fault would set the swing that its second one is measured by.
    full = full[~leapt[full]]
    low, high = np.nan_to_num(quantiles(widened(past.values[slots[full]]), TUNING.swing_share, -TUNING.swing_share))
    tail.floor[full], tail.swing[full] = low, high - low
