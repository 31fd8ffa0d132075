"""Labelled incidents train the SVM at the next refit, whatever kind of stream they come from."""

import json

import numpy as np
import polars as pl
import pytest

from monitor.core import codec
from monitor.core.incident import Feedback, Incident
from tests.harness import Daemon, call, results, until
from tests.made_up import MONDAY
from tests.replays import DAY, HOUR, MINUTE, Replay, access_log, clock, during, table

FAULTS = [3 * DAY + 3 * HOUR, 4 * DAY + 9 * HOUR, 5 * DAY + 15 * HOUR]
LATER = [9 * DAY + 5 * HOUR, 11 * DAY + 20 * HOUR, 13 * DAY + 11 * HOUR]
T = clock(14)


def at(*starts):
    return sum(during(T, start, 30 * MINUTE) for start in starts)


def server(leak, backup=0, seed=0, **more):
    """A leak takes from `free` what it adds to `used`."""
    x = np.random.default_rng(seed).normal(50, 1, (8, len(T)))
    x[:3] += np.outer([1, -1, 0], leak) + np.outer([0, 0, 1], backup + 0 * T)
    return table(T, **dict(zip(["used", "free", "io", *"abcde"], x, strict=True)), **more)


def taught(before, after, *sets, normal=lambda incident: False, labels=True):
    """The incidents of `before` are labelled, as they would come back from the store, and then `after` is read."""
    run = Replay(*sets).feed(before).finish()
    told = [codec.typed(codec.loads(codec.dumps(each)), Incident) for each in run.incidents(3 * DAY)]
    if labels:
        run.stream.scoring.feedback = Feedback(
            normal=[each for each in told if normal(each)], anomalous=[each for each in told if not normal(each)]
        )
    run.stream.refit()
    run.news.clear()
    return run.feed(after).finish()


def halves(data):
    early = data["time"].dt.epoch("s") < MONDAY + 7 * DAY
    return data.filter(early), data.filter(~early)


def faults_of(run):
    """The hour in which each incident opened."""
    return [start // HOUR * HOUR for start in run.starts(7 * DAY)]


def test_series_catches_milder_cases_of_what_was_labelled_an_anomaly():
    data = halves(server(15 * at(*FAULTS) + 4.5 * at(*LATER)))
    assert set(faults_of(taught(*data, labels=False))).isdisjoint(LATER)
    run = taught(*data)
    assert set(LATER) <= set(faults_of(run)) and len(faults_of(run)) <= len(LATER) + 1
    assert "support vectors" in run.stream.model.summary["svm"]


def test_labels_given_to_a_running_daemon_train_it_and_outlive_a_restart(tmp_path):
    before, after = halves(server(15 * at(*FAULTS) + 4.5 * at(*LATER)))
    state = "--state-dir", tmp_path / "state"
    with Daemon(tmp_path, *state, "--set=timezone=UTC") as daemon:
        daemon.write(before.write_csv())
        daemon.reach("records_total", len(before))
        faults = until(
            lambda: len(closed := [each for each in results("incidents", *state) if each["end"]]) >= 3 and closed
        )
        for fault in faults:
            call("label", fault["id"], "anomaly", *state)
        daemon.stop()
    done = call(
        "run", *state, "--set=timezone=UTC", "--listen=127.0.0.1:0", "--incidents", stdin=after.write_csv().encode()
    )
    assert done.stderr.count("have trained an SVM") == 1
    days = {json.loads(line)["start"][:13] for line in done.stdout.splitlines()}
    assert {str(np.datetime64(MONDAY + start, "s"))[:13] for start in LATER[1:]} <= days


def test_two_labels_are_not_enough():
    assert taught(*halves(server(15 * at(*FAULTS[:2])))).stream.model.detector.svm is None


def test_with_the_svm_a_dismissed_backup_stays_quiet_and_a_fault_never_shown_still_pages():
    data = server(15 * at(*FAULTS) - 15 * at(LATER[1]), backup=20 * at(6 * DAY, LATER[0]) + 100 * at(LATER[2]))
    run = taught(*halves(data), normal=lambda incident: incident.feature == "io")
    assert run.stream.model.detector.svm
    assert [start for start in faults_of(run) if start in LATER] == LATER[1:]


@pytest.mark.parametrize("sets", [(), ("model.kind=multivariate",)], ids=["series", "rows"])
def test_what_is_dismissed_on_one_key_still_pages_on_another(sets):
    a = server(15 * at(*FAULTS), backup=20 * at(6 * DAY), host=["a"] * len(T))
    b = server(0 * T, backup=20 * at(LATER[1]), seed=1, host=["b"] * len(T))
    data = pl.concat([a, b.with_columns(pl.col("used") + 100)]).sort("time", maintain_order=True)
    run = taught(*halves(data), "key=host", *sets, normal=lambda incident: incident.feature == "io")
    assert "support vectors" in run.stream.model.summary["svm"]
    assert [each.start - MONDAY for each in run.incidents(7 * DAY) if each.key == "b"] == [LATER[1]]
    assert len(run.incidents(7 * DAY)) <= 2  # the SVM has a share of the budget


def test_rows_of_one_key_teach_it_for_another_with_a_level_of_its_own():
    a = server(15 * at(*FAULTS), host=["a"] * len(T))
    b = server(2.7 * at(*LATER), seed=1, host=["b"] * len(T)).with_columns(pl.col("used", "free") + 100)
    data = halves(pl.concat([a, b]).sort("time", maintain_order=True))

    def flagged(labels):
        verdicts = taught(*data, "key=host", "model.kind=multivariate", labels=labels).verdicts
        return verdicts.filter(key="b")["anomaly"].filter(at(*LATER) > 0).mean()

    assert flagged(False) < 0.4 and flagged(True) > 0.6


def test_windowed_log_is_taught_too():
    rng = np.random.default_rng(0)
    lines = rng.poisson(40, len(T))
    errors = rng.binomial(lines, 0.002 + 0.5 * at(*FAULTS, LATER[0]))
    first = T < 7 * DAY
    run = taught(*(access_log(T[part], lines[part], errors[part]) for part in (first, ~first)), "window=5m")
    assert run.stream.model.detector.svm
    assert faults_of(run) == LATER[:1]


def test_string_kernel_learns_the_words_of_labelled_lines_and_keeps_no_secret():
    took = np.random.default_rng(0).normal(50, 1, len(T)) + 30 * at(*FAULTS)
    words = np.where(at(*FAULTS), "segfault in worker password=hunter2", "job finished")
    data = halves(table(T, took=took, what=words.tolist()))
    run = taught(*data, "model.svm.kernel=string")
    detector, slow = run.stream.model.detector.density, np.linspace(52, 54, 100)[:, None]
    bad, good = (
        detector.rate(slow, pl.Series([f"1,53,{text}"] * 100)) for text in ("segfault in worker", "job finished")
    )
    assert bad.anomaly.sum() > good.anomaly.sum() + 5
    [text, *_] = run.stream.scoring.feedback.anomalous[0].signature.texts
    assert "segfault" in text and "hunter2" not in text
    private = taught(*data, "model.svm.kernel=string", "examples=false")
    assert [each.signature.texts for each in private.stream.scoring.feedback.anomalous] == [[]] * 3


def test_series_with_a_kernel_is_still_forecast_and_learns_from_validation_data(tmp_path):
    hours = [day * DAY + day * HOUR for day in range(1, 13)]
    swing = pl.Series(30 * np.cos(2 * np.pi * T / DAY))
    for name, seed, leak in ("history", 0, 0 * T), ("labelled", 1, at(*hours)), ("later", 2, at(*hours)):
        data = server(3 * leak, seed=seed, label=leak).with_columns(pl.col("used") + swing)
        data.write_csv(tmp_path / name)
    fit = "fit", tmp_path / "history", "--validation", tmp_path / "labelled", "--set=timezone=UTC", "--json"
    f1 = {}
    for name, sets in ("plain", ()), ("svm", ["--set=model.svm.kernel=rbf"]):
        summary = json.loads(call(*fit, "--model", tmp_path / f"{name}.model", *sets).stdout)
        assert "covariance" not in summary
        f1[name] = results("evaluate", tmp_path / "later", "--model", tmp_path / f"{name}.model", "--json")[0]["f1"]
    assert f1["svm"] > f1["plain"] + 0.05
