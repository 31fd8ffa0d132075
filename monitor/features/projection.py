"""Keeps the columns of each record that samples are made from, and drops the rest."""

from collections.abc import Sequence

import nanoarrow
import numpy as np
import polars as pl

from monitor.config.settings import Settings
from monitor.core.errors import Failure
from monitor.core.frames import frame_of
from monitor.core.masking import Redactor, check_pattern
from monitor.core.records import (
    BODY,
    KEY,
    LABEL,
    LEVEL,
    LEVELS,
    LINE,
    MESSAGE,
    OURS,
    REJECTED,
    REPEATS,
    SOURCE,
    TEXT,
    TIME,
    Rejected,
    Samples,
    Schema,
)
from monitor.features.derive import operands
from monitor.features.lists import flatten, nest
from monitor.features.samples import (
    ALWAYS,
    CLIENTS,
    EXAMPLES,
    RAW_IN_CELLS,
    SLICES,
    STATUS,
    TEMPLATES,
    TEXTS,
    fields_of,
)
from monitor.features.slices.values import FILE, latency_field, sliced_fields
from monitor.features.templates.masks import Masker

FIELD = "§field "  # stands before the name of each text field that the records are sliced by
LATENCY = "§latency"  # the numeric field that says how long a request took, once more
_ID = "§id"  # of the template
_EXAMPLE_CHARACTERS = 1000
_KEY_CHARACTERS = 256
_LEVEL_NUMBER = (pl.col(LEVEL).to_physical() + 1).fill_null(0)


def is_grouped(settings: Settings, schema: Schema) -> bool:
    """Tells whether a sample is a window or a session, and not a single record."""
    return bool(settings.session) or (settings.window != "none" and (settings.window != "auto" or schema.is_log))


class Projection:
    def __init__(self, settings: Settings, schema: Schema) -> None:
        self.settings = settings
        self.is_log = schema.is_log
        grouped = is_grouped(settings, schema)
        self.is_sliced = self.is_log and grouped and not (settings.key or settings.session)
        self.slices_files = settings.slices == "auto" or FILE in settings.slices
        self.fields: list[str] = []
        self.latency: str | None = None
        self.masker = Masker(settings.redact, details=self.is_sliced)
        self._keeps_text = settings.model.svm.kernel == "string" and not grouped
        self._redactor = Redactor(settings.redact)
        self._always = settings.always if self.is_log and grouped else ()
        for pattern in settings.always:
            check_pattern("always", pattern)
        self._schema: Schema | None = None
        self.grow(schema)
        for name, expression in settings.derive.items():
            if unknown := sorted(operands(expression) - set(self.fields)):
                known = ", ".join([*self.fields, *schema.left_out][:12])
                raise Failure(f"derive.{name} names {unknown[0]!r}, but the fields are: {known}. Give one of them.")

    def grow(self, schema: Schema) -> None:
        """Takes up the numeric fields that have come since. Records picked from now on have them."""
        if schema is self._schema:
            return
        self._schema = schema
        self.fields = list(dict.fromkeys([*self.fields, *fields_of(schema)]))
        self.latency = latency_field(schema) if self.is_sliced else None
        types: dict[str, type[pl.DataType] | pl.DataType]
        types = {SOURCE: pl.String, LINE: pl.Int64, TIME: pl.Float64, KEY: pl.String}
        types |= dict.fromkeys(self.fields, pl.Float64) | {LABEL: pl.Boolean}
        if self.is_log or self._keeps_text:
            types[TEXT] = pl.String
        if self.is_log:
            types |= {MESSAGE: pl.String, LEVEL: pl.Enum(LEVELS), STATUS: pl.Float64, CLIENTS: pl.UInt64}
        self.nothing = pl.DataFrame(schema=types)
        self._nulls = {name: pl.Series(name, [None], kind) for name, kind in types.items()}

    def pick(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Returns the columns of `nothing`, whatever the records had, and then those that only some logs have."""
        found = {column.name: column for column in frame.get_columns()}
        extra = self._for_slices(found) if self.is_sliced else []
        if self.is_log and "status" in found:
            found[STATUS] = found["status"].alias(STATUS)
        if self.is_log and (clients := found.get("client")) is not None:
            hashes = clients.hash().alias(CLIENTS)
            found[CLIENTS] = hashes.set(clients.is_null(), None) if clients.has_nulls() else hashes
        if self._always:
            matches = pl.any_horizontal(pl.col(TEXT).str.contains(pattern) for pattern in self._always)
            extra.append(frame.select_seq(matches.alias(ALWAYS)).to_series())
        if REPEATS in found:
            extra.append(found[REPEATS])
        if not (self.settings.examples or self._keeps_text):
            found.pop(TEXT, None)
        for name in self._nulls.keys() - found.keys():
            found[name] = self._nulls[name].new_from_index(0, len(frame))
        return frame_of([*(found[name] for name in self._nulls), *extra])

    def _for_slices(self, found: dict[str, pl.Series]) -> list[pl.Series]:
        texts = (name for name, column in found.items() if column.dtype == pl.String and not name.startswith(OURS))
        columns = [found[name].alias(FIELD + name) for name in sliced_fields(texts, self.settings)]
        if self.latency and self.latency in found:
            columns.append(found[self.latency].alias(LATENCY))
        return [*columns, found[BODY]] if BODY in found and found[BODY].count() else columns

    def example(self, lines: pl.Series) -> pl.Series:
        """Cuts lines to the length that is kept of an example."""
        if _longest(lines) > _EXAMPLE_CHARACTERS:
            # A secret that is cut in two would no longer be recognised.
            lines = self._redactor.column(lines).str.head(_EXAMPLE_CHARACTERS)
        return lines

    def redacted(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Masks the secrets in all the raw text of picked records or of samples, so that they can be stored."""
        for name, texts in ((EXAMPLES, ["text"]), (SLICES, RAW_IN_CELLS)):
            if name in frame:
                frame = frame.with_columns(nest(self.masked(flatten(frame[name]), texts), name, len(frame)))
        return self.masked(
            frame, [name for name in frame.columns if name in (TEXT, MESSAGE, BODY) or name.startswith(FIELD)]
        )

    def masked(self, frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        """Masks the secrets in these columns."""
        return frame.with_columns(self._redactor.column(frame.get_column(name)) for name in names)

    def each_alone(self, frame: pl.DataFrame) -> Samples:
        """Makes a sample of each picked record."""
        if self.is_log:
            texts, ids, which, _ = self.masker.mask(frame[MESSAGE])
            frame = frame.with_columns(pl.Series(_ID, ids[which]), texts[which].alias(MESSAGE), _LEVEL_NUMBER)
            template, count = pl.col(_ID).alias("id"), pl.lit(1, pl.UInt32).alias("count")
            lists = {
                TEMPLATES: pl.struct(template, pl.col(LEVEL).alias("level"), count),
                TEXTS: pl.struct(template, text=pl.col(MESSAGE)),
                EXAMPLES: pl.struct(template, pl.lit(None, pl.String).alias("column"), count, text=pl.col(TEXT)),
            }
            frame = frame.with_columns(self.example(frame[TEXT]))
            frame = frame.with_columns(**{name: pl.concat_list(entry) for name, entry in lists.items()})
            frame = frame.drop(_ID, LEVEL, MESSAGE, CLIENTS, REPEATS, *[TEXT] * (not self._keeps_text), strict=False)
        return self.redacted(frame) if self._keeps_text else frame


def _longest(texts: pl.Series) -> int:
    """Returns at least the bytes of the longest text. Each of Arrow's views begins with that, so no query is needed."""
    parts = (
        np.frombuffer(part.view().buffer(1), np.uint32)[4 * part.offset :: 4]
        for part in nanoarrow.c_array_stream(texts)
    )
    return max((int(sizes.max(initial=0)) for sizes in parts), default=0)


def level_numbers(frame: pl.DataFrame) -> np.ndarray:
    """Returns each record's place in LEVELS, counted from 1, or 0 if it has no level."""
    levels = frame[LEVEL]
    if levels.null_count() == len(levels):
        return np.zeros(len(levels), np.uint8)
    return np.asarray(np.fmax(levels.to_physical().to_numpy() + 1, 0), np.uint8)


def repeats(frame: pl.DataFrame) -> np.ndarray | None:
    """Returns how many times each record counts, or None if all count once."""
    return frame[REPEATS].fill_null(1).to_numpy().astype(np.int64) if REPEATS in frame else None


def short_key() -> pl.Expr:
    """Cuts the key to the length that is kept of it."""
    return pl.col(KEY).str.head(_KEY_CHARACTERS)


def rejected_as(frame: pl.DataFrame, reason: str, detail: str) -> Rejected:
    """Rejects all of these records for one reason."""
    columns = frame[SOURCE], frame[LINE], *(pl.repeat(text, len(frame), eager=True) for text in (reason, detail))
    return pl.DataFrame(dict(zip(REJECTED, columns, strict=True)))
