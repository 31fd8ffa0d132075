"""Prints the summaries of `fit` and `inspect`, as titles with some lines beside each."""

import shutil
import sys
import textwrap
from collections.abc import Container, Iterable

import click

from monitor.core.masking import printable
from monitor.core.records import Schema

_LISTED = 40
_INDENT = 12


def show(sections: Iterable[tuple[str, Iterable[str]]]) -> None:
    """Prints each title with its texts, wrapped to the terminal. A section with no text is left out."""
    width = max(60, shutil.get_terminal_size().columns) if sys.stdout.isatty() else sys.maxsize
    for title, texts in sections:
        for text in map(printable, texts):
            for line in textwrap.wrap(text, width - _INDENT, subsequent_indent="  ", break_on_hyphens=False):
                click.echo(title.ljust(_INDENT) + line)
                title = ""


def some(items: list[str]) -> list[str]:
    """Returns the first of the items, and a count of the rest."""
    return items[:_LISTED] + [f"and {len(items) - _LISTED:,} more"] * (len(items) > _LISTED)


def left_out(schema: Schema, used: Container[str]) -> str:
    """Lists the fields that give no feature, with the reasons. Those in `used` are put to another use."""
    names: dict[str, list[str]] = {}
    for name, why in schema.left_out.items():
        if name not in used and name not in schema.roles and why != f"the {name}":
            names.setdefault(why, []).append(name)
    return "; ".join(f"{', '.join(some(its))} ({why})" for why, its in names.items())
