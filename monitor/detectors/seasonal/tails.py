"""Turns a view into evidence, by the series' own tail in that direction.

This is the method of block maxima. A series' past is cut into spans, each of which gives one peak for each view. The
usual peak is a middle quantile of those, so faults in a quarter of the spans do not move it. Past the usual peak the
tail is taken to be Pareto's, and heavier where the peaks differ widely. Evidence is the natural logarithm of how much
rarer a value is than the usual peak.
"""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Flags, Indices, Singles, quantiles
from monitor.core.time import DAY
from monitor.detectors.seasonal.state import (
    COUNT,
    DOWN,
    PEAKS,
    SECONDS,
    UP,
    VIEWS,
    Level,
    Past,
    Tail,
    Watch,
    halved,
    widened,
)
from monitor.detectors.seasonal.tuning import TUNING
from monitor.detectors.seasonal.views import HELD, JUMP, MEAN, PLAIN, RATIO

MIDDLE, UPPER, RECORD = range(3)  # the quantiles of the peaks
_TINY = 1e-30


@dataclass(frozen=True, slots=True)
class Scale:
    """Evidence is log(view / usual) / tail + offset, up to `most`. The arrays are (VIEWS, 2, series)."""

    usual: Singles
    tail: Singles
    offset: Singles
    most: Singles
    record: Singles  # (2, series): past this a held view pages on the first day
    regularity: Singles | None = None  # (series,): how many times as telling a missed event is as by chance

    def reach(self, evidence: float) -> Singles:
        """Returns how far each view must go to give so much evidence."""
        reach: Singles = self.usual * np.exp(np.minimum(self.tail * (evidence - self.offset), 30))
        reach[HELD] = np.minimum(reach[HELD], self.record)
        return reach


def usual_peaks(tail: Tail, gauges: bool) -> Singles:
    """Returns the usual peak of each view, (series, VIEWS, 2), raised to the least change that could matter."""
    middle, upper = tail.quantiles[:, MIDDLE], tail.quantiles[:, UPPER]
    if not gauges:
        counts: Singles = np.maximum(upper, np.float32(TUNING.least_of_chance))
        counts[:, 2] = np.maximum(counts[:, 2], TUNING.x_c12 * counts[:, 1])
        counts[:, RATIO] = np.maximum(upper[:, RATIO], TUNING.x_cr)
        return counts
    swing = tail.widths[:, MIDDLE] + TUNING.x_swing * (tail.widths[:, UPPER] - tail.widths[:, MIDDLE])
    swing = swing + TUNING.x_rec * (np.minimum(tail.widths[:, RECORD], TUNING.x_recc * swing) - swing)
    # A series that is well forecast keeps its edge, however far it swings.
    of_swing = np.minimum(TUNING.least_of_swing * swing, TUNING.most_of_peak * upper[:, :MEAN].max(axis=(1, 2)))
    least = np.maximum(of_swing, np.where(swing > 0, TUNING.least_of_size, TUNING.least_if_flat) * tail.size) + _TINY
    w = np.array([TUNING.mix_a, TUNING.mix_c, TUNING.mix_c, TUNING.mix_a, TUNING.mix_e], np.float32)[:, None]
    usual: Singles = middle + w * (upper - middle)
    usual[:, :RATIO] = np.maximum(usual[:, :RATIO], least[:, None, None])
    usual[:, HELD] = np.maximum(usual[:, HELD], TUNING.cross * usual[:, JUMP])
    usual[:, RATIO] = np.maximum(usual[:, RATIO], TUNING.least_ratio)
    return usual


def scale_of(tail: Tail, gauges: bool) -> Scale:
    """Returns the scale of each series' evidence."""
    _, upper, record = tail.quantiles.transpose(1, 2, 3, 0)
    borrowed = tail.borrowed.transpose(1, 2, 0)
    usual = np.fmax(usual_peaks(tail, gauges).transpose(1, 2, 0), borrowed)
    spread = TUNING.tail_of_spread * np.log(np.maximum(upper, usual) / usual).clip(max=2)
    samples, seconds = np.maximum(tail.span.T, 1)
    doubt = TUNING.short_span * np.log(np.maximum(DAY / 2 / seconds, 1)) + TUNING.few_samples / samples
    doubt = np.where(tail.known < TUNING.warm_samples, np.inf, doubt)
    most = np.full(usual.shape, np.inf, np.float32)
    if not gauges:
        # A count that varies more than chance would make it has a tail like a gauge's. One that varies less is regular.
        dispersion = np.fmax(upper[:2].max(axis=(0, 1)), borrowed[0, UP]) / TUNING.poisson_peak
        heavy = (
            np.array([1, 1, 1, 0, 0], np.float32)[:, None, None]
            * TUNING.x_ht
            * ((dispersion - 1) * TUNING.x_heavy).clip(0, 1)
        )
        offset = np.broadcast_to(-np.where(np.isnan(borrowed), doubt * TUNING.count_doubt, 0), usual.shape)
        return Scale(
            usual,
            TUNING.tail_of_counts + heavy + 0 * spread,
            offset,
            most,
            most[0],
            ((2 * dispersion).clip(0.5, 1) * dispersion.clip(1, 2)) ** -2,
        )
    doubt = np.where(np.isnan(borrowed[0, 0]), doubt, np.minimum(doubt, TUNING.borrowed_doubt * (tail.known > 0)))
    offset = (
        np.array(
            [[TUNING.b0] * 2, [TUNING.b1] * 2, [TUNING.b2] * 2, [TUNING.b3] * 2, [TUNING.b4u, TUNING.b4d]], np.float32
        )[..., None]
        - doubt
    )
    offset[MEAN] = TUNING.b2 - doubt * TUNING.lasting_doubt
    # Among many series, some single sample is always far out.
    most[[JUMP, PLAIN]] = TUNING.one_sample + offset[[JUMP, PLAIN]]
    # What has never moved has no scale, so only the length of its first change says anything.
    flat = (tail.widths[:, UPPER] == 0) & np.isnan(borrowed[0, 0])
    most[:, :, flat] = (np.array([TUNING.f0, TUNING.f1, 12, TUNING.f0, TUNING.f1], np.float32)[:, None, None] + offset)[
        :, :, flat
    ]
    bar = np.maximum(tail.widths[:, RECORD] * TUNING.x_r + tail.widths[:, UPPER] * TUNING.x_u, tail.size * TUNING.x_s)
    bar = np.fmax(np.maximum(record[HELD], bar), borrowed[HELD])
    first_day = (tail.age < DAY) & (tail.known >= TUNING.warm_samples) & (bar > 0)
    return Scale(
        usual,
        TUNING.tail + spread + TUNING.x_tn / np.log(samples + 2),
        offset,
        most,
        np.where(first_day, TUNING.record * bar, np.inf),
    )


def evidence_of(views: list[Singles], scale: Scale, gauges: bool, threshold: float) -> tuple[Singles, Singles]:
    """Returns the evidence of each value's most striking view, and that view's sign."""
    best, sign = np.full(views[0].shape, -np.inf, np.float32), np.zeros(views[0].shape, np.float32)
    slope = 1 / scale.tail
    base = scale.offset - np.log(scale.usual) * slope
    for index, view in enumerate(views):
        rise, size = view > 0, np.abs(view)
        own_slope, own_base = (np.where(rise, each[index, UP], each[index, DOWN]) for each in (slope, base))
        evidence = np.minimum(np.log(size) * own_slope + own_base, scale.most[index, UP])
        if gauges and index == HELD:
            past_record = np.log(size / np.where(rise, scale.record[UP], scale.record[DOWN]))
            evidence = np.maximum(evidence, np.where(past_record > 0, threshold + past_record / TUNING.tail, -np.inf))
        elif index == RATIO:
            evidence[size < TUNING.collapse] = -np.inf
            if not gauges:
                evidence = np.minimum(evidence, np.square(views[1]) / 2 * scale.regularity.clip(max=1) - TUNING.chance)
        elif not gauges and index < 3:
            # However steady a count has been, it must also be further off than chance would take it.
            evidence = np.minimum(evidence, size * size / 2 - TUNING.chance)
        elif scale.regularity is not None:
            evidence = np.minimum(evidence, size * scale.regularity - TUNING.chance)
        np.copyto(sign, view, where=evidence > best)
        np.fmax(best, evidence, out=best)
    return best, np.sign(sign)


def learn_peaks(watch: Watch, level: Level, tail: Tail, past: Past, slots: Indices, counted: Flags) -> None:
    """Adds a block to the open span of the series in which it is `counted`, and closes the spans that are full."""
    level.span_sums += watch.sums * counted[:, None]
    level.span_peak = np.fmax(level.span_peak, np.where(counted[:, None, None], watch.peak, np.nan))
    samples, seconds = level.span_sums[:, COUNT], level.span_sums[:, SECONDS]
    wanted = np.minimum(TUNING.span_of_age * tail.age, DAY * 0.98)
    full = np.flatnonzero(
        (samples >= np.clip(TUNING.span_of_age * tail.known, TUNING.step_samples, 23)) & (seconds >= wanted)
    )
    if not len(full):
        return
    peaks = np.concatenate([past.peaks[slots[full], :, :, 1:], halved(level.span_peak[full])[..., None]], axis=-1)
    past.peaks[slots[full]] = peaks
    ranked = np.nan_to_num(np.stack(quantiles(widened(peaks), -0.5, -TUNING.upper, -1e-9), axis=1))
    count = PEAKS - np.isnan(widened(peaks[:, 0, 0])).sum(axis=1)
    tail.quantiles[full] = ranked[:, :, :VIEWS].clip(min=0)
    tail.widths[full] = ranked[:, :, VIEWS].sum(axis=-1)
    spans = np.column_stack([samples[full], seconds[full]])
    tail.span[full] += (spans - tail.span[full]) / np.minimum(count, PEAKS / 2)[:, None]
    level.span_peak[full], level.span_sums[full] = np.nan, 0
