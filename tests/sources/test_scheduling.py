import dataclasses

import pytest

from monitor.core import limits
from monitor.core.records import Chunk
from monitor.sources.scheduling import gathered

FULL = b"a line\n" * (limits.CHUNK_BYTES // 7)
LINES = FULL.count(b"\n")


def full(place, origin="a", **more):
    return Chunk(origin, origin, 1 + place * LINES, FULL, **more)


def reader(*chunks):
    return iter(chunks)


def test_a_flood_comes_in_as_many_chunks_at_once_as_asked_for():
    read = reader(*map(full, range(4)), full(4, last=True))
    (first,), (second,) = gathered(read, 3), gathered(read, 3)
    assert (first, first.lines) == (dataclasses.replace(full(0), data=FULL * 3), 3 * LINES)
    assert second == dataclasses.replace(full(3), data=FULL * 2, last=True)
    assert gathered(read, 3) == []


def test_a_trickle_is_not_waited_for():
    few = Chunk("a", "a", 1, b"a line\n")
    assert gathered(reader(few, dataclasses.replace(full(0), first_line=2)), 4) == [few]


@pytest.mark.parametrize(
    "chunks",
    [
        [full(0), full(1, "b")],
        [full(0), full(0)],
        [full(0, last=True), full(1)],
        [full(0), dataclasses.replace(full(1), source="renamed")],
    ],
)
def test_lines_that_do_not_follow_each_other_stay_apart(chunks):
    assert gathered(reader(*chunks), 4) == chunks
