"""Formats samples and incidents as JSON lines, or as text for a terminal. The caller writes the bytes."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import polars as pl

from monitor.core.frames import filled
from monitor.core.incident import Incident, Reason
from monitor.core.masking import printable
from monitor.core.outcome import Verdicts
from monitor.outputs.words import YEARS_1_TO_9999, evidence, headline, lasted, timestamp, who

RFC_3339 = (
    (pl.col("time").clip(*YEARS_1_TO_9999) * 1e6)
    .round()
    .cast(pl.Int64, strict=False)
    .cast(pl.Datetime("us"))
    .dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ")
)
# JSON allows these as they are, but they control a terminal, end a line for some readers, or reorder the text.
_RAW_CONTROLS = re.compile(rb"\xc2[\x80-\x9f]|\xe2\x80[\x8e\x8f\xa8-\xae]|\xe2\x81[\xa6-\xa9]|\xd8\x9c")
_ENDINGS = {
    "recovered": "recovered",
    "adopted": "adopted as the new normal",
    "dismissed": "dismissed",
    "ended": "still open when the input ended",
}
_FEW = 2_000


def sample_lines(stream: str, verdicts: Verdicts, *, readable: bool) -> bytes:
    """Prints each sample with its verdict, as text if `readable` and else as one JSON object a line."""
    if verdicts.is_empty():
        return b""
    if readable:
        return _text([line for sample in verdicts.iter_rows(named=True) for line in _sample_text(stream, sample)])
    samples = filled("stream", stream, pl.String, len(verdicts)).to_frame().hstack(verdicts)
    if samples["time"].count():
        samples.replace_column(samples.get_column_index("time"), samples.select_seq(RFC_3339).to_series())
    if len(samples) > _FEW:
        return json_lines(samples)
    # Polars' writer of lines is the faster in bulk, but is slow to start, and most batches have few anomalies.
    # The seam cannot occur inside a string, where a quote is escaped.
    array = samples.write_json().encode()
    return _escaped(array[1:-1].replace(b'},{"stream":', b'}\n{"stream":') + b"\n")


def json_lines(rows: pl.DataFrame) -> bytes:
    """Prints each row as one JSON object a line, with the characters escaped that could upset a terminal."""
    lines = io.BytesIO()
    rows.write_ndjson(lines)
    return _escaped(lines.getvalue())


def incident_lines(incidents: Sequence[Incident], *, readable: bool) -> bytes:
    """Prints each incident, as text if `readable` and else as one JSON object a line."""
    if readable:
        return _text([line for incident in incidents for line in _incident_text(incident)])
    return _escaped(msgspec.json.Encoder().encode_lines([_incident_json(incident) for incident in incidents]))


def _incident_json(incident: Incident) -> dict[str, object]:
    return {
        "id": incident.id,
        "stream": incident.stream,
        "key": incident.key,
        "start": None if incident.start is None else timestamp(incident.start),
        "end": None if incident.end is None else timestamp(incident.end),
        "score": incident.score,
        "reasons": [
            {"feature": reason.feature, "value": reason.value, "expected": reason.expected}
            for reason in incident.reasons
        ],
        "examples": incident.examples,
        "outcome": incident.outcome,
        "keys": incident.keys,
        "where": [{"field": place.field, "value": place.value, "share": place.share} for place in incident.where],
        "severity": incident.severity,
        "group": incident.group,
    }


def _sample_text(stream: str, sample: dict[str, Any]) -> Iterator[str]:
    if sample["anomaly"] is None:
        verdict = "warming up"
    else:
        verdict = f"{'ANOMALY' if sample['anomaly'] else 'normal '}  score {sample['score']:5.1f}"
    yield _row(_when(sample["time"]), verdict, who(stream, sample["key"]), _position(sample["source"], sample["line"]))
    reasons = [Reason(**reason) for reason in sample["reasons"] or ()]
    yield from (f"    {line}" for line in evidence(reasons, sample["examples"] or ()))


def _incident_text(incident: Incident) -> Iterator[str]:
    state = "opened" if incident.outcome is None else _ENDINGS[incident.outcome]
    if span := lasted(incident):
        state += f", after {span}"
    yield _row(
        _when(incident.start),
        f"INCIDENT {incident.id}",
        incident.severity,
        f"group {incident.group}" if incident.group != incident.id else "",
        f"{incident.keys:,} keys" if incident.keys > 1 else "",
        f"score {incident.score:.1f}",
        state,
        _position(incident.source, incident.line),
    )
    yield f"    {headline(incident)}"
    details = evidence(incident.reasons[1:], incident.examples, incident.where, incident.step)
    yield from (f"    {line}" for line in details)
    yield ""


def _when(time: float | None) -> str:
    return "" if time is None else timestamp(math.floor(time))


def _position(source: str | None, line: int | None) -> str:
    return "" if source is None or line is None else f"({source}, line {line})"


def _row(*cells: str) -> str:
    return printable("  ".join(filter(None, cells)))


def _text(lines: list[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()


def _escaped(lines: bytes) -> bytes:
    if lines.isascii():
        return lines
    return _RAW_CONTROLS.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), lines)
