"""Converts the text of config.yaml and --set to typed settings, reading each value as its setting's type."""

import difflib
import math
import re
from collections.abc import Iterator
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin

import msgspec

from monitor.config.addresses import without_login
from monitor.config.settings import Settings
from monitor.core.errors import Misuse

Tree: TypeAlias = dict[str, Any]
S = TypeVar("S", bound=msgspec.Struct)
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SECRET = re.compile(r"(^|\.)(alertmanager|kafka(\.options)?|prometheus(\.(username|password|token|headers))?)$", re.I)
_NOTHING = ("", "~", "null")


def build(kind: type[S], tree: object, path: str = "") -> S:
    """Converts a tree of text to a struct of settings. `path` is where the tree stands, for errors."""
    fields = {field.name.lower(): field for field in msgspec.structs.fields(kind)}
    values = {}
    for key, raw in _section(tree, path, f"settings such as {next(iter(fields))}").items():
        where = f"{path}.{key}".lstrip(".")
        field = fields.get(key.lower())
        if field is None:
            raise Misuse(f"{where} is not a setting. {_remedy(key.lower(), list(fields))}")
        if raw not in _NOTHING:
            values[field.name] = _value(field.type, raw, where)
    return kind(**values)


def _remedy(key: str, known: list[str]) -> str:
    section, dot, rest = key.partition(".")
    if dot and section in known:
        return f"In a file, write `{rest}:` indented under `{section}:`."
    if "streams" in known and key in Settings.__struct_fields__:
        return "Put it under a stream's name, below `streams:`."
    close = difflib.get_close_matches(key, known, 1)
    return f"Did you mean {close[0]}?" if close else f"The settings here are {', '.join(known)}."


def _section(tree: object, path: str, holds: str) -> Tree:
    if tree in _NOTHING:
        return {}
    if not isinstance(tree, dict):
        raise Misuse(f"{path} is {_shown(tree, path)}. Give {holds} under it.")
    return tree


def _value(kind: Any, raw: object, path: str) -> object:
    if _is_struct(kind):
        return build(kind, raw, path)
    if get_origin(kind) is dict and _is_struct(each := get_args(kind)[1]):
        return {name: build(each, tree, f"{path}.{name}") for name, tree in _section(raw, path, "names").items()}
    for reading in _readings(raw):
        try:
            return msgspec.convert(reading, kind)
        except msgspec.ValidationError:
            continue
    assert get_origin(kind) is Annotated
    raise Misuse(f"{path} is {_shown(raw, path)}. Give {get_args(kind)[-1].description}.")


def _is_struct(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def _readings(raw: object) -> Iterator[object]:
    """Yields what the text may mean, most literal first."""
    yield raw
    if isinstance(raw, dict):
        yield {name: _scalar(text) for name, text in raw.items()}
    elif isinstance(raw, str):
        yield _scalar(raw)
        yield [raw]


def _scalar(text: object) -> object:
    if not isinstance(text, str):
        return text
    for number in int, float:
        try:
            if math.isfinite(value := number(text)):
                return value
        except (ValueError, OverflowError):
            continue
    return _SWITCHES.get(text.lower(), text.lower().replace(" ", ""))


def _shown(raw: object, path: str) -> str:
    text = without_login(raw if isinstance(raw, str) else msgspec.json.encode(raw).decode())
    # A section that is misplaced, as in a list, may hold a password too.
    if _SECRET.search(path) or (not isinstance(raw, str) and re.search("password|token|headers|options", text, re.I)):
        return "not usable"
    return text if len(text) <= 80 else f"{text[:77]}..."
