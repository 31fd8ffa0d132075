"""Fields as records: numbers, times, keys and labels under the names of the stream's schema."""

import functools
import operator
from collections.abc import Sequence

import numpy as np
import polars as pl

from monitor.config.settings import Settings
from monitor.core.frames import filled, frame_of
from monitor.core.records import BODY, KEY, LABEL, LEVEL, LINE, MESSAGE, SOURCE, TEXT, TIME, InputFormat, Schema
from monitor.formats import cells, numbers
from monitor.formats.dialect import SHOWN, number_of, text_of
from monitor.formats.names import USUAL_TEXTS, Names, why_no_measurement
from monitor.formats.rejects import Rejects

_TEXTS = 32
_TRUE = ("1", "1.0", "1,0", "true", "yes", "anomaly")
_FALSE = ("0", "0.0", "0,0", "false", "no", "normal")
_TOTALS = "^ *(?:Totals?|TOTAL|Grand Total|Sum):? *$"


class Binding:
    """Which of one dialect's fields stands for what in the schema."""

    def __init__(self, settings: Settings, schema: Schema, dialect: InputFormat, *, everything: bool) -> None:
        self.dialect = dialect
        self._settings, self._schema = settings, schema
        known = cells.fields_of(dialect, settings.extract)
        names = Names(known)
        self.numbers = {name: names.find(name) for name in (*schema.numeric, *schema.operands)}
        self.key = names.for_role(settings.session or settings.key or "") if settings.session or settings.key else None
        self.label = names.find(settings.label)
        self.unknown_label: str | None = None  # the first that means nothing to us; its record is kept
        self.time = tuple(filter(None, map(names.find, dialect.time)))
        roles = (*schema.roles, "level", "message", "program", "unit") if schema.is_log else ()
        self.roles = {role: name for role in roles if (name := names.for_role(role))}
        if dialect.format == "journald" and schema.is_log and "_PID" in known:
            self.roles["pid"] = "_PID"
        if "status" in schema.roles:
            self.numbers["status"] = self.roles.get("status")
        self._texts = {"client": self.roles.get("client")} if "client" in schema.roles else {}
        if schema.is_log:
            usual = {role: name for role in USUAL_TEXTS if (name := names.for_role(role))}
            taken = {*usual.values(), *self.numbers.values(), *self.roles.values()}
            own = [name for name in known if schema.left_out.get(name) == "text" and name not in taken]
            own = [name for name in own if not why_no_measurement(name, in_log=False) and dialect.format != "journald"]
            self._texts |= {name: name for name in own[:_TEXTS]}
            self._texts |= {role: name for role, name in usual.items() if name not in self.numbers.values()}
        if everything:
            shown = {*self.numbers.values(), *self._texts.values(), *self.time, self.roles.get("message")}
            self._texts |= {name: name for name in known if name not in shown and name not in self.numbers}
        self._words = None  # what the string kernel reads of a table
        if settings.model.svm.kernel == "string" and not schema.is_log:
            unfit = {*self.numbers.values(), *self.time, self.label}
            self._words = [name for name in known if name not in unfit and schema.left_out.get(name) != "a label"]
        first = dialect.names[:1] if dialect.format == "csv" and not schema.is_log else ()
        self._heading = next((name for name in first if name not in (*self.time, *self.numbers.values())), None)
        as_text = {self.key, self.label, self._heading, *self.time, *self._texts.values(), *(self._words or ())}
        as_text |= {name for role, name in self.roles.items() if role != "status"}
        self.numeric = {name for name in self.numbers.values() if name} - as_text
        self.fields = {name for name in (*self.numbers.values(), *as_text) if name}

    @property
    def lacking(self) -> list[str]:
        """What the schema makes features of, and this dialect does not have."""
        fields = [name for name, field in (self.numbers | self._texts).items() if not field]
        return fields + ["messages"] * (self._schema.has_messages and not self.dialect.has_messages)

    def frame(self, rows: pl.DataFrame, source: str, rejects: Rejects) -> pl.DataFrame:
        if self._heading:
            totals = rows[text_of(self._heading)].str.contains(_TOTALS)
            rows = rejects.without(rows, totals, "malformed", pl.lit("it is a row of totals"))
        rows = self._with_numbers(rows, rejects)

        def column(working: str | None, name: str, kind: type[pl.DataType]) -> pl.Series:
            return rows.get_column(working).alias(name) if working else filled(name, None, kind, len(rows))

        key = column(self.key and text_of(self.key), KEY, pl.String)
        columns = [filled(SOURCE, source, pl.String, len(rows)), rows[LINE], rows[TIME]]
        columns.append(_stripped(key) if self.key else key)
        if self.label:
            columns.append(self._labels(rows[text_of(self.label)]))
        if self._schema.is_log:
            columns.append(rows[SHOWN].alias(TEXT) if SHOWN in rows else rows[TEXT])
            columns += [rows[name] for name in (BODY, MESSAGE, LEVEL) if name in rows]
        elif self._words is not None:
            words = pl.concat_str(pl.lit(None), *map(text_of, self._words), separator=" ", ignore_nulls=True)
            columns.append(rows.with_columns(words.alias(TEXT))[TEXT])
        columns += [column(field and number_of(field), name, pl.Float64) for name, field in self.numbers.items()]
        columns += [column(field and text_of(field), name, pl.String) for name, field in self._texts.items()]
        return frame_of(columns)

    def _labels(self, written: pl.Series) -> pl.Series:
        """An unknown word is no label, for the field may be about something else."""
        word = pl.first().str.strip_chars().str.to_lowercase()
        label = pl.when(word.is_in(_TRUE + _FALSE)).then(word.is_in(_TRUE))
        labels = written.to_frame().select(label.alias(LABEL)).to_series()
        if labels.null_count() > written.null_count():
            odd = written.filter(labels.is_null()).to_frame().filter(~word.is_in(numbers.MISSING))
            self.unknown_label = self.unknown_label or next(iter(odd.to_series().head(1)), None)
        return labels

    def _with_numbers(self, rows: pl.DataFrame, rejects: Rejects) -> pl.DataFrame:
        present, has = list(dict.fromkeys(filter(None, self.numbers.values()))), set(rows.columns)
        if written := [name for name in present if text_of(name) in has]:
            texts = [rows.get_column(text_of(name)) for name in written]
            values, wrong = numbers.read(texts, self.dialect.decimal)
            columns = {column.name: column for column in rows.get_columns()}
            for name, row in zip(map(number_of, written), values, strict=True):
                read = pl.Series(name, row, nan_to_null=True)
                columns[name] = read.zip_with(read.is_not_null(), columns[name]) if name in has else read
            rows = frame_of(list(columns.values()))
            # A log record is more than its numbers, and a column that began empty may turn out to be for remarks.
            lenient = set(map(self.numbers.get, self._schema.unproven))
            wrong[[self._schema.is_log or name in lenient for name in written]] = False
            if (bad := np.asarray(wrong.any(axis=0))).any():
                rows = rejects.without(
                    rows, pl.Series(bad), "not_a_number", pl.lit(_first_wrong(texts, written, wrong))
                )
        found = list(map(number_of, present))
        if not self._schema.is_log and all(rows.get_column(name).has_nulls() for name in found):
            empty = functools.reduce(operator.and_, (rows[name].is_null() for name in found), rows[LINE] > -1)
            rows = rejects.without(rows, empty, "no_values", pl.lit("it has a value for none of the features"))
        return rows


def _stripped(key: pl.Series) -> pl.Series:
    key = key.str.strip_chars()
    return key.set(empty, None) if (empty := key == "").any() else key


def _first_wrong(texts: Sequence[pl.Series], names: Sequence[str], wrong: np.ndarray) -> pl.Series:
    """For each row that has one, the first text that is no number, after the name of its field."""
    at = np.flatnonzero(wrong.any(axis=0))
    which = wrong[:, at].argmax(axis=0)
    return pl.Series(names).gather(which) + ": " + pl.concat(texts, rechunk=False).gather(which * wrong.shape[1] + at)
