"""Lists the ways in which times are written, and makes regular expressions of them. A new one is a line here."""

import functools
import re

ISO = "%Y-%m-%d %H:%M:%S"
EPOCH = "%s"  # in seconds, milliseconds, microseconds or nanoseconds
SERIAL = "spreadsheet days"

# Each also stands for its variants: T for the space, a fraction, AM and PM, a zone, no seconds, and in a
# field of its own no time of day. Of those that read a text equally well, the first is preferred.
_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d.%m.%y", "%d-%m-%y", "%y-%m-%d"),
    *("%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d/%b/%Y", "%B %d, %Y", "%b %d %Y", "%a, %d %b %Y", "%a %Y-%m-%d"),
    *("%b %d", "%d %b", "%m-%d", "%m.%d", "%m%d"),
)
TIME_FORMATS = (
    *(f"{date} %H:%M:%S" for date in _DATES),
    "%d/%b/%Y:%H:%M:%S",
    "%a %b %d %H:%M:%S %Y",
    "%Y-%m-%d-%H.%M.%S",
    "%Y/%m/%d - %H:%M:%S",
    "%Y%m%d-%H:%M:%S",
    "%Y%m%d %H%M%S",
    "%y%m%d %H%M%S",
)

# Hours east of UTC. Several zones go by each of the last three names, so those are read in `timezone`.
ZONES: dict[str, float | None] = {
    "Z": 0,
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "MSK": 3,
    "SAST": 2,
    "HKT": 8,
    "SGT": 8,
    "AWST": 8,
    "JST": 9,
    "KST": 9,
    "ACST": 9.5,
    "ACDT": 10.5,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
    "BRT": -3,
    "EDT": -4,
    "EST": -5,
    "CDT": -5,
    "MDT": -6,
    "MST": -7,
    "PDT": -7,
    "PST": -8,
    "AKDT": -8,
    "AKST": -9,
    "HST": -10,
    "BST": None,
    "CST": None,
    "IST": None,
}

_EDGE = r"(?-u:\b)"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_OFFSET = "[-+][0-9]{2}:?[0-9]{2}"
_ZONE = f"Z|[-+][0-9]{{2}}(?::?[0-9]{{2}})?| {_OFFSET}(?: [A-Z]{{3,4}})?| (?:{'|'.join(list(ZONES)[1:])})"
_DIRECTIVES = {
    "%Y": "[12][0-9]{3}",
    "%y": "[0-9]{2}",
    "%b": _MONTH,
    "%B": _MONTH + "[a-z]*",
    "%a": "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)",
    "%A": "[A-Z][a-z]+day",
    "%p": "[AaPp][Mm]",
    "%z": _OFFSET,
    "%Z": "[A-Z]+",
    "%.f": r"\.[0-9]+",
    "%f": "[0-9]+",
    "%j": "[0-9]{3}",
    "%s": r"1[0-9]{9}(?:[0-9]{3}){0,3}(?:\.[0-9]+)?",
    " ": " +",
}
_SHAPE = re.compile(r"(?P<date>.+?)(?P<glue> - |[ T:_-])%H(?P<mark>[:.]?)%M(?P=mark)%S(?P<year> %Y)?")


def _translated(time_format: str) -> str:
    digits = "[0-9]{2}" if re.search("%.%", time_format) else "[0-9]{1,2}"

    def piece(found: re.Match[str]) -> str:
        return _DIRECTIVES.get(found[0], digits if found[0].startswith("%") else re.escape(found[0]))

    return re.sub(r"%\.?.|.", piece, time_format)


@functools.cache
def parts(time_format: str, *, alone: bool = True) -> tuple[str, str] | None:
    """Returns a regular expression that names the parts of such a time, and the strftime pattern of its date.

    It returns None for a format of another shape, which is taken as it stands.
    """
    if not (shape := _SHAPE.fullmatch(time_format)):
        return None
    glue = "(?:T|,? +)" if shape["glue"] in " T" else re.escape(shape["glue"])
    mark, optional = re.escape(shape["mark"]), "?" if alone else ""
    seconds = "?" if alone or (mark == ":" and has_year(shape["date"])) else ""
    clock = (
        f"(?P<hour>[0-9]{{{'1,2' if mark else '2'}}}){mark}(?P<minute>[0-9]{{2}})"
        f"(?:{mark}(?P<second>[0-9]{{2}})(?P<fraction>[.,][0-9]+)?){seconds}"
        f"(?P<half> ?[AP]M)?(?P<zone>{_ZONE})?"
    )
    year = shape["year"] or ""
    pattern = f"(?P<date>{_translated(shape['date'])})(?:{glue}{clock}){optional}(?P<year>{_translated(year)})"
    return pattern, shape["date"] + year


@functools.cache
def within_line(time_format: str, *, anchored: bool) -> str:
    """Returns a regular expression, with no groups, that finds such a time among other text."""
    return (r"^\[?" if anchored else _EDGE) + bare(time_format) + _EDGE


def bare(time_format: str) -> str:
    """Returns a regular expression, with no groups, for just such a time."""
    found = parts(time_format, alone=False)
    return re.sub(r"\(\?P<\w+>", "(?:", found[0]) if found else _translated(time_format)


def has_year(time_format: str) -> bool:
    """Tells whether such a time says which year it is in."""
    return bool(re.search("%[YysF+]", time_format))
