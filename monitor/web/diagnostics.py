"""The report's plots of a model: histograms, the PCA view, variance kept, the elbow, and the choice of ε."""

from collections.abc import Callable, Mapping

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from monitor.core.arrays import Floats
from monitor.outputs.words import number
from monitor.web.canvas import (
    AMBER,
    BLUE,
    GREEN,
    INK,
    LARGEST,
    RED,
    Plot,
    Responsive,
    drawable,
    drawing,
    number_ticks,
    responsive,
    ticks_across,
)

_BINS = 36
# Red is kept for anomalies.
_GROUP_COLOURS = np.array([colormaps["tab20"](index) for index in (0, 4, 8, 16, 18, 10, 14, 2, 1, 5, 9, 17, 19, 11)])


def histogram(values: Floats, mean: float, deviation: float) -> Plot:
    """Of finite values, against a Gaussian. Both have an area of 1, so their heights compare."""
    values = drawable(values)
    edges = _edges(values)
    heights = np.histogram(values, edges)[0] / (len(values) * np.diff(edges))
    pad = np.ptp(edges) / 12
    x = np.linspace(edges[0] - pad, edges[-1] + pad, 90)
    with np.errstate(all="ignore"):
        bell = drawable(np.exp(-0.5 * ((x - mean) / deviation) ** 2) / (deviation * np.sqrt(2 * np.pi)))
    top = np.clip(np.nanmax(bell, initial=0), heights.max(), 3 * heights.max())
    with drawing(plot := Plot(216, 116), left=16, bottom=34, top=4) as axes:
        axes.stairs(heights, edges, fill=True, color=BLUE, alpha=0.35)
        axes.plot(x, bell, color=INK, linewidth=1.2)
        axes.set(xlim=(x[0], x[-1]), ylim=(0, 1.05 * top), yticks=[])
        number_ticks(axes.xaxis)
    return plot


def _edges(values: Floats) -> Floats:
    low, high = np.quantile(values, [0.002, 0.998], method="nearest")
    if low == high:
        low, high = values.min(), values.max()
    finest = max(1e-9 * max(abs(low), abs(high)), 1 / LARGEST)
    width = max((high - low) / _BINS, finest)
    # Counts and rounded values would show a comb, unless every bin held the same number of their steps.
    step = np.clip(np.diff(np.unique(values)).min(initial=np.inf), finest, 4 * width)
    width = step * np.ceil(width / step)
    return np.arange(low - step / 2, high + step / 4 + width, width)


def scatter(normal: Floats, groups: NDArray[np.intp] | None, flagged: Floats) -> Plot:
    """Points are (n, 2). One that lies far out is drawn on the edge, so that the rest can still be seen."""
    low, high = np.quantile(normal, [0.005, 0.995], axis=0)
    reach = np.maximum(high - low, 1)
    everything = np.concatenate([normal, flagged])
    low = np.maximum(everything.min(axis=0), low - reach / 2) - reach / 30
    high = np.minimum(everything.max(axis=0), high + reach / 2) + reach / 30
    normal, flagged = normal.clip(low, high), flagged.clip(low, high)
    colours = BLUE if groups is None else _GROUP_COLOURS[groups % len(_GROUP_COLOURS)]
    with drawing(plot := Plot(440, 330), bottom=42) as axes:
        axes.scatter(
            normal[:, 0],
            normal[:, 1],
            s=9 if len(normal) > 1000 else 16,
            c=colours,
            alpha=0.5,
            linewidths=0,
            rasterized=True,
        )
        axes.scatter(
            flagged[:, 0], flagged[:, 1], s=22, c=RED, marker="x", linewidths=1, rasterized=True, clip_on=False
        )
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        axes.set(xlabel="first component", ylabel="second")
        axes.grid(axis="x")
        number_ticks(axes.xaxis)
        number_ticks(axes.yaxis)
    return plot


def variance(shares: Floats, chosen: int | None) -> Plot:
    with drawing(plot := Plot(440, 200), bottom=42) as axes:
        _by_count(axes, np.arange(1, len(shares) + 1), np.cumsum(shares), chosen, "components")
        axes.set(ylim=(0, 1.04), yticks=[0, 0.25, 0.5, 0.75, 1])
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return plot


def elbow(distortions: Mapping[int, float], chosen: int | None) -> Plot:
    with drawing(plot := Plot(440, 200), bottom=42) as axes:
        _by_count(axes, np.array([*distortions]), drawable([*distortions.values()]), chosen, "groups")
        axes.set_ylim(bottom=0)
        number_ticks(axes.yaxis)
    return plot


def _by_count(axes: Axes, counts: NDArray[np.intp], values: Floats, chosen: int | None, what: str) -> None:
    axes.plot(counts, values, color=BLUE, marker="o" if len(counts) <= 40 else "", markersize=4)
    if chosen:
        axes.axvline(chosen, linestyle="--", color=AMBER)
    axes.set_xlabel(what)
    axes.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def rates(curves: pl.DataFrame, threshold: float, log_epsilon: Callable[[float], float] | None) -> Responsive:
    """Along the score, since a few wild samples would take up all of log ε's range. That is on the top axis."""
    best = curves["score"][curves["f1"].arg_max() or 0]
    end = 1.1 * max(threshold, min(curves["score"][-1], 3 * max(threshold, best)), 1)

    def draw(axes: Axes) -> None:
        for name, colour, width in ("precision", BLUE, 1.5), ("recall", GREEN, 1.5), ("f1", INK, 2):
            axes.step(curves["score"], curves[name], where="pre", color=colour, linewidth=width)
        axes.axvline(threshold, linestyle="--", color=AMBER)
        axes.set(xlim=(0, end), ylim=(0, 1.03), yticks=[0, 0.25, 0.5, 0.75, 1], xlabel="threshold, as a score")
        axes.xaxis.set_major_locator(MaxNLocator(ticks_across(axes), steps=[1, 2, 5, 10]))
        if log_epsilon:
            ticks = [tick for tick in axes.get_xticks() if 0 < tick <= end]
            axes.secondary_xaxis("top", xlabel="log ε").set_xticks(ticks, [number(log_epsilon(at)) for at in ticks])

    return responsive(draw, 280, bottom=42, top=42 if log_epsilon else 16)
