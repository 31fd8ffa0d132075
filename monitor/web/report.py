"""The report: one page of plots, from a replay's digest and the model that it ended with."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec.structs import asdict, replace

from monitor.core.arrays import Floats
from monitor.core.incident import Incident
from monitor.detectors.density.gaussians import kmeans, principal_axes, project
from monitor.detectors.density.scaling import Scaler
from monitor.detectors.density.transforms import fit_scaler
from monitor.engine.stream import Stream
from monitor.state.model_file import Model
from monitor.web import diagnostics, pages, timelines
from monitor.web.canvas import Plot, Responsive
from monitor.web.digest import Digest

FEATURES = 48
PLOTTED_INCIDENTS = 10
_PCA_FEATURES = 1_024
_GROUPS = (1, 2, 3, 4, 6, 8, 12, 16)
_FARTHEST = 1e3  # of z-scores, so that their squares stay in range
_USUAL = 4  # only z-scores up to this steer the PCA view, or a few wild samples would be its first component


@dataclass(frozen=True, slots=True)
class _Feature:
    name: str
    before: Plot
    transform: str | None = None
    after: Plot | None = None
    applied: bool = True  # otherwise the transform is only what `auto` would pick


def page(stream: Stream, digest: Digest) -> str:
    model = stream.model
    plotted = {each.id: timelines.traces(each) for each in digest.incidents[:PLOTTED_INCIDENTS]}
    return pages.render(
        "report.html",
        stream=stream,
        digest=digest,
        scores=_scores(digest) if digest.scored else None,
        incidents=sorted(digest.incidents, key=lambda each: _span(digest, each)),
        plotted=plotted,
        labels=_labels(stream, digest),
        sample=_sample(model, digest) if model and len(digest.normal.rows) > 1 else None,
    )


def _span(digest: Digest, incident: Incident) -> tuple[float, float]:
    start = digest.opened_at.get(incident.id, 0) if incident.start is None else incident.start
    return start, start if incident.end is None else incident.end


def _scores(digest: Digest) -> Responsive:
    dated = digest.peaks.frame["time"].count() > 0
    peaks = digest.peaks.frame.with_columns(at=pl.col("time" if dated else "number").forward_fill().backward_fill())
    scored = peaks.drop_nulls("score").sort("at")
    series = timelines.Scores(
        dated=dated,
        span=digest.peaks.span if dated else (1, digest.samples),
        at=scored["at"].to_numpy(),
        score=scored["score"].to_numpy(),
        threshold=scored["threshold"].to_numpy(),
        flagged=scored["flagged"].to_numpy(),
        labelled=peaks.filter("label")["at"].to_numpy(),
        incidents=[_span(digest, each) for each in digest.incidents if (each.start is not None) == dated],
        warm_until=scored["at"][0] if digest.scored < digest.samples else None,
    )
    return timelines.scores(series, height=220)


def _labels(stream: Stream, digest: Digest) -> dict[str, object] | None:
    if not digest.hits.frame["label"].any():
        return None
    curves = digest.hits.curves()
    best = curves.row(curves["f1"].arg_max() or 0, named=True)
    # Each refit has densities of its own, so in a backtest only scores compare.
    detector = (stream.model.detector or stream.model.series) if stream.model and not stream.learns else None
    return {
        "plot": diagnostics.rates(curves, stream.health.score_threshold, detector.rarity.log_p if detector else None),
        "actual": digest.hits.actual(),
        "best": best | {"log_epsilon": detector.rarity.log_p(best["score"]) if detector else None},
    }


def _sample(model: Model, digest: Digest) -> dict[str, object]:
    """All that is drawn from the sampled rows."""
    x = model.columns.matrix(digest.normal.rows)
    flagged = model.columns.matrix(digest.flagged.rows) if len(digest.flagged.rows) else x[:0]
    scaler = _scaler(model, x)
    z, flagged_z = (np.nan_to_num(scaler.forward(rows)[0]).clip(-_FARTHEST, _FARTHEST) for rows in (x, flagged))
    moves = np.array([len(np.unique(column[np.isfinite(column)])) > 1 for column in x.T])
    by_blame = np.argsort(-np.abs(flagged_z).clip(max=10).sum(axis=0), kind="stable")
    shown = np.sort(by_blame[moves[by_blame]][:FEATURES])
    viewed = np.sort(by_blame[:_PCA_FEATURES])
    return {
        "features": [_feature(model.columns.names[index], scaler, index, x[:, index]) for index in shown],
        "unshown": int(moves.sum()) - len(shown),
        "still": [name for name, moving in zip(model.columns.names, moves, strict=True) if not moving],
        "shape": _shape(model, x, z[:, viewed], flagged_z[:, viewed]) if z.var(axis=0).astype(bool).sum() > 1 else None,
    }


def _scaler(model: Model, x: Floats) -> Scaler:
    """The model's transforms and Gaussians. One that judges against baselines has no Gaussian of plain values."""
    if model.forecast is None:
        assert model.detector
        return model.detector.scaler
    theirs = model.forecast.scaler
    theirs = replace(theirs, power=np.where(model.forecast.counters, 1, theirs.power))  # that was for their rise
    ours = fit_scaler(theirs.forward(x)[0], ["none"] * x.shape[1])
    return replace(theirs, centre=theirs.centre + theirs.spread * ours.centre, spread=theirs.spread * ours.spread)


def _feature(name: str, scaler: Scaler, index: int, column: Floats) -> _Feature:
    values = column[np.isfinite(column), None]
    theirs = Scaler(**{field: part[[index]] for field, part in asdict(scaler).items()})
    applied = theirs.formula(0) is not None
    plain, bent = (fit_scaler(values, ["none"]), theirs) if applied else (theirs, fit_scaler(values, ["auto"]))
    before = diagnostics.histogram(values[:, 0], plain.centre[0], plain.spread[0])
    if (formula := bent.formula(0)) is None:
        return _Feature(name, before)
    return _Feature(name, before, formula, diagnostics.histogram(bent.forward(values)[0][:, 0], 0, 1), applied)


def _shape(model: Model, x: Floats, z: Floats, flagged: Floats) -> dict[str, object]:
    """Where the fit did not measure the variances or the distortions, the sample does."""
    summary = model.summary
    variances, axes = principal_axes(z)[0], principal_axes((z - np.median(z, axis=0)).clip(-_USUAL, _USUAL))[1]
    shares, centre = variances / variances.sum(), z.mean(axis=0)
    detector = None if model.forecast else model.detector
    groups = detector.mixture.log_density(detector.scaler.forward(x)[0])[1] if detector else None
    reduced = project(z, summary.get("components"))
    distortions = dict(summary.get("distortions") or [(k, kmeans(reduced, k)[1]) for k in _GROUPS if k <= len(z)])
    return {
        "scatter": diagnostics.scatter((z - centre) @ axes[:, :2], groups, (flagged - centre) @ axes[:, :2]),
        "grouped": groups is not None and groups.any(),
        "variance": diagnostics.variance(np.array(summary.get("variances") or shares), summary.get("components")),
        "elbow": diagnostics.elbow(distortions, summary.get("clusters")),
    }
