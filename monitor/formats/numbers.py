"""Numbers as programs, spreadsheets and people write them."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Floats

MISSING = ("", "null", "nan", "-nan", "none", "na", "\\n")
_GROUPED = r"^[-+]?[1-9][0-9]{{0,2}}(?:[{mark} '’][0-9]{{3}})+(?:[{decimal}][0-9]*)?$"
_ONLY_DECIMAL = (
    r"^[-+]?(?:[0-9]+{decimal}(?:[0-9]{{1,2}}|[0-9]{{4,}})|(?:0|[0-9]{{4,}}){decimal}[0-9]+"
    r"|[0-9]+(?:\D[0-9]{{3}})*[{mark}\s][0-9]{{3}}{decimal}[0-9]+|[0-9]+(?:[{mark}][0-9]{{3}}){{2,}})$"
)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0}


def read(columns: Sequence[pl.Series], decimal: str = ".") -> tuple[Floats, Flags]:
    """The values of text columns, (columns, rows) with NaN for missing, and where other text stood.

    The columns are stacked, so that a wide table costs no more calls than a narrow one.
    """
    text = pl.concat(columns, rechunk=False) if len(columns) > 1 else columns[0]
    plain = text if decimal == "." else text.str.replace_many([",", "."], [".", ","])
    values = plain.cast(pl.Float64, strict=False).to_numpy(writable=True)
    wrong = ~np.isfinite(values)
    if text.has_nulls():
        wrong &= text.is_not_null().to_numpy()
    if len(at := np.flatnonzero(wrong)):
        odd = plain[at].str.normalize("NFKC").str.strip_chars()
        values[at] = _tidied(odd).to_numpy()
        wrong[at] = ~np.isfinite(values[at]) & ~odd.str.to_lowercase().is_in(MISSING).to_numpy()
        values[wrong] = np.nan
    return values.reshape(len(columns), -1), wrong.reshape(len(columns), -1)


def _tidied(text: pl.Series) -> pl.Series:
    """Reads the typographic and the accountant's minus, marks between thousands, 45% and 12ms."""
    cell = pl.first()
    signed = cell.str.replace("−", "-", literal=True).str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
    grouped = cell.str.contains(_GROUPED.format(mark=",", decimal="."))
    bare = pl.when(grouped).then(cell.str.replace_all("[, '’]", "")).otherwise(cell)
    unit = cell.str.extract(f"(?:{'|'.join(_SECONDS)}| ?%)$", 0).fill_null("")
    value = cell.str.strip_suffix(unit).cast(pl.Float64, strict=False) * unit.replace_strict(_SECONDS, default=1.0)
    return text.to_frame().select(signed).select(bare).select(value).to_series()


def decimal_mark(cells: pl.Series, separator: str) -> str | None:
    """None where every number that has a comma could be read both ways, like 1,234."""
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
    return cells.filter(cells.str.contains(r"^\s*[-+]?[0-9]{1,3},[0-9]{3}\s*$"))
