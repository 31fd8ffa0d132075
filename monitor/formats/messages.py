"""What a log line says: its message and its level, and whether it is the daemon's own output, come back to it."""

import polars as pl

from monitor.config.settings import Settings
from monitor.data import LEVEL, MESSAGE, TEXT
from monitor.formats import levels
from monitor.formats.dialect import BODY, FAULT, HEADED, text_of
from monitor.formats.records import Binding
from monitor.formats.shapes import Shapes, shapes

OWN = "§own"  # Boolean
_OWN_NAME = r"^anomaly-monitor(?:@.*)?(?:\.service)?$"
_OWN_TEXT = (
    r"^ *(?:(?:[^ ]+ )?anomaly-monitor(?:@[^ ]+)?(?:\[[0-9]+\])?: "
    r'|\{"stream": ?".*"log_p":|\{"id": ?"[^"]*", ?"stream":.*"reasons":)'
)


class Messages:
    def __init__(self, settings: Settings, binding: Binding) -> None:
        self._binding = binding
        self._keeps_numbers = bool(settings.redact)  # the user's patterns may count on them
        roles, form = binding.roles, binding.dialect.format
        fields = {role: text_of(roles[role]) for role in ("level", "program", "unit") if role in roles}
        self._fields = list(fields.values())

        message = body = pl.col(BODY)
        if form == "text":
            message = levels.without_header(body)
        elif "message" in roles:
            message = body.str.strip_chars_start().str.splitn("\n", 2).struct[0]
        message = message.str.strip_chars()
        if "program" in fields and form not in ("json", "logfmt"):
            message = (pl.col(fields["program"]) + ": ").fill_null("") + message
        self._message = message.alias(MESSAGE)

        level = levels.from_text(body)
        if "level" in fields:
            told = pl.col(fields["level"])
            level = pl.when(told.is_null()).then(level).otherwise(levels.from_field(told, roles["level"]))
        self._level = level.alias(LEVEL)

        own = pl.repeat(False, pl.len()) if form == "journald" else body.str.contains(_OWN_TEXT)
        for role in fields.keys() - {"level"}:
            own |= pl.col(fields[role]).str.contains(_OWN_NAME)
        self._own = own

    def read(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, Shapes]:
        """The rows with MESSAGE, LEVEL and OWN; and the shapes of their bodies."""
        if BODY not in rows:
            rows = rows.hstack(self._bodies(rows))
        bodies = shapes(rows[BODY], map(rows.get_column, self._fields), keep_numbers=self._keeps_numbers)
        own = pl.Series(OWN, bodies.holds(self._own))
        if self._binding.dialect.format == "json":
            own |= rows[TEXT].str.contains(_OWN_TEXT)
        return rows.hstack([bodies.each(self._message), bodies.each(self._level), own]), bodies

    def _bodies(self, rows: pl.DataFrame) -> list[pl.Series]:
        """Gives the formats that have a field for the message the BODY and HEADED that the others have."""
        if name := self._binding.roles.get("message"):
            body = rows[text_of(name)]
        else:
            body = rows[TEXT].clear(len(rows)) if "status" in self._binding.numbers else rows[TEXT]
        fits = rows[FAULT].is_null()
        return [(body if fits.all() else body.zip_with(fits, rows[TEXT])).alias(BODY), fits.alias(HEADED)]
