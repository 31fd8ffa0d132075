"""Decides which of a stream's fields are measurements, at its start and whenever a new field comes.

A field is judged once, by its name and by its first values. It is a measurement if these are mostly numbers and
nothing says that it is an id, a code, a counter or a time.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.config.settings import Settings
from monitor.core import limits
from monitor.core.arrays import Floats
from monitor.core.errors import Failure
from monitor.core.records import InputFormat, Schema
from monitor.formats import numbers
from monitor.formats.logs.requests import STATUSES
from monitor.formats.names import (
    USUAL_TEXTS,
    Names,
    is_amount,
    is_private,
    may_name_a_group,
    names_the_time,
    plain,
    suggests_time,
    why_no_measurement,
)
from monitor.formats.timestamps import finding
from monitor.formats.timestamps.time_formats import EPOCH

SLICE = "a slice"
LOG_NUMBERS = 64  # a log can have any number of fields that are in a few of its messages
_LATE_ROOM = 16  # so many of those are kept for the fields that come after the first lines
_COUNTED = 10  # values that must keep rising before a log's field is taken for a counter
_VARIED = 200  # values that are needed to tell that a text is different each time


def bare(input_format: InputFormat, names: Names, settings: Settings, *, is_log: bool, dated: bool) -> Schema:
    """Returns the schema of a stream before any field has been judged."""
    unfit = (None, names.for_role("status") if is_log else None, names.find(settings.label))
    named = [] if settings.features == "auto" else dict.fromkeys(settings.features)
    wrapper, by_device = input_format.wrapper, input_format.wrapper == "sysstat"
    return Schema(
        format="sysstat" if by_device else input_format.format + f" in {wrapper}" * bool(wrapper),
        is_log=is_log,
        time=(" + ".join(input_format.time) or "time") if dated and settings.time != "none" else None,
        key=names.for_role("device") if by_device and not settings.key else None,
        numeric=tuple(name for name in named if names.find(name) not in unfit),
        has_messages=is_log and (input_format.format != "access" or bool(wrapper)),
        input_format=input_format,
    )


def grown(
    schema: Schema, settings: Settings, input_format: InputFormat, columns: Mapping[str, pl.Series], *, late: bool
) -> Schema:
    """Returns the schema with these fields judged. `late` ones come after the stream's first lines."""
    names = Names([*input_format.names, *columns], input_format.roles)
    values, wrong = numbers.read(list(columns.values()), input_format.decimal)
    found = {name: row[~np.isnan(row)] for name, row in zip(columns, values, strict=True)}
    taken = _with_roles(schema, settings, input_format, names, found)
    roles = [role for role in ("status", "client") if f"the {role}" in map(taken.get, columns) or role in schema.roles]
    has_requests = "status" in roles and bool(names.for_role("status"))
    usual = {names.for_role(role): f"the {role}" for role in USUAL_TEXTS if schema.is_log}
    why_not = {}
    for name, texts in zip(columns, wrong.sum(axis=1), strict=True):
        why = taken.get(name) or (SLICE if schema.is_log and _is_slice(name, columns[name], settings) else None)
        if not why and texts > len(found[name]):
            why = usual.get(name) or _kind_of_text(columns[name], schema)
        if not why and has_requests and not is_amount(name) and _are_statuses(columns[name]):
            why = "a code"
        why = why or _why_not(name, found[name], schema, input_format, has_requests)
        if why or settings.features != "auto":
            why_not[name] = why or "not in features"
    numeric = [name for name in columns if name not in why_not]
    room = (LOG_NUMBERS - _LATE_ROOM * (not late) if schema.is_log else limits.FIELDS) - len(schema.numeric)
    why_not |= dict.fromkeys(sorted(numeric, key=lambda name: -len(found[name]))[max(room, 0) :], "too rare")
    size = names.for_role("bytes") if has_requests and "bytes" not in schema.numeric else None
    new = {"bytes" if name == size else name: name for name in numeric if name not in why_not}
    numeric = list(dict.fromkeys([*schema.numeric, *new]))
    chosen = {*map(names.find, schema.numeric)}
    empty = [name for name in numeric if (own := new.get(name) or names.find(name)) in found and not len(found[own])]
    left_out = schema.left_out | {name: why_not[name] for name in columns if name in why_not and name not in chosen}
    operands = (name for name in mentioned(columns, settings.derive.values()) if name not in numeric)
    return replace(
        schema,
        numeric=tuple(numeric),
        left_out=left_out,
        operands=tuple(dict.fromkeys([*schema.operands, *operands])),
        unproven=tuple(dict.fromkeys([*schema.unproven, *(new if late else empty)])),
        roles=tuple(roles),
    )


def named_slices(settings: Settings, names: Names) -> list[str]:
    """Returns the fields that the `slices` setting names, unless they are private."""
    found = () if isinstance(settings.slices, str) else filter(None, map(names.find, settings.slices))
    return [name for name in found if not is_private(name)]


def _is_slice(name: str, values: pl.Series, settings: Settings) -> bool:
    """An id or a number is handed on as text if `slices` names it, and so is an id with few values, as a tenant's."""
    few = may_name_a_group(name) and not is_private(name) and 10 * values.drop_nulls().n_unique() < values.count()
    return few or bool(named_slices(settings, Names([name])))


def _kind_of_text(values: pl.Series, schema: Schema) -> str:
    """A log's field that differs for nearly every record, as a request's id does, is no use as a slice."""
    count = values.count()
    return "free text" if schema.is_log and count >= _VARIED and 2 * values.n_unique() > count else "text"


def _are_statuses(values: pl.Series) -> bool:
    """nginx gives a status for each upstream that it tried."""
    last = values.filter(values != "-").str.replace("^.*(?:, | : )", "")
    return last.is_in(list(STATUSES)).sum() >= 0.9 * len(last) > 0


def _with_roles(
    schema: Schema, settings: Settings, input_format: InputFormat, names: Names, found: Mapping[str, Floats]
) -> dict[str | None, str]:
    """Says which fields are the key, the time, the message and so on."""
    taken: dict[str | None, str]
    taken = {names.for_role(settings.key or ""): "the key", names.for_role(settings.session or ""): "the session"}
    if input_format.wrapper == "sysstat":
        taken |= dict.fromkeys(names.all_for("device"), "the key")
    if input_format.format == "journald":
        taken = dict.fromkeys(input_format.names, "the journal's own") | taken
    if schema.is_log:
        taken |= {names.for_role(role): f"the {role}" for role in ("level", "message", "client")}
        for name in found.keys() & names.all_for("status"):
            codes = found[name][found[name] > 0]  # a proxy writes 0 or -1 where no answer came
            if len(found[name]) and 2 * ((codes >= 100) & (codes < 600)).sum() >= (len(codes) or "method" not in found):
                taken[name] = "the status"
    return taken | dict.fromkeys(input_format.time, "the time") | {names.find(settings.label): "the label"}


def _why_not(name: str, values: Floats, schema: Schema, input_format: InputFormat, has_requests: bool) -> str | None:
    """Says why a field of numbers is no measurement, if it is none."""
    is_idle_time = name == "id" and {"us", "sy"} <= set(input_format.names)  # in vmstat
    if not is_idle_time and (why := why_no_measurement(name, in_log=schema.is_log)):
        return why
    if len(values) and suggests_time(name) and _runs_like_time(name, values):
        return "a time"
    if not schema.is_log or not len(values) or is_amount(name):
        return None
    if has_requests and finding.are_epochs(values, name):
        return "a time"
    # Requests end in another order than they were counted in, so each value is held against one well before it.
    lag = len(values) // _COUNTED
    rises = lag and (values[lag:] > values[:-lag]).all() and (values == np.round(values)).all()
    return "a counter" if rises else None


def _runs_like_time(name: str, values: Floats) -> bool:
    """A field called "time" may as well be how long something took."""
    rising = len(values) > 2 and values[-1] > values[0] and (np.diff(values) >= 0).all()
    return finding.are_epochs(values, name) or bool(rising and names_the_time(name))


def check_named(fields: Sequence[str], settings: Settings) -> None:
    """Raises Failure if a setting names a field that the input does not have."""
    names = Names(fields)
    wanted = [("key", settings.key), ("session", settings.session)]
    if settings.time not in ("auto", "none"):
        wanted.append(("time", settings.time))
    if settings.features != "auto":
        wanted += [("features", name) for name in settings.features if name not in settings.derive]
    for setting, name in wanted:
        if name and not names.for_role(name):
            raise Failure(
                f"{setting} names {name!r}, but the fields are: {listed(fields)}. "
                f"Give one of them, or make it with extract.{name}."
            )


def check_measures(schema: Schema) -> None:
    """Raises Failure if a table has nothing to score."""
    if not set(schema.numeric) - set(schema.unproven) and not schema.operands:
        reasons = "; ".join(f"{name}: {why}" for name, why in list(schema.left_out.items())[:12])
        raise Failure(f"no field holds measurements ({reasons}). Name some in features, or set format to text.")


def mentioned(fields: Iterable[str], expressions: Iterable[str]) -> list[str]:
    """Returns the fields that `derive` speaks of, as it spells them."""
    text = " ".join(expressions)
    patterns = (rf"(?i)(?<![\w.])(?:{re.escape(name)}|{re.escape(plain(name))})(?![\w.])" for name in fields if text)
    return list(dict.fromkeys(found for pattern in patterns for found in re.findall(pattern, text) if found))


def time_in_words(schema: Schema, timezone: str) -> str:
    """Says where the time of a dated schema comes from."""
    outer = schema.input_format
    dated = next((each for each in (outer, *outer.inner) if each.time), None)
    if not dated or outer.wrapper in ("docker", "cri"):
        return f"from {outer.wrapper}"
    written = "seconds or their fractions since 1970" if dated.time_format == EPOCH else dated.time_format
    return f"the field {' + '.join(dated.time)}, as {written}; timezone {timezone} where it names none"


def listed(names: Sequence[str]) -> str:
    """Lists some names in a message."""
    return ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "") or "none"
