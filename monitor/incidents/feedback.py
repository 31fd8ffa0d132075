"""What a pause, or an incident that was labelled normal, keeps from paging."""

import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Floats
from monitor.core.incident import Feedback, Incident
from monitor.core.scores import Explanation
from monitor.core.time import DAY, HOUR

_LEEWAY = 2.0  # the same thing may be this many times as large


def paused(times: Floats, feedback: Feedback) -> Flags:
    """Returns which times fall in a pause."""
    inside = np.zeros(len(times), bool)
    for start, until in feedback.pauses:
        inside |= (times >= start) & (times < until)
    return inside


def at_the_same_hours(times: Floats, incident: Incident) -> Flags:
    """Returns which times are at an incident's time of day, which alone tells a planned silence from an outage."""
    start = incident.start or 0.0
    return (times - start + HOUR) % DAY <= (incident.end or start) - start + 2 * HOUR


def keys_of(incident: Incident) -> list[str | None]:
    """Returns the masked keys that a label of this incident covers."""
    return incident.signature.keys or [incident.key]


def undismissed(suspects: Explanation, keys: pl.Series, times: Floats, dismissed: list[Incident]) -> Explanation:
    """Returns the suspects without the changes that those incidents excuse. The masked keys and times are theirs."""
    if not dismissed or not len(suspects.rows):
        return suspects
    with np.errstate(all="ignore"):
        off = suspects.value - suspects.expected
    excused = np.zeros(off.shape, bool)
    for incident in dismissed:
        same = keys.is_in(pl.Series(keys_of(incident), dtype=pl.String).implode(), nulls_equal=True).to_numpy()
        if incident.signature.silent:
            same = same & at_the_same_hours(times, incident)
        ranges = [incident.signature.off.get(feature.name, (np.nan, np.nan)) for feature in suspects.features]
        low, high = (_LEEWAY * np.array(ranges, float).T)[:, suspects.feature]
        excused |= same[:, None] & (off >= low) & (off <= high)
    left = np.where(excused, 0, suspects.contribution)
    stays = ~excused[:, 0] & (left[:, 0] > 0) | (left.max(axis=1) >= 1)
    return suspects.take(stays, left[stays])
