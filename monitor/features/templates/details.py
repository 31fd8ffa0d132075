"""Finds what a template's masks hide: words such as `result=failed`, statuses, addresses and numbers with a unit.

Words are read from a message with its digits masked, so once for each kind of message. The rest is read from the
records themselves. This file also says which words speak of trouble.
"""

import numpy as np
import polars as pl

from monitor.core.arrays import Floats, Indices
from monitor.core.distinct import distinct, places
from monitor.core.records import BODY

_EDGE = r"(?-u:\b)"
TROUBLE = (
    r"fail(?:ed|s|ing|ures?)?|errors?|errored|[a-z]*exception|traceback|denied|refused|rejected|declined|forbidden"
    r"|unauthori[sz]ed|invalid|timed[ _-]?out|timeout|unreachable|unavailable|unhealthy|degraded|offline|aborted"
    r"|crash(?:ed)?|broken|corrupt(?:ed)?|cannot|can't|could not|couldn't|unable|exceeded|exhausted|throttled|nok"
)
"""A pattern for the words with which a line of any level says that something went wrong."""
GRAVE = (
    r"out of memory|outofmemory|oom[ _-]?kill(?:ed)?\b|invoked oom|cannot allocate memory"
    r"|allocation failure: order|kernel panic|\bpanic:|panicked at|\boops:|\bbug: |segfault|dumped core"
    r"|segmentation (?:fault|violation)|general protection|core dumped|stack (?:overflow|smashing)|double free"
    r"|(?:soft|hard) lockup|blocked for more than|i/o error|input/output error|no space left"
    r"|(?:disk|file ?system) (?:is )?full"
    r"|disk quota exceeded|read-only file ?system|remount\w* (?:\w+ )?read-only|-fs error|metadata corruption"
    r"|(?:hardware|medium|uncorrect\w+|unrecover\w+(?: read)?) error|machine check (?:ev|exc)|disk failure"
    r"|too many open files|table full, dropping|critical temperature|temperature above threshold"
    r"|(?:unhandled|uncaught) (?:exception|rejection)|fatal error|assertion (?u:.*)failed"
)
"""A pattern for what is as bad as an error, whatever level its line has. The kernel, for one, often gives none."""

_MOST_WORDS = 6
OUTCOME = r"result|status|state|outcome|health|verdict"
"""A pattern for the names of values that say how something ended, or how it stands."""
_NAME = rf"""(?:[A-Za-z_][A-Za-z_.]{{0,31}}(?:=|": ?)|{_EDGE}(?i-u:{OUTCOME}): )"""
_WORD = _NAME + r"""["']?[A-Za-z][A-Za-z_-]{1,31}(?:["',;)\]} ]|\.?$)"""
_BEFORE_STATUS = (
    r"""(?:(?i-u:status(?:[ _]?code)?|response(?:[ _]?code)?|returned|responded(?: with)?)|HTTP(?:/[0-9.]+)?)"""
)
_STATUS = rf"""{_BEFORE_STATUS}[=: "]+[1-5][0-9][0-9]{_EDGE}"""
# An IPv6 address has eight parts or a double colon, which tells it from a time such as 2026:10:00:00.
_IPV6 = r"[0-9a-f]{4}(?:(?::[0-9a-f]+)*::[0-9a-f:]*[0-9a-f]|(?::[0-9a-f]+){7})"
_ADDRESS = rf"[0-9]+\.[0-9]+\.[0-9]+\.[0-9]+|{_IPV6}"


def _spelled(size: float, names: str) -> dict[str, float]:
    return dict.fromkeys(names.split(), float(size))


UNITS = {
    "seconds": _spelled(1e-9, "ns")
    | _spelled(1e-6, "us µs usec microseconds")
    | _spelled(1e-3, "ms msec msecs millis milliseconds")
    | _spelled(1, "s sec secs second seconds"),
    "bytes": _spelled(1, "bytes")
    | {prefix + "B": 1000.0**power for power, prefix in enumerate(("kK", "M", "G", "T"), 1) for prefix in prefix}
    | {prefix + "iB": 1024.0**power for power, prefix in enumerate("KMGT", 1)},
}
"""For each unit in which numbers are given, the spellings that are read, with their sizes."""
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_AMOUNTS = {
    unit: rf"""(?:^|[ =(:\["]){_NUMBER} ?(?:{names}){_EDGE}|_(?:{names})"?[=:] ?{_NUMBER}"""
    for unit, spellings in UNITS.items()
    for names in ["|".join(spellings)]
}
_AROUND = ' =(:["_'
_LETTERS = "".join({letter for spellings in UNITS.values() for name in spellings for letter in name})

_DETAILS = (
    pl.first().str.extract_all(_WORD).list.head(_MOST_WORDS).list.join("\n").alias("words"),
    pl.first().str.contains(rf"(?i-u:{_EDGE}(?:{TROUBLE}){_EDGE})").alias("troubled"),
    pl.first().str.contains(rf"""{_BEFORE_STATUS}[=: "]+0""").alias("status"),
    # A unit that is joined to its number is masked with it, so any number may be a time.
    pl.first().str.contains("0", literal=True).alias("seconds"),
    pl.first().str.contains(rf"0 ?(?:{'|'.join(UNITS['bytes'])}){_EDGE}|_bytes|size[=: ]+0").alias("bytes"),
)
_PAIRS = (
    pl.first().str.extract(r"^[A-Za-z_.]+", 0).alias("field"),
    pl.first().str.extract(r"""[=:] ?["']?([A-Za-z_-]+)""").alias("value"),
)


def details_of(messages: pl.Series) -> pl.DataFrame:
    """Gives each message's `words`, whether it is `troubled`, and whether it may hold a `status` or each unit."""
    return messages.to_frame().select_seq(_DETAILS)


def word_pairs(words: pl.Series) -> tuple[Indices, pl.DataFrame]:
    """Splits the `words` of some messages. Returns the message that each is from, and its `field` and `value`."""
    lists = words.str.split("\n")
    pairs = lists.explode(empty_as_null=False).to_frame().select_seq(_PAIRS)
    return np.repeat(np.arange(len(words)), lists.list.len().to_numpy()), pairs


def amounts(bodies: pl.Series, unit: str) -> Floats:
    """Returns the first number of each message that can be given in that one of the UNITS, or NaN."""
    found = bodies.str.extract(_AMOUNTS[unit], 0)
    if found.null_count() == len(found):
        return np.full(len(found), np.nan)
    heads, which = distinct(found.hash().to_numpy())
    found = found[heads]
    numbers = found.str.strip_chars(_AROUND + _LETTERS).cast(pl.Float64, strict=False)
    spellings = found.str.strip_chars(_AROUND + "0123456789.").hash().to_numpy()
    sizes = np.array([*UNITS[unit].values(), np.nan])[places(spellings, pl.Series(list(UNITS[unit])).hash().to_numpy())]
    return np.asarray((numbers.to_numpy() * sizes)[which])


def statuses(bodies: pl.Series) -> Floats:
    """Returns the HTTP status that each message gives, or NaN."""
    return bodies.str.extract(_STATUS, 0).str.tail(3).cast(pl.Float64).to_numpy()


def addresses(bodies: pl.Series) -> pl.Series:
    """Returns the first IP address in each message, or null."""
    return bodies.str.extract(_ADDRESS, 0)


def numbers_in_messages(records: pl.DataFrame) -> pl.DataFrame:
    """Returns a column for each kind of number that some record has inside its message, as `inspect` shows them."""
    if BODY not in records:
        return pl.DataFrame()
    found = {f"{unit} in message": amounts(records[BODY], unit) for unit in UNITS}
    found["status in message"] = statuses(records[BODY])
    return pl.DataFrame({name: each for name, each in found.items() if not np.isnan(each).all()}, nan_to_null=True)
