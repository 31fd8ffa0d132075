"""Takes each route's usual latency off its requests, so that a change in the mix of routes is no slowdown.

This is an additive model of log latency: a request's logarithm is its route's usual one, plus a residual. In a log with
no routes, the message stands in for the route. Residuals are put back in the user's units by adding the usual gap
between them and the plain latencies, so on a normal day the series read like the plain median and 95th percentile.
"""

import msgspec
import numpy as np
import polars as pl

from monitor.core.arrays import Floats, Indices
from monitor.core.distinct import distinct, places
from monitor.core.series import Feature
from monitor.features.samples import high
from monitor.features.series.batch import Entries, LogBatch
from monitor.features.series.blocks import Block
from monitor.features.series.points import PointList, Subject
from monitor.features.slices.cells import BUCKETS, LOG_STEPS

SLOWER = 1.5  # a latency matters once it is this many times the usual
_ROUTES = 2_000
_LEAST_REQUESTS = 5  # for a route's latency to be known
_MEMORY = 30  # blocks
_MOST_STEP = LOG_STEPS / 2  # a block counts as this far off at most, so that a fault hardly moves what is usual
# Each quantile, with how many requests tell as much of it as one tells of a mean, and the fewest that tell anything.
_QUANTILES = {"median": (0.5, 1.5, 1), "p95": (0.95, 4.5, 20)}
# A running mean has a `weight`, and the sums of the open block.
_MEANS = {"id": np.int64, "usual": np.float64, "weight": np.float64, "count": np.int64, "logs": np.int64}


class _RunningMeans:
    """Means of logarithms, by id. They move once for each block."""

    def __init__(self, stored: pl.DataFrame | None) -> None:
        self._of = {
            name: np.empty(0, kind) if stored is None else stored[name].to_numpy().copy()
            for name, kind in _MEANS.items()
        }

    def snapshot(self) -> pl.DataFrame:
        return pl.DataFrame({name: column.copy() for name, column in self._of.items()})

    def usual(self, ids: np.ndarray, least: int) -> Floats:
        known = np.where(self._of["weight"] >= least, self._of["usual"], np.nan)
        return np.append(known, np.nan)[places(ids, self._of["id"])]

    def add(self, ids: np.ndarray, counts: np.ndarray, logs: np.ndarray) -> None:
        every = np.append(self._of["id"], ids)
        heads, which = distinct(every)
        if more := len(heads) - len(self._of["id"]):
            self._of = {name: np.append(column, np.zeros(more, column.dtype)) for name, column in self._of.items()}
            self._of["id"] = every[heads]
        for name, amounts in (("count", counts), ("logs", logs)):
            self._of[name] += np.bincount(which[len(every) - len(ids) :], amounts, len(heads)).astype(np.int64)

    def review(self) -> None:
        of = self._of
        at = np.flatnonzero(of["count"])
        step = of["logs"][at] / of["count"][at] - of["usual"][at]
        step = np.where(of["weight"][at] >= _LEAST_REQUESTS, step.clip(-_MOST_STEP, _MOST_STEP), step)
        of["weight"][at] += of["count"][at] - of["weight"][at] / _MEMORY
        of["usual"][at] += step * of["count"][at] / of["weight"][at]
        if len(of["id"]) > _ROUTES:
            stay = np.lexsort((of["id"], -of["weight"], of["count"] == 0))[:_ROUTES]
            self._of = of = {name: column[stay] for name, column in of.items()}
        of["count"][:] = of["logs"][:] = 0


class LatencyState(msgspec.Struct):
    routes: pl.DataFrame | None = None
    gaps: pl.DataFrame | None = None  # for each quantile, between the plain latencies and the residuals


class Latency:
    def __init__(self, state: LatencyState) -> None:
        self._routes, self._gaps = _RunningMeans(state.routes), _RunningMeans(state.gaps)

    def snapshot(self) -> LatencyState:
        """Returns a copy of what has been learnt."""
        return LatencyState(self._routes.snapshot(), self._gaps.snapshot())

    def add(self, batch: LogBatch, block: Block, field: str, points: PointList) -> None:
        """Adds the median and the 95th percentile of one block's windows."""
        if block.begins:
            self._routes.review()
            self._gaps.review()
        cells, span = batch.cells, block.span(batch.cells.rows)
        if not len(at := span.start + np.flatnonzero(cells["group"][span] == BUCKETS)):
            return
        rows, logs = cells.rows[at] - block.rows.start, cells["logs"][at]
        counts, residuals = self.residuals(cells, at)
        self._routes.add(_routes_of(cells, at), cells["timed"][at], logs)
        known = np.flatnonzero(counts)
        rows, counts, size = rows[known], counts[known], len(block.window)
        requests = np.bincount(rows, counts, size)
        plain, residual = (_quantiles(rows, each[known] / counts, counts, requests) for each in (logs, residuals))
        gaps = self._gaps.usual(np.arange(len(_QUANTILES)), 1)
        for i, (name, (_, worth, fewest)) in enumerate(_QUANTILES.items()):
            told = np.flatnonzero(requests >= fewest)
            gap = np.rint(plain[i][told] - residual[i][told])
            self._gaps.add(np.full(len(told), i), np.ones(len(told)), gap)
            values = np.exp2((residual[i][told] + (gap if np.isnan(gaps[i]) else gaps[i])) / LOG_STEPS)
            feature = Feature(f"{field} {name}", f"{field} {name}", "mean", 1, SLOWER)
            numbers = np.full(len(told), points.number(feature, Subject("latency", column=high(field))))
            points.add(block.rows.start + told, numbers, values, requests[told] / worth)

    def residuals(self, cells: Entries, at: Indices) -> tuple[np.ndarray, np.ndarray]:
        """Returns the timed lines of those cells and the sums of their residuals, with zeros for unknown routes."""
        usual = np.rint(self._routes.usual(_routes_of(cells, at), _LEAST_REQUESTS))
        counts = np.where(np.isnan(usual), 0, cells["timed"][at])
        return counts, np.where(counts > 0, cells["logs"][at] - counts * usual, 0)

    def in_units(self, residuals: Floats) -> Floats:
        """Turns mean residuals into latencies, as if they were of a request whose usual latency is the median."""
        return np.exp2((residuals + self._gaps.usual(np.zeros(1, np.int64), 1)) / LOG_STEPS)


def _routes_of(cells: Entries, at: Indices) -> np.ndarray:
    routes = cells["route"][at]
    return np.where(routes, routes, cells["message"][at]).astype(np.int64)


def _quantiles(rows: Indices, values: Floats, counts: np.ndarray, totals: np.ndarray) -> list[Floats]:
    """Returns each of the _QUANTILES of every row, by nearest rank. Value i stands for counts[i] requests."""
    order = np.argsort((rows << 32) + (values := np.rint(values)).astype(np.int64))
    passed, before = np.cumsum(counts[order]), np.cumsum(totals) - totals
    ranks = (before + np.ceil(totals * share) for share, _, _ in _QUANTILES.values())
    return [np.append(values[order], np.nan)[np.searchsorted(passed, rank)] for rank in ranks]
