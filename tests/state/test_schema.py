"""Pins the present stored format, so that a rename in a class cannot change it unnoticed.

Until a format is released, this makes its schema.txt and its samples again:

    python -m tests.state.test_schema

Once it is released, its samples stay as they are. A field with a default may still be added, and `--schema` then
rewrites schema.txt alone. Any other change needs a new format, with an upgrade.
"""

import dataclasses
import importlib.util
import os
import shutil
import sqlite3
import sys
import tempfile
import types
import typing
from contextlib import closing
from pathlib import Path

import msgspec

from monitor.core.incident import Incident
from monitor.sources.kafka import snapshots
from monitor.state import store
from monitor.state.schema import FORMAT, Checkpoint, Model, PendingFit

STORED = Path(__file__).resolve().parents[1] / "stored"
PRESENT = STORED / f"format-{FORMAT}"
ROOTS = Checkpoint, Model, PendingFit, Incident, store.FeedbackEntry, snapshots.Manifest


def spelt(kind, found):
    """Spells a type, and adds the structs in it to `found`."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        # An array's annotation gives its type and the shape of a row.
        extra = [repr(each) for each in parts[1:3] if not isinstance(each, msgspec.Meta)]
        return " ".join([spelt(parts[0], found), *extra])
    if origin is typing.Literal:
        return " | ".join(map(repr, parts))
    if origin in (typing.Union, types.UnionType):
        return " | ".join(spelt(each, found) for each in parts)
    if origin in (list, tuple, dict, set, frozenset):
        return f"{origin.__name__}[{', '.join(spelt(each, found) for each in parts)}]"
    if isinstance(kind, type) and typing.get_type_hints(kind) and kind.__module__.startswith("monitor."):
        if kind not in found:
            found.append(kind)
        return kind.__name__
    return {type(None): "None", ...: "..."}.get(kind) or (origin or kind).__name__


def described(struct, found):
    hints = typing.get_type_hints(struct, include_extras=True)
    if issubclass(struct, msgspec.Struct):
        tag = struct.__struct_config__.tag
        fields = [(each.name, each.encode_name, each.required) for each in msgspec.structs.fields(struct)]
    elif dataclasses.is_dataclass(struct):
        tag, missing = None, dataclasses.MISSING
        fields = [(f.name, f.name, f.default is f.default_factory is missing) for f in dataclasses.fields(struct)]
    else:
        tag, fields = "tuple", [(name, name, True) for name in hints]
    lines = [f"    {key}{'' if required else '?'}: {spelt(hints[name], found)}" for name, key, required in fields]
    return "\n".join([struct.__name__ + (f" ({tag})" if tag else ""), *lines])


def schema():
    """Every stored struct, with a ? after each field that may be absent, and then the tables of state.db."""
    found = list(ROOTS)
    structs = [described(each, found) for each in found]
    with tempfile.TemporaryDirectory() as folder:
        store.Store(Path(folder)).close()
        with closing(sqlite3.connect(Path(folder, store.FILE))) as db:
            tables = [" ".join(sql.split()) for (sql,) in db.execute("SELECT sql FROM sqlite_master WHERE sql != ''")]
    return "\n\n".join([*sorted(structs), "\n".join(sorted(tables))]) + "\n"


def test_the_stored_format_is_as_pinned():
    assert schema() == (PRESENT / "schema.txt").read_text(), "See the top of this file for what to do."


def test_nothing_but_a_summary_is_stored_without_a_type():
    assert [line.strip() for line in schema().splitlines() if "Any" in line] == ["summary?: dict[str, Any]"]


def test_models_states_and_kafka_share_one_version():
    assert FORMAT == store.VERSION == snapshots.VERSION


def make_samples():
    """Tells the stories of format 1 to the present code."""
    spec = importlib.util.spec_from_file_location("make", STORED / "format-1/make.py")
    spec.loader.exec_module(make := importlib.util.module_from_spec(spec))
    make.HERE, make.SCRATCH = PRESENT, Path(f"/tmp/{PRESENT.name}")
    call = make.call
    # A pause now dismisses the open incidents, which the samples are to hold. So theirs is one that has ended.
    make.call = lambda *args, **more: call(*["--end" if a == "--for" else a for a in args if a != "2h"], **more)
    make.SCRATCH.mkdir()
    try:
        os.chdir(make.SCRATCH)
        make.make_models()
        make.make_daemon()
        make.make_kafka()
    finally:
        shutil.rmtree(make.SCRATCH)


if __name__ == "__main__":
    PRESENT.mkdir(exist_ok=True)
    (PRESENT / "schema.txt").write_text(schema())
    if "--schema" not in sys.argv:
        make_samples()
