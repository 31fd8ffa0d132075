"""The `report` command, from the input to what Chromium shows."""

import json
import re
import stat

import numpy as np
import polars as pl
import pytest
import yaml

from tests.harness import call, results
from tests.web.made_up import access_log

ODD_NAME = "<b>$x$</b>"
SETS = "--set=model.kind=multivariate", "--set=model.clusters=2", "--set=model.transform.latency=log"


def write_rows(path, n, faults=0):
    random = np.random.default_rng(n)
    label = np.arange(n) < faults
    cpu = random.normal(np.where(random.random(n) < 0.5, 20, 60), 3)
    columns = {
        "cpu": cpu + 40 * label * random.random(n),
        ODD_NAME: 2 * cpu + random.normal(0, 2, n),
        "latency": random.lognormal(0, 1, n),
        "cores": np.full(n, 8),
        "label": [1 if each else None for each in label],  # a sample with no label is normal
    }
    pl.DataFrame(columns).write_csv(path)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    call("fit", write_rows(folder / "train.csv", 2_000), "--model", folder / "model", *SETS)
    return folder / "model"


def test_report_on_a_fit_has_every_plot_and_the_figures_of_evaluate(browser, tmp_path, model):
    rows, out = write_rows(tmp_path / "rows.csv", 1_000, faults=40), tmp_path / "fit.html"
    out.write_text("an older and longer report " * 50_000)
    out.chmod(0o644)
    assert call("report", rows, "--model", model, "--out", out).stdout == ""
    assert "older and longer" not in out.read_text()
    assert stat.S_IMODE(out.stat().st_mode) == 0o600
    browser.open(out.as_uri(), 360)
    browser.open(out.as_uri())
    assert browser.plots("section:not(#incidents)") == [
        "Scores against the threshold",
        "Precision, recall and F1 against the threshold",
        "Samples and anomalies on the first two principal components",
        "Variance kept against the number of components",
        "Distortion against the number of groups",
        "Histogram of cpu",
        f"Histogram of {ODD_NAME}",
        "Histogram of latency",
        "Histogram of latency after log(x)",
    ]
    assert "Constant or missing in these samples: cores." in browser.texts("#features .note")
    assert browser.facts("#model")["Groups"] == "2"
    assert browser.facts("header")["Anomalies"] == str(len(results("score", rows, "--model", model)))
    [theirs], ours = results("evaluate", rows, "--model", model, "--json"), browser.facts("#labels")
    for name in "Precision", "Recall", "F1":
        assert ours[name] == f"{theirs[name.lower()]:.3f}"
    assert theirs["precision"] < 1


def test_the_recommended_threshold_gives_the_promised_f1(browser, tmp_path, model):
    rows, out = write_rows(tmp_path / "rows.csv", 1_000, faults=40), tmp_path / "fit.html"
    call("report", rows, "--model", model, "--out", out)
    browser.open(out.as_uri())
    [pasted], promised = browser.texts("#labels .command"), browser.facts("#labels")["Best F1 in hindsight"]
    call("fit", model.with_name("train.csv"), "--model", tmp_path / "better", *SETS, *pasted.split())
    [figures] = results("evaluate", rows, "--model", tmp_path / "better", "--json")
    assert f"{figures['f1']:.3f}" == promised != browser.facts("#labels")["F1"]


def test_skewed_features_among_many_come_first_with_a_setting_that_works(browser, tmp_path):
    random, rows, model = np.random.default_rng(0), tmp_path / "rows.csv", tmp_path / "model"
    columns = {f"f{number}": random.normal(50, 3, 1_500) for number in range(97)}
    skewed = {"on": random.lognormal(0, 1, 1_500), "a: b": random.normal(9, 2, 1_500) ** 3}
    pl.DataFrame(columns | skewed).write_csv(rows)
    call("fit", rows, "--model", model, "--set=model.kind=gaussian", "--set=model.pca=90")
    call("report", rows, "--model", model, "--out", tmp_path / "out.html")
    browser.open((tmp_path / "out.html").as_uri())
    assert browser.plots("#features")[:4:2] == ["Histogram of on", "Histogram of a: b"]
    assert re.fullmatch(r"9\d\.\d% by 90 of 99 components", browser.facts("#model")["Variance kept"])
    pasted = yaml.safe_load(browser.all("#features .command")[0].text)
    assert pasted == {"model": {"transform": {"on": "log", "a: b": 0.333}}}
    pasted["model"]["kind"] = "gaussian"
    (tmp_path / "config.yaml").write_text(json.dumps({"streams": {"rows": pasted}}))
    [fitted] = results("fit", rows, "--model", model, "--config", tmp_path / "config.yaml", "--json")
    assert list(fitted["transforms"]) == ["on", "a: b"]


def test_report_on_many_rows_stays_small(tmp_path, model):
    call("report", write_rows(tmp_path / "rows.csv", 300_000, 30_000), "--model", model, "--out", tmp_path / "out.html")
    assert (tmp_path / "out.html").stat().st_size < 1_000_000


def test_backtest_of_a_log_shows_the_incidents_of_score_without_secrets(browser, tmp_path):
    log, out = tmp_path / "access.log", tmp_path / "backtest.html"
    log.write_text(access_log())
    call("report", log, "--out", out)
    browser.open(out.as_uri())
    starts = [each["start"][:19].replace("T", " ") for each in results("score", "--incidents", log)]
    assert [when[:19] for when in browser.texts(".row .when")] == starts
    browser.open(out.as_uri(), look="print")
    [fault] = [each for each in browser.all("details") if "status 5xx" in each.text]
    assert 'GET /pay?card=*** HTTP/1.1" 502' in fault.text
    assert "status 5xx against its expected range" in browser.plots("details[open]")
    assert "hunter2" not in out.read_text()


@pytest.mark.parametrize(
    ("text", "says"), [("", "Nothing was scored"), (f"cpu,{ODD_NAME},latency,cores\n20,40,1,8\n", "Samples scored 1 ")]
)
def test_tiny_input_still_gives_a_page(browser, tmp_path, model, text, says):
    call("report", "--model", model, "--out", tmp_path / "out.html", stdin=text.encode())
    browser.open((tmp_path / "out.html").as_uri())
    assert says in browser.texts("main")[0]


@pytest.mark.parametrize("timed", [False, True])
def test_huge_tiny_and_missing_values_are_drawn_without_a_warning(browser, tmp_path, timed):
    noise = np.random.default_rng(0).normal(size=(4, 500))
    columns = {"huge": 1e200 * noise[0], "tiny": 1e-200 * noise[1], "offset": 1e15 + 100 * noise[2]}
    columns["gaps"] = np.where(noise[3] > 1, noise[3], np.nan)
    columns["offset"][450] = -1e300
    time = {"time": 1_767_225_600 + 60 * np.arange(500)} if timed else {}
    pl.DataFrame(time | columns).write_csv(tmp_path / "rows.csv")
    assert "Warning" not in call("report", tmp_path / "rows.csv", "--out", tmp_path / "out.html").stderr
    browser.open((tmp_path / "out.html").as_uri())
    if timed:  # series are kept in 32 bits, where that is 0
        del columns["tiny"]
    assert {f"Histogram of {name}" for name in columns} <= set(browser.plots())
    assert timed or any("offset: -1e+300" in row for row in browser.texts(".row"))


def test_a_gap_is_marked_and_a_counter_is_shown_as_its_rise(browser, tmp_path):
    minute, random = np.r_[:1_500, 2_100:3_000], np.random.default_rng(0)
    sent = (5e9 + random.normal(6_000, 200, 3_000).cumsum())[minute].round()
    columns = {"time": 1_767_225_600 + 60 * minute, "cpu": random.normal(30, 2, len(minute)), "sent": sent}
    pl.DataFrame(columns).write_csv(tmp_path / "rows.csv")
    call("report", tmp_path / "rows.csv", "--out", tmp_path / "out.html")
    browser.open((tmp_path / "out.html").as_uri())
    assert browser.texts("#scores .trouble")[0].startswith("No sample came for 10h 1m after 2026-01-02 00:59")
    assert browser.all("#scores path.line")[0].get_attribute("d").count("M") == 2
    assert len(browser.all("#scores rect.asked")) == 1
    ticks = browser.texts('[aria-label="Histogram of sent"] text')
    assert ticks and all(80 <= float(tick) <= 120 for tick in ticks)


def test_input_that_ends_in_the_warm_up_says_so(tmp_path):
    call("report", write_rows(tmp_path / "rows.csv", 20), "--out", tmp_path / "out.html")
    assert "the input ended during the warm-up" in (tmp_path / "out.html").read_text()


def test_a_slip_of_out_does_not_overwrite_data(tmp_path):
    rows = write_rows(tmp_path / "rows.csv", 20)
    before = rows.read_bytes()
    assert "exists and is no HTML file" in call("report", rows, "--out", rows, status=2).stderr
    assert rows.read_bytes() == before


def test_missing_directory_is_named(tmp_path):
    said = call("report", "--out", tmp_path / "nowhere" / "out.html", status=1).stderr
    assert f"there is no directory {tmp_path / 'nowhere'}" in said
