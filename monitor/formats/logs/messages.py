"""Works out what a log's line says: its message, its level, and whether it is the daemon's own output come back.

A log has few different messages once their numbers are written 0. So the regular expressions run once for each such
shape, and the answers are remembered (memoisation).
"""

import functools

import numpy as np
import polars as pl

from monitor.core.frames import frame_of
from monitor.core.masking import Redactor
from monitor.core.memo import Memo
from monitor.core.records import BODY, LEVEL, MESSAGE, REPEATS
from monitor.formats.logs import levels, traces
from monitor.formats.logs.shapes import shapes

PROGRAM = "§program"  # String: the writer's name, which goes in front of the message
UNIT = "§unit"  # String: another name of the writer
OWN = "§own"  # Boolean: the daemon wrote the line itself
MAY_HOLD = "§may hold"  # Boolean: the message may have fields in it, a time of its own, or a count

OWN_TEXT = (
    r"^ *(?:(?:[^ ]+ )?anomaly-monitor(?:@[^ ]+)?(?:\[[0-9]+\])?: "
    r'|\{"stream": ?".*"log_p":|\{"id": ?"[^"]*", ?"stream":.*"reasons":)'
)
OWN_NAME = r"^anomaly-monitor(?:@.*)?(?:\.service)?$"
_CHARACTERS = 1000
_LATER_LINES_AND_COLOURS = r"(?s)\n.*|\x1b\[[0-9;]*m"
_WORD_WITH_DIGIT = r"[A-Za-z_.-]*[0-9](?:[0-9A-Za-z_.:/+-]*[0-9A-Za-z_])?"
_CLOCK = "^.{0,40}[0-9]:[0-9]+:[0-9]"
_REPEATED = r"(?s)^ *(?:(?:last )?message repeated (?P<times>[1-9][0-9]{0,6}) times)(?:: \[ ?(?P<said>.*)\])? *$"


def gist(message: pl.Expr) -> pl.Expr:
    """Returns the first line, with 0 for each word that has a digit."""
    line = message.str.head(_CHARACTERS).str.replace_all(_LATER_LINES_AND_COLOURS, "")
    return line.str.replace_all(_WORD_WITH_DIGIT, "0")


def repeats(bodies: pl.Series) -> dict[str, pl.Series]:
    """Reads rsyslog's `message repeated 5 times: [ ... ]` as that message with REPEATS, if any line says so."""
    if not (said := bodies.str.contains("message repeated ", literal=True)).any():
        return {}
    at = said.arg_true()
    times, inner = bodies[at].str.extract_groups(_REPEATED).struct.unnest()
    counts = pl.Series(np.ones(len(bodies), np.uint32)).scatter(at, times.cast(pl.UInt32).fill_null(1))
    return {BODY: bodies.clone().scatter(at, inner.zip_with(inner.is_not_null(), bodies[at])), REPEATS: counts}


class _Meaning:
    """Gives MESSAGE, LEVEL, OWN, MAY_HOLD and LOOK, from the shape of a body and the names of its writer."""

    def __init__(self, is_text: bool, writers: tuple[str, ...], redact: tuple[str, ...], may_hold: str) -> None:
        self._redactor = Redactor(redact) if redact else None  # the built-in patterns can wait until fewer are left
        body = pl.col(BODY)
        message = (levels.without_header(body) if is_text else body).str.strip_chars()
        if PROGRAM in writers:
            message = (pl.col(PROGRAM) + ": ").fill_null("") + message
        own = pl.any_horizontal(body.str.contains(OWN_TEXT), *(pl.col(name).str.contains(OWN_NAME) for name in writers))
        self._first = (
            (message if redact else gist(message)).alias(MESSAGE),
            levels.in_text(body).alias(LEVEL),
            own.fill_null(False).alias(OWN),
            body.str.contains(f"{may_hold}|{_CLOCK}|message repeated ").fill_null(False).alias(MAY_HOLD),
            traces.MAY_TELL,
        )

    def __call__(self, shapes: pl.DataFrame) -> pl.DataFrame:
        messages, found, own, may_hold, may_tell = shapes.select_seq(self._first).get_columns()
        if self._redactor:
            messages = self._redactor.column(messages).to_frame().select(gist(pl.first())).to_series()
        return frame_of([messages, levels.of_words(found), own, may_hold, traces.looks(shapes[BODY], may_tell)])


@functools.lru_cache(16)
def _meanings(is_text: bool, writers: tuple[str, ...], redact: tuple[str, ...], may_hold: str) -> Memo:
    """Returns the one memo of all the origins that are alike, for a stream may have thousands."""
    return Memo(_Meaning(is_text, writers, redact, may_hold))


def read(
    columns: dict[str, pl.Series], redact: tuple[str, ...], may_hold: str, *, is_text: bool
) -> dict[str, pl.Series]:
    """Returns MESSAGE, LEVEL, OWN, MAY_HOLD and LOOK for lines that have a BODY, and perhaps a level from a field."""
    writers = [columns[name].alias(name) for name in (PROGRAM, UNIT) if name in columns]
    bodies = shapes(columns[BODY].alias(BODY), keep_numbers=bool(redact))  # the user's patterns may count on digits
    meanings, which = _meanings(is_text, tuple(each.name for each in writers), redact, may_hold)([bodies, *writers])
    at = pl.Series(which.astype(np.uint32))
    found = {column.name: column[at] for column in meanings.get_columns()}
    return found | {LEVEL: levels.combined(columns.get(LEVEL), found[LEVEL].to_numpy())}
