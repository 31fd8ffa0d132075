"""The time in a line of text. Most lines of a log begin with it in one exact form, and need no search."""

import functools
import re
from collections import Counter

import numpy as np
import polars as pl

from monitor.core.arrays import Floats
from monitor.core.records import LeadingTime
from monitor.formats import timestamps
from monitor.formats.timestamps import spellings

_CHARACTERS = 120


def usual(lines: pl.Series, spelling: str) -> LeadingTime | None:
    """Of the lines' commonest form. None for one that is bound to change, as an offset does in summer."""
    if not (parts := spellings.parts(spelling, alone=False)):
        return None
    leads: Counter[LeadingTime] = Counter()
    for line in lines.str.head(_CHARACTERS).head(100):
        found = re.match(rf"\[?{parts[0]}(?P<end>[^\w%])", line)
        if found and not found["half"] and (not found["zone"] or timestamps.offset_of(found["zone"]) == 0):
            size = found.end() - (found["end"] != " ")
            leads[
                LeadingTime(timestamps.exact_pattern(found, parts[1]), found.end(), size, utc=bool(found["zone"]))
            ] += 1
    return max(leads, key=leads.__getitem__, default=None)


def cut(lines: pl.Series, lead: LeadingTime) -> tuple[Floats, pl.Series]:
    """The time as it is written, or NaN where a line does not begin so; and what follows it."""
    heads, ends_well, rest = lines.to_frame().select_seq(_parts(lead)).get_columns()
    written = timestamps.read_exactly(heads, lead.pattern)
    # Polars does not insist on a space that ends a pattern.
    return written if ends_well.all() else np.where(ends_well.to_numpy(), written, np.nan), rest


@functools.cache
def _parts(lead: LeadingTime) -> list[pl.Expr]:
    head = pl.first().str.head(lead.width)
    return [head.alias("head"), head.str.ends_with(lead.pattern[-1]).alias("ends"), pl.first().str.slice(lead.size)]
