"""Numbers, times and incidents as people read them, on a terminal, in an alert or on a page.

All text that these functions return is one printable line. It is not escaped for HTML.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from monitor.core.health import Health
from monitor.core.incident import Incident, Place, Reason
from monitor.core.masking import printable
from monitor.core.time import DAY, HOUR

YEARS_1_TO_9999 = (-62135596800.0, 253402300799.0)  # all that RFC 3339 can spell
_EPOCH = datetime(1970, 1, 1)
_EXAMPLE_CHARACTERS = 240
_PREFIXES = ((1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"))
_UNITS = ((DAY, "day"), (HOUR, "hour"), (60, "minute"), (1, "second"))
_PREPOSITIONS = dict.fromkeys(("upstream", "client", "agent", "program", "unit"), "from") | {"host": "on"}
_FIELDS_TOLD = 2
_VALUES_TOLD = 3
_ALL = 0.995  # a share that would be rounded to 100%


def headline(incident: Incident, *, named: bool = True) -> str:
    """Tells an incident in one sentence: what changed, where, and by how much.

    For example, `shop: 502s on /api/payments (94% of them), all from upstream 10.9.0.3: 212 in 5 minutes, expected 3`.
    Without `named`, the stream and key are left out.
    """
    reason = incident.reasons[0] if incident.reasons else None
    what = reason.feature if reason else f"unusual {incident.feature}"
    fields = _by_field(incident.where)
    # A slice's series is named `MEASURE for FIELD=VALUE`. That place is told first, and only once.
    if own := next((each for each in incident.where if what.endswith(f" for {each.field}={each.value}")), None):
        what, fields = what.removesuffix(f" for {own.field}={own.value}"), {own.field: []} | fields
        # "All of the lines were from there" would be nonsense for a slice that has fallen silent.
        if reason and (reason.value or 0) < (reason.expected or 0):
            fields[own.field] = [Place(own.field, own.value)]
    statuses = fields.get("status", [])
    if len(statuses) == 1 and what == f"status {statuses[0].value[:1]}xx":
        what = f"{fields.pop('status')[0].value}s"
    # The value is that of the incident's own key, so the other keys of its group come after it.
    of_keys = next((field for field, each in fields.items() if incident.key in [one.value for one in each]), "")
    others = [Place(one.field, one.value) for one in fields.pop(of_keys, []) if one.value != incident.key]
    told = [places for places in fields.values() if len(places) > 1 or f" {places[0].value} " not in f" {what} "]
    where = ", ".join(_phrase(places, counted=bool(reason and reason.counted)) for places in told[:_FIELDS_TOLD])
    if where:
        what += f", {where}" if where.startswith("all ") else f" {where}"
    how_much = amount(reason, incident.step) if reason else ""
    if incident.since is not None and reason and reason.value is not None:
        what, how_much = f"silent for {duration(reason.value)}{f' {where}' if where else ''}", ""
    parts = [who(incident.stream, incident.key) if named else "", what, how_much]
    return printable(": ".join(filter(None, parts)) + (f"; also {_phrase(others, counted=False)}" if others else ""))


def _by_field(where: Sequence[Place]) -> dict[str, list[Place]]:
    fields: dict[str, list[Place]] = {}
    for place in where:
        fields.setdefault(place.field, []).append(place)
    return fields


def _phrase(places: list[Place], *, counted: bool) -> str:
    """Names the values of one field, as in `from upstream 10.9.0.3 (94% of them)`."""
    field, values = places[0].field, listed([place.value for place in places], _VALUES_TOLD)
    phrase = f"on {values}" if field == "path" else f"{_PREPOSITIONS.get(field, 'in')} {field} {values}"
    if any(place.share is None for place in places):
        return phrase
    share = sum(place.share or 0 for place in places)
    return f"all {phrase}" if share >= _ALL else f"{phrase} ({share:.0%} of {'them' if counted else 'the change'})"


def listed(names: Sequence[str], most: int) -> str:
    """Joins the first `most` names and counts the rest, as in `a, b and 3 more`."""
    *others, last = names if len(names) <= most else [*names[:most], f"{len(names) - most:,} more"]
    return f"{', '.join(others)} and {last}" if others else last


def warm_up(health: Health) -> str:
    """Tells how far a stream's warm-up has got, and when it will end."""
    seconds = health.warmup_seconds
    if seconds:
        when = f"in about {duration(round(seconds / 60) * 60 if seconds > 60 else seconds)}"
    else:
        when = f"after {health.warmup_left or 'the first fit'}"
    done = f"The warm-up is {int(100 * health.warmup_ratio)}% done. " if health.warmup_ratio < 1 else ""
    return f"{done}Scoring starts {when}."


def who(stream: str, key: str | None) -> str:
    """Names a stream, or one key of it."""
    return printable(stream if key is None else f"{stream}/{key}")


def place(where: Place) -> str:
    """Tells one place, as in `path /api/payments (94%)`."""
    return printable(f"{where.field} {where.value}") + ("" if where.share is None else f" ({where.share:.0%})")


def sentence(reason: Reason, step: float = 0.0) -> str:
    """Tells one reason, as in `status 5xx: 212 in 5 minutes, expected 3`. `step` is the seconds that a count covers."""
    return f"{printable(reason.feature)}: {amount(reason, step)}"


def amount(reason: Reason, step: float = 0.0) -> str:
    """Tells a reason's value and what was expected, with enough digits to tell the two apart."""
    value, expected, digits = reason.value, reason.expected, 3
    if value is not None and expected is not None:
        # Beside a count, 54 says as much as 54.2.
        fewest = 2 if value == round(value, 0) and abs(value - expected) >= 0.5 and abs(value) < 1e6 else 3
        digits = next((more for more in range(fewest, 14) if number(value, more) != number(expected, more)), 3)
    said = "missing" if value is None else number(value, digits)
    if reason.counted and step and value is not None:
        said += f" in {period(step)}"
    return said if expected is None else f"{said}, expected {number(expected, digits)}"


def number(value: float, digits: int = 3) -> str:
    """Rounds to so many significant digits, but keeps all before the point. From a million on it reads like `30 G`."""
    if abs(value) < 1e18:
        for size, prefix in _PREFIXES:
            if abs(value) >= size:
                return f"{number(value / size, digits)} {prefix}"
        if abs(value) >= 10 ** (digits - 1):
            return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"  # adding 0.0 turns -0 into 0


def timestamp(seconds: float) -> str:
    """Spells a time as RFC 3339 in UTC, as in a sample's JSON."""
    earliest, latest = YEARS_1_TO_9999
    moment = _EPOCH + timedelta(microseconds=round(min(max(seconds, earliest), latest) * 1e6))
    digits = "microseconds" if moment.microsecond % 1000 else "milliseconds" if moment.microsecond else "seconds"
    return moment.isoformat(timespec=digits) + "Z"


def duration(seconds: float) -> str:
    """Spells a duration in its two largest units, such as `2h 5m`."""
    minutes, rest = divmod(round(max(seconds, 0)), 60)
    parts = [(minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60, "m"), (rest, "s")]
    first = next((place for place, (count, _) in enumerate(parts) if count), 3)
    return " ".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count) or "0s"


def period(seconds: float) -> str:
    """Spells a window's width in the largest unit that divides it, such as `5 minutes`."""
    size, unit = next((each for each in _UNITS if seconds % each[0] == 0), _UNITS[-1])
    return f"{seconds / size:g} {unit}{'' if seconds == size else 's'}"


def lasted(incident: Incident) -> str | None:
    """Tells how long an incident lasted, to the end of its last sample, or gives None if that is unknown or no time."""
    if incident.start is None or incident.end is None:
        return None
    seconds = incident.end + incident.step - incident.start
    return duration(seconds) if seconds >= 1 else None


def evidence(
    reasons: Sequence[Reason], examples: Sequence[str], where: Sequence[Place] = (), step: float = 0.0
) -> list[str]:
    """Lists what changed, then where, and then the log lines behind it."""
    quoted = [printable(example) for example in examples]
    cut = [line if len(line) <= _EXAMPLE_CHARACTERS else line[: _EXAMPLE_CHARACTERS - 1] + "…" for line in quoted]
    places = [f"where: {', '.join(map(place, where))}"] if where else []
    return [*(sentence(reason, step) for reason in reasons), *places, *(f"> {line}" for line in cut)]
