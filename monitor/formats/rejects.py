"""The account of the lines that cannot be used."""

import polars as pl

from monitor.core import limits
from monitor.core.frames import kept
from monitor.core.records import LINE, NONE_REJECTED, TEXT, Rejected

# A detail is masked later and only then shortened for display, so this is far more than is ever shown.
_DETAIL_CHARACTERS = 2_000


class Rejects:
    """Collects what is rejected while one chunk is read."""

    def __init__(self, source: str = "") -> None:
        self._source = source
        self._frames: list[Rejected] = []

    def without(self, rows: pl.DataFrame, bad: pl.Series, reason: str, detail: pl.Expr) -> pl.DataFrame:
        """The rows that are left once the bad ones have been rejected."""
        if not bad.any():
            return rows
        bad = bad.fill_null(False) if bad.has_nulls() else bad
        detail = detail.str.head(_DETAIL_CHARACTERS)
        self._frames.append(
            kept(rows, bad).select(source=pl.lit(self._source), line=LINE, reason=pl.lit(reason), detail=detail)
        )
        return kept(rows, ~bad)

    def without_long(self, lines: pl.DataFrame) -> pl.DataFrame:
        long = lines[TEXT].str.len_bytes() > limits.LINE_BYTES
        return self.without(lines, long, "too_long", pl.lit(f"the line has more than {limits.LINE_BYTES:,} bytes"))

    @property
    def frame(self) -> Rejected:
        return pl.concat(self._frames).sort("line") if self._frames else NONE_REJECTED
