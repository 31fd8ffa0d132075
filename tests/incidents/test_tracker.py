"""How anomalies become pages, and what people can say about them."""

import numpy as np
import polars as pl
import pytest

from monitor.core import codec
from monitor.core.incident import Feedback
from monitor.engine.stream import Stream
from tests import made_up
from tests.made_up import MONDAY
from tests.replays import DAY, HOUR, MINUTE, Replay, at_once, clock, during, fleet, noise, replay, table


def two(t, cpu=0, io=0):
    return table(t, cpu=noise(t) + cpu, io=noise(t, seed=1) + io)


def split(data, at):
    early = data["time"].dt.epoch("s") < MONDAY + at
    return data.filter(early), data.filter(~early)


def test_fault_that_comes_and_goes_is_one_incident_with_the_same_id_on_every_replay():
    t = clock(2, MINUTE)
    data = two(t, cpu=30 * (during(t, DAY, 3 * HOUR) & (t % (20 * MINUTE) == 0)))
    opened, closed = replay(data).news
    assert (opened.id, opened.end, opened.outcome) == (closed.id, None, None)
    assert (closed.start - MONDAY, closed.end - MONDAY) == (DAY, DAY + 160 * MINUTE)
    assert replay(data).news[0].id == opened.id


def test_incident_plots_its_feature_from_before_it_opened():
    t = clock(2, MINUTE)
    [trace] = replay(two(t, cpu=30 * during(t, DAY, 10 * MINUTE))).incidents()[0].traces
    above = [time - MONDAY for time, value, _, high in trace.points.T if value > high + 10]
    assert (trace.feature, trace.points[0, 0] - MONDAY) == ("cpu", DAY - 2 * HOUR)
    assert above == list(range(DAY, DAY + 10 * MINUTE, MINUTE))


def test_different_fault_during_a_long_incident_is_reported_by_itself():
    t = clock(4, MINUTE)
    data = two(t, cpu=60 * during(t, 3 * DAY, 4 * HOUR), io=30 * during(t, 3 * DAY + 2 * HOUR, 10 * MINUTE))
    first, second = replay(data).incidents()
    assert (first.feature, first.end - first.start) == ("cpu", 239 * MINUTE)
    assert (second.feature, second.reasons[0].feature, second.end - second.start) == ("io", "io", 9 * MINUTE)


@pytest.mark.parametrize(("size", "minutes", "pages"), [(7.5, 1, 1), (10, 15, 2), (60, 1, 2)])
def test_soon_after_an_incident_only_a_clear_or_lasting_fault_pages(size, minutes, pages):
    t = clock(4, MINUTE)
    run = replay(two(t, cpu=30 * during(t, 3 * DAY, MINUTE) + size * during(t, 3 * DAY + 2 * HOUR, minutes * MINUTE)))
    assert run.verdicts["anomaly"].sum() == 1 + minutes
    assert len(run.incidents()) == pages


@pytest.mark.parametrize(("fault", "feature"), [(40, "cpu"), (np.nan, "silence")])
def test_many_keys_failing_together_make_no_storm(fault, feature):
    t = clock(1.5)
    hosts = {f"h{n}": noise(t, seed=n) + np.where(during(t, DAY, 2 * HOUR) & (n < 40), fault, 0) for n in range(50)}
    incidents = replay(fleet(t, **hosts), "key=host").incidents()
    assert [(each.key is None, each.keys) for each in incidents] == [(False, 1)] * 3 + [(True, 37)]
    assert {(each.feature, each.outcome) for each in incidents} == {(feature, "recovered")}


def test_key_that_falls_silent_is_missed_until_it_speaks_again():
    t = clock(1, MINUTE)
    data = fleet(t, a=noise(t), b=np.where(during(t, 10 * HOUR, 8 * HOUR), np.nan, noise(t, seed=1)))
    [whole] = replay(data, "key=host").incidents()
    assert (whole.key, whole.start - MONDAY, whole.end - MONDAY) == ("b", 10 * HOUR + 10 * MINUTE, 18 * HOUR)
    cut = Replay("key=host")
    for part in data.iter_slices(37):
        cut.feed(part)
    assert cut.finish().incidents() == [whole]


def test_file_with_one_key_after_the_other_has_no_silence():
    t = clock(1)
    assert not replay(fleet(t, a=noise(t), b=noise(t, seed=1)).sort("host", "time"), "key=host").incidents()


def test_stream_that_stops_opens_an_incident_with_no_new_line():
    before, after = split(two(clock(1, MINUTE)), 12 * HOUR)
    run = Replay().feed(before, now=12 * HOUR).tick(12 * HOUR + 5 * MINUTE)
    assert not run.news
    [incident] = run.tick(12 * HOUR + 11 * MINUTE).tick(22 * HOUR).news
    assert (incident.feature, incident.pages, run.stream.health.open_incidents) == ("silence", True, (incident,))
    assert run.feed(after.tail(1), now=DAY).incidents()[0].outcome == "recovered"


def test_our_own_downtime_is_not_silence():
    run = Replay().feed(two(clock(0.5, MINUTE)), now=12 * HOUR)
    parts = {name: codec.loads(codec.dumps(part)) for name, part in run.stream.snapshot().items()}
    run.stream = Stream("s", run.settings, at_once)
    run.stream.restore(parts)
    assert not run.tick(3 * DAY).tick(3 * DAY + 5 * MINUTE).news
    assert run.tick(3 * DAY + 11 * MINUTE).news


def test_fault_in_a_backlog_pages_only_if_it_is_still_going_on():
    t = clock(2, MINUTE)
    run = Replay().feed(two(t, cpu=30 * (during(t, DAY, HOUR) | (t > 45 * HOUR))), now=2 * DAY)
    assert [incident.pages for incident in run.incidents()] == [False, False]
    assert [incident.pages for incident in run.stream.health.open_incidents] == [True]


def test_dismissed_backup_stays_quiet_while_a_new_fault_at_the_same_hour_pages():
    t = clock(12)
    nights = [during(t, day * DAY + 2 * HOUR, 30 * MINUTE) for day in (7, 8, 9, 10)]
    data = two(t, io=30 * (nights[0] | nights[1] | nights[2]) + 400 * nights[3], cpu=30 * nights[2])
    before, after = split(data, 8 * DAY)
    run = Replay().feed(before)
    run.stream.scoring.feedback = Feedback(normal=run.incidents(7 * DAY))
    later = run.feed(after).finish().incidents(8 * DAY)
    assert [((each.start - MONDAY) // DAY, each.feature) for each in later] == [(9, "cpu"), (10, "io")]
    assert replay(data).starts(8 * DAY)[0] == 8 * DAY + 2 * HOUR


def test_change_that_is_labelled_an_anomaly_is_never_adopted():
    t = clock(8)
    before, after = split(two(t, cpu=30 * (t >= 4 * DAY)), 4 * DAY + HOUR)
    run = Replay().feed(before)
    run.stream.scoring.feedback = Feedback(anomalous=run.incidents())
    [incident] = run.feed(after).finish().incidents()
    assert (incident.outcome, incident.end - MONDAY) == ("ended", t[-1])


def test_maintenance_neither_pages_nor_is_learnt():
    t = clock(5)
    run = Replay()
    run.stream.scoring.feedback = Feedback(pauses=[(MONDAY + 3 * DAY, MONDAY + 3 * DAY + 10 * HOUR)])
    run.feed(two(t, cpu=30 * (during(t, 3 * DAY, 10 * HOUR) | during(t, 4 * DAY + 15 * HOUR, HOUR))))
    assert run.finish().starts() == [4 * DAY + 15 * HOUR]


def test_rows_flagged_by_chance_do_not_page_but_a_wild_one_does():
    run = replay(made_up.rows(30_000, faults=[25_000]))
    assert run.verdicts["anomaly"].sum() > 10
    [incident] = run.incidents()
    assert (incident.line, incident.start, incident.feature) == (25_002, None, "cpu")


def test_burst_of_mild_anomalies_in_rows_pages():
    cpu = noise(np.arange(9000))
    cpu[8500:8530] = 54
    [incident] = replay(pl.DataFrame({"cpu": cpu})).incidents()
    assert 8500 < incident.line < 8512


def test_incident_of_rows_closes_on_the_wall_clock():
    run = Replay().feed(made_up.rows(1000, faults=[999]), now=0).tick(MINUTE)
    assert [each.outcome for each in run.incidents()] == [None]
    assert [each.outcome for each in run.tick(6 * MINUTE).incidents()] == ["recovered"]


def test_rows_with_keys_are_held_to_their_own_key():
    host = np.arange(4000) % 2
    cpu = noise(host) + 100 * host
    cpu[3000] = 150
    [incident] = replay(pl.DataFrame({"host": np.array(["a", "b"])[host], "cpu": cpu}), "key=host").incidents()
    assert (incident.line, incident.key, incident.reasons[0].expected) == (3002, "a", pytest.approx(50, abs=1))


def test_filter_applies_to_rows():
    run = replay(made_up.rows(1000, faults=[900]), "filter.cpu.direction=down")
    assert run.verdicts["anomaly"][900] is False and not run.incidents()
