"""Reads one JSON object from each line. Nested fields go by their dotted names.

Polars parses the known fields of a whole chunk at once. To notice a new field, each line gets a hash of its keys,
and only the first line with a hash that has not been seen is decoded in Python.
"""

import functools
import json
import operator
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.arrays import Indices
from monitor.core.distinct import distinct
from monitor.core.errors import Failure
from monitor.core.frames import placed, stacked
from monitor.core.records import OURS, TEXT, InputFormat, count
from monitor.formats.lines import UNSEEN, Cells, Lines, NewFields, guarded
from monitor.formats.names import admitted, has_room, usual
from monitor.formats.spans import eight_bytes, in_blocks, joined, split_at, utf8

Path = tuple[str, ...]
_Wanted = dict[str, tuple[Path, pl.DataType]]
_FLAT = r'[^\[\]{}"]|"(?:[^"\\]|\\.)*"'
_JOURNAL = ("MESSAGE", "PRIORITY", "SYSLOG_IDENTIFIER", "_SYSTEMD_UNIT", "_HOSTNAME", "_PID", "CONTAINER_NAME")
_NO_OBJECT = f"it is no JSON object, or nested more than {limits.JSON_DEPTH} deep"
_HASHES = 10_000  # of lines with nothing new, so many are remembered
_validate = msgspec.json.Decoder(msgspec.defstruct("Anything", [])).decode


def describe(lines: pl.DataFrame, name: str, *, named: bool) -> InputFormat | None:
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
    parents = _parents(kept)
    paths = {_dotted(path): path for path in kept if path not in parents}
    if is_journal := "__REALTIME_TIMESTAMP" in paths:  # its first entries may lack some of the usual fields
        paths |= {name: (name,) for name in _JOURNAL}
    if not (paths or named):
        return None
    return InputFormat(
        format="journald" if is_journal else "json",
        names=tuple(paths),
        paths=paths,
        strings=tuple(name for name, path in paths.items() if path in strings),
    )


def cells(lines: Lines, input_format: InputFormat, fields: Collection[str], numeric: Collection[str]) -> Cells:
    """Parses the lines. One that is no JSON costs only itself."""
    parts = lines.data or (joined(lines.text),)
    if input_format.format != "json" and not numeric and (texts := _flat_texts(lines.text, parts, fields)):
        return _as_cells(texts, input_format)
    if found := clean_cells(b"".join(parts), len(lines.text), input_format, fields, numeric):
        return found
    wanted, text = _wanted(input_format, fields, numeric), _mended(lines.text)
    *columns, fits = _read_apart(text, wanted)
    found = _as_cells(dict(zip(wanted, columns, strict=True)), input_format)
    # A number that came out null may be missing, in quotes or some other text.
    nulls = [column.is_null() for column in found.numbers.values()]
    if nulls and len(gaps := (functools.reduce(operator.or_, nulls) & fits).to_numpy().nonzero()[0]):
        *again, _ = _read_apart(text[gaps], _wanted(input_format, found.numbers, ()))
        found.texts |= zip(found.numbers, placed(again, gaps, len(text)), strict=True)
    found.fits, found.fault = fits, _NO_OBJECT
    found.new_fields = _new_fields(joined(text.set(~fits, "{}")), input_format, None)
    return found


def clean_cells(
    data: bytes, height: int, input_format: InputFormat, fields: Collection[str], numeric: Collection[str]
) -> Cells | None:
    """Parses so many lines straight from their bytes, or returns None unless each is an object with sound numbers."""
    wanted = _wanted(input_format, fields, numeric)
    if (frame := _parsed(data, wanted, lenient=False)) is None or len(frame) != height or _has_deep([data], height):
        return None
    columns = {name: _field(frame, path) for name, (path, _) in wanted.items()}
    found = _as_cells(columns, input_format)
    found.new_fields = _new_fields(data, input_format, sum(map(pl.Series.count, columns.values())))
    return found


def _flat_texts(text: pl.Series, parts: Sequence[bytes], fields: Collection[str]) -> dict[str, pl.Series] | None:
    """Reads the journal's and Docker's lines a third faster, unless one is odd or has more than a text in a field."""
    if any("." in name for name in fields) or not ((text >= "{") & (text < "|")).all() or _has_deep(parts, len(text)):
        return None
    decoded = _decoder(tuple(fields))
    try:
        blocks = [some.to_frame().select_seq(decoded).to_series() for _, some in in_blocks(text, sum(map(len, parts)))]
    except pl.exceptions.PolarsError:
        return None
    found = stacked([each.struct.unnest() for each in blocks])
    return {each.name: each.alias("") for each in found.get_columns()} if len(found) == len(text) else None


@functools.lru_cache(16)
def _decoder(fields: tuple[str, ...]) -> pl.Expr:
    return pl.first().str.json_decode(pl.Struct(dict.fromkeys(fields, pl.String)))


def _has_deep(parts: Sequence[bytes], height: int) -> bool:
    """Each line has a brace of its own, so with few more in all, none is nested too deep."""
    brackets = sum(count(data, "{") + (count(data, "[") if b"[" in data else 0) for data in parts)
    return brackets - height >= limits.JSON_DEPTH and any(len(_too_deep(data)) for data in parts)


def _as_cells(columns: dict[str, pl.Series], input_format: InputFormat) -> Cells:
    if input_format.format == "journald" and "MESSAGE" in columns:
        columns["MESSAGE"] = _journal_text(columns["MESSAGE"])
    numbers = {name: column for name, column in columns.items() if column.dtype == pl.Float64}
    return Cells({name: column for name, column in columns.items() if name not in numbers}, numbers)


def _wanted(input_format: InputFormat, fields: Collection[str], numeric: Collection[str]) -> _Wanted:
    plain = set(numeric).difference(input_format.strings)
    return {name: (input_format.paths[name], pl.Float64() if name in plain else pl.String()) for name in fields}


def _leaves(node: dict[str, Any], path: Path) -> Iterator[tuple[Path, object]]:
    for key, value in node.items():
        if not key.isprintable():
            continue
        if isinstance(value, dict):
            yield from _leaves(value, (*path, key))
        elif value is not None:  # a null may turn out to be an object
            yield (*path, key), value


def _dotted(path: Path) -> str:
    return ".".join(path).lstrip(OURS)


def _parents(paths: Collection[Path]) -> set[Path]:
    return {path[:length] for path in paths for length in range(len(path))}


def _new_fields(data: bytes, input_format: InputFormat, values: int | None) -> NewFields | None:
    """Finds the first of these sound lines that has a new field. `values` is how many were parsed from them."""
    if input_format.format != "json" or not data or not has_room(input_format.names):
        return None
    raw = np.frombuffer(data, np.uint8)
    quotes = raw == ord('"')
    if values is not None and values and np.count_nonzero(quotes[:-1] & (raw[1:] == ord(":"))) == values:
        return None
    ends = np.flatnonzero(raw == ord("\n"))
    starts, ends = np.append(0, ends + 1), np.append(ends, len(raw))
    hashes, seen = _key_hashes(data, np.flatnonzero(quotes), ends), _seen(input_format.names)
    for row in distinct(hashes)[0]:
        if hashes[row] not in seen and starts[row] < ends[row]:
            if grown := _with_fields_of(data[starts[row] : ends[row]], input_format):
                return NewFields(int(row), grown)
            if len(seen) < _HASHES:
                seen.add(hashes[row])
    return None


@functools.lru_cache(16)
def _seen(names: tuple[str, ...]) -> set[int]:
    """Holds the hashes of the lines that have no field but these. Forgetting them changes no result."""
    return set()


def _key_hashes(data: bytes, quotes: Indices, ends: Indices) -> np.ndarray:
    """Sums, for each line, a hash of each key's length and last eight bytes, and of whether its value is null."""
    data = bytes(8) + data + bytes(8)
    raw, eight = np.frombuffer(data, np.uint8, offset=8), eight_bytes(data)
    following = raw[1:][quotes[1:]]
    keys = np.flatnonzero((following == ord(":")) | (following == ord(" ")))
    close = quotes[1:][keys]
    sizes = (close - quotes[keys]).view(np.uint64)
    nulls = (raw[2:][close] == ord("n")) | (eight[10:][close].astype(np.uint16) == int.from_bytes(b" n", "little"))
    hashes = (eight[close] >> (8 * (9 - np.minimum(sizes, 9)))) + (sizes << 1) + nulls
    hashes *= np.uint64(0x9E3779B97F4A7C15)
    hashes ^= hashes >> 29
    sums = np.append(np.uint64(0), np.cumsum(hashes))
    return np.diff(sums[np.searchsorted(close, ends)], prepend=np.uint64(0))


def _with_fields_of(line: bytes, input_format: InputFormat) -> InputFormat | None:
    try:
        record = json.loads(line, parse_int=float)
    except ValueError:
        return None
    leaves = {_dotted(path): (path, value) for path, value in _leaves(record if type(record) is dict else {}, ())}
    if not (new := [name for name in leaves if name not in input_format.paths]):
        return None
    # One path cannot lead both to a value and to an object.
    known = set(input_format.paths.values())
    parents = _parents(known)
    new = [name for name in new if leaves[name][0] not in parents and not _parents([leaves[name][0]]) & known]
    if not (new := admitted(new, input_format.names)):
        return None
    return msgspec.structs.replace(
        input_format,
        names=(*input_format.names, *new),
        paths=input_format.paths | {name: leaves[name][0] for name in new},
        strings=(*input_format.strings, *(name for name in new if isinstance(leaves[name][1], str))),
    )


@functools.cache
def _nested(depth: int) -> str:
    """Matches an object whose quotes and brackets pair up, no deeper than this."""
    inner = f"(?:{_FLAT})*"
    for _ in range(depth - 1):
        inner = rf"(?:{_FLAT}|[\[{{]{inner}[\]}}])*"
    return rf"^\s*\{{{inner}\}}[\s,]*$"


def _mended(text: pl.Series) -> pl.Series:
    """Gives null for each line that is no JSON object, nor nearly one: Python writes NaN, and an array adds commas."""
    text = text.str.replace_all("\n", " ", literal=True)  # a message that holds JSON may hold a newline too
    text.scatter(_too_deep(joined(text)), None)
    if at := _invalid(text):
        again = text[at].str.strip_chars_end(", \t").str.replace_all(r",\s*\}$", "}")
        again = again.str.replace_all(r'("(?:[^"\\]|\\.)*"\s*:\s*)(NaN|-?Infinity)', '${1}"${2}"')
        # Unlike msgspec, Polars takes half a surrogate pair, so those are hidden from the check.
        text.scatter(at, again.scatter(_invalid(again.str.replace_all(r"\\u[dD]", r"\u0")), None))
    return text


def _too_deep(data: bytes) -> Indices:
    """Finds the lines that are nested past the limit. Only those with very many brackets need a look."""
    raw = np.frombuffer(data, np.uint8)
    opens = np.flatnonzero((raw | 0x20) == ord("{"))  # or [
    before = np.searchsorted(opens, np.flatnonzero(raw == ord("\n")))
    crowded = np.flatnonzero(np.diff(before, prepend=0, append=len(opens)) > limits.JSON_DEPTH)
    if not len(crowded):
        return crowded
    lines = split_at(utf8(data + b"\n"), b"\n")[0][crowded]
    return np.compress(~lines.str.contains(_nested(limits.JSON_DEPTH)).to_numpy(), crowded)


def _invalid(text: pl.Series) -> list[int]:
    """Finds the bad lines. Polars gives up on a whole batch for one of them, and does not say which."""
    bad = []
    for row, line in enumerate(text.fill_null("{}").to_list()):
        try:
            _validate(line)
        except msgspec.DecodeError:
            bad.append(row)
    return bad


def _read_apart(text: pl.Series, wanted: _Wanted) -> list[pl.Series]:
    """Returns the columns, and last which lines were read. A rare line, as with 1e999, is too much for Polars."""
    if (frame := _parsed(joined(text.fill_null("{}")), wanted, lenient=True)) is not None:
        return [*(_field(frame, path) for path, _ in wanted.values()), text.is_not_null()]
    if len(text) == 1:
        return _read_apart(text.clear(1), wanted)
    halves = (_read_apart(half, wanted) for half in (text[: len(text) // 2], text[len(text) // 2 :]))
    return [first.append(second) for first, second in zip(*halves, strict=True)]


def _parsed(data: bytes, wanted: _Wanted, *, lenient: bool) -> pl.DataFrame | None:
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


def _schema(tree: dict[str, Any]) -> dict[str, pl.DataType]:
    return {key: pl.Struct(_schema(node)) if isinstance(node, dict) else node for key, node in tree.items()}


def _field(frame: pl.DataFrame, path: Path) -> pl.Series:
    column = frame.get_column(path[0])
    # Polars would take a name such as * for a pattern.
    return column.alias("") if len(path) == 1 else _field(column.alias("").struct.unnest(), path[1:])


def _journal_text(message: pl.Series) -> pl.Series:
    """Decodes the messages that journalctl writes as an array of bytes: those with escapes or invalid UTF-8."""
    if not ((message >= "[") & (message < "\\")).any():  # starts_with, without a query
        return message
    byte = "(?:1?[0-9]?[0-9]|2[0-4][0-9]|25[0-5])"
    at = message.str.contains(rf"^\[{byte}(?:, ?{byte})+\]$").arg_true()
    texts = [bytes(map(int, array[1:-1].split(","))).decode(errors="replace") for array in message[at]]
    return message.clone().scatter(at, pl.Series(texts).str.replace_all(UNSEEN, "")) if texts else message
