import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from monitor.core import limits
from monitor.core.errors import Failure
from monitor.core.records import KEY, LABEL, LINE, REPEATS, SERIES, TIME
from monitor.features.samples import CLIENTS, LINES, PARTIAL, TEMPLATES, TEXTS, high
from monitor.features.state import WindowPlan
from monitor.features.windows import counts
from tests.features.logs import DAY, T0, Driver, in_pieces, minutes, records, schema, word

YEAR = 365 * DAY


def test_table_rows_are_samples_as_they_stand():
    driver = Driver(schema("cpu", is_log=False)).feed(records([3, 1], cpu=[0.5, None], other=["a", "b"]))
    assert driver.samples.rows() == [("app.log", 1, T0 + 3, None, 0.5), ("app.log", 2, T0 + 1, None, None)]


def test_derive_that_names_no_field_is_refused():
    with pytest.raises(Failure, match=r"derive\.x names 'nosuch', but the fields are: cpu"):
        Driver(schema("cpu", is_log=False), derive={"x": "cpu / nosuch"})


def test_windows_count_their_lines_and_an_outage_gives_empty_ones():
    driver = Driver(window="1m").feed(records([*range(0, 120, 2), *range(300, 360)])).finish()
    assert driver.lines == {0: 30, 60: 30, 120: 0, 180: 0, 240: 0, 300: 60}
    assert driver.samples[LINE].to_list() == [1, 31, None, None, None, 61]
    assert driver.sampler.width == 60


def test_window_has_statuses_levels_quantiles_and_clients():
    latency = np.arange(1, 201) / 1000
    frame = records(
        np.arange(200) / 4,
        level=["info"] * 190 + ["error"] * 7 + [None] * 3,
        status=[200.0] * 150 + [404.0] * 30 + [503.0] * 12 + [None] * 4 + [999.0] * 4,
        client=[f"10.0.0.{i % 17}" for i in range(199)] + [None],
        latency=latency[::-1],
    )
    (window,) = Driver(schema("latency"), window="1m").feed(frame).finish().samples.to_dicts()
    assert [window[f"§status {digit}xx"] for digit in range(1, 6)] == [0, 150, 0, 30, 12]
    assert (window["§level info"], window["§level warning"], window["§level error"]) == (190, 0, 7)
    assert (window["latency"], window[high("latency")], window[CLIENTS]) == (0.1, 0.19, 17)


def test_many_clients_and_wide_values_are_close_to_the_exact_figures():
    size = np.random.default_rng(0).lognormal(8, 3, 60_000) - 100
    frame = records(np.zeros(60_000), None, client=[str(i % 50_000) for i in range(60_000)], size=size)
    (window,) = Driver(schema("size"), window="1m").feed(frame).finish().samples.to_dicts()
    assert window[CLIENTS] == pytest.approx(50_000, rel=0.02)
    assert [window["size"], window[high("size")]] == pytest.approx(np.quantile(size, [0.5, 0.95]), rel=0.01)


@pytest.mark.parametrize("name", ["cpu", "*", "^a$", "lines", "sum 0", "row"])
@pytest.mark.parametrize("is_log", [False, True])
def test_windowed_field_of_any_name_skips_what_is_missing(name, is_log):
    frame = records([0, 1, 2, 3, 61], **{name: [1.0, None, 2.0, 3.0, None], LABEL: [False, True, False, False, False]})
    driver = Driver(schema(name, is_log=is_log), window="1m").feed(frame).finish()
    samples = driver.parts[-1]
    assert samples.get_column(name).to_list() == [2.0, None]
    assert samples[LABEL].to_list() == [True, False]


def test_sparse_log_in_narrow_windows_makes_few_samples_for_each_line():
    driver = Driver(window="1s").feed(records(range(0, 200 * 3600, 3600))).finish()
    assert driver.samples[LINES].sum() == 200
    assert len(driver.samples) < 2000 + 200 * 33


def test_only_windows_that_the_log_does_not_cover_are_partial():
    assert minutes().feed(records(range(30, 150))).finish().samples[PARTIAL].to_list() == [True, False, True]
    assert minutes().feed(records(range(1, 120))).finish().samples[PARTIAL].to_list() == [False, False]


@pytest.mark.parametrize(("rate", "width"), [(2000, 10), (20, 60), (2, 300), (0.3, 300), (0.01, 900)])
def test_auto_width_suits_the_rate_despite_a_wrong_time(rate, width):
    seconds = np.arange(1000) / rate
    seconds[500] = -T0
    assert Driver().feed(records(seconds)).finish().sampler.width == width


def test_undated_lines_make_windows_of_a_hundred():
    driver = in_pieces(Driver(), records([None] * 250), [7, 120])
    assert driver.samples.select(TIME, LINE, LINES).rows() == [(None, 1, 100), (None, 101, 100), (None, 201, 50)]
    assert driver.sampler.width is None


def test_key_that_joins_in_the_middle_of_a_window_is_partial_there():
    frame = records(range(180), key=["b" if second >= 100 and second % 2 else "a" for second in range(180)])
    samples = minutes(key="host").feed(frame).finish().samples
    assert samples.filter(PARTIAL).select(KEY, LINES).rows() == [("b", 10)]


@pytest.mark.parametrize(("successor", "empty"), [("c", 15), ("a", 99)])
def test_key_that_was_replaced_soon_has_no_more_empty_windows(successor, empty):
    keys = [key for minute in range(200) for key in ("a", "b" if minute < 100 else successor)]
    samples = minutes(key="host").feed(records(range(15, 12015, 30), key=keys)).finish().samples
    assert samples.filter(pl.col(KEY) == "b")[LINES].to_list() == [1] * 100 + [0] * empty


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("is_log", [False, True])
def test_field_that_comes_later_is_measured_from_then_on(is_log, restart):
    driver = Driver(schema("cpu", is_log=is_log), WindowPlan(60, 5, timed=True), window="1m")
    driver.feed(records(range(90), cpu=[1.0] * 90))
    driver.feed(records(range(90, 180), cpu=[1.0] * 90, ms=[7.0] * 90), schema=schema("cpu", "ms", is_log=is_log))
    assert (driver.restart() if restart else driver).finish().samples["ms"].to_list() == [None, 7, 7]


def test_repeated_message_counts_each_time_and_is_one_record():
    frame = records([0, 1]).with_columns(pl.Series(REPEATS, [1, 5000], pl.UInt32))
    assert minutes().feed(frame).finish().lines == {0: 5001}


def test_ready_made_records_are_samples_as_they_stand():
    frame = records([0, 60], key="a").select(TIME, KEY, pl.lit([{"name": "up", "value": 1.0}]).alias(SERIES))
    assert_frame_equal(Driver(schema(is_log=False)).feed(frame).samples, frame)


def test_key_that_falls_silent_has_empty_windows_until_it_expires():
    frame = records([0, 1, *range(60, 600, 60)], key=["b"] + ["a"] * 10)
    samples = minutes(key="host").feed(frame).finish().samples
    assert samples.filter(pl.col(KEY) == "a")[LINES].to_list() == [1] * 10
    assert samples.filter(pl.col(KEY) == "b")[LINES].to_list() == [1, 0, 0, 0, 0]
    assert samples[TIME].is_sorted()


def test_ten_thousand_keys_each_get_their_own_mean():
    rows = np.arange(40_000)
    frame = records(rows / 400, key=[f"{i % 10_000:04}" for i in rows], cpu=(rows % 10_000 + rows // 10_000) * 1.0)
    samples = Driver(schema("cpu", is_log=False), window="50s", key="host").feed(frame).finish().samples
    assert samples["cpu"].to_list() == [i + offset for offset in (0.5, 2.5) for i in range(10_000)]


def test_outage_of_many_keys_is_seen_and_bounded():
    frame = records([0] * 2000 + [DAY] * 2000, key=[str(i) for i in range(2000)] * 2)
    samples = minutes(key="host").feed(frame).finish().samples
    assert 2000 <= (samples[LINES] == 0).sum() <= 100_000


def test_keys_past_the_limit_are_refused_and_quiet_ones_make_room(monkeypatch):
    monkeypatch.setattr(limits, "KEYS", 3)
    driver = minutes(key="host").feed(records([0, 1, 2, 3, 4, 60, 119], key=list("abcdade"))).finish()
    assert driver.rejected == [(4, "too_many_keys")]
    assert driver.samples.select(KEY, LINES).rows() == [("a", 2), ("b", 1), ("c", 1), ("c", 0), ("d", 1), ("e", 1)]


def test_flood_of_different_messages_is_counted_in_bounded_space():
    messages = ["steady" if i % 10 == 0 else f"odd {word(i)}" for i in range(3000)]
    (window,) = minutes().feed(records([0] * 3000, messages)).finish().samples.to_dicts()
    assert len(window[TEMPLATES]) == len(window[TEXTS]) == counts.TEMPLATES_IN_SAMPLE + 1
    assert window[TEMPLATES][0]["count"] == 300
    assert sum(entry["count"] for entry in window[TEMPLATES]) == 3000


@pytest.mark.parametrize("driver", [minutes, Driver, lambda: Driver(session="id")])
def test_snapshot_holds_no_secret(driver):
    frame = records([*range(30), YEAR], "login with password=hunter as bearer swordfishes", key="k")
    saved = driver().feed(frame).restart().saved
    assert b"login with" in saved
    assert b"hunter" not in saved
    assert b"swordfish" not in saved


@settings(max_examples=25, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.integers(0, 10**6), st.lists(st.integers(0, 300), max_size=6), st.booleans(), st.booleans())
def test_windows_do_not_depend_on_cuts_or_restarts(seed, cuts, keyed, planned):
    rng = np.random.default_rng(seed)
    seconds = np.cumsum(rng.choice([0, 2, 500, 5 * DAY], 300, p=[0.3, 0.67, 0.025, 0.005]))
    seconds += rng.choice([0, -20, -200, 100, 1000, YEAR], 300, p=[0.8, 0.08, 0.03, 0.03, 0.03, 0.03])
    frame = records(
        seconds,
        [f"saw {word(i)}" for i in rng.integers(0, 12, 300)],
        level=rng.choice(["info", "error"], 300),
        key=rng.integers(0, 8, 300).astype(str) if keyed else None,
        status=rng.choice([200.0, 500.0], 300),
        client=rng.integers(0, 9, 300).astype(str),
        size=rng.lognormal(3, 1, 300),
    )
    plan = WindowPlan(60, 5, timed=True) if planned else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "KEYS", 6)
        patch.setattr(counts, "TEMPLATES_IN_SAMPLE", 4)
        whole, cut = (
            in_pieces(Driver(schema("size"), plan, key="k" if keyed else None), frame, at) for at in ([], cuts)
        )
    assert_frame_equal(whole.samples, cut.samples)
    assert whole.rejected == cut.rejected
