"""Decides, once for a stream, which fields are measurements."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from monitor.config.settings import Settings
from monitor.core.errors import Failure
from monitor.core.records import Schema
from monitor.formats import numbers
from monitor.formats.names import Names, is_timing, names_the_time, plain, suggests_time, why_no_measurement
from monitor.formats.recognition import Opening
from monitor.formats.timestamps import finding
from monitor.formats.timestamps.spellings import EPOCH

_LOG_NUMBERS = 16  # a log can have any number of fields that are in a few of its messages
_RARE = 0.1
_PLACEHOLDERS = ("-", "--", "?", "n/a", "#n/a")


def decide(opening: Opening, settings: Settings) -> Schema:
    dialect, names = opening.dialect, Names(opening.columns)
    _check_named(opening, settings)
    why_not, empty = _survey(opening)
    roles = {role: name for role in ("status", "client") if opening.is_log and (name := names.for_role(role))}
    if "status" in roles and not _are_statuses(opening.columns[roles["status"]], dialect.format):
        del roles["status"]
    taken = {names.for_role(settings.key or ""): "the key", names.for_role(settings.session or ""): "the session"}
    if opening.is_log:
        taken |= {names.for_role(role): f"the {role}" for role in ("level", "message")}
        taken |= {name: f"the {role}" for role, name in roles.items()}
    taken |= dict.fromkeys(dialect.time, "the time") | {names.find(settings.label): "the label"}
    why_not |= {name: why for name, why in taken.items() if name in opening.columns}

    if settings.features == "auto":
        numeric = [name for name in opening.columns if name not in why_not]
        if opening.is_log:
            commonest = sorted(numeric, key=lambda name: opening.columns[name].null_count())
            why_not |= dict.fromkeys(commonest[_LOG_NUMBERS:], "too rare")
            numeric = [name for name in numeric if name not in why_not]
    else:
        unfit = (None, roles.get("status"), names.find(settings.label))
        numeric = [name for name in dict.fromkeys(settings.features) if names.find(name) not in unfit]
        chosen = set(map(names.find, numeric))
        why_not = {name: why_not.get(name, "not in features") for name in opening.columns if name not in chosen}
    operands = [name for name in _mentioned(opening.columns, settings.derive.values()) if name not in numeric]
    if not opening.is_log and not set(numeric) - empty and not operands:
        reasons = "; ".join(f"{name}: {why}" for name, why in list(why_not.items())[:12])
        raise Failure(f"no field holds measurements ({reasons}). Name some in features, or set format to text.")
    dated = settings.time != "none" and (dialect.time or opening.dated_outside)
    return Schema(
        format=dialect.format if not dialect.wrapper else f"{dialect.format} in {dialect.wrapper}",
        is_log=opening.is_log,
        time=(" + ".join(dialect.time) or "time") if dated else None,
        numeric=tuple(numeric),
        left_out={name: why_not[name] for name in opening.columns if name in why_not},
        operands=tuple(operands),
        unproven=tuple(name for name in numeric if name in empty),
        roles=tuple(roles),
        has_messages=opening.is_log and dialect.has_messages,
        input_format=dialect,
    )


def time_in_words(schema: Schema, timezone: str) -> str:
    """Where the time of a dated schema comes from."""
    dialect = schema.input_format
    if dialect.wrapper and not (dialect.wrapper == "compose" and dialect.time_format):
        return f"from {dialect.wrapper}"
    spelling = "seconds or their fractions since 1970" if dialect.time_format == EPOCH else dialect.time_format
    return f"the field {schema.time}, as {spelling}; timezone {timezone} where it names none"


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "") or "none"


def _check_named(opening: Opening, settings: Settings) -> None:
    names = Names([*opening.columns, *opening.dialect.time])
    wanted = [("key", settings.key), ("session", settings.session)]
    if settings.time not in ("auto", "none"):
        wanted.append(("time", settings.time))
    if settings.features != "auto":
        wanted += [("features", name) for name in settings.features if name not in settings.derive]
    for setting, name in wanted:
        if name and not names.for_role(name):
            raise Failure(
                f"{setting} names {name!r}, but the fields are: {listed(list(opening.columns))}. "
                f"Give one of them, or make it with extract.{name}."
            )


def _survey(opening: Opening) -> tuple[dict[str, str], set[str]]:
    """Why each field is no measurement, if it is none; and the fields that have had no value yet."""
    why_not, empty = {}, set()
    if not opening.columns:
        return {}, set()
    columns = list(opening.columns.values())
    values, wrong = numbers.read(columns, opening.dialect.decimal)
    wrong &= ~pl.concat(columns).str.to_lowercase().is_in(_PLACEHOLDERS, nulls_equal=True).to_numpy().reshape(
        wrong.shape
    )
    # vmstat's "id" is the idle time.
    idle = "id" if {"us", "sy"} <= opening.columns.keys() else None
    for name, column, texts in zip(opening.columns, values, wrong.sum(axis=1), strict=True):
        found = column[~np.isnan(column)]
        if texts > len(found) or (name == "agent" and opening.is_log):
            why_not[name] = "text"
        elif name != idle and (why := why_no_measurement(name, in_log=opening.is_log)):
            why_not[name] = why
        elif opening.dialect.format == "journald" and name in opening.dialect.names:
            why_not[name] = "the journal's own"
        elif len(found) and suggests_time(name) and _runs_like_time(name, found):
            why_not[name] = "a time"
        elif (
            opening.is_log
            and opening.dialect.format in ("json", "logfmt")
            and _is_rare(name, len(found), opening.height)
        ):
            why_not[name] = "too rare"
        elif not len(found):
            empty.add(name)
    return why_not, empty


def _is_rare(name: str, count: int, records: int) -> bool:
    return not count or (count < _RARE * records and not is_timing(name))


def _runs_like_time(name: str, values: np.ndarray) -> bool:
    """A field called "time" may as well be how long something took."""
    rising = len(values) > 2 and values[-1] > values[0] and (np.diff(values) >= 0).all()
    return finding.are_epochs(values, name) or bool(rising and names_the_time(name))


def _are_statuses(column: pl.Series, format: str) -> bool:
    found = column.drop_nulls()
    return format in ("access", "haproxy") or 2 * found.str.contains("^[1-5][0-9][0-9]$").sum() >= len(found)


def _mentioned(fields: Iterable[str], expressions: Iterable[str]) -> list[str]:
    """The fields that `derive` speaks of, as it spells them."""
    text = " ".join(expressions)
    patterns = (rf"(?i)(?<![\w.])(?:{re.escape(name)}|{re.escape(plain(name))})(?![\w.])" for name in fields if text)
    return list(dict.fromkeys(found for pattern in patterns for found in re.findall(pattern, text) if found))
