"""The registry of formats. A new format is an entry here, and a sample in the tests.

An entry says how its lines look, and names the syntax that cuts them into fields. Most need no code: a `Header` is a
regular expression with a named group for each field, and a `Layout` lists the words of a request's line. The first
entry that fits most of an origin's first lines is taken.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Protocol

import polars as pl

from monitor.core.records import InputFormat
from monitor.formats import jsonlines, sysstat, tables
from monitor.formats.lines import Cells, Lines, Rejects
from monitor.formats.logs import access, levels, requests, wrappers
from monitor.formats.logs.headers import FreeText, Header
from monitor.formats.logs.requests import ByShape, Layout
from monitor.formats.state import ParserState
from monitor.formats.timestamps import time_formats
from monitor.formats.timestamps.calendar import Context
from monitor.formats.words import PAIR, QUOTED, KeyValues


class Syntax(Protocol):
    """Cuts lines into fields."""

    def describe(self, lines: pl.DataFrame, name: str, *, named: bool) -> InputFormat | None:
        """Names the fields of some first lines, or returns None if they are not in this syntax after all."""

    def cells(
        self, lines: Lines, input_format: InputFormat, fields: Collection[str], numeric: Collection[str]
    ) -> Cells:
        """Returns these fields of each line. It may give those that are `numeric` as numbers."""


class Unwrap(Protocol):
    """Returns the lines inside a wrapper, and keeps in the state what is not complete yet."""

    def __call__(
        self, lines: pl.DataFrame, state: ParserState, rejects: Rejects, context: Context, *, release: bool
    ) -> pl.DataFrame: ...


@dataclass(frozen=True)
class Format:
    """One way of writing records. Its regular expressions are matched at the start of a line."""

    syntax: Syntax
    looks: str = ""  # what its lines look like
    least: float = 0.5  # the part of the first lines that must look so; with 0, the very first one must
    unlike: str = ""  # what most lines of another log look like, which `looks` matches too
    kind: Literal["log", "fields", "table"] = "log"  # fields and tables may hold a log or measurements
    in_messages: str = ""  # what a message of another log looks like if it is worth trying in this format
    torn: str = ""  # a line that does not fit is rejected if it looks so, and otherwise it is a message
    continues: str = ""  # such a line belongs to the record above
    starts: str = ""  # no other line begins a record
    opens: str = ""  # the line below such a line belongs to its record
    gathers: bool = False  # a record's fields are spread over its lines
    utc: bool = False  # its times are in UTC although they do not say so


@dataclass(frozen=True)
class Wrapper:
    """Something that stands around lines of any format."""

    unwrap: Unwrap
    looks: str
    least: float = 0.5
    unlike: str = ""


def _header(*headers: str, looks: str = "", **more: str | float | bool) -> Format:
    return Format(Header(headers), looks or headers[0], **more)  # type: ignore[arg-type]


def _requests(words: str, looks: str, **parts: str) -> Format:
    return Format(Layout(words, looks, parts), looks, in_messages=looks, torn=_TORN_REQUEST)


_ISO = wrappers.ISO_TIME
_STAMP = time_formats.bare(time_formats.ISO)
_PRIORITY = "(?:<(?P<priority>[0-9]{1,3})>)?"
_SYSLOG_TIME = rf"[A-Z][a-z]{{2}} +[0-9]{{1,2}} [0-9:]{{8}}(?:\.[0-9]+)?|{_ISO}"
_PROGRAM = r" *(?:(?P<program>[^ :\[]+)(?:\[(?P<pid>[0-9]+)\])?:(?: |$))?"
_COMMON = rf'[^ "]+(?:, [^ "]+)* (?:(?:[^ ]+ ){{2,3}}|- [^"]* )\[[^\[\]]+\] {QUOTED} [0-9]{{3}} (?:[0-9]+|-)(?: |\s*$)'
_TORN_REQUEST = r"[0-9a-f.:]+(?: |$)|[^ {]*$"  # it begins with an address, or is one word
_HAPROXY = r"[^ ]+:[0-9]+ \[[^ ]+\] [^ ]+ [^ ]+ "
_BALANCER = rf"{_ISO} [^ ]+ [^ ]+:[0-9]+ [^ ]+ (?:-?[0-9.]+ ){{3}}(?:[0-9]+|-) (?:[0-9]+|-) [0-9]+ [0-9]+ \""
_BALANCER_WORDS = "time - client upstream - upstream_time - status upstream_status received_bytes bytes request agent"
_ENVOY = rf"\[{_ISO}\] {QUOTED} [0-9]+ [^ ]+ "
_ENVOY_WORDS = "received_bytes bytes duration_ms upstream_ms client agent - host upstream"
_POSTGRESQL = rf"(?P<time>{_STAMP})(?::| )[^\n]{{0,160}}?"
_POSTGRESQL_LEVELS = "LOG|INFO|NOTICE|WARNING|ERROR|FATAL|PANIC|DEBUG"
_POSTGRESQL_MORE = "DETAIL|HINT|QUERY|CONTEXT|STATEMENT|LOCATION"
_JAVA_LEVELS = "SEVERE|WARNING|INFO|CONFIG|FINE|FINER|FINEST"

FORMATS: dict[str, Format] = {
    "json": Format(jsonlines, r'\s*\{\s*"', 0.49, kind="fields", in_messages=r'\{ ?"', torn=r'\s*(?:\{\s*"|\[[\[{])'),
    "w3c": Format(tables, "#(?:Software|Version|Date|Fields): ", 0, kind="table", utc=True),
    "traefik": _requests(
        "client ... [time] request status bytes - agent request_count router upstream request_time",
        rf"{_COMMON}{QUOTED} {QUOTED} [0-9]+ {QUOTED} {QUOTED} [0-9]+ms",
    ),
    "ingress-nginx": _requests(
        "client ... [time] request status bytes - agent - request_time backend_service - upstream - upstream_time",
        rf"{_COMMON}{QUOTED} {QUOTED} [0-9]+ [0-9.]+ \[[^ ]*\] \[[^ ]*\] ",
        backend_service=r"[^\[\]]+",
    ),
    "access": Format(
        access, _COMMON, unlike=r"(?:[^ ]+ ){1,3}[0-9]+\.[0-9]+ ", in_messages=_COMMON, torn=_TORN_REQUEST
    ),
    "haproxy": _requests(
        "client [time] frontend backend total_ms status bytes - - termination ... request",
        rf"{_HAPROXY}(?:[-+]?[0-9]+/){{4}}\+?[0-9]+ -?[0-9]+ \+?[0-9]+ ",
        total_ms="[0-9]+$",
    ),
    "haproxy-tcp": _requests(
        "client [time] frontend backend total_ms bytes termination",
        rf"{_HAPROXY}(?:-?[0-9]+/){{2}}\+?[0-9]+ \+?[0-9]+ [^ ]{{2}} ",
        total_ms="[0-9]+$",
    ),
    "envoy": _requests(f"[time] request status response_flags {_ENVOY_WORDS}", f"{_ENVOY}[0-9]+ [0-9]+ [0-9]+ "),
    "istio": _requests(
        f"[time] request status response_flags details - - {_ENVOY_WORDS} cluster",
        f"{_ENVOY}[^ ]+ [^ ]+ {QUOTED} [0-9]+ [0-9]+ [0-9]+ ",
    ),
    "alb": _requests(f"- {_BALANCER_WORDS}", f"[a-z0-9]+ {_BALANCER}", upstream_time="^[0-9.]+"),
    "elb": _requests(_BALANCER_WORDS, _BALANCER, upstream_time="^[0-9.]+"),
    "s3": _requests(
        "- host - [time] client - - operation ... request status error bytes - total_ms - - agent",
        r"[0-9a-f]{64} [^ ]+ \[[^\]]+\] [^ ]+ [^ ]+ [^ ]+ [A-Z0-9]+\.",
    ),
    "squid": _requests(
        "time duration_ms client status bytes method path - upstream",
        r"[0-9]{10}\.[0-9]{3} +[0-9]+ [^ ]+ [A-Z_]+/[0-9]{3} [0-9]+ ",
        status="[0-9]+$",
    ),
    "postgresql": _header(
        rf"(?P<time>{_STAMP}) \[(?P<pid>[0-9]+)\] (?:(?P<user>[^ @]*)@(?P<database>[^ ]*) )?"
        rf"(?P<level>{_POSTGRESQL_LEVELS}):  (?:duration: (?P<duration_ms>[0-9.]+) ms *)?",
        rf"{_POSTGRESQL}(?P<level>{_POSTGRESQL_LEVELS}|{_POSTGRESQL_MORE}):  "
        r"(?:duration: (?P<duration_ms>[0-9.]+) ms *)?",
        looks=rf"{_POSTGRESQL}(?:{_POSTGRESQL_LEVELS}|{_POSTGRESQL_MORE}):  [^ ].*",
        unlike=rf"{_POSTGRESQL}(?:INFO|DEBUG):  ",
        continues=rf"[^\n]{{0,200}}?[ :\]](?:{_POSTGRESQL_MORE}):  ",
    ),
    "mysql": _header(
        rf"(?P<time>{_STAMP}) +(?P<thread>[0-9]+) \[(?P<level>System|Note|Warning|ERROR)\] "
        r"(?:\[(?P<code>MY-[0-9]+)\] \[(?P<subsystem>\w+)\] )?"
    ),
    "mysql-slow": _header(
        r"# Query_time: (?P<Query_time>[0-9.]+) +Lock_time: (?P<Lock_time>[0-9.]+) +Rows_sent: (?P<Rows_sent>[0-9]+)"
        r" +Rows_examined: (?P<Rows_examined>[0-9]+).*",
        r"SET (?:.*,)?timestamp=(?P<time>[0-9.]+);$",
        r"# User@Host: (?P<user>[^ \[]*)[^@]*@ *\[?(?P<client>[^ \[\]]+)?.*",
        r"(?:# .*|use (?P<database>[^ ]+);)$",
        looks="# (?:Time|User@Host|Query_time): |SET timestamp=",
        least=0.1,
        starts="# Time: |# User@Host: |[^ ]+, Version: ",
        opens="# Time: ",
        gathers=True,
    ),
    "mongodb": _header(rf"(?P<time>{_ISO}) (?P<level>[FEWI]|D[1-5]?) +(?P<component>[A-Z_]+|-) +\[[^\]]+\] "),
    "redis": _header(
        r"(?P<pid>[0-9]+):(?P<role>[XCSM]) (?P<time>[0-9]{2} [A-Z][a-z]{2} (?:[0-9]{4} )?[0-9:.]{12}) "
        r"(?P<level>[-.*#]) "
    ),
    "auditd": _header(
        r"(?:node=(?P<host>[^ ]+) )?type=(?P<program>[^ ]+) msg=audit\((?P<time>[^()]+):(?P<serial>[0-9]+)\) ?: ?",
        continues="(?:node=[^ ]+ )?type=(?:CWD|PATH|PROCTITLE|EXECVE|SOCKADDR|BPRM_FCAPS|EOE) ",
    ),
    "java": _header(
        r"(?P<time>[A-Z][a-z]{2} [0-9]{1,2}, [0-9]{4} [0-9:]{7,8} [AP]M) (?P<logger>[\w.$]+)(?: [\w<>$]+)?$",
        f"(?P<level>{_JAVA_LEVELS}): ",
        least=0.3,
        continues=f"(?:{_JAVA_LEVELS}): ",
        gathers=True,
    ),
    "rfc5424": _header(
        rf"{_PRIORITY}[0-9]{{1,2}} (?P<time>[^ ]+) (?P<host>[^ ]+) (?P<program>[^ ]+) "
        rf'(?P<pid>[^ ]+) (?P<msgid>[^ ]+) (?:-|(?:\[(?:[^\]"]|{QUOTED})*\])+)(?: |$)'
    ),
    "syslog": _header(
        rf"{_PRIORITY}(?P<time>{_SYSLOG_TIME}) (?P<host>:*[^ :]+(?::+[^ :]+)*) {_PROGRAM}",
        rf"{_PRIORITY}(?P<time>{_SYSLOG_TIME}) {_PROGRAM}",
        looks=rf"(?:<[0-9]+>)?(?:{_SYSLOG_TIME}) [A-Za-z0-9][\w.:-]* [^ :]+: ",
        unlike=rf"(?:{_SYSLOG_TIME}) (?i:{levels.WORDS}):? ",  # "12:00:00 INFO main: " has a level for a host
    ),
    "glog": _header(r"(?P<level>[IWEF])(?P<time>[0-9]{4} [0-9:.]{8,}) +(?P<pid>[0-9]+) "),
    "logcat": _header(r"(?P<time>[0-9]{2}-[0-9]{2} [0-9:.]{12}) +(?P<pid>[0-9]+) +[0-9]+ (?P<level>[VDIWEF]) "),
    "logfmt": Format(
        KeyValues(),
        rf"{PAIR}(?:\s+{PAIR})+\s*$",
        kind="fields",
        in_messages=rf"(?:time|ts|t|level|lvl|at|msg)=(?:{QUOTED}|[^ \"]*)(?: +{PAIR})+\s*$",
    ),
    "ltsv": Format(KeyValues("\t", ":"), r"[a-z_]+:[^\t]*(?:\t[a-z_]+:[^\t]*){2,}$", kind="fields"),
    "csv": Format(tables, kind="table"),  # unless it is named, it stands for a table with any separator
    "text": Format(FreeText(), rf"\[?(?:{'|'.join(map(time_formats.bare, time_formats.TIME_FORMATS))})"),
    # The rest are never the first guess for a whole origin.
    "whitespace": Format(tables, kind="table"),
    "journald": Format(jsonlines, kind="log", torn=r"\s*\{"),
    "requests": Format(ByShape(), requests.SURELY, in_messages=requests.POSSIBLY),
}

WRAPPERS: dict[str, Wrapper] = {
    "docker": Wrapper(wrappers.docker, wrappers.DOCKER),
    "cri": Wrapper(wrappers.cri, wrappers.CRI),
    "compose": Wrapper(wrappers.compose, wrappers.COMPOSE, unlike=rf"(?i:{levels.WORDS}) +\|"),
    "sysstat": Wrapper(sysstat.as_pairs, sysstat.LOOKS, 0),
}

# Other values of the `format` setting.
ALIASES = {
    "tsv": "csv",
    "nginx": "access",
    "apache": "access",
    "iis": "w3c",
    "cloudfront": "w3c",
    "jsonl": "json",
    "journald": "json",
    "syslog-access": "syslog",
}

# Every message that some format's `in_messages` matches has this in it, also once each number is written 0. It is
# tested once for each kind of message, and spares all the others a closer look.
MAY_HOLD_FIELDS = rf'^\{{ ?"|^[a-z]+=|^[^ ]+:[0-9]+ \[|\] "|{requests.METHODS}'
