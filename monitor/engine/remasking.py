"""Masks again what was masked before a `redact` pattern was added: what an old model says, and past incidents."""

import re
from collections.abc import Callable

import polars as pl
from msgspec.structs import replace

from monitor.core.incident import Incident
from monitor.core.masking import Redactor
from monitor.core.outcome import Verdicts

# The name of a feature holds users' text only after one of these. Labels know an incident by the other names.
_QUOTES = r"[:={/]"


def remasked_verdicts(verdicts: Verdicts, redactor: Redactor) -> Verdicts:
    """Returns the verdicts with their reasons and examples masked."""
    if not verdicts["anomaly"].any():
        return verdicts
    name = pl.element().struct.field("feature")
    feature = pl.when(name.str.contains(_QUOTES)).then(redactor.masking(name)).otherwise(name)
    return verdicts.with_columns(
        pl.col("reasons").list.eval(pl.element().struct.with_fields(feature)),
        pl.col("examples").list.eval(redactor.masking(pl.element())),
    )


def remasked_incidents(incidents: tuple[Incident, ...], redactor: Redactor) -> tuple[Incident, ...]:
    """Returns the incidents with all of their text masked."""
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
        return word(feature) if re.search(_QUOTES, feature) else feature

    signature = replace(
        incident.signature,
        off={named(name): span for name, span in incident.signature.off.items()},
        features=tuple(map(named, incident.signature.features)),
        keys=[key and word(key) for key in incident.signature.keys],
        texts=list(map(word, incident.signature.texts)),
    )
    return replace(
        incident,
        key=incident.key and word(incident.key),
        reasons=[replace(reason, feature=named(reason.feature)) for reason in incident.reasons],
        where=[replace(place, value=word(place.value)) for place in incident.where],
        readings=[
            replace(each, key=each.key and word(each.key), feature=named(each.feature)) for each in incident.readings
        ],
        examples=list(map(word, incident.examples)),
        traces=[replace(trace, feature=named(trace.feature)) for trace in incident.traces],
        signature=signature,
    )
