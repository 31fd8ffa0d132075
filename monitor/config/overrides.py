"""`--set KEY=VALUE`, laid over one stream's part of the configuration."""

import yaml

from monitor.config.reading import Tree
from monitor.core.errors import Misuse

# Below these stands a user's own name, which may have dots in it.
_NAMED = ("extract", "derive", "model.transform", "kafka.options")
_NAMES = ("features", "input", "history", "slices")
_PATTERNS = ("ignore", "redact", "always")


def overridden(tree: Tree, assignments: tuple[str, ...]) -> Tree:
    patterns: dict[str, list[str]] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise Misuse(f"--set {assignment} has no value. Write KEY=VALUE, such as model.kind=multivariate.")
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
    section = tree if isinstance(tree, dict) else {}
    first, *rest = steps
    return section | {first: placed(section.get(first), rest, value) if rest else value}


def _names(key: str, text: str) -> object:
    if not (text.startswith("[") and text.endswith("]")):
        return [name.strip() for name in text.split(",")]
    try:
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        raise Misuse(f"--set {key}={text} is not a list. Write it as {key}=one,two.") from None


def _steps(key: str) -> list[str]:
    for section in _NAMED:
        if key.startswith(f"{section}."):
            return [*section.split("."), key.removeprefix(f"{section}.")]
    if key.startswith("filter.") and key.count(".") > 1:
        return ["filter", *key.removeprefix("filter.").rsplit(".", 1)]
    return key.split(".")
