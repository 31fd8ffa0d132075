"""Reads the reports of sysstat: sar, mpstat, pidstat and iostat.

A report has its date only on its first line, repeats its header, and may have several tables that take turns. So each
row is written again as key=value pairs with a whole time stamp, and is then read as logfmt. That takes a step in
Python for each line, which a few rows a second can afford.
"""

import re
from datetime import date, datetime, timedelta

import msgspec
import polars as pl

from monitor.core.records import LINE, TEXT
from monitor.formats.lines import Rejects
from monitor.formats.state import ParserState, ReportState
from monitor.formats.timestamps.calendar import Context

_DATE = r"[0-9]{1,4}[-/.][0-9]{2}[-/.][0-9]{2,4}"
_CLOCK = r"([0-9]{2}):([0-9]{2}:[0-9]{2})(?: ([AP])M)?"
_BANNER = rf"Linux \S+ \(\S+\)\s+({_DATE})\s"
LOOKS = rf"{_BANNER}|avg-cpu: +%|Device:? +(?:tps|r/s|rrqm/s) |{_CLOCK} +(?:[A-Za-z]+ +)*(?:%[a-z]+|kbmemfree|\w+/s) "

_DATE_FORMATS = ("%Y-%m-%d", "%m/%d/%Y", "%m/%d/%y", "%d/%m/%Y", "%d/%m/%y", "%d.%m.%Y", "%d.%m.%y", "%d-%m-%Y")
_NUMBER = re.compile(r"-?[0-9]+(?:[.,][0-9]+)?[%kBMGT]?")
_STAMP = re.compile(rf"({_DATE})[ T]{_CLOCK}([-+][0-9]{{4}})?\s*")
_ROW = re.compile(rf"(?:{_CLOCK}\s|# +Time\s)?(.*)")
_SUMMARY = re.compile(r"(?!avg-cpu:|Device:)[^\s\d]+ ?:\s")  # "Average:", in any language
_PROCESSORS = "avg-cpu:"
_LINES = pl.Schema({LINE: pl.Int64, TEXT: pl.String})


def as_pairs(
    lines: pl.DataFrame, state: ParserState, rejects: Rejects, context: Context, *, release: bool
) -> pl.DataFrame:
    """Returns a line of pairs for each row. iostat's row for the processors joins that of the first device below it."""
    state.report = report = msgspec.structs.replace(state.report or ReportState())
    rows: list[tuple[int, str]] = []
    waiting = [] if state.partial_lines is None else state.partial_lines.rows()
    misfits = []
    for number, text in lines.select(LINE, TEXT).iter_rows():
        pairs = _pairs(text, report, context)
        if pairs is None:
            misfits.append(number)
        elif pairs:
            stamp = f"time={report.stamp} " * bool(report.stamp)
            if report.header[0] == _PROCESSORS:
                rows, waiting = rows + waiting if waiting else rows, [(number, stamp + pairs)]
            else:
                rows.append((number, f"{waiting.pop()[1]} {pairs}" if waiting else stamp + pairs))
    if misfits:
        rejects.without(lines, lines[LINE].is_in(misfits), "malformed", "it does not fit the header: " + pl.col(TEXT))
    state.partial_lines = pl.DataFrame(waiting, _LINES, orient="row") if waiting and not release else None
    return pl.DataFrame(rows + waiting * release, _LINES, orient="row")


def _pairs(text: str, report: ReportState, context: Context) -> str | None:
    """Returns a row's pairs, nothing for a line that only moves the report on, and None for one that does not fit."""
    if found := re.match(_BANNER, text):
        report.date, report.days, report.clock = _day(found[1], report, context), 0, ""
        return ""
    if found := _STAMP.fullmatch(text):
        report.stamp = f"{_day(found[1], report, context)}T{_clock(*found.group(2, 3, 4))}{found[5] or ''}"
        return ""
    if _SUMMARY.match(text):  # the next table of a day's file begins in the morning again
        report.days, report.clock = 0, ""
        return ""
    found = _ROW.match(text)
    assert found
    cells = found[4].split()
    if not cells or "RESTART" in cells:
        return ""
    if not any(map(_NUMBER.fullmatch, cells)):
        report.header = tuple(cell if cell == _PROCESSORS else re.sub(r"[^\w./%-]", "", cell) for cell in cells)
        return ""
    names = [name for name in report.header if name != _PROCESSORS]
    if not names or len(cells) < len(names) or (len(cells) > len(names) and _NUMBER.fullmatch(cells[len(names) - 1])):
        return None
    if found[1]:
        clock = _clock(*found.group(1, 2, 3))
        report.days += bool(report.clock) and int(report.clock[:2]) - int(clock[:2]) >= 12
        report.date, report.clock = report.date or _today(context).isoformat(), clock
        report.stamp = f"{date.fromisoformat(report.date) + timedelta(report.days)}T{clock}"
    cells[len(names) - 1 :] = [" ".join(cells[len(names) - 1 :])]  # a command may have spaces in it
    values = (cell.replace(",", ".") if _NUMBER.fullmatch(cell) else cell.replace('"', "'") for cell in cells)
    return " ".join(f'{name}="{value}"' for name, value in zip(names, values, strict=True))


def _clock(hour: str, rest: str, half: str | None) -> str:
    return f"{int(hour) % 12 + 12 * (half == 'P') if half else int(hour):02}:{rest}"


def _today(context: Context) -> date:
    return datetime.fromtimestamp(context.latest or 0, context.zone).date()


def _day(written: str, report: ReportState, context: Context) -> str:
    """Reads a date as the report's earlier ones were read, or else as the most recent day that it can be."""
    days = {}
    for date_format in _DATE_FORMATS:
        try:
            days[date_format] = datetime.strptime(written, date_format).date()
        except ValueError:
            continue
    today = _today(context)
    if days and report.date_format not in days:
        report.date_format = min(days, key=lambda each: ((days[each] - today).days > 1, abs(days[each] - today)))
    return days.get(report.date_format, today).isoformat()
