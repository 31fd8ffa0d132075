"""Reads config.yaml, with every value as text. So a field called `no` is not false, and --set cannot disagree."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from monitor.config.reading import Tree
from monitor.core import limits
from monitor.core.errors import Misuse


class _Loader(yaml.BaseLoader):
    """Loads every value as text, allows `<<` merges, and refuses a key that is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        merged = mapping.pop("<<", {})
        for part in merged if isinstance(merged, list) else [merged]:
            mapping = dict(part) | mapping
        return mapping


def read_tree(path: Path) -> Tree:
    """Reads a configuration file as nested dicts and lists of text."""
    try:
        with path.open("rb") as file:
            text = file.read(limits.CONFIG_BYTES + 1)
    except OSError as error:
        raise Misuse(f"Cannot read {path}: {error.strerror}. Name a configuration file with --config.") from None
    if len(text) > limits.CONFIG_BYTES:
        raise Misuse(f"{path} is larger than {limits.CONFIG_BYTES:,} bytes. Is it really the configuration?")
    try:
        tree = yaml.load(text, _Loader) or {}
        if sum(1 for _ in zip(_nodes(tree), range(limits.CONFIG_VALUES + 1), strict=False)) > limits.CONFIG_VALUES:
            raise ValueError(f"it holds more than {limits.CONFIG_VALUES:,} values")
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Misuse(f"{path}{line}: {error.problem}. Check the indentation and the quotes there.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise Misuse(f"{path} cannot be read as YAML: {str(error).splitlines()[0]}. Save it as plain UTF-8.") from None
    if not (tree and isinstance(tree, dict)):
        raise Misuse(f"{path} holds no settings. It should have lines such as `streams:`.")
    return tree


def _nodes(tree: object) -> Iterator[object]:
    """Yields every node with aliases expanded, for a small file can stand for a huge tree."""
    yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)
