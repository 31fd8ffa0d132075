"""Drives streams to the end of their input, for `score` and `report`."""

import dataclasses
import heapq
import logging
import math
from collections.abc import Iterator, Sequence
from operator import itemgetter

from msgspec.structs import replace

from monitor.cli.reading import chunks, progress
from monitor.cli.setup import Chosen
from monitor.core.errors import Failure
from monitor.core.masking import Redactor
from monitor.core.outcome import Outcome
from monitor.core.records import DROPPED_ON_PURPOSE
from monitor.engine.stream import Stream
from monitor.engine.training import FitWhenNeeded
from monitor.incidents.groups import Groups
from monitor.outputs.rejections import Rejections
from monitor.outputs.selection import Selection
from monitor.sources.once import read_history
from monitor.sources.scheduling import gathered

log = logging.getLogger(__name__)


def open_stream(chosen: Chosen, groups: Groups | None = None) -> Stream:
    """Returns a stream that fits in this process."""
    return Stream(chosen.name, chosen.settings, FitWhenNeeded, chosen.model, groups)


def replay(stream: Stream) -> Iterator[Outcome]:
    """Yields what `run` would have made of the stream's input."""
    settings = stream.settings
    rejections = Rejections(Redactor(settings.redact))
    # `run` learns a journal's past and then follows it from its end. Here that past is the input.
    settings = replace(settings, history=tuple(spec for spec in settings.history if spec not in settings.input))
    if stream.learns and settings.history:
        with progress("Reading history") as advance:
            for batch in stream.load_history(lambda past: read_history(settings, lambda: past.reached, advance)):
                rejections.add(batch.rejected)
    records = samples = 0
    for outcome in _outcomes(stream):
        records += outcome.records
        samples += outcome.verdicts.height
        rejections.add(outcome.rejected)
        yield outcome
    rejections.sum_up()
    if records and not samples and rejections.counts.keys() - set(DROPPED_ON_PURPOSE):
        raise Failure(
            f"None of the {records:,} records could be used. `anomaly-monitor inspect` shows how they are read."
        )
    if stream.model is None:
        log.warning(
            "%sNothing was scored: the input ended after %s samples, %d%% of the warm-up."
            " Give more input, or a --model.",
            "" if stream.name == "default" else f"{stream.name}: ",
            f"{samples:,}",
            100 * stream.health.warmup_ratio,
        )


def printed(streams: Sequence[Stream], selection: Selection) -> Iterator[bytes]:
    """Yields what `score` prints. Several streams are replayed side by side, by a k-way merge on event time.

    A stream that fails does not stop the others. Failure is then raised at the end.
    """
    if len(streams) == 1:
        for outcome in _with_closed_incidents(streams[0]):
            yield from selection.lines(streams[0].name, outcome)
        return
    failed: list[str] = []
    texts: list[bytes] = []
    for _, text in heapq.merge(*(_timed(stream, selection, failed) for stream in streams), key=itemgetter(0)):
        if text:
            texts.append(text)
        elif texts:
            yield b"".join(texts)
            texts.clear()
    if failed:
        raise Failure(f"Of {len(streams)} streams, these could not be replayed: {', '.join(failed)}.")


def _timed(stream: Stream, selection: Selection, failed: list[str]) -> Iterator[tuple[float, bytes]]:
    """Yields each result with its time. After each step it yields an empty text, with the time reached."""
    reached = -math.inf  # so a stream with no times goes first
    try:
        for outcome in _with_closed_incidents(stream):
            for time, text in _results(stream.name, outcome, selection):
                yield reached if time is None else time, text
            if (times := outcome.verdicts["time"].drop_nulls()).len():
                reached = times[-1]
            yield reached, b""
    except Failure as failure:
        log.error("%s: %s", stream.name, failure)
        failed.append(stream.name)


def _results(name: str, outcome: Outcome, selection: Selection) -> Iterator[tuple[float | None, bytes]]:
    if selection.show_incidents:
        for incident in outcome.incidents:
            yield incident.end, b"".join(selection.lines(name, Outcome(incidents=(incident,))))
        return
    shown = outcome.verdicts if selection.show_all else outcome.verdicts.filter("anomaly")
    if selection.readable:  # a sample then takes several lines
        texts = [b"".join(selection.lines(name, Outcome(verdicts=row))) for row in shown.iter_slices(1)]
    else:
        texts = b"".join(selection.lines(name, Outcome(verdicts=shown))).splitlines(keepends=True)
    yield from zip(shown["time"], texts, strict=True)


def _with_closed_incidents(stream: Stream) -> Iterator[Outcome]:
    """Replays a stream, and keeps each incident only as it closes, so that it is printed once."""
    for outcome in replay(stream):
        yield dataclasses.replace(outcome, incidents=tuple(each for each in outcome.incidents if each.outcome))


def _outcomes(stream: Stream) -> Iterator[Outcome]:
    read = chunks(stream.settings.input, stream.settings, lambda: stream.pipeline.reached, f"Scoring {stream.name}")
    while some := gathered(read, stream.batch_chunks):
        yield from map(stream.feed, some)
    yield stream.finish()
