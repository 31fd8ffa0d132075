"""Results do not depend on how the input was cut, nor on restarts in between."""

import functools
import itertools
from concurrent.futures import Future

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from monitor.config import Settings
from monitor.config.overrides import overridden
from monitor.config.reading import build
from monitor.core import codec
from monitor.core.errors import Failure
from monitor.core.records import Chunk
from monitor.engine.pipeline import Pipeline
from monitor.engine.reloader import Reloader
from monitor.engine.stream import Stream
from monitor.engine.training import FitWhenNeeded, train
from tests import made_up

CASES = {
    "rows": (lambda: made_up.rows(1500, faults=[1200, 1400]) + "not,a,row\n" + made_up.rows(50, 1, header=False), ()),
    "series": (lambda: made_up.minutes(2000, faults=[1500, 1800]), ()),
    "keys": (lambda: made_up.minutes(900, faults=[800], hosts="abc"), ("key=host",)),
    "access log": (lambda: made_up.shop(16), ()),
    "text log": (lambda: made_up.service(20_000), ()),
    "sessions": (
        lambda: made_up.requests(1500, faults=[1200]),
        ("extract.id=req-\\d+", "session=id", "session_idle=2m"),
    ),
}


def at_once(job):
    future = Future()
    future.set_result(train(job))
    return future


def chunks(text, cuts):
    lines = text.encode().splitlines(keepends=True)
    edges = sorted({0, *cuts, len(lines)})
    for first, end in itertools.pairwise(edges):
        yield Chunk("input", "input", first + 1, b"".join(lines[first:end]), last=end == len(lines))


def run(case, cuts=(), restart=False):
    text, sets = CASES[case][0](), CASES[case][1]
    chosen = build(Settings, overridden({"timezone": "UTC"}, sets))
    streams, outcomes = Reloader("s", chosen, at_once, None, {}), []
    for chunk in chunks(text, cuts):
        outcomes.append(streams.stream.feed(chunk))
        if restart:
            stored = {name: codec.dumps(part) for name, part in streams.snapshot(None).items()}
            streams = Reloader("s", chosen, at_once, None, stored)
    outcomes.append(streams.stream.finish())
    incidents = [(i.id, i.start, i.end, i.outcome, i.feature) for outcome in outcomes for i in outcome.incidents]
    rejected = pl.concat([outcome.rejected for outcome in outcomes]).sort("line")["line", "reason"]
    verdicts = pl.concat([outcome.verdicts for outcome in outcomes])
    return verdicts, incidents, rejected, sum(outcome.records for outcome in outcomes)


whole = functools.cache(run)


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=4, phases=[Phase.generate])
@given(seed=st.integers(0, 1 << 30), restart=st.booleans())
def test_cutting_the_input_differently_never_changes_a_verdict(case, seed, restart):
    verdicts, incidents, rejected, records = whole(case)
    assert verdicts["anomaly"].any() and incidents
    rng = np.random.default_rng(seed)
    places = np.r_[0, rng.integers(0, verdicts["line"].max(), 8)]
    cuts = [int(place + step) for place in places for step in range(rng.integers(1, 4))]
    got = run(case, cuts, restart)
    assert_frame_equal(got[0], verdicts, rel_tol=1e-4, abs_tol=1e-4)
    assert got[1] == incidents
    assert_frame_equal(got[2], rejected)
    assert got[3] == records


def test_every_record_is_a_sample_or_is_rejected():
    verdicts, _, rejected, records = whole("rows")
    assert (records, verdicts.height, rejected["line"].to_list()) == (1551, 1550, [1502])


def test_warm_up_samples_have_no_verdict():
    anomaly = whole("rows")[0]["anomaly"]
    assert 0 < anomaly.null_count() == anomaly.is_not_null().arg_max() < 1200


def test_reading_waits_for_a_model_that_is_due_and_loses_nothing():
    asked = []
    stream = Stream("s", Settings(), lambda job: asked.append((job, Future())) or asked[-1][1])
    [chunk] = chunks(CASES["rows"][0](), ())
    outcomes = [stream.feed(chunk)]
    assert stream.waiting and outcomes[0].verdicts["anomaly"].is_null().all()
    while stream.waiting:
        asked[-1][1].set_result(train(asked[-1][0]))
        outcomes.append(stream.resume(0.0))
    assert_frame_equal(pl.concat([outcome.verdicts for outcome in outcomes]), whole("rows")[0])


def test_samples_that_wait_for_a_model_are_stored_with_their_secrets_masked():
    stream = Stream("s", build(Settings, {"model": {"kind": "gaussian"}, "window": "10s"}), lambda job: Future())
    [chunk] = chunks(made_up.service(20_000).replace("served order", "password=hunter2"), ())
    stream.feed(chunk)
    stream.tick(made_up.MONDAY + 40_000)
    assert stream.behind
    stored = codec.dumps(stream.snapshot())
    assert b"password=***" in stored and b"hunter2" not in stored


def test_quiet_file_does_not_keep_windows_open_while_another_keeps_us_busy():
    reader, text = Pipeline(Settings()).reader, made_up.service(2000).encode()
    reader.parse(Chunk("log", "rotated", 1, text, arrived=0.0))
    assert reader.parse(Chunk("log", "live", 1, text, arrived=0.1))[-1].waiting == ("rotated",)
    released, live = reader.parse(Chunk("log", "live", 5000, text, arrived=5.0))
    assert (released.origin, released.frame.height, released.waiting, live.waiting) == ("rotated", 1, ("live",), ())


def test_failed_refit_leaves_the_old_model_scoring():
    def only_once(job):
        if stream.model is None:
            return at_once(job)
        future = Future()
        future.set_exception(Failure("out of memory"))
        return future

    stream = Stream("s", Settings(), only_once)
    [chunk] = chunks(made_up.rows(5000, faults=[4999]), ())
    assert stream.feed(chunk).verdicts["anomaly"][-1]
    assert stream.health.fit_failures >= 1 and stream.health.last_fit_failed and stream.health.model_ready


def test_only_calm_rows_under_a_fixed_model_are_taken_several_chunks_at_a_time():
    learning = Stream("s", Settings(), at_once)
    learning.feed(next(chunks(made_up.rows(1500), ())))
    stream = Stream("s", Settings(), at_once, learning.model)
    appetites = []
    for faults, padding in ((), 100), (range(1000), 100), ((), 100), ((), 0):
        stream.feed(next(chunks(made_up.rows(1000, faults=faults).replace("\n", " " * padding + "\n"), ())))
        appetites.append(stream.batch_chunks)
    # Short lines are so many that two chunks of them fill a batch.
    assert (learning.batch_chunks, appetites) == (1, [4, 1, 4, 2])


def test_last_line_of_a_rotated_file_is_not_late_when_the_backlog_is_read_in_a_moment():
    lines = made_up.service(24_000).replace("\n2026", "\n\0002026").split("\0")
    stream, now = Stream("s", build(Settings, {"timezone": "UTC"}), at_once), made_up.MONDAY + 86400.0
    old, new = "".join(lines[:12_000]).encode(), "".join(lines[12_000:]).encode()
    outcomes = [
        stream.feed(Chunk("log.1", "old", 1, old, arrived=now, waiting=("new",))),
        stream.feed(Chunk("log", "new", 1, new, arrived=now + 0.1)),
        *(stream.tick(now + later) for later in (0.2, 1, 2)),
    ]
    assert sum(len(outcome.rejected) for outcome in outcomes) == 0
    assert sum(outcome.records for outcome in outcomes) == len(lines)
    assert sum(len(outcome.verdicts) for outcome in outcomes) > 100


@pytest.mark.parametrize(("steps", "ready"), [(1, False), (2, False), (6, True)])
def test_history_of_a_step_or_two_only_counts_towards_the_warm_up(steps, ready):
    stream = Stream("s", Settings(key="host"), FitWhenNeeded)
    text = made_up.minutes(steps, hosts=["a", "b", "c"]).encode()
    list(stream.load_history(lambda _: [Chunk("old", "old", 1, text)]))
    stream.resume(0)
    assert (stream.health.model_ready, stream.health.fit_failures) == (ready, 0)


def test_key_that_stops_just_after_its_history_is_missed_and_one_that_stopped_within_it_is_not():
    stream = Stream("s", Settings(key="host"), FitWhenNeeded)
    old = (
        made_up.minutes(60, hosts="abc")
        + made_up.minutes(60, start=made_up.MONDAY + 3600, hosts="ab").split("\n", 1)[1]
    )
    list(stream.load_history(lambda _: [Chunk("old", "old", 1, old.encode())]))
    new = made_up.minutes(15, start=made_up.MONDAY + 7200, hosts="a")
    opened = stream.feed(Chunk("new", "new", 1, new.encode(), last=True)).incidents
    assert [(each.key, each.feature) for each in opened] == [("b", "silence")]
