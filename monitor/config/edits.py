"""Works out what an edit of the settings costs, and which settings a model fixes."""

from collections.abc import Iterator
from enum import Enum
from typing import Any

import msgspec

from monitor.config.settings import Settings
from monitor.core.errors import Misuse


class Cost(Enum):
    """What an edit costs a stream that has already learnt. Each value is how `check` words it."""

    FREE = "applies at once, and keeps all that was learnt"
    REFIT = "refits from the kept history, while the old model scores"
    RELEARN = "changes what a sample is: a new warm-up, while the old model scores"


_LOCAL = ("input", "history", "kafka", "prometheus", "model.file")  # they belong to one machine, or may be secret
_FREE = (*_LOCAL, "encoding", "label", "filter", "adopt_after", "redact", "examples", "slices", "always", "severity")
_REFIT = ("model", "threshold", "ignore", "timezone", "session_idle")


def _under(path: str, sections: tuple[str, ...]) -> bool:
    return any(f"{path}.".startswith(f"{section}.") for section in sections)


def _cost(path: str) -> Cost:
    if path == "prometheus.step":
        return Cost.RELEARN
    return Cost.FREE if _under(path, _FREE) else Cost.REFIT if _under(path, _REFIT) else Cost.RELEARN


def _edits(old: msgspec.Struct, new: msgspec.Struct, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yields the path, the old value and the new value of each setting that differs."""
    for name in old.__struct_fields__:
        before, after = getattr(old, name), getattr(new, name)
        if isinstance(before, msgspec.Struct):
            yield from _edits(before, after, f"{prefix}{name}.")
        elif before != after:
            yield f"{prefix}{name}", before, after


def priced_edits(old: Settings, new: Settings, *, has_messages: bool) -> Iterator[tuple[str, Any, Any, Cost]]:
    """Yields each edit of a stream that has learnt under the old settings, with what it costs."""
    for path, before, after in _edits(old, portable(new)):
        # Templates are learnt from masked text.
        masks_templates = path == "redact" and has_messages and not new.model.file
        yield path, before, after, Cost.RELEARN if masks_templates else _cost(path)


def _is_given(tree: object, path: str) -> bool:
    for step in path.lower().split("."):
        tree = {key.lower(): value for key, value in tree.items()}.get(step) if isinstance(tree, dict) else None
    return bool(tree)


def _replaced(settings: Any, path: str, value: object) -> Any:
    name, _, rest = path.partition(".")
    return msgspec.structs.replace(
        settings, **{name: _replaced(getattr(settings, name), rest, value) if rest else value}
    )


def portable(settings: Settings) -> Settings:
    """Returns the settings that a model and the state carry: none that belongs to one machine, or may be secret."""
    for path, default, _ in _edits(Settings(), settings):
        if _under(path, _LOCAL) and path not in ("prometheus.query", "prometheus.step"):
            settings = _replaced(settings, path, default)
    return settings


def with_model(asked: Settings, given: object, fitted: Settings) -> Settings:
    """Returns the model's settings, with those that it leaves free as asked. `asked` was built from `given`."""
    for path, theirs, ours in _edits(fitted, asked):
        if not _is_given(given, path):
            asked = _replaced(asked, path, theirs)
        elif _cost(path) is not Cost.FREE:
            raise Misuse(
                f"{path} is {shown(ours)}, but {asked.model.file} was fitted with {shown(theirs)}. "
                "Leave the setting out, or fit again with it."
            )
    return asked


def shown(value: object) -> str:
    """Returns a setting's value as a message shows it."""
    if value in (None, (), {}):
        return "none"
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
