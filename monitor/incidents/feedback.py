"""What a pause, or an incident that was labelled normal, keeps from paging."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Floats
from monitor.core.incident import Feedback, Incident
from monitor.core.records import KEY, TIME
from monitor.core.time import DAY, HOUR
from monitor.incidents.scored import Scored

_LEEWAY = 2.0  # the same thing may be this many times as large


def paused(times: Floats, feedback: Feedback) -> Flags:
    inside = np.zeros(len(times), bool)
    for start, until in feedback.pauses:
        inside |= (times >= start) & (times < until)
    return inside


def at_the_same_hours(times: Floats, incident: Incident) -> Flags:
    """A silence is as large as it can be at once, so only its time of day tells a planned one from an outage."""
    start = incident.start or 0.0
    return (times - start + HOUR) % DAY <= (incident.end or start) - start + 2 * HOUR


def undismissed(batch: Scored, dismissed: list[Incident], masked: Callable[[pl.Series], pl.Series]) -> Scored:
    """The batch without the blame that those incidents account for, nor the suspects that it leaves ordinary."""
    if not dismissed or not len(batch.suspects):
        return batch
    keys = masked(batch.samples[KEY][batch.suspects]) if batch.keyed else None
    with np.errstate(all="ignore"):
        off = batch.x[batch.suspects] - batch.expected
    excused = np.zeros(off.shape, bool)
    for incident in dismissed:
        same = np.ones(len(off), bool)
        if keys is not None and incident.keys == 1:
            same &= keys.eq_missing(incident.key).to_numpy()
        if incident.signature.silent:
            same &= at_the_same_hours(batch.samples[TIME].to_numpy()[batch.suspects], incident)
        ranges = incident.signature.off
        low, high = _LEEWAY * np.array([ranges.get(name, (np.nan, np.nan)) for name in batch.names], float).T
        excused |= same[:, None] & (off >= low) & (off <= high)
    blame = np.where(excused, 0, batch.blame)
    stays = ~excused.any(axis=1) | (blame.sum(axis=1) >= 1)
    return replace(batch, suspects=batch.suspects[stays], expected=batch.expected[stays], blame=blame[stays])
