"""Lays out the report's plots of a model: histograms, the PCA view, the variance kept, the elbow, and the choice of ε.

Like those of `plots`, they are inline SVG whose places are percentages, and they hold no text of the user's.
"""

from collections.abc import Callable, Mapping

import numpy as np
import polars as pl

from monitor.core.arrays import Floats, Indices
from monitor.web.plots import Axis, Plot, Tick, dots, path, vertical

_BINS = 36
_COLOURS = 7  # for groups, in report.css
_LARGEST = 1e100
_FEW = 40  # up to this many points, each gets a dot


def histogram(values: Floats, mean: float, deviation: float) -> Plot:
    """Lays out finite values against a Gaussian. Both have an area of 1, so their heights compare."""
    values = values.clip(-_LARGEST, _LARGEST)
    edges = _edges(values)
    heights = np.histogram(values, edges)[0] / (len(values) * np.diff(edges))
    pad = np.ptp(edges) / 12
    along = np.linspace(edges[0] - pad, edges[-1] + pad, 60)
    with np.errstate(all="ignore"):
        bell = np.nan_to_num(np.exp(-0.5 * ((along - mean) / deviation) ** 2) / (deviation * np.sqrt(2 * np.pi)))
    x, across = _horizontal(along[0], along[-1])
    y = vertical(0, 1.05 * np.clip(bell.max(), heights.max(), 3 * heights.max()))[0]
    bars = path(x(edges).repeat(2), y(np.r_[0, heights.repeat(2), 0]))
    # There is room for about three numbers, or two long ones.
    every = 1 + sum(len(tick.text) + 1 for tick in across) // 20
    return Plot(across[::every], marks=[("bars", bars), ("curve", path(x(along), y(bell)))])


def _edges(values: Floats) -> Floats:
    low, high = np.quantile(values, [0.002, 0.998], method="nearest")
    if low == high:
        low, high = values.min(), values.max()
    finest = max(1e-9 * max(abs(low), abs(high)), 1 / _LARGEST)
    width = max((high - low) / _BINS, finest)
    # Counts and rounded values would show a comb, unless every bin held the same number of their steps.
    step = np.clip(np.diff(np.unique(values)).min(initial=np.inf), finest, 4 * width)
    width = step * np.ceil(width / step)
    return np.arange(low - step / 2, high + step / 4 + width, width)


def scatter(normal: Floats, groups: Indices, flagged: Floats) -> Plot:
    """Lays out points (n, 2), coloured by group. Those far out go on the edge, to keep the rest in sight."""
    low, high = np.quantile(normal, [0.005, 0.995], axis=0)
    reach = np.maximum(high - low, 1)
    everything = np.concatenate([normal, flagged])
    low = np.maximum(everything.min(axis=0), low - reach / 2) - reach / 30
    high = np.minimum(everything.max(axis=0), high + reach / 2) + reach / 30
    (x, across), (y, up) = _horizontal(low[0], high[0]), vertical(low[1], high[1])
    clouds = [(colour, normal[groups % _COLOURS == colour]) for colour in np.unique(groups % _COLOURS)]
    marks = [(f"cloud group-{colour}", dots(x(points[:, 0]), y(points[:, 1]))) for colour, points in clouds]
    return Plot(across, up, marks=marks, flagged=dots(x(flagged[:, 0]), y(flagged[:, 1])))


def variance(shares: Floats, chosen: int | None) -> Plot:
    """Lays out the percentage of the variance that each number of principal components keeps."""
    return _by_count(np.arange(1.0, len(shares) + 1), 100 * np.cumsum(shares), chosen)


def elbow(distortions: Mapping[int, float], chosen: int | None) -> Plot:
    """Lays out the distortion of k-means for each number of groups."""
    return _by_count(np.array([*distortions], float), np.array([*distortions.values()]), chosen)


def _by_count(counts: Floats, values: Floats, chosen: int | None) -> Plot:
    (x, across), (y, up) = _horizontal(0, max(counts.max(), 4)), vertical(0, 1.04 * values.max() or 1)
    return Plot(
        across,
        up,
        line=path(x(counts), y(values)),
        points=dots(x(counts), y(values)) if len(counts) <= _FEW else "",
        threshold=_upright(x, chosen) if chosen else "",
    )


def rates(curves: pl.DataFrame, threshold: float, best: float) -> Plot:
    """Lays out precision, recall and F1 along the score, since a few wild samples would fill all of log ε's range."""
    end = 1.1 * max(threshold, min(curves["score"][-1], 3 * max(threshold, best)), 1)
    curves = curves.head((curves["score"] < end).arg_true().len() + 1)
    scores, axis = curves["score"].to_numpy(), Axis(0, max(end, 2), dated=False)
    x, across = axis.x, axis.ticks()
    y, up = vertical(0, 1.03)
    # A threshold between two scores flags all from the higher one on.
    steps = x(np.r_[0, scores]).repeat(2)[1:-1]
    looks = {"precision": "line", "recall": "green", "f1": "curve"}
    marks = [(look, path(steps, y(curves[name].to_numpy()).repeat(2))) for name, look in looks.items()]
    return Plot(across, up, marks=marks, threshold=_upright(x, threshold))


def _horizontal(low: float, high: float) -> tuple[Callable[[Floats], Floats], list[Tick]]:
    """Returns the function that places values on the horizontal axis, and a few round numbers along it."""
    y, ticks = vertical(low, high)
    return lambda values: 100 - y(values), [Tick(round(100 - tick.at, 1), tick.text) for tick in ticks]


def _upright(x: Callable[[Floats], Floats], at: float) -> str:
    return path(x(np.array([at, at], float)), np.array([0.0, 100.0]))
