"""What a series expects, and what it learns."""

import msgspec
import numpy as np
import polars as pl
import pytest

from monitor.core.records import Chunk
from monitor.state import model_file
from tests.made_up import MONDAY
from tests.replays import DAY, HOUR, MINUTE, Replay, access_log, clock, during, fleet, noise, replay, table


def daily(t):
    return 50 - 30 * np.cos(2 * np.pi * t / DAY)


def test_fault_in_the_second_hour_is_caught():
    t = clock(0.1, MINUTE)
    [incident] = replay(
        table(t, cpu=noise(t) + 30 * during(t, 90 * MINUTE, 5 * MINUTE), io=noise(t, seed=1))
    ).incidents()
    assert (incident.feature, incident.outcome) == ("cpu", "recovered")
    assert incident.start - MONDAY in (90 * MINUTE, 91 * MINUTE)  # a young series may need a second sample
    [reason] = incident.reasons
    assert (reason.value, reason.expected) == (pytest.approx(80, abs=4), pytest.approx(50, abs=1))


def test_daytime_load_at_night_pages_and_the_days_themselves_do_not():
    t = clock(9)
    run = replay(table(t, cpu=noise(t) - 50 + np.where(during(t, 8 * DAY, HOUR), 60, daily(t))))
    assert run.starts(3 * DAY) == [8 * DAY]
    assert run.incidents()[-1].reasons[0].expected == pytest.approx(20, abs=2)


def test_weekly_job_is_expected_on_its_day_only():
    t = clock(27)
    job = during(t % (7 * DAY), DAY + 3 * HOUR, 2 * HOUR) | during(t, 25 * DAY + 3 * HOUR, 2 * HOUR)
    bump = np.convolve(job, np.hanning(9) / 4, "same")
    [start] = replay(table(t, io=noise(t) + 30 * bump)).starts(14 * DAY)
    assert start == pytest.approx(25 * DAY + 3 * HOUR, abs=20 * MINUTE)


@pytest.mark.parametrize(("zone", "pages"), [("Europe/Paris", False), ("UTC", True)])
def test_change_to_summer_time_does_not_page(zone, pages):
    t = 73 * DAY + clock(12)  # the clocks go forward on 29 March
    local = table(t)["time"].dt.convert_time_zone("Europe/Paris")
    hour = (local.dt.hour() + local.dt.minute() / 60).to_numpy()
    load = noise(t) + 60 * np.interp(hour, [8, 9, 17, 18], [0, 1, 1, 0])
    assert bool(replay(table(t, load=load), f"timezone={zone}").starts(80 * DAY)) == pages


def test_gaps_uneven_spacing_and_one_absurd_time_do_not_page():
    t = np.sort(np.random.default_rng(1).choice(clock(12, MINUTE), 4000, replace=False))
    t = t[~during(t, 8 * DAY, 30 * HOUR)]
    cpu = noise(t) - 50 + daily(t) + 60 * during(t, 11 * DAY, HOUR)
    absurd = pl.when(pl.int_range(len(t)) == 500).then(pl.col("time").dt.offset_by("60y")).otherwise("time")
    assert replay(table(t, cpu=cpu).with_columns(absurd)).starts(5 * DAY)[:1] == [t[t >= 11 * DAY][0]]


def test_counter_is_judged_by_its_rate_and_its_reset_is_no_fault():
    t = clock(2, MINUTE)
    total = np.cumsum(noise(t, 600) * ~during(t, 40 * HOUR, 10 * MINUTE))
    total -= total[30 * 60] * (t >= 30 * HOUR)
    [incident] = replay(table(t, requests=total)).incidents()
    assert incident.start - MONDAY == 40 * HOUR
    assert (incident.reasons[0].value, incident.reasons[0].expected) == (0, pytest.approx(10, rel=0.02))


@pytest.mark.parametrize("hours", [6, 2])
def test_lasting_change_pages_once_and_becomes_normal(hours):
    t = clock(8, MINUTE)
    cpu = noise(t) + 30 * (t >= 4 * DAY) + 25 * during(t, 7 * DAY, 10 * MINUTE)
    change, later = replay(table(t, cpu=cpu), f"adopt_after={hours}h").incidents()
    assert (change.start - MONDAY, change.outcome) == (4 * DAY, "adopted")
    assert change.end - change.start == pytest.approx(hours * HOUR, rel=0.25)
    assert (later.start - MONDAY, later.reasons[0].expected) == (7 * DAY, pytest.approx(80, abs=1))


def test_long_fault_is_one_incident_and_its_end_is_no_second_one():
    t = clock(5, MINUTE)
    run = replay(table(t, cpu=noise(t) + 30 * during(t, 4 * DAY, 4 * HOUR)))
    [incident] = run.incidents()
    assert (incident.end - incident.start, incident.outcome) == (4 * HOUR - MINUTE, "recovered")
    assert run.verdicts["anomaly"].sum() == 240


def test_yesterdays_faults_do_not_hide_todays_smaller_one():
    t = clock(5, MINUTE)
    starts = [DAY, 2 * DAY + 5 * HOUR, 3 * DAY + 9 * HOUR, 4 * DAY + 14 * HOUR]
    faults = sum(size * during(t, start, HOUR) for start, size in zip(starts, (500, 500, 200, 20), strict=True))
    assert replay(table(t, cpu=noise(t) + faults)).starts() == starts


def test_budget_bounds_the_pages_of_a_spiky_stream():
    t = clock(42)
    data = table(t, io=np.random.default_rng(0).pareto(2.5, len(t)))
    strict, usual = (len(replay(data, f"threshold.incidents={n}/week").starts(14 * DAY)) for n in (1, 4))
    assert strict <= 4 and strict < usual <= 16


def test_anomaly_is_exactly_where_the_density_is_below_epsilon():
    t = clock(3)
    model = model_file.from_bytes(model_file.to_bytes(replay(table(t, cpu=noise(t))).stream.model_to_keep()), "model")
    verdicts = (
        Replay(model=model)
        .feed(table(t, cpu=noise(t, seed=1) + 1e9 ** (t / t[-1]) * (t % (5 * HOUR) == 0)))
        .finish()
        .verdicts
    )
    assert verdicts["anomaly"].to_list() == (verdicts["log_p"] < model.detector.log_epsilon).to_list()
    assert 0 < verdicts["anomaly"].sum() < 100
    scores = verdicts.unique("log_p").sort("log_p")["score"]
    assert scores.is_finite().all() and (scores.diff().drop_nulls() < 0).all()


@pytest.mark.parametrize("wild", [1e300, -1e300, 1e12])
def test_one_wild_value_does_not_blind_later_models(wild):
    t = clock(5)
    cpu = np.where(t == DAY, wild, noise(t) + 25 * during(t, 4 * DAY, HOUR))
    assert replay(table(t, cpu=cpu)).starts() == [DAY, 4 * DAY]


@pytest.mark.parametrize(
    ("setting", "days"),
    [("direction=up", [1, 3]), ("direction=down", [2]), ("min_change=30", [3]), ("direction=both", [1, 2, 3])],
)
def test_filter_keeps_only_the_changes_that_matter(setting, days):
    t = clock(4)
    cpu = noise(t) + sum(size * during(t, day * DAY + day * HOUR, HOUR) for day, size in enumerate((20, -20, 45), 1))
    assert [start // DAY for start in replay(table(t, cpu=cpu), f"filter.cpu.{setting}").starts()] == days


def test_each_key_is_held_to_its_own_level_and_spread():
    t = clock(6)
    small, large = (daily(t) * noise(t, size, seed) for seed, size in enumerate((1, 100)))
    run = replay(fleet(t, small=small * (1 + 1.5 * during(t, 5 * DAY, HOUR)), large=large), "key=host")
    [incident] = run.incidents(4 * DAY)
    assert (incident.key, incident.start - MONDAY) == ("small", pytest.approx(5 * DAY, abs=5 * MINUTE))
    assert incident.reasons[0].expected == pytest.approx(21, abs=2)


def test_new_key_pages_only_if_it_is_unlike_all_the_others():
    t = clock(3)
    late = np.where(t < 2 * DAY, np.nan, 1)
    old = {f"old{n}": noise(t, 40 + 10 * n, n) for n in range(3)}
    run = replay(fleet(t, **old, usual=late * noise(t, 55, 7), odd=late * noise(t, 900, 8)), "key=host")
    assert [incident.key for incident in run.incidents()] == ["odd"]


@pytest.mark.parametrize(("fault", "feature"), [("errors", "status 5xx"), ("silence", "lines")])
def test_errors_and_silence_never_become_normal(fault, feature):
    t, rng = clock(5), np.random.default_rng(0)
    lines, broken = rng.poisson(60, len(t)), t >= 2 * DAY
    if fault == "silence":
        lines[during(t, 2 * DAY, 20 * HOUR)] = 0
    errors = rng.binomial(lines, np.where(broken & (fault == "errors"), 0.2, 0.002))
    incident, *later = replay(access_log(t, lines, errors), "window=5m", "adopt_after=2h").incidents(HOUR)
    # By chance, a window of the errors passes a quarter of its lines.
    assert [each.severity for each in later] == ["critical"] * (fault == "errors")
    assert incident.start - MONDAY == 2 * DAY and feature in [reason.feature for reason in incident.reasons]
    lasted = 3 * DAY if fault == "errors" else 20 * HOUR
    assert incident.end - incident.start == pytest.approx(lasted, abs=15 * MINUTE)


@pytest.mark.parametrize(("new", "pages"), [("INFO deployed a fresh build\n", 0), ("FATAL disk is gone\n", 1)])
def test_one_new_message_pages_only_at_a_high_level(new, pages):
    t = clock(1, 10)
    lines = ["INFO served an order\n"] * len(t)
    lines[-500] = new
    text = "".join(f"{np.datetime64(int(MONDAY + at), 's')}Z {line}" for at, line in zip(t, lines, strict=True))
    assert len(replay(text).incidents()) == pages


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_awkward_columns_neither_spoil_the_scores_nor_hide_a_fault(seed, keyed):
    t, rng = clock(3, 10 * MINUTE).repeat(3), np.random.default_rng(seed)
    n, fault = len(t), during(t, 60 * HOUR, HOUR)
    awkward = {
        "zero": np.zeros(n),
        "still": np.full(n, 1e9),
        "tiny": 1e-200 * noise(t, seed=1),
        "huge": 1e200 * noise(t, seed=2),
        "negative": -noise(t, seed=3),
        "holes": np.where(rng.random(n) < 0.7, np.nan, noise(t, seed=4)),
        "gone": np.where(t > HOUR, np.nan, noise(t, seed=5)),
        "total": np.cumsum(rng.poisson(500, n)),
    }
    chosen = {name: awkward[name] for name in list(awkward)[seed::4]}
    data = table(t, host=["a", "b", None] * (n // 3), cpu=noise(t) + 50 * fault, **chosen).fill_nan(None)
    run = replay(data, *["key=host"] * keyed, "derive.ratio=cpu / (cpu - cpu)")
    assert not run.stream.health.fit_failures
    assert run.verdicts["score"][200:].is_finite().sum() == len(run.verdicts) - 200
    assert {start // (20 * MINUTE) for start in run.starts(DAY)} == {60 * 3}


@pytest.mark.parametrize("seed", range(4))
def test_daily_figures_have_their_week(seed):
    t = clock(200, DAY)
    sales = noise(t, seed=seed) + 20 * (t % (7 * DAY) >= 5 * DAY) + 30 * (t == 191 * DAY)
    assert replay(table(t, sales=sales)).starts(60 * DAY) == [191 * DAY]


def test_keys_that_never_come_back_are_scored_against_the_others():
    t = clock(0.1, 1)
    run = replay(table(t, path=[f"/{n}" for n in t], took=noise(t) + 100 * (t == 8000)), "key=path")
    first, second = run.verdicts.sort("score", descending=True, nulls_last=True).head(2).to_dicts()
    assert first["key"] == "/8000" and first["score"] > 2 * second["score"]


def vmstat(busy, seed):
    """Seven minutes of an idle machine's seconds. It starts by loading us, and `busy` adds to its CPU."""
    t, rng = np.arange(420), np.random.default_rng(seed)
    us = rng.poisson(0.3, len(t)) + 45 * (t < 2) + busy(t)
    bursts = (rng.random(len(t)) < 0.1) * rng.lognormal(5, 3, len(t)).round()
    interrupts = rng.normal(80, 15, len(t)).round() + 800 * (t < 2) + 5 * us
    return table(t, us=us, id=100 - us, interrupts=interrupts, bo=bursts, bi=9000 * (t == 305), swpd=0 * t)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "warm_up",
    [lambda t: 0, lambda t: 15 * during(t, 200, 5) + 20 * (t % 70 == 50), lambda t: 15 * during(t, 2, 40)],
    ids=["idle", "bursts", "busy start"],
)
def test_cpu_hog_just_after_the_warm_up_pages_and_a_blip_does_not(warm_up, seed):
    [incident] = replay(vmstat(lambda t: warm_up(t) + 50 * during(t, 350, 30), seed)).incidents()
    assert 350 <= incident.start - MONDAY < 360
    [cpu] = [reason for reason in incident.reasons if reason.feature == "us"]
    assert (cpu.value, cpu.expected) == (pytest.approx(50, abs=4), pytest.approx(0, abs=2))


def test_spiky_stream_seldom_pages_in_its_first_days():
    t = clock(3, MINUTE)
    pages = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        bursts = rng.pareto(1.5, (len(t), 1)) * rng.lognormal(0, 0.5, (len(t), 4))
        pages += replay(table(t, **dict(zip("abcd", bursts.T, strict=True)))).starts()
    assert len(pages) / 5 / 3 < 2  # a day


@pytest.mark.parametrize("hour", [0, 6, 18])
def test_first_morning_of_a_fleet_does_not_page_its_steadiest_keys(hour):
    t, rng = hour * HOUR + clock(0.5, MINUTE), np.random.default_rng(hour)
    swing = 1 - 0.3 * np.cos(2 * np.pi * t / DAY)
    hosts = {f"h{n}": rng.uniform(20, 60) * swing * rng.normal(1, rng.uniform(0.01, 0.08), len(t)) for n in range(30)}
    assert replay(fleet(t, **hosts), "key=host").starts() == []


@pytest.mark.parametrize("hour", [1, 4, 8, 13, 20])
def test_allowing_for_the_first_days_swing_leaves_no_blind_hour(hour):
    t = clock(hour / 24 + 0.02, MINUTE)
    load = (2 - np.cos(2 * np.pi * t / DAY)) * noise(t, 10)
    [start] = replay(table(t, cpu=load + 60 * during(t, hour * HOUR, 5 * MINUTE))).starts()
    assert start - hour * HOUR in (0, MINUTE)


SEEDS = pytest.mark.parametrize("seed", range(3))


def jitter(t, seed, spread=0.04):
    return np.random.default_rng(seed).normal(1, spread, len(t))


@SEEDS
def test_past_faults_neither_hide_a_fault_nor_lower_its_score(seed):
    t, last = clock(9), 8 * DAY + 10 * HOUR
    load = daily(t) * jitter(t, seed) * np.where(during(t, last, HOUR), 0.1, 1)
    past = sum(during(t, start, 40 * MINUTE) for start in (last - 7 * DAY, last - 3 * DAY + 5 * HOUR, last - DAY))
    clean, dirty = (replay(table(t, load=load * np.where(past, size, 1))).incidents(8 * DAY) for size in (1, 0.01))
    assert [each.start for each in dirty] == [each.start for each in clean] != []
    assert dirty[0].score == pytest.approx(clean[0].score, rel=0.1)


@SEEDS
def test_spiky_neighbour_does_not_hide_a_fault(seed):
    t = clock(6)
    data = table(
        t, cpu=noise(t, 10, seed) + 20 * during(t, 5 * DAY, HOUR), io=np.random.default_rng(seed).pareto(1, len(t))
    )
    assert any(each.feature == "cpu" for each in replay(data).incidents(5 * DAY))


@SEEDS
def test_job_whose_start_varies_is_a_habit_only_at_its_own_hours(seed):
    t, rng = clock(10), np.random.default_rng(seed)
    starts = [day * DAY + 2 * HOUR + 300 * rng.integers(12) for day in range(10)] + [9 * DAY + 15 * HOUR]
    load = noise(t, 10, seed) + sum(during(t, start, 30 * MINUTE) for start in starts) * noise(t, 60, seed + 9)
    assert replay(table(t, load=load)).starts(4 * DAY) == [pytest.approx(starts[-1], abs=5 * MINUTE)]


@pytest.mark.parametrize("seed", range(8))
def test_end_of_a_late_job_is_no_fault(seed):
    t, rng = clock(10), np.random.default_rng(seed)
    running = sum(during(t, day * DAY + 6 * HOUR + 300 * rng.integers(12), 20 * MINUTE) for day in range(10))
    assert not replay(table(t, cpu=rng.normal(10 + 70 * running, 1 + 2 * running))).starts(4 * DAY)


@SEEDS
@pytest.mark.parametrize("shape", [daily, lambda t: 50 + 0 * t], ids=["rhythm", "flat"])
def test_holiday_is_one_incident_and_the_return_from_it_is_none(seed, shape):
    t, start = clock(13), 9 * DAY + 11 * HOUR
    starts = replay(table(t, load=shape(t) * jitter(t, seed, 0.02) * np.where(during(t, start, DAY), 0.3, 1))).starts()
    assert starts == [pytest.approx(start, abs=10 * MINUTE)]


@SEEDS
def test_second_weekend_is_quiet(seed):
    t = clock(16)
    assert not replay(table(t, load=daily(t) * jitter(t, seed) * np.where(t % (7 * DAY) >= 5 * DAY, 0.5, 1))).starts(
        8 * DAY
    )


@SEEDS
@pytest.mark.parametrize("days", [1, 8])
@pytest.mark.parametrize("spread", [0, 5])
def test_leak_is_never_adopted(seed, days, spread):
    t = clock(5 + days)
    rss = (1000 + 2000 * (t - 5 * DAY).clip(0) / (days * DAY) + spread * jitter(t, seed, 1)).round()
    *blips, incident = replay(table(t, rss=rss)).incidents()
    assert len(blips) <= 1  # as it first touches the threshold
    assert (incident.outcome, incident.end - MONDAY) == ("ended", t[-1])
    assert incident.start - MONDAY < (5 + days / 3) * DAY


@pytest.mark.parametrize("start", [0, 100])
def test_steady_growth_is_quiet(start):
    t = clock(12)
    assert not replay(table(t, rows=start + 10 * t / DAY + jitter(t, 0, 0.05))).starts()


def test_step_too_small_to_matter_is_quiet_and_a_large_one_from_nothing_is_not():
    t = clock(3)
    data = table(
        t, total=8000.0 + (t > DAY), wait=0.007 + 0.001 * (t > 1.5 * DAY), failed=40.0 * during(t, 2 * DAY, HOUR)
    )
    assert [each.feature for each in replay(data).incidents()] == ["failed"]


def test_among_thousands_of_series_noise_is_quiet_and_plain_faults_are_not():
    t, rng = clock(1.2, 10 * MINUTE), np.random.default_rng(0)
    x, fault = rng.normal(50, 3, (len(t), 2000)), during(t, 26 * HOUR, HOUR)
    x[:, 1], x[:, 2] = rng.normal(0.3, 0.03, len(t)) + 90 * fault, x[:, 2] * ~fault
    keys = np.tile([f"pod{n}" for n in range(2000)], len(t))
    incidents = replay(table(t.repeat(2000), pod=keys, cpu=x.ravel()), "key=pod").incidents()
    assert sorted(each.key for each in incidents) == ["pod1", "pod2"]


def test_steady_key_that_loses_more_than_half_at_its_peak_pages():
    t, start = clock(6), 5 * DAY + 12 * HOUR
    hosts = {f"h{n}": daily(t + n * HOUR) * jitter(t, n, 0.02) for n in range(10)}
    hosts["h0"] *= np.where(during(t, start, HOUR), 0.4, 1)
    [incident] = replay(fleet(t, **hosts), "key=host").incidents(3 * DAY)
    assert (incident.key, incident.start - MONDAY) == ("h0", pytest.approx(start, abs=5 * MINUTE))


def test_larger_budget_is_always_more_sensitive():
    t = clock(6)
    data = table(t, io=np.random.default_rng(0).lognormal(0, 0.7, len(t)))
    flags = [replay(data, f"threshold.incidents={n}").verdicts["anomaly"] for n in ("1/week", "10/day", "100/day")]
    assert flags[0].sum() < flags[1].sum() < flags[2].sum() and not (flags[1] & ~flags[2]).any()


def test_series_takes_less_than_five_kilobytes_and_is_forgotten_when_it_has_gone():
    t = clock(0.5, MINUTE)
    run = Replay("key=pod").feed(table(t, pod=[f"pod{at // 600}" for at in t], cpu=noise(t))).finish()
    state = run.stream.scoring.state
    assert run.stream.health.series < 20
    assert sum(array[0].nbytes for rows in state.tables for array in msgspec.structs.astuple(rows)) < 4800


def test_rollback_forgets_what_was_learnt_since():
    t = clock(6)
    early, late = (table(part, cpu=noise(part) + 40 * (part >= 3 * DAY)) for part in np.split(t, [3 * 288]))
    run = Replay().feed(early).finish()
    kept = model_file.from_bytes(model_file.to_bytes(run.stream.model_to_keep()), "kept")
    assert not run.feed(late[:-20]).stream.health.open_incidents
    run.stream.use(kept)
    assert run.feed(late[-20:]).stream.health.open_incidents


@pytest.mark.parametrize("whole", [1, 100])
@pytest.mark.parametrize(("name", "lost"), [("ok", 0), ("availability", 0.0005)])
@pytest.mark.parametrize("day", [0.5, 3.5])
def test_success_rate_that_loses_a_few_points_pages(whole, name, lost, day):
    t = clock(day + 0.1, MINUTE)
    rate = 1 - np.random.default_rng(0).exponential(lost, len(t)) - 0.04 * during(t, day * DAY, 20 * MINUTE)
    [start] = replay(table(t, **{name: whole * rate})).starts()
    assert 0 <= start - day * DAY <= 2 * MINUTE


def test_memory_that_is_nearly_full_and_frees_a_few_points_does_not_page():
    t = clock(3.6, MINUTE)
    full = 1 - np.random.default_rng(0).exponential(0.0005, len(t)) - 0.04 * during(t, 3.5 * DAY, 20 * MINUTE)
    assert replay(table(t, memory=full)).starts() == []


@pytest.mark.parametrize("first", range(22, 34))
def test_fault_of_two_samples_pages_in_a_young_series_whichever_sample_it_begins_at(first):
    t = np.arange(first + 4) * 5 * MINUTE
    [start] = replay(table(t, latency=noise(t) * (1 + 2 * during(t, t[first], 10 * MINUTE)))).starts()
    assert start in t[first : first + 2]


def chatter_and_timer(hours, every):
    """A log with a line every few seconds, and one more at each time that `every` gives."""
    seconds = np.random.default_rng(0).uniform(0, hours * HOUR, hours * 1500)
    lines = [(second, "INFO served a page") for second in seconds] + [(at, "INFO stored a snapshot") for at in every]
    return "".join(f"{np.datetime64(MONDAY + int(second), 's')}Z {text}\n" for second, text in sorted(lines))


@pytest.mark.parametrize("last", [9 * HOUR, 9.5 * HOUR, 9.8 * HOUR])
def test_message_of_every_ten_minutes_that_stops_on_its_first_day_pages(last):
    [incident] = replay(chatter_and_timer(13, np.arange(7, last, 10 * MINUTE))).incidents()
    assert incident.reasons[0].feature == "message: stored a snapshot"
    assert 0 < incident.start - MONDAY - last <= 90 * MINUTE


def test_timer_that_is_slowed_for_good_is_learnt():
    every = [*np.arange(7, 12 * HOUR, 10 * MINUTE), *np.arange(12 * HOUR + 7, 72 * HOUR, 2 * HOUR)]
    run = replay(chatter_and_timer(72, every))
    assert run.starts() and not run.starts(2 * DAY) and run.incidents()[-1].outcome != "ended"


def test_series_that_is_too_young_to_page_has_no_band():
    t = clock(1, MINUTE)
    late = table(t, cpu=noise(t), io=np.where((t > 0) & (t < t[-10]), np.nan, noise(t, seed=1))).fill_nan(None)
    series = Replay().stream.feed(Chunk("input", "input", 1, late.write_csv().encode())).series[-1]
    young = series.points.feature == [each.name for each in series.points.features].index("io")
    assert np.isnan(series.high[young]).all() and (series.high[~young] < 200).all()


def test_quiet_nights_of_a_log_are_no_habit_that_would_excuse_a_stop():
    t = clock(5)
    lines = np.random.default_rng(0).poisson(45 - 40 * np.cos(2 * np.pi * t / DAY))
    state = replay(access_log(t, lines, 0 * lines), "window=5m").stream.scoring.state
    assert np.isnan(state.forecast.habit[state.names["name"].index_of("lines")]).all()


def test_count_of_exactly_one_in_each_window_is_no_success_rate():
    state = replay(chatter_and_timer(8, np.arange(7, 8 * HOUR, 5 * MINUTE))).stream.scoring.state
    assert state.tail.size[state.names["name"].index_of("message: stored a snapshot")] == 1
