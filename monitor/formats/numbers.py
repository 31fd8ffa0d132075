"""Reads numbers as programs, spreadsheets and people write them.

A plain cast reads nearly all. Only the texts that it fails on get a closer look: first for a unit, and then for marks
between thousands, other minus signs and lists. Durations come out in seconds, and sizes in bytes.
"""

import string
from collections.abc import Sequence

import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Floats

MISSING = ("", "null", "nan", "-nan", "none", "na", "\\n", "-", "--", "?", "n/a", "#n/a")
_GROUPED = r"^[-+]?[1-9][0-9]{0,2}(?:[, '’][0-9]{3})+(?:\.[0-9]*)?(?: ?[^0-9,.]+)?$"
_ONLY_DECIMAL = (
    r"^[-+]?(?:[0-9]+{decimal}(?:[0-9]{{1,2}}|[0-9]{{4,}})|(?:0|[0-9]{{4,}}){decimal}[0-9]+"
    r"|[0-9]+(?:\D[0-9]{{3}})*[{mark}\s][0-9]{{3}}{decimal}[0-9]+|[0-9]+(?:[{mark}][0-9]{{3}}){{2,}})"
    r"(?: ?[%A-Za-z/]+)?$"
)
_LIST = r"^(?:(?:[0-9]+(?:\.[0-9]+)?|-)(?:, | : |$)){2,}$"  # nginx gives a value for each upstream that it tried
_MINUTES = r"^(?:(?P<h>[0-9]+)h)?(?P<m>[0-9]+)m(?P<s>[0-9.]+)s$"  # as Go writes a long duration
_SIZES = {"B": 1.0, "bytes": 1.0, "kB": 1e3, "k": 1024.0} | {
    letter + unit: base**power
    for power, letter in enumerate("KMGT", 1)
    for unit, base in (("B", 1e3), ("iB", 1024.0), ("i", 1024.0), ("", 1024.0))
}
_UNITS = (
    {"ns": 1e-9, "us": 1e-6, "μs": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0, "h": 3600.0}
    | _SIZES
    | {f"{unit}/s": factor for unit, factor in _SIZES.items()}
    | {"kbps": 1e3, "Kbps": 1e3, "Mbps": 1e6, "Gbps": 1e9, "Hz": 1.0, "MHz": 1e6, "GHz": 1e9}
    | dict.fromkeys(("", "%", "/s", "°", "°C", "°F", "W", "V", "rpm", "RPM"), 1.0)
)
_UNIT = pl.Enum(list(_UNITS))
_FACTORS = np.array([*_UNITS.values(), np.nan])
_TIMES, _OVER = np.maximum(_FACTORS, 1), np.round(1 / np.minimum(_FACTORS, 1))  # 9 / 1000 prints well, unlike 9 * 0.001
_BARE = pl.first().str.strip_chars_end(string.ascii_letters + " %/°μµ")
_WITH_UNIT = (
    _BARE.cast(pl.Float64, strict=False).alias("number"),
    pl.first()
    .str.strip_prefix(_BARE)
    .str.strip_prefix(" ")
    .cast(_UNIT, strict=False)
    .to_physical()
    .fill_null(len(_UNITS)),
    (pl.first() == "-").alias("dash"),
)


def read(columns: Sequence[pl.Series], decimal: str = ".") -> tuple[Floats, Flags]:
    """Returns the values of text columns, (columns, rows) with NaN for missing, and where other text stood.

    The columns are stacked, so that a wide table costs no more calls than a narrow one.
    """
    text = pl.concat(columns, rechunk=False) if len(columns) > 1 else columns[0]
    plain = text if decimal == "." else text.str.replace_many([",", "."], [".", ","])
    values = plain.cast(pl.Float64, strict=False).to_numpy(writable=True)
    wrong = ~np.isfinite(values)
    if text.has_nulls():
        wrong &= text.is_not_null().to_numpy()
    if len(at := np.flatnonzero(wrong)):
        values[at], dashes = _with_units(plain[at])
        wrong[at] = ~np.isfinite(values[at]) & ~dashes
        if len(at := at[wrong[at]]):
            odd = plain[at].str.normalize("NFKC").str.strip_chars()
            values[at] = _tidied(odd)
            wrong[at] = ~np.isfinite(values[at]) & ~odd.str.to_lowercase().is_in(MISSING).to_numpy()
        values[wrong] = np.nan
    return values.reshape(len(columns), -1), wrong.reshape(len(columns), -1)


def _with_units(text: pl.Series) -> tuple[Floats, Flags]:
    """Reads 45%, 12ms and 2391 MB. It also says where a dash stands for no value, as it often does in a log."""
    number, unit, dashes = text.alias("text").to_frame().select_seq(_WITH_UNIT).get_columns()
    with np.errstate(over="ignore"):
        return number.to_numpy() * _TIMES[at := unit.to_numpy()] / _OVER[at], dashes.to_numpy()


def _tidied(text: pl.Series) -> Floats:
    """Reads the typographic and the accountant's minus, marks between thousands, 1m30s, and a list as its sum."""
    cell = pl.first()
    signed = cell.str.replace("−", "-", literal=True).str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
    bare = pl.when(cell.str.contains(_GROUPED)).then(cell.str.replace_all("[, '’]", "")).otherwise(cell)
    values, _ = _with_units(text.to_frame().select(signed).select(bare).to_series())
    if len(at := text.str.contains(_LIST).arg_true()):
        parts = text[at].str.extract_all("[0-9.]+").cast(pl.List(pl.Float64), strict=False)
        values[at] = np.where(parts.list.len() > 0, parts.list.sum(), np.nan)
    if len(at := text.str.contains(_MINUTES).arg_true()):
        clock = text[at].str.extract_groups(_MINUTES).struct.unnest().cast(pl.Float64, strict=False).fill_null(0)
        values[at] = clock.to_numpy() @ [3600, 60, 1]
    return values


def decimal_mark(cells: pl.Series, separator: str) -> str | None:
    """Returns a table's decimal mark, or None if every number with a comma could be read both ways, like 1,234."""
    cells = cells.str.strip_chars()
    points = cells.str.contains(_ONLY_DECIMAL.format(decimal=r"\.", mark=",")).sum()
    commas = cells.str.contains(_ONLY_DECIMAL.format(decimal=",", mark=".")).sum()
    if points or commas:
        return "," if commas > points else "."
    if not in_doubt(cells).len():
        return "."
    # Spreadsheets separate with semicolons just where the comma is the decimal mark.
    return "," if separator == ";" else None


def in_doubt(cells: pl.Series) -> pl.Series:
    """Returns the cells whose comma may be a decimal mark or stand between thousands."""
    return cells.filter(cells.str.contains(r"^\s*[-+]?[0-9]{1,3},[0-9]{3}\s*$"))
