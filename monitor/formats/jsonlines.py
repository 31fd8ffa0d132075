"""One JSON object on each line. Nested fields go by their dotted names."""

import functools
import json
import operator
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import msgspec
import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.arrays import Indices
from monitor.core.errors import Failure
from monitor.core.frames import filled, placed
from monitor.core.records import OURS, TEXT, InputFormat, count
from monitor.formats import spans
from monitor.formats.dialect import FAULT, number_of, text_of
from monitor.formats.lines import UNSEEN, guarded
from monitor.formats.names import usual

Path = tuple[str, ...]
Columns = dict[str, tuple[Path, pl.DataType]]
_FLAT = r'[^\[\]{}"]|"(?:[^"\\]|\\.)*"'
_JOURNAL = ("MESSAGE", "PRIORITY", "SYSLOG_IDENTIFIER", "_SYSTEMD_UNIT", "_HOSTNAME")  # the first entries may lack them
_NO_OBJECT = f"it is no JSON object, or nested more than {limits.JSON_DEPTH} deep"
_validate = msgspec.json.Decoder(msgspec.defstruct("Anything", [])).decode


@functools.cache
def _nested(depth: int) -> str:
    """Matches an object whose quotes and brackets pair up, no deeper than this."""
    inner = f"(?:{_FLAT})*"
    for _ in range(depth - 1):
        inner = rf"(?:{_FLAT}|[\[{{]{inner}[\]}}])*"
    return rf"^\s*\{{{inner}\}}[\s,]*$"


def recognise(lines: pl.DataFrame) -> InputFormat:
    """Names the fields that these lines have."""
    seen: Counter[Path] = Counter()
    strings: set[Path] = set()
    for line in _mended(lines[TEXT]).drop_nulls():
        leaves = dict(_leaves(json.loads(line, parse_int=float), ()))
        if len(leaves) > limits.FIELDS:
            raise Failure(
                f"a record has {len(leaves):,} fields, and the limit is {limits.FIELDS:,}. Cut it down first."
            )
        seen.update(leaves.keys())
        strings.update(path for path, value in leaves.items() if isinstance(value, str))
    kept = usual(seen, len(lines))
    parents = {path[:length] for path in kept for length in range(len(path))}
    paths = {".".join(path).lstrip(OURS): path for path in kept if path not in parents}
    if is_journal := "__REALTIME_TIMESTAMP" in paths:
        paths |= {name: (name,) for name in _JOURNAL}
    return InputFormat(
        format="journald" if is_journal else "json",
        names=tuple(paths),
        paths=paths,
        strings=tuple(name for name, path in paths.items() if path in strings),
    )


def _leaves(node: dict[str, Any], path: Path) -> Iterator[tuple[Path, object]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*path, key))
        elif key.isprintable():
            yield (*path, key), value


def columns_for(dialect: InputFormat, fields: Collection[str], numeric: Collection[str]) -> Columns:
    columns: Columns = {}
    for name in fields:
        if name in numeric and name not in dialect.strings:
            columns[number_of(name)] = dialect.paths[name], pl.Float64()
        else:
            columns[text_of(name)] = dialect.paths[name], pl.String()
    return columns


def cells(lines: pl.DataFrame, dialect: InputFormat, fields: Collection[str], numeric: Collection[str]) -> pl.DataFrame:
    wanted, text = columns_for(dialect, fields, numeric), lines[TEXT]
    if (columns := read(_joined(text), wanted)) is not None:
        return lines.hstack([*columns, filled(FAULT, None, pl.String, len(lines))])

    text = _mended(text)
    *columns, faults = _read_apart(text, wanted)
    # A number that came out null may be missing, in quotes or some other text.
    numbers = [name for name in fields if number_of(name) in wanted]
    nulls = [column.is_null() for column in columns if column.dtype == pl.Float64]
    if nulls and len(gaps := (functools.reduce(operator.or_, nulls) & faults.is_null()).to_numpy().nonzero()[0]):
        *again, _ = _read_apart(text[gaps], columns_for(dialect, numbers, ()))
        columns += placed(again, gaps, len(lines))
    return lines.hstack([*columns, faults])


def _joined(text: pl.Series) -> bytes:
    data: bytes = text.str.join("\n").cast(pl.Binary).item()
    return data


def _mended(text: pl.Series) -> pl.Series:
    """Null for each line that is no JSON object, nor nearly one: Python writes NaN, and an array adds commas."""
    text = text.clone().scatter(_too_deep(_joined(text)), None)
    if at := _invalid(text):
        again = text[at].str.strip_chars_end(", \t").str.replace_all(r",\s*\}$", "}")
        again = again.str.replace_all(r'("(?:[^"\\]|\\.)*"\s*:\s*)(NaN|-?Infinity)', '${1}"${2}"')
        # Unlike msgspec, Polars takes half a surrogate pair, so those are hidden from the check.
        text.scatter(at, again.scatter(_invalid(again.str.replace_all(r"\\u[dD]", r"\u0")), None))
    return text


def _too_deep(data: bytes) -> Indices:
    """The lines that are nested past the limit. Only those with very many brackets need a look."""
    raw = np.frombuffer(data, np.uint8)
    opens = np.flatnonzero((raw | 0x20) == ord("{"))  # or [
    before = np.searchsorted(opens, np.flatnonzero(raw == ord("\n")))
    crowded = np.flatnonzero(np.diff(before, prepend=0, append=len(opens)) > limits.JSON_DEPTH)
    if not len(crowded):
        return crowded
    lines = spans.split(data.decode(errors="replace").encode() + b"\n", b"\n")[crowded]
    return np.compress(~lines.str.contains(_nested(limits.JSON_DEPTH)).to_numpy(), crowded)


def _invalid(text: pl.Series) -> list[int]:
    """Polars gives up on a whole batch for one bad line, and does not say which."""
    bad = []
    for row, line in enumerate(text.fill_null("{}").to_list()):
        try:
            _validate(line)
        except msgspec.DecodeError:
            bad.append(row)
    return bad


def _read_apart(text: pl.Series, wanted: Columns) -> list[pl.Series]:
    """Ends in FAULT: for null, and for the rare line that is valid JSON and too much for Polars, as with 1e999."""
    if (frame := _parsed(_joined(text.fill_null("{}")), wanted, lenient=True)) is not None:
        return [*_columns(frame, wanted), filled(FAULT, _NO_OBJECT, pl.String, len(text)).set(text.is_not_null(), None)]
    if len(text) == 1:
        return _read_apart(text.clear(1), wanted)
    halves = (_read_apart(half, wanted) for half in (text[: len(text) // 2], text[len(text) // 2 :]))
    return [first.append(second) for first, second in zip(*halves, strict=True)]


def read(data: bytes, wanted: Columns) -> list[pl.Series] | None:
    """None unless each line is an object, and each number is one."""
    if (frame := _parsed(data, wanted, lenient=False)) is None:
        return None
    # Each line has a brace of its own, so with few more in all, none is deep.
    brackets = count(data, "{") + (count(data, "[") if b"[" in data else 0)
    if brackets - len(frame) >= limits.JSON_DEPTH and len(_too_deep(data)):
        return None
    return _columns(frame, wanted)


def _parsed(data: bytes, wanted: Columns, *, lenient: bool) -> pl.DataFrame | None:
    tree: dict[str, Any] = {} if wanted else {OURS: pl.String()}
    for path, kind in wanted.values():
        node = tree
        for key in path[:-1]:
            node = node.setdefault(key, {})
        node[path[-1]] = kind
    try:
        return pl.scan_ndjson(guarded(data), schema=_schema(tree), ignore_errors=lenient).collect(engine="streaming")
    except pl.exceptions.PolarsError:
        return None


def _columns(frame: pl.DataFrame, wanted: Columns) -> list[pl.Series]:
    return [_field(frame, path).alias(column) for column, (path, _) in wanted.items()]


def _schema(tree: dict[str, Any]) -> dict[str, pl.DataType]:
    return {key: pl.Struct(_schema(node)) if isinstance(node, dict) else node for key, node in tree.items()}


def _field(frame: pl.DataFrame, path: Path) -> pl.Series:
    column = frame.get_column(path[0])
    return column if len(path) == 1 else _field(column.struct.unnest(), path[1:])


def journal_text(message: pl.Series) -> pl.Series:
    """journalctl writes a text that has escapes or invalid UTF-8 as an array of its bytes."""
    if not ((message >= "[") & (message < "\\")).any():  # starts_with, without a query
        return message
    byte = "(?:1?[0-9]?[0-9]|2[0-4][0-9]|25[0-5])"
    at = message.str.contains(rf"^\[{byte}(?:, ?{byte})+\]$").arg_true()
    texts = [bytes(map(int, array[1:-1].split(","))).decode(errors="replace") for array in message[at]]
    return message.clone().scatter(at, pl.Series(texts).str.replace_all(UNSEEN, "")) if texts else message
