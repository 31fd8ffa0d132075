"""One JSON object on each line. Nested fields go by their dotted names."""

import functools
import json
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import msgspec
import polars as pl

from monitor import limits
from monitor.data import LINE, OURS, TEXT
from monitor.errors import Failure
from monitor.formats.dialect import FAULT, Dialect, number_of, text_of
from monitor.formats.lines import UNSEEN, filled, guarded
from monitor.formats.names import usual

Path = tuple[str, ...]
Columns = dict[str, tuple[Path, pl.DataType]]
_FLAT = r'[^\[\]{}"]|"(?:[^"\\]|\\.)*"'
_JOURNAL = ("MESSAGE", "PRIORITY", "SYSLOG_IDENTIFIER", "_SYSTEMD_UNIT", "_HOSTNAME")  # the first entries may lack them
_validate = msgspec.json.Decoder(msgspec.defstruct("Anything", [])).decode


@functools.cache
def _nested(depth: int) -> str:
    """Matches an object whose quotes and brackets pair up, no deeper than this."""
    inner = f"(?:{_FLAT})*"
    for _ in range(depth - 1):
        inner = rf"(?:{_FLAT}|[\[{{]{inner}[\]}}])*"
    return rf"^\s*\{{{inner}\}}\s*$"


def recognise(lines: pl.DataFrame) -> Dialect:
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
    return Dialect(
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


def columns_for(dialect: Dialect, fields: Collection[str], numeric: Collection[str]) -> Columns:
    columns: Columns = {}
    for name in fields:
        if name in numeric and name not in dialect.strings:
            columns[number_of(name)] = dialect.paths[name], pl.Float64()
        else:
            columns[text_of(name)] = dialect.paths[name], pl.String()
    return columns


def cells(lines: pl.DataFrame, dialect: Dialect, fields: Collection[str], numeric: Collection[str]) -> pl.DataFrame:
    wanted, text = columns_for(dialect, fields, numeric), lines[TEXT]
    maybe_deep = text.filter(text.str.count_matches(r"[\[{]") > limits.JSON_DEPTH)
    shallow = maybe_deep.is_empty() or maybe_deep.str.contains(_nested(limits.JSON_DEPTH)).all()
    if shallow and (columns := _read_lines(text, wanted)) is not None:
        return lines.hstack([*columns, filled(FAULT, None, pl.String, len(lines))])

    sound = lines.select(LINE, _mended(text).alias(TEXT)).drop_nulls()
    found = _read_apart(sound, wanted)
    # A number that came out null may be missing, in quotes or some other text.
    if numbers := [name for name in fields if number_of(name) in wanted]:
        gaps = found.filter(pl.any_horizontal(pl.col(map(number_of, numbers)).is_null()))
        again = _read_apart(sound.join(gaps, LINE, "semi"), columns_for(dialect, numbers, ()))
        found = found.join(again, LINE, "left")
    fault = pl.lit(f"it is no JSON object, or nested more than {limits.JSON_DEPTH} deep")
    return lines.join(found, LINE, "left", maintain_order="left").with_columns(
        pl.when(~pl.col(LINE).is_in(found[LINE].implode())).then(fault).alias(FAULT)
    )


def _mended(text: pl.Series) -> pl.Series:
    """The lines that are JSON objects, or nearly so: Python writes NaN, and an array puts commas after them."""
    text = text.str.strip_chars_end(", \t")
    shaped = text.str.contains(_nested(limits.JSON_DEPTH))
    text = pl.select(pl.when(shaped).then(text)).to_series()
    if len(at := _invalid(text)):
        pattern = r'("(?:[^"\\]|\\.)*"\s*:\s*)(NaN|-?Infinity)'
        again = text.gather(at).str.replace_all(pattern, '${1}"${2}"').str.replace_all(r",\s*\}$", "}")
        text.scatter(at, again.scatter(_invalid(again), None))
    return text


def _invalid(text: pl.Series) -> list[int]:
    # Polars gives up on a whole batch for one bad line, and does not say which.
    # Unlike msgspec it takes half a surrogate pair, so those are hidden here.
    bad = []
    for row, line in enumerate(text.fill_null("{}").str.replace_all(r"\\u[dD]", r"\u0").to_list()):
        try:
            _validate(line)
        except msgspec.DecodeError:
            bad.append(row)
    return bad


def _read_apart(lines: pl.DataFrame, wanted: Columns) -> pl.DataFrame:
    """Leaves out the rare line that is valid JSON and yet too much for Polars, such as one with 1e999."""
    if (found := _read_lines(lines[TEXT], wanted, lenient=True)) is not None:
        return lines.select(LINE).hstack(found)
    halves = [lines.head(len(lines) // 2), lines.slice(len(lines) // 2)] if len(lines) > 1 else [lines.clear()]
    return pl.concat([_read_apart(half, wanted) for half in halves])


def _read_lines(text: pl.Series, wanted: Columns, *, lenient: bool = False) -> list[pl.Series] | None:
    if text.is_empty():
        return [pl.Series(column, dtype=kind) for column, (_, kind) in wanted.items()]
    return read(text.str.join("\n").cast(pl.Binary).item(), wanted, lenient=lenient)


def read(data: bytes, wanted: Columns, *, lenient: bool = False) -> list[pl.Series] | None:
    """None unless each line is an object and, if not `lenient`, each number is one."""
    tree: dict[str, Any] = {} if wanted else {OURS: pl.String()}
    for path, kind in wanted.values():
        node = tree
        for key in path[:-1]:
            node = node.setdefault(key, {})
        node[path[-1]] = kind
    try:
        frame = pl.scan_ndjson(guarded(data), schema=_schema(tree), ignore_errors=lenient).collect(engine="in-memory")
    except pl.exceptions.PolarsError:
        return None
    return [_field(frame, path).alias(column) for column, (path, _) in wanted.items()]


def _schema(tree: dict[str, Any]) -> dict[str, pl.DataType]:
    return {key: pl.Struct(_schema(node)) if isinstance(node, dict) else node for key, node in tree.items()}


def _field(frame: pl.DataFrame, path: Path) -> pl.Series:
    column = frame.get_column(path[0])
    return column if len(path) == 1 else _field(column.struct.unnest(), path[1:])


def journal_text(message: pl.Series) -> pl.Series:
    """journalctl writes a text that has escapes or invalid UTF-8 as an array of its bytes."""
    if not message.str.starts_with("[").any():
        return message
    byte = "(?:1?[0-9]?[0-9]|2[0-4][0-9]|25[0-5])"
    at = message.str.contains(rf"^\[{byte}(?:, ?{byte})+\]$").arg_true()
    texts = [bytes(map(int, array[1:-1].split(","))).decode(errors="replace") for array in message[at]]
    return message.clone().scatter(at, pl.Series(texts).str.replace_all(UNSEEN, "")) if texts else message
