"""How anomalies become pages, and what people can say about them."""

import numpy as np
import polars as pl
import pytest

from monitor.core.incident import Feedback
from monitor.incidents.groups import Groups
from tests import made_up
from tests.features.watching import shop
from tests.made_up import MONDAY
from tests.replays import DAY, HOUR, MINUTE, Replay, access_log, clock, during, fleet, noise, replay, table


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


@pytest.mark.parametrize(("size", "minutes", "pages"), [(9, 1, 1), (10, 15, 2), (60, 2, 2)])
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
    run.restart()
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


def test_keys_that_fail_together_share_a_group_and_are_all_named_with_the_worst_first():
    t = clock(1, MINUTE)
    sizes = {"a": 30, "b": 300, "c": 0, "d": 60, "e": 40, "f": 50}
    hosts = {key: noise(t, seed=n) + size * during(t, 20 * HOUR, HOUR) for n, (key, size) in enumerate(sizes.items())}
    incidents = replay(fleet(t, **hosts), "key=host").incidents()
    assert len({each.group for each in incidents}) == 1
    assert {tuple((place.field, place.value) for place in each.where) for each in incidents} == {
        tuple(("host", key) for key in "bdfea")
    }


def test_fault_that_begins_while_another_is_open_has_a_group_of_its_own():
    t = clock(1, MINUTE)
    a, b = (noise(t, seed=n) + 40 * during(t, 20 * HOUR + late, 2 * HOUR) for n, late in enumerate((0, 20 * MINUTE)))
    first, second = replay(fleet(t, a=a, b=b), "key=host").incidents()
    assert first.group != second.group and [place.value for place in second.where] == ["b"]


def test_streams_of_one_daemon_share_the_group_of_a_fault():
    t, groups = clock(1, MINUTE), Groups()
    faults = (during(t, 20 * HOUR + late, 20 * MINUTE) for late in (0, MINUTE, HOUR))
    web, db, later = (Replay(groups=groups, name=str(n)).feed(two(t, 40 * fault)) for n, fault in enumerate(faults))
    assert web.news[0].group == db.news[0].group != later.news[0].group


@pytest.mark.parametrize(
    ("sets", "severities"),
    [
        ((), ["warning", "critical"]),
        (("severity=warning",), ["warning"] * 2),
        (("severity=critical",), ["critical"] * 2),
    ],
)
def test_outage_during_a_small_incident_pages_again_as_critical(sets, severities):
    t, rng = clock(0.5, MINUTE), np.random.default_rng(0)
    lines = rng.poisson(200, len(t))
    errors = rng.binomial(lines, np.select([t >= 11.5 * HOUR, t >= 11 * HOUR], [1, 0.1], 0.001))
    incidents = replay(access_log(t, lines, errors), "window=1m", *sets).incidents()
    assert [each.severity for each in incidents] == severities
    assert sets or len({each.group for each in incidents}) == 1


@pytest.mark.parametrize(("successor", "pages"), [("web-2", []), ("db-2", ["web-1"]), (None, ["web-1"])])
def test_key_that_is_replaced_is_no_incident_but_one_that_just_stops_is(successor, pages):
    t = clock(1, MINUTE)
    hosts = {"web-0": noise(t), "web-1": np.where(t < 12 * HOUR, noise(t, seed=1), np.nan)}
    if successor:
        hosts[successor] = np.where(t < 12 * HOUR + 2 * MINUTE, np.nan, noise(t, seed=2))
    assert [each.key for each in replay(fleet(t, **hosts), "key=host").incidents()] == pages


@pytest.mark.parametrize(("successor", "pages"), [("pod-c", []), (None, ["pod-b"])])
def test_same_holds_for_the_keys_of_a_log(successor, pages):
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 6 * HOUR, 30_000))
    pods = np.where(rng.random(len(times)) < 0.5, "pod-a", np.where(times < 5 * HOUR + 20, "pod-b", successor))
    stamps = table(times.astype(int))["time"].dt.strftime("%FT%TZ")
    text = "".join(f"{stamp} {pod} app[1]: served\n" for stamp, pod in zip(stamps, pods, strict=True) if pod)
    assert [each.key for each in replay(text, "key=host", "window=1m").incidents()] == pages


def test_real_fault_pages_however_many_incidents_are_open():
    t = clock(2, MINUTE)
    hosts = {f"h{n}": np.where(t < 2 * HOUR + n * 20 * MINUTE, noise(t, seed=n), np.nan) for n in range(120)}
    run = Replay("key=host").feed(fleet(t, stays=noise(t) + 40 * (t > 47 * HOUR), **hosts))
    assert [each.feature for each in run.stream.health.open_incidents] == ["silence"] * 120 + ["cpu"]


@pytest.mark.parametrize("how", ["label", "pause"])
def test_open_incident_is_dismissed_at_once_and_stays_quiet(how):
    t = clock(1, MINUTE)
    before, after = split(two(t, cpu=40 * (t >= 20 * HOUR)), 21 * HOUR)
    run = Replay().feed(before, now=21 * HOUR)
    pause = (MONDAY + 21 * HOUR, MONDAY + DAY)
    run.stream.scoring.feedback = Feedback(normal=run.incidents()) if how == "label" else Feedback(pauses=[pause])
    assert not run.tick(21 * HOUR + 1).stream.health.open_incidents
    assert [each.outcome for each in run.feed(after).finish().incidents()] == ["dismissed"]


def test_dismissal_of_a_shared_incident_excuses_exactly_its_keys():
    t = clock(3)
    fault = during(t, DAY + 3 * HOUR, HOUR), during(t, 2 * DAY + 9 * HOUR, HOUR)
    hosts = {f"h{n}": noise(t, seed=n) + 40 * (fault[0] * (n < 6) + fault[1] * (n in (0, 4, 5, 7))) for n in range(9)}
    before, after = split(fleet(t, **hosts), 2 * DAY)
    run = Replay("key=host").feed(before)
    [shared] = [each for each in run.incidents() if each.key is None]
    run.stream.scoring.feedback = Feedback(normal=[shared])
    assert shared.signature.keys == ["h3", "h4", "h5"]
    assert [each.key for each in run.feed(after).finish().incidents(2 * DAY)] == ["h0", "h7"]


def test_open_silence_says_how_long_it_has_been_and_an_open_fault_where_its_value_stands():
    t = clock(1, MINUTE)
    data = fleet(
        t, a=noise(t) + np.where(t >= 23 * HOUR, 200 - (t - 23 * HOUR) / 30, 0), b=np.where(t < 23 * HOUR, 1, np.nan)
    )
    fault, silence = Replay("key=host").feed(data).stream.health.open_incidents
    assert (silence.since - MONDAY, silence.reasons[0].value) == (23 * HOUR - MINUTE, HOUR)
    assert (fault.reasons[0].value, fault.readings[0].value) == (pytest.approx(250, abs=5), pytest.approx(132, abs=5))


def test_stream_whose_server_comes_back_is_not_silent_for_the_time_that_it_was_away():
    before, after = split(two(clock(1, MINUTE)), 12 * HOUR)
    assert not Replay().feed(before, now=12 * HOUR).tick(12 * HOUR).feed(after).tick(DAY).news


def test_service_that_is_slow_itself_is_named_before_a_caller_that_waits_longer_for_it():
    t = clock(1, MINUTE)
    fault = during(t, 20 * HOUR, HOUR)
    services = [
        table(t, service=[key] * len(t), server_ms=noise(t) + own * fault, client_ms=noise(t, seed=1) + waits * fault)
        for key, own, waits in (("front", 0, 500), ("cart", 200, 0))
    ]
    incident = replay(pl.concat(services).sort("time", maintain_order=True), "key=service").incidents()[0]
    assert [place.value for place in incident.where] == ["cart", "front"]


def test_incident_is_told_by_its_highest_window_although_evidence_mounts_after_it():
    t = clock(0.2, MINUTE)
    errors = np.zeros(len(t), int)
    errors[200:204] = 36, 23, 23, 23
    [incident] = replay(access_log(t, [400] * len(t), errors)).incidents()
    assert (incident.reasons[0].feature, incident.reasons[0].value) == ("status 5xx", 36)
    assert {reason.feature for reason in incident.reasons} <= {trace.feature for trace in incident.traces}


def test_other_fault_soon_after_one_has_ended_pages_and_leaves_its_record_alone():
    t = clock(1, MINUTE)
    first, second = during(t, 20 * HOUR, 4 * MINUTE), during(t, 20 * HOUR + 9 * MINUTE, 4 * MINUTE)
    cpu, io = replay(two(t, 12 * first, 12 * second)).incidents()
    assert [[reason.feature for reason in each.reasons] for each in (cpu, io)] == [["cpu"], ["io"]]
    assert cpu.group != io.group


def test_small_fault_of_one_route_pages_an_hour_after_that_of_another():
    def change(window, request):
        failing = {"/cart": range(200, 205), "/pay": range(270, 274)}.get(request["path"], ())
        request["status"] = 500 if window in failing and request["chance"] < 0.25 else 200

    incidents = replay("\n".join(shop(300, change)) + "\n", "window=1m").incidents(-np.inf)
    assert [each.where[0].value for each in incidents] == ["/cart", "/pay"]


def test_outage_is_told_by_its_errors_and_not_by_the_successes_that_are_gone():
    t = clock(0.2, MINUTE)
    lines = np.random.default_rng(0).poisson(700, len(t))
    errors = np.where(during(t, 4 * HOUR, 12 * MINUTE), lines, np.random.default_rng(1).poisson(20, len(t)))
    [incident] = replay(access_log(t, lines, errors)).incidents()
    assert incident.reasons[0].feature == "status 5xx"


@pytest.mark.parametrize(("more", "minutes"), [(20, [0]), (100, [0, 61])])
def test_fault_that_leaps_to_be_much_worse_pages_again(more, minutes):
    t = clock(1, MINUTE)
    run = replay(two(t, 15 * during(t, 20 * HOUR, 2 * HOUR) + more * during(t, 21 * HOUR, 20 * MINUTE)))
    assert run.starts() == [20 * HOUR + MINUTE * minute for minute in minutes]
    assert len({each.group for each in run.incidents()}) == len(minutes)


def test_fault_that_grows_steadily_pages_once():
    t = clock(1, MINUTE)
    assert len(replay(two(t, (t - 20 * HOUR).clip(min=0) / MINUTE * 3)).starts()) == 1
