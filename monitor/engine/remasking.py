"""Masks again what was masked before a `redact` pattern was added: what an old model says, and past incidents."""

from collections.abc import Callable

import polars as pl
from msgspec.structs import replace

from monitor.core.incident import Incident
from monitor.core.masking import Redactor
from monitor.core.outcome import Verdicts

_QUOTES = "message: "  # in a feature's name. Any other name is no log text, and labels know an incident by it.


def remasked_verdicts(verdicts: Verdicts, redactor: Redactor) -> Verdicts:
    if not verdicts["anomaly"].any():
        return verdicts
    name = pl.element().struct.field("feature")
    feature = pl.when(name.str.contains(_QUOTES, literal=True)).then(redactor.masking(name)).otherwise(name)
    return verdicts.with_columns(
        pl.col("reasons").list.eval(pl.element().struct.with_fields(feature)),
        pl.col("examples").list.eval(redactor.masking(pl.element())),
    )


def remasked_incidents(incidents: tuple[Incident, ...], redactor: Redactor) -> tuple[Incident, ...]:
    if not incidents:
        return ()
    # One pass gathers the texts, so that a single call masks them all.
    texts: dict[str, str] = {}
    for incident in incidents:
        _reworded(incident, lambda text: texts.setdefault(text, text))
    masked = dict(zip(texts, redactor.column(pl.Series(list(texts), dtype=pl.String)), strict=True))
    return tuple(_reworded(incident, masked.__getitem__) for incident in incidents)


def _reworded(incident: Incident, word: Callable[[str], str]) -> Incident:
    def named(feature: str) -> str:
        return word(feature) if _QUOTES in feature else feature

    signature = replace(
        incident.signature,
        off={named(name): span for name, span in incident.signature.off.items()},
        features=tuple(map(named, incident.signature.features)),
        texts=list(map(word, incident.signature.texts)),
    )
    return replace(
        incident,
        key=incident.key and word(incident.key),
        reasons=[replace(reason, feature=named(reason.feature)) for reason in incident.reasons],
        examples=list(map(word, incident.examples)),
        traces=[replace(trace, feature=named(trace.feature)) for trace in incident.traces],
        signature=signature,
    )
