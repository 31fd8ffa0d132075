"""Lays each `--set KEY=VALUE` over one stream's part of the configuration."""

import re

import yaml

from monitor.config.addresses import without_login
from monitor.config.reading import Tree
from monitor.core.errors import Misuse

# Below these stands a user's own name, which may have dots in it.
_NAMED = ("extract", "derive", "model.transform", "kafka.options", "prometheus.headers")
_NAMES = ("features", "input", "history", "slices")
_PATTERNS = ("ignore", "redact", "always", "prometheus.query")


def overridden(tree: Tree, assignments: tuple[str, ...]) -> Tree:
    """Returns a stream's tree with each KEY=VALUE put in its place."""
    patterns: dict[str, list[str]] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise Misuse(f"--set {_first_word(key)} has no value. Write KEY=VALUE, such as model.kind=multivariate.")
        key = key.strip()
        value: object = text
        if key in _PATTERNS:
            # A comma or a bracket means something in a pattern, so several are given by repeating --set.
            value = patterns[key] = [*patterns.get(key, []), text]
        elif key in _NAMES and text != "auto" and (key, text) != ("slices", "none"):
            value = _names(key, text)
        tree = placed(tree, _steps(key), value)
    return tree


def placed(tree: object, steps: list[str], value: object) -> Tree:
    """Returns a copy of the tree with a value at the end of those steps."""
    section = tree if isinstance(tree, dict) else {}
    first, *rest = steps
    return section | {first: placed(section.get(first), rest, value) if rest else value}


def _first_word(text: str) -> str:
    """Returns only the setting's name, since what follows it may be a password."""
    return re.split(r"[\s:]", text.strip())[0]


def _names(key: str, text: str) -> object:
    if text.startswith("journal://"):  # its commas stand between units
        return [text]
    if not (text.startswith("[") and text.endswith("]")):
        return [name.strip() for name in text.split(",")]
    try:
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        raise Misuse(f"--set {key}={without_login(text)} is not a list. Write it as {key}=one,two.") from None


def _steps(key: str) -> list[str]:
    for section in _NAMED:
        if key.startswith(f"{section}."):
            return [*section.split("."), key.removeprefix(f"{section}.")]
    if key.startswith("filter.") and key.count(".") > 1:
        return ["filter", *key.removeprefix("filter.").rsplit(".", 1)]
    return key.split(".")
