"""Reads what a log's messages hold in other formats: JSON, pairs, a request, or another program's line.

Each inner format is given the messages that look like it, and its fields join those of the line. What is left as the
message then goes to the next one, so a request inside JSON inside syslog is read too.
"""

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.core.frames import filled, first_of, placed
from monitor.core.records import BODY, TEXT, TIME, InputFormat, Schema
from monitor.formats import recognition
from monitor.formats.binding import WHOLE, Binding, Change, Columns
from monitor.formats.format import Format
from monitor.formats.lines import FAULT, HEADED, SHOWN, begins
from monitor.formats.logs.messages import MAY_HOLD, OWN, PROGRAM, UNIT
from monitor.formats.timestamps.calendar import Context

_OF_THE_WRITER = (TIME, PROGRAM, UNIT, SHOWN, "host", "program", "unit", "container")  # the outer format knows best


def look_inside(
    columns: Columns, inner: Binding, outer: InputFormat, context: Context, *, at_once: bool
) -> Change | None:
    """Reads the messages that are in an inner format, and puts what they hold among the columns."""
    entry, height = inner.entry, len(columns[BODY])
    chosen = begins(columns[BODY], entry.in_messages) if entry.in_messages else ~columns[HEADED]
    chosen = chosen & ~columns[WHOLE] if WHOLE in columns else chosen
    if not chosen.any():
        return None
    for name in (PROGRAM, UNIT):
        if name in columns:
            chosen &= ~columns[name].str.starts_with("anomaly-monitor").fill_null(False)
    at = np.flatnonzero(chosen.fill_null(False).to_numpy())
    lines = {TEXT: columns[BODY][at].str.strip_chars_end()} | ({TIME: columns[TIME][at]} if TIME in columns else {})
    cells = inner.cells(lines)
    found = inner.columns(cells, lines, len(at), context)
    change = inner.change(cells, lines | found, context, at_once=at_once)
    if change:
        grown = tuple(change.input_format if each == inner.input_format else each for each in outer.inner)
        change = Change(int(at[change.row]), replace(outer, inner=grown), change.schema)
    found = {name: column for name, column in found.items() if name not in (FAULT, SHOWN)}
    if not (fits := found[HEADED]).all():
        at, found = at[fits.to_numpy()], {name: column.filter(fits) for name, column in found.items()}
    for name in (BODY, FAULT):
        if name in columns and len(at):
            columns[name] = columns[name].clone().scatter(at, found.pop(name, None))
    for name, column in zip(found, placed(list(found.values()), at, height), strict=True) if len(at) else ():
        if name not in columns:
            columns[name] = column.fill_null(False) if name == WHOLE else column
        else:
            columns[name] = first_of([columns[name], column][:: 1 if name in _OF_THE_WRITER else -1])
    return change


def new_in_messages(
    columns: Columns, outer: Binding, schema: Schema, context: Context, *, at_once: bool
) -> Change | None:
    """Finds the first message in a new inner format, or else the first message of a log that had none."""
    written, changes = outer.input_format, []
    if columns[MAY_HOLD].any() and outer.entry.kind != "table" and not outer.entry.gathers:
        open_to = columns[MAY_HOLD] & ~columns[OWN]
        at = (open_to & ~columns[WHOLE] if WHOLE in columns else open_to).arg_true()
        bodies, headed = columns[BODY][at], columns[HEADED][at]
        if found := recognition.inner_format(written, bodies, headed, context, at_once=at_once):
            changes.append(Change(0 if at_once else at[found[0]], found[1], schema))
    if not schema.has_messages:
        said = columns[BODY].is_not_null() & ~torn(columns, outer.entry)
        changes += [Change(row, written, replace(schema, has_messages=True)) for row in said.arg_true()[:1]]
    return min(changes, key=lambda each: each.row, default=None)


def torn(columns: Columns, entry: Format) -> pl.Series:
    """Tells which lines are broken records of the format, and so no messages."""
    if FAULT not in columns or not entry.torn:
        return filled("", False, pl.Boolean, len(columns[TEXT]))
    misfits = columns[FAULT].is_not_null()
    return misfits.clone().scatter(at := misfits.arg_true(), begins(columns[TEXT][at], entry.torn))
