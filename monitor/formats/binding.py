"""Puts the fields of one format under the names of the stream's schema: numbers, texts, the time, the key and so on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.config.settings import Settings
from monitor.core.errors import Failure
from monitor.core.frames import filled, first_of, frame_of
from monitor.core.records import BODY, KEY, LABEL, LEVEL, TEXT, TIME, InputFormat, Schema
from monitor.formats import numbers, recognition, timestamps
from monitor.formats.format import FORMATS
from monitor.formats.lines import CONTAINER, FAULT, HEADED, SHOWN, Cells, Lines
from monitor.formats.logs import levels, requests
from monitor.formats.logs.messages import PROGRAM, UNIT
from monitor.formats.names import USUAL_TEXTS, Names, names_the_time, why_no_measurement
from monitor.formats.schema import SLICE, grown, named_slices
from monitor.formats.timestamps import finding
from monitor.formats.timestamps.calendar import Context, zone_named

# Working columns that only the parser sees.
STAMP = "§stamp"  # String: a table's time as it is written
TOTALS = "§totals"  # Boolean: a table's row of totals
WRONG = "§wrong"  # String: the first text in a table's row that is no number, after the name of its field
WHOLE = "§whole"  # Boolean: the fields have no message among them, so the whole line stands in for one

Columns = dict[str, pl.Series]
STATUS_TEXT = "status_text"  # a field `status` with words in it, for the column of that name holds numbers
_OTHER_TEXTS = 32
_IN_SIGHT = 240  # so much of an example line is printed
_TOTALS = "^ *(?:Totals?|TOTAL|Grand Total|Sum):? *$"
_VALUE = "[^-? ]"
_AS_SYSLOG = (
    pl.concat_str(PROGRAM, pl.lit("["), "pid", pl.lit("]: "), BODY).alias("with pid"),
    pl.concat_str(PROGRAM, BODY, separator=": "),
)


class Change(NamedTuple):
    """From this row on, the lines are to be read with this format and this schema."""

    row: int
    input_format: InputFormat
    schema: Schema


class Binding:
    """Knows which of a format's fields stands for what. With `everything`, it also gives those that nothing needs."""

    def __init__(
        self, settings: Settings, schema: Schema, input_format: InputFormat, *, outer: bool, everything: bool
    ) -> None:
        self.input_format, self.entry = input_format, FORMATS[input_format.format]
        self._settings, self._schema = settings, schema
        self._extract = settings.extract if outer else {}
        self._own = [name for name in input_format.names if name not in self._extract]
        known = fields_of(input_format, self._extract, is_log=schema.is_log)
        names = Names(known, input_format.roles)
        self.numbers = {name: [*filter(None, [names.find(name)])] for name in (*schema.numeric, *schema.operands)}
        if "status" in schema.roles:
            statuses = names.all_for("status")
            self.numbers["status"] = [
                name for name in statuses if schema.left_out.get(name, "the status") == "the status"
            ]
            if statuses and self.numbers.get("bytes") == []:
                self.numbers["bytes"] = names.all_for("bytes")[:1]
        measured = {name for fields in self.numbers.values() for name in fields}
        keyed_by = settings.session or settings.key or ("device" if schema.key else None)
        self._key = names.for_role(keyed_by) if keyed_by else None
        self._label = names.find(settings.label)
        self._time = tuple(filter(None, map(names.find, input_format.time))) if schema.time else ()
        self._messages = names.all_for("message") if schema.is_log and self.entry.kind != "log" else []
        if input_format.format == "journald":
            self._messages = ["MESSAGE"]
        self._levels = names.all_for("level") if schema.is_log else []
        self._roles = {role: names.for_role(role) for role in USUAL_TEXTS if schema.is_log and role not in self.numbers}
        self.texts = {role: name for role, name in self._roles.items() if name and name not in measured}
        used = {*measured, self.texts.get("client"), *input_format.time, *self._messages[:1]}
        used |= set() if everything else {*self.texts.values(), *self._messages, *self._levels}
        others = [name for name in known if name not in used and name not in self.numbers and name not in self.texts]
        self._others = (
            others
            if everything
            else [name for name in others if name not in USUAL_TEXTS and is_carried(name, schema)][:_OTHER_TEXTS]
        )
        named = named_slices(settings, Names(others if schema.is_log else ()))
        self._others = list(dict.fromkeys([*self._others, *named]))
        self._words = None  # what the string kernel reads of a table
        if settings.model.svm.kernel == "string" and not schema.is_log:
            unfit = {*measured, *input_format.time, self._label}
            self._words = [name for name in known if name not in unfit and schema.left_out.get(name) != "a label"]
        first = input_format.names[:1] if input_format.format == "csv" and not schema.is_log else ()
        self._heading = next((name for name in first if name not in (*input_format.time, *measured)), None)
        self._undecided = self._watched(known, names, measured)
        self._request = names.for_role("request") if "path" not in input_format.names and "path" in known else None
        as_text = {self._key, self._label, self._heading, self._request, *self._time, *self._messages, *self._levels}
        as_text |= {*self.texts.values(), *self._others, *self._undecided, *(self._words or ())}
        as_text |= {"_PID"} if input_format.format == "journald" else set()
        self.fields = dict.fromkeys(name for name in self._own if name in measured or name in as_text)
        self.numeric = dict.fromkeys(name for name in self.fields if name not in as_text)

    def _watched(self, known: Sequence[str], names: Names, measured: set[str]) -> dict[str, str]:
        """Returns the fields that the schema has not judged, each with what a value must match to be judged by."""
        schema = self._schema
        judged = Names([*schema.numeric, *schema.left_out])
        watched = {name: _VALUE for name in known if not judged.find(name) and name not in measured}
        if schema.is_log:  # "status" may say "starting" before it says 200
            statuses = (name for name in names.all_for("status") if schema.left_out.get(name) == "text")
            watched |= dict.fromkeys(statuses, f"^{requests.STATUS}$")
        return watched

    @property
    def lacking(self) -> list[str]:
        """Lists what the schema makes features of, and this format does not have."""
        schema = self._schema
        fields = [name for name, own in self.numbers.items() if not own and name not in schema.unproven]
        fields += ["client"] * ("client" in schema.roles and "client" not in self.texts)
        return fields + ["messages"] * (schema.has_messages and self.input_format.format == "access")

    def cells(self, lines: Columns, written: Lines | None = None) -> Cells:
        """Cuts the lines into the fields that are needed. Some syntaxes are quicker given the lines as `written`."""
        cells = self.entry.syntax.cells(written or Lines(lines[TEXT]), self.input_format, self.fields, self.numeric)
        if self._request and "path" not in self._extract:
            cells.texts = requests.method_and_path(cells.texts[self._request]) | cells.texts
        if CONTAINER in lines:
            cells.texts["container"] = lines[CONTAINER]
        cells.texts |= {name: recognition.extracted(lines[TEXT], pattern) for name, pattern in self._extract.items()}
        return cells

    def columns(self, cells: Cells, lines: Columns, height: int, context: Context) -> Columns:
        """Returns the columns that these cells give. It leaves out those that the format has no field for."""
        texts, found = cells.texts, {}
        if cells.fits is not None and not cells.fits.all():
            why = filled("", cells.fault, pl.String, height) if isinstance(cells.fault, str) else cells.fault
            found[FAULT] = why.set(cells.fits, None)
        for role, name in self.texts.items():
            found |= requests.tidied(role, texts[name])
            texts[name] = found[role]  # for the key
        found |= {STATUS_TEXT if name == "status" else name: texts[name] for name in self._others}
        found |= self._numbers(cells)
        if self._key:
            key = texts[self._key].str.strip_chars()
            found[KEY] = key.set(empty, None) if (empty := key == "").any() else key
        if self._label:
            found[LABEL] = texts[self._label]
        found |= self._times(cells, lines.get(TIME), context)
        if self._schema.is_log:
            return found | self._of_log(cells, lines[TEXT])
        if self._heading:
            found[TOTALS] = texts[self._heading].str.contains(_TOTALS)
        if self._words is not None:
            words = [filled("", None, pl.String, height), *(texts[name] for name in self._words)]
            found[TEXT] = pl.select(pl.concat_str(words, separator=" ", ignore_nulls=True)).to_series()
        return found

    def _numbers(self, cells: Cells) -> Columns:
        values, found = dict(cells.numbers), {}
        if written := [*dict.fromkeys(name for own in self.numbers.values() for name in own if name in cells.texts)]:
            texts = [cells.texts[name] for name in written]
            rows, wrong = numbers.read(texts, self.input_format.decimal)
            for name, row in zip(written, rows, strict=True):
                read = pl.Series(row, nan_to_null=True)
                values[name] = first_of([read, values[name]]) if name in values else read
            # A log record is more than its numbers, and a column that began empty may turn out to be for remarks.
            lenient = {name for unproven in self._schema.unproven for name in self.numbers[unproven]}
            wrong[[self._schema.is_log or name in lenient for name in written]] = False
            if wrong.any():
                found[WRONG] = _first_wrong(texts, written, wrong)
        return found | {name: first_of(map(values.__getitem__, own)) for name, own in self.numbers.items() if own}

    def _times(self, cells: Cells, outside: pl.Series | None, context: Context) -> Columns:
        """The time that a wrapper or an outer format has given goes before the line's own."""
        time_format, leading = self.input_format.time_format, self.input_format.leading_time
        if not (self._time and time_format) or (outside is not None and not outside.has_nulls()):
            return {}
        stamps = finding.stamps([cells.texts[name] for name in self._time], self._time)
        known = (cells.leading_times, leading.utc) if leading and cells.leading_times is not None else None
        context = Context(zone_named("UTC"), context.latest, context.previous) if self.entry.utc else context
        time = pl.Series(timestamps.parse(stamps, time_format, context, known), nan_to_null=True)
        return {TIME: time if outside is None else first_of([outside, time])} | (
            {} if self._schema.is_log else {STAMP: stamps}
        )

    def _of_log(self, cells: Cells, text: pl.Series) -> Columns:
        name, texts, height = self.input_format.format, cells.texts, len(text)
        fits = filled("", True, pl.Boolean, height) if cells.fits is None else cells.fits
        found = {HEADED: fits if cells.headed is None else cells.headed}
        if (body := cells.body) is None and self._messages:
            body = first_of(texts[field] for field in self._messages)
        elif body is None and self.numbers.get("status"):
            body = text.clear(height)
        elif body is None:
            body, found[WHOLE] = text, fits
        if self.entry.gathers or (self._messages and self.numbers.get("status")):
            body = body.set(body == "", None)
        found[BODY] = body if fits.all() else body.zip_with(fits, text)
        if told := [field for field in self._levels if texts[field].count()]:
            scales = (levels.scale_of(name, field, self.input_format.names) for field in told)
            found[LEVEL] = first_of(map(levels.of_field, map(texts.__getitem__, told), scales))
        if "program" in self.texts:
            found[PROGRAM if self.entry.kind == "log" else UNIT] = texts[self.texts["program"]]
        if "unit" in self.texts:
            found[UNIT] = texts[self.texts["unit"]]
        if name == "journald":
            found[SHOWN] = _as_syslog(found, texts.get("_PID"))
        elif name == "json" and self._messages:
            found |= _message_first(text, found[BODY], self.input_format.paths[self._messages[0]][-1], fits)
        return found

    def change(self, cells: Cells, columns: Columns, context: Context, *, at_once: bool) -> Change | None:
        """Finds the first line that has something new. Its values decide what that is, or `at_once` those of all."""
        firsts: dict[str, int] = {}
        for name, pattern in self._undecided.items():
            if (column := cells.texts[name]).count() and (valued := column.str.contains(pattern)).any():
                valued = valued if cells.fits is None else valued & cells.fits
                firsts.update((name, row) for row in valued.arg_true().head(1))
        row, new = min(firsts.values(), default=None), cells.new_fields
        if row is not None and (at_once or not new or row < new.row):
            if at_once:
                due = {name: cells.texts[name] for name in firsts}
            else:
                due = {name: cells.texts[name].slice(row, 1) for name in firsts if firsts[name] == row}
            undated = self._schema.time and not at_once and (TIME not in columns or columns[TIME][row] is None)
            input_format = self._with_time(due, context) if undated else self.input_format
            schema = grown(self._schema, self._settings, input_format, due, late=not at_once)
            if schema != self._schema:
                return Change(0 if at_once else row, input_format, schema)
        return new and Change(new.row, new.input_format, self._schema)

    def _with_time(self, columns: Columns, context: Context) -> InputFormat:
        """A later version of a program may give its time another name."""
        named = {name: values for name, values in columns.items() if names_the_time(name)}
        if self.entry.kind != "fields" or self._settings.time != "auto":
            return self.input_format
        try:
            time, time_format = finding.in_fields(named, self._settings, context, is_log=self._schema.is_log)
        except Failure:
            return self.input_format
        return replace(self.input_format, time=time, time_format=time_format) if time else self.input_format


def is_carried(name: str, schema: Schema) -> bool:
    """Tells whether a log's records have this text field even when nobody has asked for it."""
    if name in (*USUAL_TEXTS, "failed_upstream", STATUS_TEXT) or schema.left_out.get(name) == SLICE:
        return schema.is_log
    is_own = schema.left_out.get(name) == "text" and name != "request" and schema.input_format.format != "journald"
    return schema.is_log and is_own and not why_no_measurement(name, in_log=False)


def fields_of(input_format: InputFormat, extract: Iterable[str], *, is_log: bool) -> list[str]:
    """Lists a format's own fields, and those that are made of them or of the whole line."""
    names = Names(input_format.names)
    has_request = is_log and names.for_role("request") and names.for_role("status") and not names.for_role("path")
    made = ["method", "path"] * bool(has_request) + ["container"] * (input_format.wrapper == "compose")
    return list(dict.fromkeys([*input_format.names, *made, *extract]))


def _first_wrong(texts: Sequence[pl.Series], names: Sequence[str], wrong: np.ndarray) -> pl.Series:
    at = np.flatnonzero(wrong.any(axis=0))
    which = wrong[:, at].argmax(axis=0)
    said = pl.Series(names).gather(which) + ": " + pl.concat(texts, rechunk=False).gather(which * wrong.shape[1] + at)
    return filled("", None, pl.String, wrong.shape[1]).scatter(at, said)


def _as_syslog(found: Columns, pid: pl.Series | None) -> pl.Series:
    """Writes the journal's entries as people are used to seeing them."""
    nothing = filled("", None, pl.String, len(found[BODY]))
    columns = {PROGRAM: nothing, UNIT: nothing} | found | {"pid": nothing if pid is None else pid}
    columns[PROGRAM] = first_of([columns[PROGRAM], columns[UNIT], filled("", "unknown", pl.String, len(nothing))])
    columns[BODY] = first_of([columns[BODY], filled("", "(no message)", pl.String, len(nothing))])
    parts = frame_of([columns[name].alias(name) for name in (PROGRAM, "pid", BODY)])
    forms = _AS_SYSLOG if parts["pid"].has_nulls() else _AS_SYSLOG[:1]
    return first_of(parts.select_seq(forms).get_columns())


def _message_first(text: pl.Series, body: pl.Series, key: str, fits: pl.Series) -> Columns:
    """Example lines are cut short, and JSON may have its message anywhere. So a late one is shown in front too."""
    if not (long := text.str.len_bytes() > _IN_SIGHT).any():
        return {}
    late = long & (text.str.find(f'"{key}"', literal=True) > _IN_SIGHT // 2) & fits
    if (at := (late & body.is_not_null()).arg_true()).is_empty():
        return {}
    return {SHOWN: text.clone().scatter(at, body[at] + " " + text[at])}
