"""Times as people type them and as the pages show them. A time with no zone is in UTC, like all that we print."""

import math
import re
from datetime import UTC, date, datetime, time

from monitor.config.settings import DURATION, seconds
from monitor.core.errors import Misuse
from monitor.core.time import DAY
from monitor.outputs.words import timestamp

_YEAR_3000 = 32_503_680_000


def moment(at: float) -> str:
    """Spells a time as `2026-01-02 03:04:05`."""
    return timestamp(math.floor(at)).replace("T", " ").removesuffix("Z")


def parse_time(name: str, text: str, now: float, *, ahead: bool = False) -> float:
    """Reads a time, or raises a Misuse that says what `name` takes.

    A bare time of day or duration is in the past, unless `ahead` is set.
    """
    try:
        at = _parse(" ".join(text.lower().split()), now, ahead)
    except (ValueError, OverflowError):
        at = math.nan
    if not 0 <= at < _YEAR_3000:
        relative = "'in 2h'" if ahead else "'2h ago'"
        raise Misuse(
            f"{name} is {text!r}, which is no time. "
            f"Give one such as 03:15, '2026-01-02 03:15', 2026-01-02T04:15+01:00 or {relative}. With no zone it is UTC."
        )
    return at


def parse_duration(name: str, text: str) -> float:
    """Reads a duration of at most a year, or raises a Misuse that says what `name` takes."""
    if not (re.fullmatch(DURATION, text) and seconds(text) <= 365 * DAY):
        raise Misuse(f"{name} is {text}. Give a duration such as 30m, 2h or 1d, of at most a year.")
    return seconds(text)


def _parse(text: str, now: float, ahead: bool) -> float:
    if text == "now":
        return now
    if relative := re.fullmatch(rf"(?P<sign>in |\+|-)?(?P<span>{DURATION})(?P<ago> ago)?", text):
        back = relative["ago"] or relative["sign"] == "-" or not (relative["sign"] or ahead)
        return now + seconds(relative["span"]) * (-1 if back else 1)
    if re.fullmatch(r"\d{9,}(\.\d+)?", text):
        return float(text)
    text = re.sub(r" ?(utc|z)$", "+00:00", re.sub(r"(^|[ t])(\d:)", r"\g<1>0\2", text))
    if daily := text[2:3] == ":":
        read = datetime.combine(date(1970, 1, 1), time.fromisoformat(text))
    else:
        read = datetime.fromisoformat(text)
    at = read.replace(tzinfo=read.tzinfo or UTC).timestamp()
    if not daily:
        return at
    # The minute that has just begun is today's, in both directions.
    return at + DAY * (math.ceil((now - 60 - at) / DAY) if ahead else math.floor((now - at) / DAY))
