"""Makes the report: one page of plots, from the digest of a replay and the model that the replay ended with."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import asdict

from monitor.core.arrays import Floats
from monitor.core.incident import Incident
from monitor.detectors.density.detector import Density, density_of
from monitor.detectors.density.gaussians import principal_axes, project
from monitor.detectors.density.kmeans import kmeans
from monitor.detectors.density.scaling import Scaler, fit_scaler
from monitor.engine.stream import Stream
from monitor.state.schema import Model
from monitor.web import diagnostics, pages, plots
from monitor.web.digest import Digest

FEATURES = 48
PLOTTED_INCIDENTS = 10
_PCA_FEATURES = 1_024
_GROUPS = (1, 2, 3, 4, 6, 8, 12, 16)
_ENOUGH_VARIANCE = 0.99
_FARTHEST = 1e3  # of z-scores, so that their squares stay in range
_USUAL = 4  # only z-scores up to this steer the PCA view, or a few wild samples would be its first component


@dataclass(frozen=True, slots=True)
class _Sample:
    """Random samples as the detector took them, (n, d) in the user's units."""

    names: tuple[str, ...]
    normal: Floats
    flagged: Floats
    detector: Density | None  # if it has Gaussians of these very values, and not of their distance from a baseline


@dataclass(frozen=True, slots=True)
class _Feature:
    """A feature's histogram, and another after the transform that it has or should have."""

    name: str
    before: plots.Plot
    transform: str | None = None
    after: plots.Plot | None = None
    setting: str | None = None  # the value of `model.transform` that would apply it, if the model does not


def page(stream: Stream, digest: Digest) -> str:
    """Returns the report as HTML."""
    model, by_time = stream.model, sorted(digest.incidents, key=lambda each: _span(digest, each))
    highest = {each.id for each in digest.incidents[:PLOTTED_INCIDENTS]}
    sample = _sample(model, digest) if model and len(digest.normal.rows) > 1 else None
    return pages.render(
        "report.html",
        stream=stream,
        digest=digest,
        scores=_scores(digest) if digest.scored else None,
        highest=[each for each in by_time if each.id in highest],
        lesser=[each for each in by_time if each.id not in highest],
        labels=_labels(stream, digest) if digest.hits.labelled else None,
        sample=_diagnostics(sample, model.summary) if model and sample else None,
    )


def _span(digest: Digest, incident: Incident) -> tuple[float, float]:
    start = digest.opened_at.get(incident.id, 0) if incident.start is None else incident.start
    return start, start if incident.end is None else incident.end


def _scores(digest: Digest) -> plots.Plot:
    dated = digest.peaks.frame["time"].count() > 0
    peaks = digest.peaks.frame.with_columns(at=pl.col("time" if dated else "number").forward_fill().backward_fill())
    scored, gaps = peaks.drop_nulls("score").sort("at"), digest.gaps.found()
    warm_until = scored["at"][0] if digest.scored < digest.samples else None
    # A point with no score breaks the line.
    breaks = pl.DataFrame({"at": [(start + end) / 2 for start, end in gaps]}, schema={"at": scored["at"].dtype})
    scored = pl.concat([scored, breaks], how="diagonal").sort("at", maintain_order=True)
    scored = scored.with_columns(pl.col("threshold").forward_fill().backward_fill(), pl.col("flagged").fill_null(False))
    series = plots.Scores(
        dated=dated,
        span=digest.peaks.span if dated else (1, digest.samples),
        at=scored["at"].to_numpy(),
        score=scored["score"].to_numpy(),
        threshold=scored["threshold"].to_numpy(),
        flagged=scored["flagged"].to_numpy(),
        labelled=peaks.filter("label")["at"].to_numpy(),
        incidents=[_span(digest, each) for each in digest.incidents if (each.start is not None) == dated],
        warm_until=warm_until,
    )
    plot, axis = plots.scores(series), plots.Axis(*series.span)
    plot.spans += [("asked", *axis.span(*gap)) for gap in gaps]
    return plot


def _labels(stream: Stream, digest: Digest) -> dict[str, object]:
    best = digest.hits.best()
    return {
        "plot": diagnostics.rates(digest.hits.curves(), stream.health.score_threshold, best.score),
        "actual": digest.hits.actual(),
        "best": best,
        # Each refit has densities of its own, so a backtest has no one log ε.
        "log_epsilon": None if stream.learns or best.log_epsilon is None else repr(best.log_epsilon),
    }


def _sample(model: Model, digest: Digest) -> _Sample:
    names = model.columns.names if model.columns else tuple(digest.series)

    def matrix(rows: pl.DataFrame) -> Floats:
        if rows.is_empty():
            return np.empty((0, len(names)))
        if model.columns:
            return model.columns.matrix(rows)
        # The series that came last may be in none of the sampled rows.
        return np.pad(rows.to_numpy(), [(0, 0), (0, len(names) - rows.width)], constant_values=np.nan)

    detector = density_of(model.detector)
    return _Sample(names, matrix(digest.normal.rows), matrix(digest.flagged.rows), detector)


def _diagnostics(sample: _Sample, summary: dict[str, Any]) -> dict[str, object]:
    """Lays out all that is drawn from the sampled rows. The features that a transform would help come first."""
    x = sample.normal
    scaler = sample.detector.scaler if sample.detector else fit_scaler(x, ["none"] * x.shape[1])
    z, flagged = (np.nan_to_num(scaler.forward(rows)[0]).clip(-_FARTHEST, _FARTHEST) for rows in (x, sample.flagged))
    moves = np.array([len(np.unique(column[np.isfinite(column)])) > 1 for column in x.T], bool)
    better = fit_scaler(x, ["auto"] * x.shape[1]) if sample.detector else scaler
    skewed = moves & (scaler.power == 1) & (better.power != 1)
    by_anomalies = np.argsort(-np.abs(flagged).clip(max=10).sum(axis=0), kind="stable")
    ranked = by_anomalies[np.argsort(~skewed[by_anomalies], kind="stable")]
    shown = sorted(ranked[moves[ranked]][:FEATURES], key=lambda index: (not skewed[index], index))
    features = [_feature(sample.names[at], x[:, at], _one(scaler, at), _one(better, at)) for at in shown]
    viewed = np.sort(by_anomalies[:_PCA_FEATURES])
    varied = z.var(axis=0).astype(bool).sum() > 1
    return {
        "own_gaussians": sample.detector is not None,
        "features": features,
        "settings": [f"{_in_yaml(sample.names[at])}: {_setting(better.power[at])}" for at in np.flatnonzero(skewed)],
        "unshown": int(moves.sum()) - len(shown),
        "still": [name for name, moving in zip(sample.names, moves, strict=True) if not moving],
        "shape": _shape(sample, summary, z[:, viewed], flagged[:, viewed]) if varied else None,
    }


def _one(scaler: Scaler, feature: int) -> Scaler:
    return Scaler(**{field: part[[feature]] for field, part in asdict(scaler).items()})


def _feature(name: str, column: Floats, used: Scaler, better: Scaler) -> _Feature:
    values, applied = column[np.isfinite(column), None], used.formula(0) is not None
    plain, transformed = (fit_scaler(values, ["none"]), used) if applied else (used, better)
    before = diagnostics.histogram(values[:, 0], plain.centre[0], plain.spread[0])
    if (formula := transformed.formula(0)) is None:
        return _Feature(name, before)
    after = diagnostics.histogram(transformed.forward(values)[0][:, 0], 0, 1)
    return _Feature(name, before, formula, after, None if applied else _setting(transformed.power[0]))


def _setting(power: float) -> str:
    return {0: "log", 0.5: "sqrt"}.get(power, f"{power:.3g}")


def _in_yaml(name: str) -> str:
    """Quotes every name, since a plain one such as `on` or `5` would be read as something else."""
    return json.dumps(name, ensure_ascii=False)


def _shape(sample: _Sample, summary: dict[str, Any], z: Floats, flagged: Floats) -> dict[str, object]:
    """Lays out the PCA view, the variance kept and the elbow. Where the fit did not measure those, the sample does."""
    variances, axes = principal_axes(z)[0], principal_axes((z - np.median(z, axis=0)).clip(-_USUAL, _USUAL))[1]
    shares, centre = np.array(summary.get("variances") or variances / variances.sum()), z.mean(axis=0)
    groups = np.zeros(len(z), np.intp)
    if detector := sample.detector:
        groups = detector.mixture.log_density(detector.scaler.forward(sample.normal)[0])[1]
    components = summary.get("components")
    reduced = project(z, components)
    distortions = dict(summary.get("distortions") or [(k, kmeans(reduced, k)[1]) for k in _GROUPS if k <= len(z)])
    counted = components or min(int(np.searchsorted(np.cumsum(shares), _ENOUGH_VARIANCE)) + 1, len(shares))
    return {
        "scatter": diagnostics.scatter((z - centre) @ axes[:, :2], groups, (flagged - centre) @ axes[:, :2]),
        "grouped": groups.any(),
        "variance": diagnostics.variance(shares, components),
        "kept": f"{shares[:counted].sum():.1%} by {counted} of {len(shares)} components",
        "elbow": diagnostics.elbow(distortions, summary.get("clusters")),
    }
