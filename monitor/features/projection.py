"""Keeps of each record what samples are made from."""

import polars as pl

from monitor.config.settings import Settings
from monitor.core.errors import Failure
from monitor.core.frames import frame_of
from monitor.core.masking import Redactor
from monitor.core.records import (
    KEY,
    LABEL,
    LEVEL,
    LEVELS,
    LINE,
    MESSAGE,
    REJECTED,
    SOURCE,
    TEXT,
    TIME,
    Rejected,
    Samples,
    Schema,
)
from monitor.features.derive import operands
from monitor.features.lists import flatten, nest
from monitor.features.samples import CLIENTS, EXAMPLES, STATUS, TEMPLATES, TEXTS, fields_of
from monitor.features.templates.masks import Masker

_ID = "§id"  # of the template
_EXAMPLE_CHARACTERS = 1000
_KEY_CHARACTERS = 256
_LEVEL_NUMBER = (pl.col(LEVEL).to_physical() + 1).fill_null(0)


def is_grouped(settings: Settings, schema: Schema) -> bool:
    """Whether a sample is a window or a session."""
    return bool(settings.session) or (settings.window != "none" and (settings.window != "auto" or schema.is_log))


class Projection:
    def __init__(self, settings: Settings, schema: Schema) -> None:
        self.is_log = schema.is_log
        self.fields = fields_of(schema)
        for name, expression in settings.derive.items():
            if unknown := sorted(operands(expression) - set(self.fields)):
                known = ", ".join([*self.fields, *schema.left_out][:12])
                raise Failure(f"derive.{name} names {unknown[0]!r}, but the fields are: {known}. Give one of them.")
        self._keeps_text = settings.model.svm.kernel == "string" and not is_grouped(settings, schema)
        self._examples = settings.examples
        self.masker = Masker(settings.redact)
        self._redactor = Redactor(settings.redact)
        self._types: dict[str, type[pl.DataType] | pl.DataType] = {
            SOURCE: pl.String,
            LINE: pl.Int64,
            TIME: pl.Float64,
            KEY: pl.String,
        }
        self._types |= dict.fromkeys(self.fields, pl.Float64) | {LABEL: pl.Boolean}
        if self.is_log or self._keeps_text:
            self._types[TEXT] = pl.String
        if self.is_log:
            self._types |= {MESSAGE: pl.String, LEVEL: pl.Enum(LEVELS), STATUS: pl.Float64, CLIENTS: pl.UInt64}
        self.nothing = pl.DataFrame(schema=self._types)
        self._nulls = {name: pl.Series(name, [None], kind) for name, kind in self._types.items()}

    def pick(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Always the columns of `nothing`, whatever the records had."""
        found = {column.name: column for column in frame.get_columns()}
        if self.is_log and "status" in found:
            found[STATUS] = found["status"].alias(STATUS)
        if self.is_log and (clients := found.get("client")) is not None:
            hashes = clients.hash().alias(CLIENTS)
            found[CLIENTS] = hashes.set(clients.is_null(), None) if clients.has_nulls() else hashes
        if not (self._examples or self._keeps_text):
            found.pop(TEXT, None)
        for name in self._types.keys() - found.keys():
            found[name] = self._nulls[name].new_from_index(0, len(frame))
        return frame_of([found[name] for name in self._types])

    def example(self, lines: pl.Series) -> pl.Series:
        if (lines.str.len_bytes() > _EXAMPLE_CHARACTERS).any():
            # A secret that is cut in two would no longer be recognised.
            lines = self._redactor.column(lines).str.head(_EXAMPLE_CHARACTERS)
        return lines

    def redacted(self, frame: pl.DataFrame) -> pl.DataFrame:
        if EXAMPLES in frame:
            examples = flatten(frame[EXAMPLES])
            examples = examples.with_columns(self._redactor.column(examples["text"]))
            frame = frame.with_columns(nest(examples, EXAMPLES, len(frame)))
        return frame.with_columns(self._redactor.column(frame[name]) for name in (TEXT, MESSAGE) if name in frame)

    def each_alone(self, frame: pl.DataFrame) -> Samples:
        """A sample for each record."""
        if self.is_log:
            texts, ids, which = self.masker.mask(frame[MESSAGE])
            frame = frame.with_columns(pl.Series(_ID, ids[which]), texts[which].alias(MESSAGE), _LEVEL_NUMBER)
            template, count = pl.col(_ID).alias("id"), pl.lit(1, pl.UInt32).alias("count")
            lists = {
                TEMPLATES: pl.struct(template, pl.col(LEVEL).alias("level"), count),
                TEXTS: pl.struct(template, text=pl.col(MESSAGE)),
                EXAMPLES: pl.struct(template, pl.lit(None, pl.String).alias("column"), count, text=pl.col(TEXT)),
            }
            frame = frame.with_columns(self.example(frame[TEXT]))
            frame = frame.with_columns(**{name: pl.concat_list(entry) for name, entry in lists.items()})
            frame = frame.drop(_ID, LEVEL, MESSAGE, CLIENTS, *([] if self._keeps_text else [TEXT]))
        return self.redacted(frame) if self._keeps_text else frame


def level_numbers(frame: pl.DataFrame) -> pl.Series:
    """From 1, and 0 for none."""
    return frame[LEVEL].to_frame().select(_LEVEL_NUMBER).to_series()


def short_key() -> pl.Expr:
    return pl.col(KEY).str.head(_KEY_CHARACTERS)


def rejected_as(frame: pl.DataFrame, reason: str, detail: str) -> Rejected:
    columns = frame[SOURCE], frame[LINE], *(pl.repeat(text, len(frame), eager=True) for text in (reason, detail))
    return pl.DataFrame(dict(zip(REJECTED, columns, strict=True)))
