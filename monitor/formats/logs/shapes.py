"""Writes each number in a log's messages as 0. They differ mostly in their numbers, so few shapes are left."""

import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Indices
from monitor.formats.lines import Lines, ends_of, sizes_of
from monitor.formats.spans import Utf8, in_blocks, split_at

_TAB = "#011"  # as rsyslog writes it
_WORD = 64  # bits
_HEX_REACH = 8  # how far from a digit the letters a to f still belong to its number


def shapes(texts: pl.Series, *, keep_numbers: bool = False) -> pl.Series:
    """Returns the shape of each text, in which rsyslog's tabs are tabs again."""
    if keep_numbers or texts.is_empty():
        return _with_tabs(texts)
    whole = texts.fill_null("") if texts.has_nulls() else texts
    sizes, parts = sizes_of(whole), []
    for first, some in in_blocks(whole, int(sizes.sum())):
        data, between = Lines(some, ends=ends_of(sizes[first : first + len(some)])).joined(_WORD)
        if ord("#") in data and data.find(_TAB.encode()) >= 0:  # a search for one byte is far quicker
            data, between = Lines(_with_tabs(some)).joined(_WORD)
        parts.append(_without_numbers(data, between))
    found = split_at(Utf8(b"".join(parts)), b"1")[0].alias(texts.name)
    return found.zip_with(texts.is_not_null(), texts) if texts.has_nulls() else found


def _with_tabs(texts: pl.Series) -> pl.Series:
    return texts.str.replace(rf"^(?:[ \t]*{_TAB})+", "\t")


def _without_numbers(data: Utf8, between: Indices) -> memoryview:
    """Returns the shapes, each ended by a 1, which none holds. It is four times as fast as a regular expression."""
    raw = np.frombuffer(data, np.uint8, len(data) // _WORD * _WORD)
    short = raw - ord("a")
    letter = short < 6
    digit = _with_letters(np.subtract(raw, ord("0"), out=short) < 10, letter)
    other = np.logical_not(digit, out=digit)
    short *= other.view(np.uint8)
    short += ord("0")
    short[between] = ord("1")
    kept = np.logical_or(other[1:], other[:-1], out=letter[1:])[: between[-1]]
    return pl.Series(short[1 : between[-1] + 1]).filter(pl.Series(kept)).to_numpy().data


def _with_letters(digit: Flags, letter: Flags) -> Flags:
    """Adds to the digits the letters that touch them, again and again (dilation). It works on 64 places at once."""
    digits, letters = (np.packbits(each, bitorder="little").view("<u8") for each in (digit, letter))
    for reach in range(_HEX_REACH):
        beside = digits << 1 | digits >> 1
        beside[1:] |= digits[:-1] >> 63
        beside[:-1] |= digits[1:] << 63
        beside &= letters
        if not beside.any():
            if not reach:
                return digit
            break
        digits |= beside
        letters ^= beside
    return np.unpackbits(digits.view(np.uint8), bitorder="little").view(np.bool_)
