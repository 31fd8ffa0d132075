"""What a log line says: its message and its level, and whether it is the daemon's own output, come back to it."""

import functools

import numpy as np
import polars as pl

from monitor.config.settings import Settings
from monitor.core.frames import filled, frame_of
from monitor.core.masking import Redactor
from monitor.core.memo import Memo
from monitor.core.records import BODY, LEVEL, MESSAGE, TEXT
from monitor.formats.binding import Binding
from monitor.formats.dialect import FAULT, HEADED, SHOWN, text_of
from monitor.formats.logs import levels, traces
from monitor.formats.logs.shapes import shapes

OWN = "§own"  # Boolean
_CHARACTERS = 1000
_IN_SIGHT = 240  # so much of an example line is printed
_LATER_LINES_AND_COLOURS = r"(?s)\n.*|\x1b\[[0-9;]*m"
_WORD_WITH_DIGIT = r"[A-Za-z_.-]*[0-9](?:[0-9A-Za-z_.:/+-]*[0-9A-Za-z_])?"
_OWN_NAME = r"^anomaly-monitor(?:@.*)?(?:\.service)?$"
_OWN_TEXT = (
    r"^ *(?:(?:[^ ]+ )?anomaly-monitor(?:@[^ ]+)?(?:\[[0-9]+\])?: "
    r'|\{"stream": ?".*"log_p":|\{"id": ?"[^"]*", ?"stream":.*"reasons":)'
)


def gist(message: pl.Expr) -> pl.Expr:
    """The first line, with 0 for each word that has a digit."""
    line = message.str.head(_CHARACTERS).str.replace_all(_LATER_LINES_AND_COLOURS, "")
    return line.str.replace_all(_WORD_WITH_DIGIT, "0")


class _Meaning:
    """MESSAGE, LEVEL, OWN and LOOK, from the shape of a body and from the fields that have these roles."""

    def __init__(self, format: str, roles: dict[str, str], redact: tuple[str, ...]) -> None:
        self._level = roles.get("level", "")
        self._redactor = Redactor(redact) if redact else None  # the built-in patterns can wait until fewer are left
        body = pl.col(BODY)
        message = (levels.without_header(body) if format == "text" else body).str.strip_chars()
        if "program" in roles and format not in ("json", "logfmt"):
            message = (pl.col(text_of(roles["program"])) + ": ").fill_null("") + message
        own = pl.repeat(False, pl.len()) if format == "journald" else body.str.contains(_OWN_TEXT)
        for role in roles.keys() - {"level"}:
            own |= pl.col(text_of(roles[role])).str.contains(_OWN_NAME)
        level = levels.in_text(body).alias(LEVEL)
        self._first = (message if redact else gist(message)).alias(MESSAGE), level, own.fill_null(False).alias(OWN)

    def __call__(self, shapes: pl.DataFrame) -> pl.DataFrame:
        messages, found, own, may_tell = shapes.select_seq(*self._first, traces.MAY_TELL).get_columns()
        if self._redactor:
            messages = self._redactor.column(messages).to_frame().select(gist(pl.first())).to_series()
        level = levels.read(found, shapes[text_of(self._level)] if self._level else None, self._level)
        return frame_of([messages, level, own, traces.looks(shapes[BODY], may_tell)])


@functools.lru_cache(16)
def _meanings(format: str, roles: tuple[tuple[str, str], ...], redact: tuple[str, ...]) -> Memo:
    """One for all the origins that are alike, for a stream may have thousands."""
    return Memo(_Meaning(format, dict(roles), redact))


class Messages:
    def __init__(self, settings: Settings, binding: Binding) -> None:
        self._binding = binding
        self._keeps_numbers = bool(settings.redact)  # the user's patterns may count on digits
        roles = {role: binding.roles[role] for role in ("level", "program", "unit") if role in binding.roles}
        self._fields = list(map(text_of, roles.values()))
        self._meanings = _meanings(binding.dialect.format, tuple(roles.items()), tuple(settings.redact))

    def read(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds MESSAGE, LEVEL, OWN and LOOK; and SHOWN, where the line as it stands would show little."""
        if BODY not in rows:
            rows = rows.hstack(self._bodies(rows))
        bodies = shapes(rows[BODY], keep_numbers=self._keeps_numbers)
        meanings, which = self._meanings([bodies, *map(rows.get_column, self._fields)])
        at = pl.Series(which.astype(np.uint32))
        added = {column.name: column[at] for column in meanings.get_columns()}
        if self._binding.dialect.format == "json":
            added[OWN] |= rows[TEXT].str.contains(_OWN_TEXT)
        return rows.hstack([*added.values(), *self._shown(rows)])

    def _shown(self, rows: pl.DataFrame) -> list[pl.Series]:
        """Example lines are cut short, and JSON may have its message anywhere."""
        roles, dialect, text = self._binding.roles, self._binding.dialect, rows[TEXT]
        if dialect.format == "journald":
            program, unit, pid = (
                pl.col(text_of(roles[role])) if role in roles else pl.lit(None, pl.String)
                for role in ("program", "unit", "pid")
            )
            writer = pl.coalesce(program, unit, pl.lit("unknown"))
            said = pl.col(BODY).fill_null("(no message)")
            line = pl.concat_str(writer, pl.format("[{}]", pid).fill_null(""), pl.lit(": "), said)
            return [rows.select(line.alias(SHOWN)).to_series()]
        if dialect.format != "json" or not (path := dialect.paths.get(roles.get("message", ""))):
            return []
        if not (long := text.str.len_bytes() > _IN_SIGHT).any():
            return []
        late = long & (text.str.find(f'"{path[-1]}"', literal=True) > _IN_SIGHT // 2) & rows[HEADED]
        if (at := (late & rows[BODY].is_not_null()).arg_true()).is_empty():
            return []
        return [text.alias(SHOWN).scatter(at, rows[BODY][at] + " " + text[at])]

    def _bodies(self, rows: pl.DataFrame) -> list[pl.Series]:
        """Gives the formats that have a field for the message the BODY and HEADED that the others have."""
        if name := self._binding.roles.get("message"):
            body = rows[text_of(name)]
        else:
            body = rows[TEXT].clear(len(rows)) if "status" in self._binding.numbers else rows[TEXT]
        if not rows[FAULT].count():
            return [body.alias(BODY), filled(HEADED, True, pl.Boolean, len(rows))]
        fits = rows[FAULT].is_null()
        return [body.zip_with(fits, rows[TEXT]).alias(BODY), fits.alias(HEADED)]
