"""Chooses the fields that a log is sliced by, and reduces their values to what stays the same from day to day."""

import functools
import re
import zlib
from collections.abc import Container, Iterable, Sequence

import numpy as np
import polars as pl

from monitor.config.settings import Settings
from monitor.core import limits
from monitor.core.arrays import Indices
from monitor.core.distinct import distinct
from monitor.core.frames import copied, filled, frame_of
from monitor.core.masking import Redactor
from monitor.core.memo import Memo
from monitor.core.records import Schema
from monitor.features.templates.masks import WILDCARD

PATH, CLIENT, FILE, ADDRESS = "path", "client", "file", "address"
FAILED = "failed_"  # begins the name of a field, such as `failed_upstream`, that a record has only after a failure
MOST_FIELDS = 16
NAMES_IN_ROUTE = 100
_MOST_VARIABLES = 50
_LONGEST = limits.LABEL_CHARACTERS
_NO_VALUES = (None, "", "-")
_HASHES_OF_NO_VALUES = pl.Series(_NO_VALUES).hash().to_numpy()
USUAL_FIELDS = (PATH, "upstream", "host", "container", "program", "unit", "agent", "method", CLIENT)
# Free text, places in the program's code, and what differs for each request or is counted already.
_NO_SLICES = re.compile(
    r"(?i)(?:^|[_.])(?:referr?er|query|args|cookies?|caller|file(?:name)?|func(?:tion)?|line|stack(?:_?trace)?|trace"
    r"|err(?:or)?|exception|message|msg|thread(?:_?name)?|cmdline|exe|request|url|uri|level|severity|priority"
    r"|time(?:stamp)?|cursor|forwarded_for)$"
)
_TIMING = re.compile(
    r"(?i)duration|latency|elapsed|took|taken|(?:^|[_.])(?:u?r[ch]?t|ms|seconds|time)$|[a-z]time$|time_"
)
_PART_OF_TIMING = re.compile(
    r"(?i)connect|header|queue|wait|handshake|(?:request|response)_processing|^u[ch]t$|(?:up|cpu_?)time|stamp"
)
_MILLISECONDS = re.compile(r"(?i)(?:ms|millis|time-taken)$")
_SECONDS = re.compile(r"(?i)^(?:u?rt|request_time|upstream_(?:response_)?time)$|_(?:s|sec|seconds)$")

_PIECE = r"[A-Za-z0-9_%~=+:,-]"
_ROUTE_RULES = (
    (r"^[a-z]+://[^/]*|[#;].*", ""),
    (r"[^/]+(?:@|%40)[^/]+|[A-Za-z0-9]+(?:-[A-Za-z0-9]+){3,}", "00"),  # a mail address, a slug or a UUID
    # One digit in a word is part of a name, as in /v2 and /oauth2.
    (rf"{_PIECE}*[0-9]{_PIECE}*[0-9]{_PIECE}*|(?-u:\b(?:[0-9]|[0-9a-f]{{8,}})\b)", WILDCARD),
)
# The commonest ids go first, and cheaply, so that few different paths are left for those rules.
_ID = r"/(?:[0-9]{2,}|[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{16,})(?-u:\b)"
_WITHOUT_QUERY = pl.first().str.splitn("?", 2).struct[0]
_WITHOUT_IDS = _WITHOUT_QUERY.str.replace_all(_ID, "/00")
_FILE_RULES = (
    (r"(?:\.[0-9]{1,3}|[.-][0-9]{4}-?[0-9]{2}-?[0-9]{2}[0-9_-]*)?(?:\.(?:gz|xz|bz2|zst))?$", ""),  # it was rotated
    (r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{12,}|[0-9]{4}-?[0-9]{2}-?[0-9]{2}", WILDCARD),
)
_BROWSERS = {"Edg": "Edge", "OPR/": "Opera", "Firefox/": "Firefox", "Chrome/": "Chrome", "Safari/": "Safari"}


def sliced_fields(names: Iterable[str], settings: Settings) -> list[str]:
    """Returns those of a log's text fields that it is sliced by."""
    if settings.slices != "auto":
        return [name for name in names if settings.slices != "none" and name in settings.slices]
    names = set(names)
    others = sorted(name for name in names.difference(USUAL_FIELDS) if not _NO_SLICES.search(name))
    return [*(name for name in USUAL_FIELDS if name in names), *others][:MOST_FIELDS]


def group_of(field: str) -> int:
    """Returns a number for the name of a field, which is the same in every release."""
    return zlib.crc32(field.encode())


def slice_id(field: str, value: str | None) -> int:
    """Returns the number of a slice, or 0 for no value. It is stored, so it cannot be one of Polars' hashes."""
    return 0 if value in _NO_VALUES else zlib.crc32(f"{field}={value}".encode())


def variable_places(rare_routes: Iterable[str], known: Sequence[str]) -> list[str]:
    """Finds the beginnings of routes, such as /users/, that have been followed by very many different words."""
    following: dict[str, set[str]] = {}
    for route in rare_routes:
        beginning = ""
        for word in folded(route, known).split("/"):
            following.setdefault(beginning, set()).add(word)
            beginning += word + "/"
    found = sorted(beginning for beginning, words in following.items() if beginning and len(words) >= NAMES_IN_ROUTE)
    return found[: _MOST_VARIABLES - len(known)]


def folded(route: str, variables: Container[str]) -> str:
    """Masks each word of a route that follows one of those beginnings."""
    beginning = ""
    for word in route.split("/"):
        beginning += (WILDCARD if word and beginning in variables else word) + "/"
    return beginning[:-1]


@functools.lru_cache(limits.FIELDS)
def is_timing(field: str) -> bool:
    """Tells whether the name of a numeric field says that it holds how long something took."""
    return bool(_TIMING.search(field))


def latency_field(schema: Schema) -> str | None:
    """Returns the first field that holds how long a whole request took, so fields that come later change nothing."""
    return next((name for name in schema.numeric if is_timing(name) and not _PART_OF_TIMING.search(name)), None)


def least_latency(field: str) -> float:
    """Returns what a latency of 0 counts as, which is a millisecond. If the field's unit is unknown, it stays 0."""
    return 1.0 if _MILLISECONDS.search(field) else 0.001 if _SECONDS.search(field) else 0.0


def _replaced(text: pl.Expr, rules: Sequence[tuple[str, str]]) -> pl.Expr:
    for pattern, replacement in rules:
        text = text.str.replace_all(pattern, replacement)
    return text


def _product(agent: pl.Expr) -> pl.Expr:
    """An app keeps its version, as one version may be at fault. A browser has a new one each month, so it does not."""
    robot = agent.str.extract(r"(?i-u)[a-z-]*(?:bot|spider|crawler)\b", 0)
    browsers = (pl.when(agent.str.contains(mark, literal=True)).then(pl.lit(name)) for mark, name in _BROWSERS.items())
    app = agent.str.extract(r"^[^/(;]*[^/(; ](?:/v?[0-9]+(?:\.[0-9]+)?)?", 0)
    return pl.coalesce(pl.when(agent.str.starts_with("Mozilla/")).then(pl.coalesce(robot, *browsers)), app, agent)


_REDUCED = {
    PATH: _replaced(pl.first(), _ROUTE_RULES),
    FILE: _replaced(pl.first(), _FILE_RULES).str.tail(_LONGEST),
    "agent": _product(pl.first()),
}


def as_written(field: str, values: pl.Series) -> tuple[pl.DataFrame, Indices]:
    """Does the job of `SliceNames.of_field` for clients and addresses, which are too many to mask until one is named.

    They have no series, so their ids need only hold within a window.
    """
    hashes = values.hash().to_numpy()
    heads, which = distinct(hashes)
    ids = (hashes.take(heads) | 1).astype(np.uint32) * ~np.isin(hashes.take(heads), _HASHES_OF_NO_VALUES)
    names = [pl.Series("id", ids), filled("field", field, pl.String, len(ids)), copied(values[heads]).alias("value")]
    return frame_of(names), which


class SliceNames:
    """Gives the slice of each value as it was written. Each distinct value is worked out once."""

    def __init__(self, redact: Sequence[str]) -> None:
        self._redactor = Redactor(redact)
        self._short_path = _WITHOUT_QUERY if redact else _WITHOUT_IDS  # the user's patterns may count on the digits
        self._memos: dict[str, Memo] = {}
        self._pairs = Memo(lambda pairs: self._named(pairs["field"], pairs["value"]))

    def of_field(self, field: str, values: pl.Series) -> tuple[pl.DataFrame, Indices]:
        """Returns some slices, with `id`, `field` and masked `value`, and which of them each value belongs to.

        The id of a value that is missing is 0.
        """
        if field not in self._memos:
            if len(self._memos) > 2 * MOST_FIELDS:
                self._memos.clear()
            self._memos[field] = Memo(lambda some: self._named(field, some.to_series(), _REDUCED.get(field)))
        if field != PATH:
            return self._memos[field]([values])
        # Paths are too many to remember, but a batch has the common ones many times.
        heads, which = distinct(values.hash().to_numpy())
        names, own = self._memos[field](values[heads].to_frame().select_seq(self._short_path).get_columns())
        return names, own[which]

    def of_few(self, field: str, values: list[str], which: Indices) -> tuple[pl.DataFrame, Indices]:
        """Does the same for values that are given by their places in a short list."""
        names, own = self.of_field(field, pl.Series(values))
        return names, own[which]

    def of_pairs(self, pairs: pl.DataFrame) -> tuple[pl.DataFrame, Indices]:
        """Does the same where each `value` has its own `field`."""
        return self._pairs(pairs.get_columns())

    def _named(self, field: str | pl.Series, values: pl.Series, reduced: pl.Expr | None = None) -> pl.DataFrame:
        values = self._redactor.column(values)
        values = (
            values.to_frame().select_seq((pl.first() if reduced is None else reduced).str.head(_LONGEST)).to_series()
        )
        fields = filled("field", field, pl.String, len(values)) if isinstance(field, str) else field
        ids = list(map(slice_id, fields.to_list(), values.to_list()))
        return frame_of([pl.Series("id", ids, pl.UInt32), fields, values.alias("value")])
