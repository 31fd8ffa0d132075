import json
import logging
from pathlib import Path
from typing import Any

import click

from monitor.cli import options
from monitor.core.errors import Failure

log = logging.getLogger(__name__)

_FEW_WINDOWS = 30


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

    from monitor.cli.fit_summary import described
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
    if figures is None:  # or the test has said it
        warn_of_idle_settings(chosen.name, settings, model.summary["features"], online=model.detector.online)
    stored.save(model, model_file)

    summary: dict[str, Any] = {
        "log_epsilon": None,
        "components": None,
        "clusters": None,
    }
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
    show((title, [text]) for title, text in [*described(summary, schema), ("Written to", str(model_file))])
