"""Turns a view into evidence, by the series' own tail in that direction.

This is the method of block maxima. A series' past is cut into spans, each of which gives one peak for each view. The
usual peak is a middle quantile of those, so faults in a quarter of the spans do not move it. Past the usual peak the
tail is taken to be Pareto's, and heavier where the peaks differ widely. Evidence is the natural logarithm of how much
rarer a value is than the usual peak.
"""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Flags, Indices, Singles
from monitor.core.time import DAY
from monitor.detectors.seasonal.state import (
    COUNT,
    DOWN,
    PEAKS,
    SECONDS,
    UP,
    Level,
    Past,
    Tail,
    Watch,
    halved,
    widened,
)
from monitor.detectors.seasonal.tuning import TUNING

HELD = 1  # the view that the band is drawn from
_TINY = 1e-30


@dataclass(frozen=True, slots=True)
class Scale:
    """Evidence is log(view / usual) / tail + offset, up to `most`. The arrays are (VIEWS, 2, series)."""

    usual: Singles
    tail: Singles
    offset: Singles
    most: Singles
    record: Singles  # (2, series): past this a held view pages on the first day

    def reach(self, evidence: float) -> Singles:
        """Returns how far each view must go to give so much evidence."""
        reach: Singles = self.usual * np.exp(np.minimum(self.tail * (evidence - self.offset), 30))
        reach[HELD] = np.minimum(reach[HELD], self.record)
        return reach


def usual_peaks(tail: Tail, gauges: bool) -> Singles:
    """Returns the usual peak of each view, (series, VIEWS, 2), raised to the least change that could matter."""
    least = np.full(len(tail.age), TUNING.least_of_chance, np.float32)
    if gauges:
        least = np.maximum(TUNING.least_of_swing * tail.swing, TUNING.least_of_size * tail.size) + _TINY
    weights = np.array(
        [[TUNING.mix_a, TUNING.mix_b], *[[TUNING.mix_c, TUNING.mix_d]] * 2, [TUNING.mix_a, TUNING.mix_b]], np.float32
    ).T[:, :, None]
    middle, upper, high = np.log(np.maximum(tail.quantiles[:, :3], least[:, None, None, None])).transpose(1, 0, 2, 3)
    usual: Singles = np.exp(middle + weights[0] * (upper - middle) + weights[1] * (high - upper))
    if gauges:
        usual[:, 1] = np.maximum(usual[:, 1], TUNING.cross * usual[:, 0])
    return usual


def scale_of(tail: Tail, gauges: bool) -> Scale:
    """Returns the scale of each series' evidence. Unless they are `gauges`, their views are in standard errors."""
    own, _, high, record = tail.quantiles.transpose(1, 2, 3, 0)
    borrowed = tail.borrowed.transpose(1, 2, 0)
    usual = np.fmax(usual_peaks(tail, gauges).transpose(1, 2, 0), borrowed)
    spread = np.log(np.maximum(high, usual) / usual).clip(max=2)
    samples, seconds = np.maximum(tail.span.T, 1)
    doubt = TUNING.short_span * np.log(np.maximum(DAY / 2 / seconds, 1)) + TUNING.few_samples / samples
    doubt = np.where(tail.known < TUNING.warm_samples, np.inf, doubt)
    most = np.full(usual.shape, np.inf, np.float32)
    if not gauges:
        offset = np.broadcast_to(-np.where(np.isnan(borrowed), doubt, 0), usual.shape)
        return Scale(usual, TUNING.tail_of_counts + TUNING.tail_of_spread * spread, offset, most, most[0])
    doubt = np.where(np.isnan(borrowed), doubt, np.minimum(doubt, TUNING.flat * (tail.known > 0)))
    # What has never moved has no scale, so the size of its first blip says little.
    flat = (tail.swing == 0) & (own == 0) & np.isnan(borrowed)
    offset = (
        np.array([TUNING.b0, TUNING.b1, TUNING.b2, TUNING.b3], np.float32)[:, None, None] - doubt - TUNING.flat * flat
    )
    most[[0, 3]] = TUNING.one_sample
    most = np.minimum(most, np.where(flat, np.float32(TUNING.flat_most), np.inf)) + offset.clip(min=-99)
    bar = np.fmax(np.maximum(record[HELD], np.maximum(tail.range * TUNING.x_r, tail.size * TUNING.x_s)), borrowed[HELD])
    first_day = (tail.age < DAY) & (tail.known >= TUNING.warm_samples) & (bar > 0)
    bar = np.where(first_day, TUNING.record * bar, np.inf)
    return Scale(usual, TUNING.tail + TUNING.tail_of_spread * spread, offset, most, bar)


def evidence_of(views: list[Singles], scale: Scale, gauges: bool, threshold: float) -> tuple[Singles, Singles]:
    """Returns the evidence of each value's most striking view, and that view's sign."""
    best, sign = np.full(views[0].shape, -np.inf, np.float32), np.zeros(views[0].shape, np.float32)
    for index, view in enumerate(views):
        rise, size = view > 0, np.abs(view)
        usual, tail, offset, most = (
            np.where(rise, each[index, UP], each[index, DOWN])
            for each in (scale.usual, scale.tail, scale.offset, scale.most)
        )
        evidence = np.minimum((np.log(size) - np.log(usual)) / tail + offset, most)
        if gauges and index == HELD:
            past_record = np.log(size / np.where(rise, scale.record[UP], scale.record[DOWN]))
            evidence = np.maximum(evidence, np.where(past_record > 0, threshold + past_record / TUNING.tail, -np.inf))
        elif not gauges and index < 3:
            # However steady a count has been, it must also be further off than chance would take it.
            evidence = np.minimum(evidence, size * size / 2 - TUNING.chance)
        np.copyto(sign, view, where=evidence > best)
        np.fmax(best, evidence, out=best)
    return best, np.sign(sign)


def learn_peaks(watch: Watch, level: Level, tail: Tail, past: Past, slots: Indices, counted: Flags) -> None:
    """Adds a block to the open span of the series in which it is `counted`, and closes the spans that are full."""
    level.span_sums += watch.sums * counted[:, None]
    level.span_peak = np.maximum(level.span_peak, watch.peak * counted[:, None, None])
    samples, seconds = level.span_sums[:, COUNT], level.span_sums[:, SECONDS]
    wanted = np.minimum(TUNING.span_of_age * tail.age, DAY * 0.98)
    full = np.flatnonzero((samples >= TUNING.step_samples) & (seconds >= wanted))
    if not len(full):
        return
    peaks = np.concatenate([past.peaks[slots[full], :, :, 1:], halved(level.span_peak[full])[..., None]], axis=-1)
    past.peaks[slots[full]] = peaks
    ordered = np.sort(widened(peaks), axis=-1)
    count = PEAKS - np.isnan(ordered[:, 0, 0]).sum(axis=1)
    places = np.ceil((count[:, None] - 1) * np.array([0.5, 0.72, 0.88, 1])).astype(np.intp)
    tail.quantiles[full] = np.moveaxis(np.take_along_axis(ordered, places[:, None, None], axis=-1), -1, 1)
    spans = np.column_stack([samples[full], seconds[full]])
    tail.span[full] += (spans - tail.span[full]) / np.minimum(count, PEAKS / 2)[:, None]
    level.span_peak[full], level.span_sums[full] = 0, 0
