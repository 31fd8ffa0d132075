import random

import numpy as np
import polars as pl
import pytest

from monitor.core import limits
from monitor.core.records import BODY
from monitor.features.templates.details import addresses, numbers_in_messages
from tests.features.logs import word
from tests.features.watching import Watch, app

FAULT = 36
USUAL = ["INFO request served"] * 20 + ["INFO cart saved"] * 5


def watching(extra, windows=FAULT + 2, width=60, **settings):
    return Watch(width, **settings).read(app(windows, lambda window: USUAL + extra(window), width))


def news(watch):
    """The windows in which a message was news, after those in which the log is first learnt."""
    found = watch.points.filter(pl.col("name").str.starts_with("new message: "), pl.col("window") >= 16)
    return found.select("window", pl.col("name").str.strip_prefix("new message: ")).rows()


def test_new_error_is_news_however_many_known_errors_there_are():
    known = [f"ERROR {word(n)} broke" for n in range(60)]
    watch = watching(lambda window: known[window % 3 :: 3] + ["ERROR ledger is locked"] * (window == FAULT))
    assert news(watch) == [(FAULT, "ledger is locked")]
    evidence = watch.evidence(FAULT, "level error", "new message: ledger is locked")
    assert (evidence.reasons[0].feature, evidence.reasons[0].value) == ("new message: ledger is locked", 1)
    assert evidence.examples[0].endswith("ERROR ledger is locked")


@pytest.mark.parametrize(
    ("line", "grave"),
    [
        ("Out of memory: Killed process 4242 (java)", True),
        ("app[771]: segfault at 0 ip 00007f sp 00007ffd error 4", True),
        ("blk_update_request: I/O error, dev sda, sector 2048", True),
        ("write /var/lib/db: no space left on device", True),
        ("INFO OOM killer disabled", False),
        ("INFO listening on port 8000", False),
    ],
)
def test_grave_line_is_news_whatever_its_level(line, grave):
    assert bool(news(watching(lambda window: [line] * (window == FAULT)))) == grave


@pytest.mark.parametrize(("days", "pages"), [(7, 3), (1, 2)])
def test_error_is_news_again_next_week_but_not_once_it_comes_daily(days, pages):
    times = [20, 20 + 6 * days, 20 + 12 * days]
    watch = watching(lambda window: ["ERROR ledger is locked"] * (window in times), times[-1] + 2, 4 * 3600)
    assert [window for window, _ in news(watch)] == times[:pages]


@pytest.mark.parametrize("letters", ["bcdfghjklmnpqrstvwxz2456789", "aeioulmnr"])
@pytest.mark.parametrize("message", ["probe failed for pod shop-{}", "job {} on worker {} gave up", "no route {}"])
def test_routine_error_with_a_random_name_is_no_news(letters, message):
    draw = random.Random(0)
    names = iter(lambda: "".join(draw.choices(letters, k=6)), None)
    assert news(watching(lambda _: ["ERROR " + message.format(next(names), next(names))], 80)) == []


def test_error_that_differs_from_a_few_known_ones_in_one_word_is_news():
    known = [f"ERROR cannot connect to {service}" for service in ("database", "cache", "queue")]
    watch = watching(lambda window: known + ["ERROR cannot connect to ledger"] * (window == FAULT))
    assert news(watch) == [(FAULT, "cannot connect to ledger")]


def test_line_that_matches_always_is_an_anomaly_each_time():
    watch = watching(lambda window: ["INFO root login"] * (window % 12 == 0), always=("root log",))
    assert list(watch.series("lines that match `always`")) == [0, 12, 24, 36]
    assert watch.evidence(FAULT, "lines that match `always`").examples[0].endswith("root login")


def test_regular_message_that_stops_has_zeros():
    watch = watching(lambda window: ["INFO replica caught up"] * (window < FAULT and window % 2 == 0), FAULT + 40)
    values = watch.series("message: replica caught up")
    assert [values[window] for window in range(FAULT, FAULT + 39)] == [0] * 39


def test_reworded_message_has_no_zeros_but_one_that_stops_beside_it_has():
    def extra(window):
        return ["INFO handled job"] * 30 if window >= FAULT else ["INFO job done"] * 30 + ["INFO heartbeat"]

    watch = watching(extra, FAULT + 40)
    assert max(watch.series("message: job done")) == FAULT - 1
    assert watch.series("message: heartbeat")[FAULT + 30] == 0


def test_message_of_a_passing_job_is_not_missed_when_it_ends():
    watch = watching(lambda window: ["INFO reindexed shard"] * 30 * (40 <= window < 70), 100)
    assert not watch.series("message: reindexed shard")


def test_only_a_rise_in_a_warning_matters():
    assert watching(lambda _: ["WARN disk is slow"]).features["message: disk is slow"].direction == 1


def test_flood_is_blamed_on_its_message_and_its_source():
    def extra(window):
        return [f"INFO Failed password from 192.0.2.{66 if window >= FAULT else window}"] * (
            1 + 200 * (window >= FAULT)
        )

    evidence = watching(extra).evidence(FAULT, "lines", "message: cart saved")
    assert evidence.reasons[0].feature == "message: Failed password from <*>"
    assert [(place.field, place.value) for place in evidence.where] == [("address", "192.0.2.66")]
    assert all("192.0.2.66" in line for line in evidence.examples)


def test_service_that_logged_the_first_new_error_is_named_first():
    def lines(window):
        errors = ["db[1]: ERROR table is locked"] + ["api[1]: ERROR query gave up"] * 9
        return [f"web {line}" for line in ["api[1]: served", "db[1]: synced"] * 9 + errors * (window == FAULT)]

    watch = Watch().read(app(FAULT + 2, lines))
    evidence = watch.evidence(FAULT, "new message: api: ERROR query gave up", "new message: db: ERROR table is locked")
    assert [(place.field, place.value) for place in evidence.where] == [("program", "db"), ("program", "api")]


@pytest.mark.parametrize(
    ("before", "after", "name"),
    [
        ("result=ok", "result=failed", "result=failed"),
        ("cache=hit", "cache=miss", "cache=miss"),
        ("state: fine", "state: stale", "state=stale"),
        ("status=200", "status=503", "status=5xx"),
    ],
)
def test_value_that_a_mask_hides_is_watched(before, after, name):
    watch = watching(lambda window: [f"INFO backup ended {after if window >= FAULT else before}"] * 7)
    assert watch.series(f"lines with {name}")[FAULT] == 7
    assert watch.features[f"lines with {name}"].kind == "errors"
    assert after in watch.evidence(FAULT, f"lines with {name}").examples[0]


def test_duration_inside_a_message_is_a_series_in_seconds():
    watch = watching(lambda window: [f"INFO query took {'2 s' if window >= FAULT else '20 ms'}"] * 40)
    (name,) = (name for name in watch.features if name.startswith("seconds in message: "))
    assert [watch.series(name)[window] for window in (FAULT - 1, FAULT)] == pytest.approx([0.02, 2], rel=0.01)
    assert "took 2 s" in watch.evidence(FAULT, name).examples[0]


@pytest.mark.parametrize(
    ("message", "numbers"),
    [
        ("GET /a took 12ms", {"seconds in message": 0.012}),
        ("done duration_ms=250 size: 2 MiB", {"seconds in message": 0.25, "bytes in message": 2 << 20}),
        ('"GET / HTTP/1.1" 503 (1.5 seconds)', {"seconds in message": 1.5, "status in message": 503}),
        ("pod k8s v1.5s has 3 shards, exit status 1", {}),
    ],
)
def test_numbers_inside_a_message_are_read_with_their_units(message, numbers):
    found = numbers_in_messages(pl.DataFrame({BODY: [message]}))
    assert {column.name: column.item() for column in found} == pytest.approx(numbers)


def test_each_key_has_its_own_counts_of_a_message():
    def lines(window):
        return (
            ["a app: request served"] * 5 + ["b app: request served"] * (9 if window < FAULT else 0) + ["b app: idle"]
        )

    watch = Watch(key="host").read(app(FAULT + 2, lines))
    assert [watch.series("message: app: request served", key)[FAULT] for key in "ab"] == [5, 0]


def test_flood_of_new_messages_takes_bounded_memory_and_keeps_the_steady_ones():
    watch = watching(lambda window: [f"INFO {word(100 * window + n)} {word(n)}x" for n in range(100)], 100)
    state = watch.maker.snapshot().messages
    assert len(state.templates) <= limits.TEMPLATES + 16 * 100 and len(state.watchlist) <= 4_000 + 16 * 100
    assert np.unique(list(watch.series("message: cart saved").values())).tolist() == [5]


def test_grave_line_is_heard_among_hundreds_of_odd_ones():
    odd = [f"INFO {word(n)}" for n in range(400)] + ["kernel panic - not syncing"]
    watch = watching(lambda window: odd * (window == FAULT))
    assert news(watch) == [(FAULT, "kernel panic - not syncing")]
    assert len(watch.maker.snapshot().messages.templates) < 40


def test_hidden_value_is_placed_on_its_host():
    def lines(window):
        return [
            f"{host} app: backup result={'failed' if window >= FAULT and host == 'c' else 'ok'}" for host in "abcd" * 9
        ]

    evidence = Watch().read(app(FAULT + 2, lines)).evidence(FAULT, "lines with result=failed")
    assert [(place.field, place.value) for place in evidence.where] == [("result", "failed"), ("host", "c")]


def test_usual_message_at_the_level_of_an_error_is_counted_but_is_no_news():
    watch = watching(lambda window: ["ERROR request served"] * (window == FAULT))
    assert news(watch) == [] and watch.series("message: request served (error)")[FAULT] == 1


def test_address_is_told_from_a_time():
    lines = ["[05/Jan/2026:10:00:00] from 192.0.2.7:22", "from 2001:db8::9 port 22", "at 2026:10:00:00"]
    assert addresses(pl.Series(lines)).to_list() == ["192.0.2.7", "2001:db8::9", None]
