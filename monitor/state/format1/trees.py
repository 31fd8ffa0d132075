"""What all parts of the upgrade do with the plain trees of format 1."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from monitor.core import codec
from monitor.core.keys import KeyTableState

Tree: TypeAlias = dict[str, Any]


def renamed(tree: Tree, **new_names: str) -> Tree:
    """Returns the tree with some of its keys renamed."""
    return {new_names.get(name, name): value for name, value in tree.items()}


def under(prefix: str, parts: Mapping[str, Any]) -> Tree:
    """Returns the parts whose names begin with the prefix, without it."""
    return {name.removeprefix(prefix): part for name, part in parts.items() if name.startswith(prefix)}


def key_table(pieces: list[Tree]) -> KeyTableState | None:
    """Joins the pieces in which a table with a row for each key was stored."""
    if not pieces:
        return None
    arrays = {name: np.concatenate([piece["arrays"][name] for piece in pieces]) for name in pieces[0]["arrays"]}
    return KeyTableState(pl.concat([piece["keys"] for piece in pieces], rechunk=True), arrays)


@contextmanager
def whole() -> Iterator[None]:
    """Reports a tree that lacks a key, or has a value of another shape, as damaged."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise codec.Damaged(f"it is not as version 0.1.0 wrote it: {error!r}") from error
