"""Log formats that a regular expression describes. To add one, add an entry to PATTERNS."""

from dataclasses import dataclass

import polars as pl

from monitor.core.records import TEXT
from monitor.formats.logs.levels import WORDS
from monitor.formats.logs.pairs import PAIR, QUOTED


@dataclass(frozen=True)
class Pattern:
    """A header's named groups are the fields, and the rest of the line is the message.

    It is read twice as fast if no character leaves a choice of how to go on. So a rare form is a header of its own.
    """

    headers: tuple[str, ...]  # a line has the first that fits it
    sure: str = ""  # what most lines look like, where the header alone would match other logs too
    strict: bool = True  # a line without a header is rejected, rather than taken as a message
    details: str = ""  # more fields, in place of the message


ISO_TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[^ ]+"
VIRTUAL_HOST = "(?P<host>[^ ]+) "
_PRIORITY = "(?:<(?P<priority>[0-9]{1,3})>)?"
_SYSLOG_TIME = rf"[A-Z][a-z]{{2}} +[0-9]{{1,2}} [0-9:]{{8}}(?:\.[0-9]+)?|{ISO_TIME}"
_SYSLOG = tuple(
    rf"{_PRIORITY}(?P<time>{_SYSLOG_TIME}) {host} *(?:(?P<program>[^ :\[]+)(?:\[(?P<pid>[0-9]+)\])?:(?: |$))?"
    for host in ("(?P<host>:*[^ :]+(?::+[^ :]+)*) ", "")
)
_SYSLOG_SURE = rf"(?:<[0-9]+>)?(?:{_SYSLOG_TIME}) [A-Za-z0-9][\w.:-]* [^ :]+: "
_CLIENT = r"(?P<client>[^ -][^ ]*)"
METHOD_AND_PATH = r'(?:(?P<method>[A-Z]+) (?P<path>[^ "\\]*))?'
_REQUEST = rf'"{METHOD_AND_PATH}(?:[^"\\]|\\.)*" (?P<status>[0-9]{{3}}) (?:(?P<bytes>[0-9]+)|-)'
_AGENT = r'(?: "[^"]*" "(?P<agent>[^"]*))?'
_USERS = ("[^ ]+ [^ ]+", '- [^"]*')  # a client chooses its user name, and may put spaces in it
_ACCESS = rf"{_CLIENT} [^ ]+ [^ ]+ \[[^\]]+\] {_REQUEST}"

# The first that fits most lines is taken.
PATTERNS = {
    "access": Pattern(
        tuple(rf"{VIRTUAL_HOST}{_CLIENT} {user} \[(?P<time>[^\[\]]+)\] {_REQUEST}{_AGENT}" for user in _USERS),
        sure=rf"(?:[^ ]+ ){{3,4}}\[[^\]]+\] {_REQUEST}",
    ),
    "syslog-access": Pattern(_SYSLOG, sure=_SYSLOG_SURE + _ACCESS, details=_ACCESS),
    "haproxy": Pattern(
        _SYSLOG,
        sure=rf"(?:<[0-9]+>)?(?:{_SYSLOG_TIME}) [^ ]+ haproxy\[",
        details=r"(?P<client>[^ ]+):[0-9]+ \[[^\]]+\] (?P<frontend>[^ ]+) (?P<backend>[^ ]+) "
        r"(?:-?[0-9]+/){4}\+?(?P<total_ms>[0-9]+) (?P<status>-?[0-9]+) \+?(?P<bytes>[0-9]+) ",
    ),
    "rfc5424": Pattern(
        (
            rf"{_PRIORITY}[0-9]{{1,2}} (?P<time>[^ ]+) (?P<host>[^ ]+) (?P<program>[^ ]+) "
            rf'(?P<pid>[^ ]+) (?P<msgid>[^ ]+) (?:-|(?:\[(?:[^\]"]|{QUOTED})*\])+)(?: |$)',
        )
    ),
    "syslog": Pattern(_SYSLOG, sure=_SYSLOG_SURE),
    "glog": Pattern((r"(?P<level>[IWEF])(?P<time>[0-9]{4} [0-9:.]{8,}) +(?P<pid>[0-9]+) ",), strict=False),
    "logcat": Pattern(
        (r"(?P<time>[0-9]{2}-[0-9]{2} [0-9:.]{12}) +(?P<pid>[0-9]+) +[0-9]+ (?P<level>[VDIWEF]) ",), strict=False
    ),
}


def share(lines: pl.DataFrame, pattern: str) -> float:
    """Of the lines, those that begin with it."""
    return float(lines[TEXT].str.contains(f"^(?:{pattern})").sum()) / max(1, len(lines))


def guess(lines: pl.DataFrame) -> str:
    """The name of a pattern, or logfmt, or text."""
    # "12:00:00 INFO main: ..." has the shape of syslog, with a level for a host.
    if share(lines, rf"(?:{_SYSLOG_TIME}) (?i:{WORDS}):? ") <= 0.5:
        for name, pattern in PATTERNS.items():
            if share(lines, pattern.sure or pattern.headers[0]) > 0.5:
                return name
    return "logfmt" if share(lines, rf"{PAIR}(?:\s+{PAIR})+\s*$") > 0.5 else "text"
