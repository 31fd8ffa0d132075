"""Joins the chunks of a flood, since parsing and judging each cost a millisecond or two whatever their size."""

import dataclasses
import itertools
from collections.abc import Callable

from monitor.core.records import Chunk
from monitor.sources.source import Payload


def gathered(read: Callable[[], Payload | None], most: int) -> list[Payload]:
    """Reads on while chunks come full, up to `most` of them. Those that follow each other in an origin become one."""
    runs: list[list[Chunk]] = []
    for chunk in itertools.islice(iter(read, None), most):
        if not isinstance(chunk, Chunk):
            return [*map(_joined, runs), chunk]
        if runs and _follows(chunk, runs[-1][-1]):
            runs[-1].append(chunk)
        else:
            runs.append([chunk])
        if not chunk.is_full:
            break
    return [run[0] if len(run) == 1 else _joined(run) for run in runs]


def _follows(chunk: Chunk, before: Chunk) -> bool:
    place = chunk.source, chunk.origin, chunk.first_line
    return not before.last and place == (before.source, before.origin, before.first_line + before.lines)


def _joined(run: list[Chunk]) -> Chunk:
    chunk = dataclasses.replace(run[-1], first_line=run[0].first_line, data=b"".join(each.data for each in run))
    object.__setattr__(chunk, "lines", sum(each.lines for each in run))  # or they would be counted again
    return chunk
