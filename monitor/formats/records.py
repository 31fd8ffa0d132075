"""Fields as records: numbers, times, keys and labels under the names of the stream's layout."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from monitor.config.settings import Settings
from monitor.data import KEY, LABEL, LEVEL, LINE, MESSAGE, SOURCE, TEXT, TIME, Layout
from monitor.formats import cells, levels, numbers
from monitor.formats.dialect import BODY, FAULT, HEADED, Dialect, number_of, text_of
from monitor.formats.lines import Refusals
from monitor.formats.names import Names
from monitor.formats.traces import TRACE

_TRUE = ("1", "1.0", "1,0", "true", "yes", "anomaly")
_OWN_NAME = r"^anomaly-monitor(?:@.*)?(?:\.service)?$"
_OWN_TEXT = r'^\s*(?:(?:[^ ]+ )?anomaly-monitor(?:@[^ ]+)?(?:\[[0-9]+\])?: |\{"stream": ?".*"log_p":|\{"id": ?"[^"]*", ?"stream":.*"reasons":)'


class Binding:
    """Which of one dialect's fields stands for what in the layout."""

    def __init__(self, settings: Settings, layout: Layout, dialect: Dialect, *, everything: bool) -> None:
        self.dialect = dialect
        self._settings, self._layout = settings, layout
        known = cells.fields_of(dialect, settings.extract)
        names = Names(known)
        conventional = layout.details["conventional"]
        self.numbers = {name: names.find(name) for name in (*layout.numeric, *layout.details["operands"])}
        self.key = names.for_role(settings.session or settings.key or "") if settings.session or settings.key else None
        self.label = names.find(settings.label)
        self.time = tuple(filter(None, map(names.find, dialect.time)))
        roles = (*conventional, "level", "message", "program", "unit") if layout.is_log else ()
        self.roles = {role: name for role in roles if (name := names.for_role(role))}
        if "status" in conventional:
            self.numbers["status"] = self.roles.get("status")
        self._texts = {"client": self.roles.get("client")} if "client" in conventional else {}
        if everything:
            shown = {*self.numbers.values(), *self._texts.values(), *self.time, self.roles.get("message")}
            self._texts |= {name: name for name in known if name not in shown and name not in self.numbers}
        self._for_kernel = settings.model.svm.kernel == "string" and not layout.is_log
        if self._for_kernel:
            unfit = {*self.numbers.values(), *self.time, self.label}
            self._words = [name for name in known if name not in unfit and layout.left_out.get(name) != "a label"]
        else:
            self._words = []
        as_text = {self.key, self.label, *self.time, *self._texts.values(), *self._words}
        as_text |= {name for role, name in self.roles.items() if role != "status"}
        self.numeric = {name for name in self.numbers.values() if name} - as_text
        self.fields = {name for name in (*self.numbers.values(), *as_text) if name}

    def with_bodies(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Gives the formats that have a field for the message the BODY and HEADED that the others have."""
        if BODY in rows or self.dialect.format == "access":
            return rows
        fits = pl.col(FAULT).is_null()
        if "message" in self.roles:
            message = pl.col(text_of(self.roles["message"]))
        else:
            message = pl.lit(None, pl.String) if "status" in self.numbers else pl.col(TEXT)
        return rows.with_columns(pl.when(fits).then(message).otherwise(TEXT).alias(BODY), fits.alias(HEADED))

    def own(self, rows: pl.DataFrame) -> pl.Series:
        """Which records are the daemon's own output, come back to it."""
        names = [pl.col(text_of(self.roles[role])) for role in ("program", "unit") if role in self.roles]
        texts = [pl.col(BODY)] if BODY in rows and self.dialect.format != "journald" else []
        if self.dialect.format == "json":
            texts.append(pl.col(TEXT))
        tests = [*(name.str.contains(_OWN_NAME) for name in names), *(text.str.contains(_OWN_TEXT) for text in texts)]
        return rows.select(pl.any_horizontal(tests)).to_series() if tests else pl.Series([False])

    def frame(self, rows: pl.DataFrame, source: str, refusals: Refusals) -> pl.DataFrame:
        rows = self._with_numbers(rows, refusals)
        nothing = pl.lit(None, pl.String)
        key = pl.col(text_of(self.key)).str.strip_chars() if self.key else nothing
        ours = {SOURCE: pl.lit(source, pl.String), LINE: pl.col(LINE), TIME: pl.col(TIME), KEY: key.replace("", None)}
        if self.label:
            label = pl.col(text_of(self.label)).str.strip_chars().str.to_lowercase()
            ours[LABEL] = pl.when(~label.is_in(numbers.MISSING)).then(label.is_in(_TRUE))
        if self._layout.is_log:
            ours |= self._log_columns(rows)
        elif self._for_kernel:
            ours[TEXT] = pl.concat_str(nothing, *map(text_of, self._words), separator=" ", ignore_nulls=True)
        columns = rows.with_columns(**ours)[list(ours)].get_columns()
        for name, field in self.numbers.items():
            columns.append(_renamed(rows, field and number_of(field), name, pl.Float64()))
        for name, field in self._texts.items():
            columns.append(_renamed(rows, field and text_of(field), name, pl.String()))
        return pl.DataFrame(columns)

    def _with_numbers(self, rows: pl.DataFrame, refusals: Refusals) -> pl.DataFrame:
        present = list(dict.fromkeys(filter(None, self.numbers.values())))
        if written := [name for name in present if text_of(name) in rows]:
            values, wrong = numbers.read(rows[list(map(text_of, written))].get_columns(), self.dialect.decimal)
            columns = [pl.Series(number_of(name), values[i], nan_to_null=True) for i, name in enumerate(written)]
            rows = rows.with_columns(each.fill_null(rows[each.name]) if each.name in rows else each for each in columns)
            # A log record is more than its numbers, and a column that began empty may turn out to be for remarks.
            lenient = set(map(self.numbers.get, self._layout.details["unproven"]))
            wrong[[self._layout.is_log or name in lenient for name in written]] = False
            if (bad := wrong.any(axis=0)).any():
                detail = _first_wrong(rows, written, wrong)
                rows = refusals.without(
                    rows.with_columns(detail.alias(FAULT)), pl.Series(bad), "not_a_number", pl.col(FAULT)
                )
        columns = rows[list(map(number_of, present))].get_columns()
        if not self._layout.is_log and all(column.has_nulls() for column in columns):
            empty = rows.with_columns(
                pl.all_horizontal(True, *(pl.col(each.name).is_null() for each in columns)).alias(FAULT)
            )[FAULT]
            rows = refusals.without(rows, empty, "no_values", pl.lit("it has a value for none of the features"))
        return rows

    def _log_columns(self, rows: pl.DataFrame) -> dict[str, pl.Expr]:
        text = pl.concat_str(TEXT, TRACE, separator="\n", ignore_nulls=True) if TRACE in rows else pl.col(TEXT)
        if BODY not in rows:
            return {TEXT: text, MESSAGE: pl.lit(None, pl.String), LEVEL: pl.lit(None, pl.String)}
        message = pl.col(BODY)
        if self.dialect.format == "text":
            message = levels.without_header(message)
        elif "message" in self.roles:
            message = message.str.extract(r"^\s*([^\n]*)")
        message = message.str.strip_chars()
        if "program" in self.roles and self.dialect.format not in ("json", "logfmt"):
            message = pl.coalesce(pl.col(text_of(self.roles["program"])) + ": " + message, message)
        level = pl.lit(None, pl.String)
        if name := self.roles.get("level"):
            level = levels.from_field(pl.col(text_of(name)), name)
        if not name or rows[text_of(name)].has_nulls():
            untold = pl.when(pl.col(text_of(name)).is_null()) if name else pl.when(True)
            level = pl.coalesce(level, untold.then(levels.from_text(rows[BODY])))
        return {TEXT: text, MESSAGE: message, LEVEL: level}


def _renamed(rows: pl.DataFrame, column: str | None, name: str, kind: pl.DataType) -> pl.Series:
    return rows.get_column(column).alias(name) if column else pl.Series(name, dtype=kind).clear(len(rows))


def _first_wrong(rows: pl.DataFrame, names: Sequence[str], wrong: np.ndarray) -> pl.Series:
    at = np.flatnonzero(wrong.any(axis=0))
    which = wrong[:, at].argmax(axis=0)
    cell = pl.concat(rows[list(map(text_of, names))].get_columns(), rechunk=False).gather(which * len(rows) + at)
    return cell.clear(len(rows)).scatter(at, pl.Series(names).gather(which) + ": " + cell)
