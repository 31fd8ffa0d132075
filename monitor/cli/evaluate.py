"""`evaluate`: measures a model on labelled data."""

import json
from pathlib import Path

import click

from monitor.cli import options

_TABLE = """\
                    flagged  not flagged
anomalies      {true_positives:>12,} {false_negatives:>12,}
normal samples {false_positives:>12,} {true_negatives:>12,}

precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}"""


@click.command("evaluate")
@options.inputs
@options.model("A model that `fit` wrote.", required=True)
@options.as_json
@options.configured
def command(inputs: tuple[str, ...], model_file: Path, as_json: bool, choice: options.Choice) -> None:
    """Measure a model on labelled data, and list its worst mistakes.

    \b
    Example:
      anomaly-monitor evaluate labelled.csv --model server.model
    """
    import msgspec

    from monitor.cli.reading import Reading
    from monitor.cli.setup import one_stream
    from monitor.engine.evaluation import evaluate
    from monitor.engine.pipeline import Pipeline
    from monitor.outputs.printing import sample_lines

    chosen = one_stream(choice, inputs, model_file)
    model, settings = chosen.model, chosen.settings
    assert model
    pipeline = Pipeline(settings, model.schema, model.plan)
    found = evaluate(model, settings, Reading(settings.input, pipeline), explain=True)
    pipeline.reader.check_labels()
    figures = {"samples": len(found.score), **msgspec.to_builtins(found.confusion), **found.ranking()}
    mistakes = {"misses": found.misses, "false_alarms": found.false_alarms}
    if as_json:
        for name, verdicts in mistakes.items():
            figures[name] = list(map(json.loads, sample_lines(chosen.name, verdicts, readable=False).splitlines()))
        click.echo(json.dumps(figures))
        return
    click.echo(_TABLE.format(**figures))
    if figures["roc_auc"] is None:
        click.echo("ROC-AUC and average precision need both anomalies and normal samples.")
    else:
        click.echo("ROC-AUC {roc_auc:.3f}, average precision {average_precision:.3f}".format(**figures))
    for name, verdicts in mistakes.items():
        if verdicts.height:
            click.echo(f"\nThe worst {name.replace('_', ' ')}:")
            click.echo(sample_lines(chosen.name, verdicts, readable=True).decode(), nl=False)
