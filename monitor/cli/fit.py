"""`fit`: learns a model from history, writes it, and says what it found."""

import json
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from monitor.cli import options
from monitor.core.errors import Failure

if TYPE_CHECKING:
    from monitor.core.records import Schema

log = logging.getLogger(__name__)

_FEW_WINDOWS = 30
_SLICE = re.compile(r"[^:=]* (?:for|with) ([^ =]+)=")  # as in "status 5xx for path=/cart"
_EPSILON_FROM = {
    "rate": "from held-out samples",
    "incidents": "from threshold.incidents",
    "setting": "as given",
    "labels": "the best F1 on the labels",
}


@click.command("fit")
@options.inputs
@options.model("Where to write the model.", required=True)
@click.option("--validation", metavar="FILE", help="Labelled data, on which ε is picked by F1.")
@options.as_json
@options.configured
def command(
    inputs: tuple[str, ...], model_file: Path, validation: str | None, as_json: bool, choice: options.Choice
) -> None:
    """Learn what is normal from history, and write a model.

    Input with labelled anomalies is split: part trains, part picks ε, and the rest tests.

    \b
    Examples:
      anomaly-monitor fit last-month.csv --model server.model
      anomaly-monitor fit normal.csv --validation labelled.csv --model server.model --set model.svm.kernel=rbf
    """
    import msgspec

    from monitor.cli.reading import Reading, progress
    from monitor.cli.sections import show
    from monitor.cli.setup import one_stream
    from monitor.config.edits import portable
    from monitor.core.records import LABEL, TIME
    from monitor.engine.advice import warn_of_idle_settings
    from monitor.engine.evaluation import evaluate, require_labels
    from monitor.engine.gathering import gather, split
    from monitor.engine.observing import online_detector
    from monitor.engine.pipeline import Pipeline
    from monitor.engine.training import train
    from monitor.features.samples import slim
    from monitor.outputs.words import duration
    from monitor.state import model_file as stored
    from monitor.state.schema import Job

    chosen = one_stream(choice, inputs, read_model=False)
    settings = chosen.settings
    stored.check_replaceable(model_file)
    reading = Reading(settings.input, Pipeline(settings))
    samples, seen = gather(reading, settings)
    reading.pipeline.reader.check_labels()
    schema, plan = reading.pipeline.schema, reading.pipeline.plan
    if samples is None or schema is None:
        raise Failure(
            f"Nothing to fit on, in {reading.records:,} records. `anomaly-monitor inspect` shows what is read."
        )
    if seen > len(samples):
        log.warning("The input has %s samples. To bound memory, %s of them are used.", f"{seen:,}", f"{len(samples):,}")
    if seen < _FEW_WINDOWS and (sampler := reading.pipeline.sampler) and sampler.width:
        log.warning(
            "A sample is a window of %s, so there are few. A narrower `window` makes more.", duration(sampler.width)
        )
    labelled = None
    if validation:
        pipeline = Pipeline(settings, schema, plan)
        labelled, _ = gather(Reading([validation], pipeline), settings)
        pipeline.reader.check_labels()
        if labelled is None:
            raise Failure(f"{validation} has no samples. `anomaly-monitor inspect` shows how it is read.")
        require_labels(labelled, settings)
        if online_detector(settings, samples) and labelled[TIME].has_nulls():
            raise Failure(f"The history has times, and {validation} lacks them. Add them, or use --set time=none.")
    parts = split(samples, labelled, settings)
    with progress("Fitting"):
        history = parts.train if online_detector(settings, samples) else slim(parts.train)
        model = train(
            Job(settings=portable(settings), schema=schema, plan=plan, history=history, validation=parts.validation)
        )
        tested = labelled if parts.test is None else parts.test
        if tested is not None and not tested[LABEL].any():
            log.warning("There is no anomaly among the %s samples to test on, so F1 is not known.", f"{len(tested):,}")
            tested = None
        figures = None if tested is None else msgspec.to_builtins(evaluate(model, settings, [tested]).confusion)
    if figures is None:  # otherwise the evaluation has warned already
        warn_of_idle_settings(chosen.name, settings, model.summary["features"], online=model.detector.online)
    stored.save(model, model_file)

    summary: dict[str, Any] = dict.fromkeys(("log_epsilon", "components", "clusters"))
    summary |= model.summary | {
        "validation": figures and figures | {"held_back": parts.test is not None},
        "records": reading.records,
        "rejected": dict(reading.rejected),
        "left_out": schema.left_out,
    }
    for note in model.summary.get("notes", ()):
        log.warning("%s", note)
    if as_json:
        click.echo(json.dumps(summary))
        return
    show((title, [text]) for title, text in [*_described(summary, schema), ("Written to", str(model_file))])


def _described(summary: dict[str, Any], schema: "Schema") -> Iterator[tuple[str, str]]:
    rejected = [f"{count:,} {reason.replace('_', ' ')}" for reason, count in summary["rejected"].items()]
    yield "Records", f"{summary['records']:,} read; rejected: {_listed(rejected) or 'none'}"
    trimmed = f", of which {summary['trimmed']:,} left out as not normal" if summary.get("trimmed") else ""
    yield "Samples", f"{summary['samples']:,} used{trimmed}"
    yield from _features(list(summary["features"]), schema, of_log_series=schema.is_log and "covariance" not in summary)
    if summary.get("transforms"):
        yield "Transforms", _listed([f"{feature}: {formula}" for feature, formula in summary["transforms"].items()])
    if kept := summary["components"]:
        share = sum(summary["variances"][:kept])
        yield "PCA", f"{kept} of {len(summary['features'])} components keep {share:.1%} of the variance"
    if "covariance" in summary:
        groups = summary["clusters"] or 1
        gaussians = "one Gaussian" if groups == 1 else f"{groups} k-means groups, each a Gaussian"
        yield "Model", f"{gaussians} with {summary['covariance']} covariance"
    if len(summary.get("distortions", ())) > 1:
        yield "Distortion", ", ".join(f"k={k}: {distortion:.3g}" for k, distortion in summary["distortions"])
    if (log_epsilon := summary["log_epsilon"]) is not None:
        epsilon = f"{math.exp(log_epsilon):.4g}, " if abs(log_epsilon) < 700 else ""
        yield "ε", f"{epsilon}log ε = {log_epsilon:.6g} ({_EPSILON_FROM[summary['epsilon_from']]})"
    if summary.get("svm"):
        yield "SVM", summary["svm"]
    if figures := summary["validation"]:
        title = "Test" if figures["held_back"] else "Validation"
        yield title, "precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}".format(**figures)


def _features(names: list[str], schema: "Schema", *, of_log_series: bool) -> Iterator[tuple[str, str]]:
    """Lists the features. A log has hundreds of series for its slices and messages, which are only counted."""
    from monitor.cli.sections import left_out

    slices = {name: found[1] for name in names if of_log_series and (found := _SLICE.match(name))}
    messages = {name for name in names if of_log_series and "message: " in name}
    plain, fields = [name for name in names if name not in slices and name not in messages], set(slices.values())
    yield "Features", f"{len(plain):,}: {_listed(plain)}"
    if slices:
        yield "Slices", f"{len(slices):,} series, by {_listed(sorted(fields))}"
    if messages:
        yield "Messages", f"{len(messages):,} series"
    yield "Left out", left_out(schema, used=fields)


def _listed(items: list[str]) -> str:
    from monitor.cli.sections import some

    return ", ".join(some(items))
