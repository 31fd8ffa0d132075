"""Numbers, times and reasons as people read them, on a terminal, in an alert or on a page."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from monitor.core.incident import Incident, Reason
from monitor.core.masking import printable

YEARS_1_TO_9999 = (-62135596800.0, 253402300799.0)  # all that RFC 3339 can spell
_EPOCH = datetime(1970, 1, 1)
_EXAMPLE_CHARACTERS = 240


def sentence(reason: Reason) -> str:
    """Such as `status 5xx: 212, expected 3`, with enough digits to tell the two apart."""
    value, expected, digits = reason.value, reason.expected, 3
    if value is not None and expected is not None:
        # Beside a count, 54 says as much as 54.2.
        fewest = 2 if value == round(value, 0) and abs(value - expected) >= 0.5 and abs(value) < 1e15 else 3
        digits = next((more for more in range(fewest, 10) if number(value, more) != number(expected, more)), 3)
    said = f"{printable(reason.feature)}: {'missing' if value is None else number(value, digits)}"
    return said if expected is None else f"{said}, expected {number(expected, digits)}"


def number(value: float, digits: int = 3) -> str:
    """So many significant digits, but every digit before the point."""
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"  # adding 0.0 turns -0 into 0


def timestamp(seconds: float) -> str:
    """RFC 3339 in UTC, spelled as in a sample's JSON."""
    earliest, latest = YEARS_1_TO_9999
    moment = _EPOCH + timedelta(microseconds=round(min(max(seconds, earliest), latest) * 1e6))
    digits = "microseconds" if moment.microsecond % 1000 else "milliseconds" if moment.microsecond else "seconds"
    return moment.isoformat(timespec=digits) + "Z"


def duration(seconds: float) -> str:
    """The two largest units, such as `2h 5m`."""
    minutes, rest = divmod(round(max(seconds, 0)), 60)
    parts = [(minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60, "m"), (rest, "s")]
    first = next((place for place, (count, _) in enumerate(parts) if count), 3)
    return " ".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count) or "0s"


def lasted(incident: Incident) -> str | None:
    """Nothing for an incident of one moment, since "0s" would say that nothing happened."""
    if incident.start is None or incident.end is None or incident.end - incident.start < 1:
        return None
    return duration(incident.end - incident.start)


def evidence(reasons: Sequence[Reason], examples: Sequence[str]) -> list[str]:
    """What changed, then the lines behind it."""
    quoted = [printable(example) for example in examples]
    cut = [line if len(line) <= _EXAMPLE_CHARACTERS else line[: _EXAMPLE_CHARACTERS - 1] + "…" for line in quoted]
    return [*map(sentence, reasons), *(f"> {line}" for line in cut)]
