"""`inspect`: the fields that a log is sliced by, and the commonest values of each."""

import polars as pl

from monitor.config import Settings
from monitor.core.frames import copied
from monitor.core.records import OURS, SOURCE
from monitor.features.slices.values import FILE, SliceNames, sliced_fields

_SHOWN = 5  # values of a field
_COUNTED = 5_000  # past twice this many values of a field, the rarest are no longer counted


class SliceCensus:
    """Counts the lines of each value of the fields that are sliced."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._names = settings, SliceNames(settings.redact)
        self._counts: dict[str, pl.DataFrame] = {}
        self._lines = 0

    def add(self, frame: pl.DataFrame) -> None:
        """Counts the slices of some of a log's records."""
        if self._settings.key or self._settings.session or frame.is_empty():
            return
        self._lines += len(frame)
        texts = {each.name: each for each in frame if each.dtype == pl.String and not each.name.startswith(OURS)}
        columns = {name: texts[name] for name in sliced_fields(texts, self._settings)}
        if self._settings.slices == "auto" or FILE in self._settings.slices:
            columns.setdefault(FILE, frame[SOURCE])
        for field, column in columns.items():
            names, which = self._names.of_field(field, column)
            counts = names[which].filter(pl.col("id") != 0).group_by("value").agg(lines=pl.len().cast(pl.Int64))
            counts = pl.concat([self._counts.get(field, counts.clear()), counts]).group_by("value").sum()
            if len(counts) > 2 * _COUNTED:
                counts = _commonest(counts).head(_COUNTED)
            self._counts[field] = counts.with_columns(copied(pl.col("value")))

    def lines(self) -> list[str]:
        """Returns a line for each field that has several values, with the share of the commonest ones."""
        found = []
        for field, counts in self._counts.items():
            if len(counts) > 1:
                common = _commonest(counts).head(_SHOWN).rows()
                values = ", ".join(f"{value[:40]} {lines / self._lines:.0%}" for value, lines in common)
                many = f"{_COUNTED:,} or more" if len(counts) >= _COUNTED else f"{len(counts):,}"
                found.append(f"{field}, {many} values: {values}")
        return found


def _commonest(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.sort("lines", "value", descending=[True, False])
