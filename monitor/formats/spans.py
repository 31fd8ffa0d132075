"""A column of text as one run of bytes, in which NumPy finds things several times as fast as a regular expression."""

import numpy as np
import polars as pl

from monitor.core.arrays import Indices
from monitor.core.frames import frame_of

# Building an expression costs as much as running it on a thousand rows.
_JOINED = pl.first().fill_null("").str.join("\n").cast(pl.Binary).alias("data"), pl.first().str.len_bytes().fill_null(0)
_CUT = pl.col("data").bin.slice(pl.col("start"), pl.col("size")).cast(pl.String)


def joined(texts: pl.Series) -> tuple[bytes, Indices]:
    """With a newline before each text and after the last; and where those stand. A null counts as empty."""
    data, sizes = texts.alias("text").to_frame().select_seq(_JOINED).get_columns()
    return b"\n%b\n" % (data[0] if len(data) else b""), np.append(0, np.cumsum(sizes.to_numpy() + 1, dtype=np.intp))


def cut(data: bytes, starts: Indices, ends: Indices) -> pl.Series:
    """The texts between those places, which must hold valid UTF-8."""
    whole = pl.Series("data", [data], pl.Binary).new_from_index(0, len(starts))
    return frame_of([whole, pl.Series("start", starts), pl.Series("size", ends - starts)]).select(_CUT).to_series()


def split(data: bytes, end: bytes) -> pl.Series:
    """The texts that each have this byte after them. Polars' own split takes ten times the memory."""
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(end))
    return cut(data, np.append(0, ends + 1)[:-1], ends)
