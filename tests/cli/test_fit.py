"""`fit` and `evaluate`, through the real command."""

import os
import zipfile

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from tests import made_up
from tests.harness import call, results

TEXTBOOK = "--set", "model.kind=multivariate"


def table(path, n, faults=0, seed=0):
    """The first `faults` rows have too much cpu for their traffic, some by only a little."""
    random = np.random.default_rng(seed)
    net = random.normal(100, 10, n)
    label = np.arange(n) < faults
    cpu = net / 2 + random.normal(0, 1, n) + label * np.linspace(1, 10, max(faults, 1))[np.arange(n) % max(faults, 1)]
    frame = pl.DataFrame({"host": "web", "cpu": cpu, "net": net})
    (frame.with_columns(label=label.astype(int)) if faults else frame).write_csv(path)
    return path


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return table(tmp_path_factory.mktemp("fit") / "history.csv", 2000)


@pytest.fixture(scope="module")
def model(history):
    call("fit", history, "--model", history.with_name("model"), *TEXTBOOK)
    return history.with_name("model")


def test_the_summary_says_what_was_used_and_what_was_not(history, tmp_path):
    more = "--set", "derive.ratio=cpu / net", "--set", "model.pca=2", "--set", "model.transform.net=log"
    text = history.read_bytes() + b"web,high,3\n"
    lines = call("fit", "-", "--model", tmp_path / "m", *more, stdin=text).stdout.splitlines()
    said = {line[:12].strip(): line[12:] for line in lines}
    assert said["Records"].startswith("2,001 read; rejected: 1 ")
    assert said["Samples"].startswith("2,000 used")
    assert said["Features"] == "3: cpu, net, ratio"
    assert said["Left out"].startswith("host (")
    assert said["Transforms"] == "net: log(x)"
    assert said["PCA"].startswith("2 of 3 components keep ")
    assert said["Distortion"].startswith("k=1: 3")
    assert "from held-out samples" in said["ε"]


def test_json_is_one_line_with_null_for_what_does_not_apply(history, tmp_path):
    [summary] = results(
        "fit", history, "--model", tmp_path / "m", "--json", *TEXTBOOK, "--set", "threshold.epsilon=1e-5"
    )
    wanted = {"samples": 2000, "features": ["cpu", "net"], "components": None, "clusters": None, "validation": None}
    assert summary.items() >= (wanted | {"log_epsilon": np.log(1e-5)}).items()


def test_one_labelled_file_is_split_and_tested_on_the_rest(tmp_path):
    [summary] = results("fit", table(tmp_path / "all.csv", 1100, 100), "--model", tmp_path / "m", "--json", *TEXTBOOK)
    figures = summary["validation"]
    assert (summary["samples"], summary["epsilon_from"], figures["held_back"]) == (600, "labels", True)
    assert figures["true_positives"] + figures["false_negatives"] == 50
    assert figures["false_positives"] + figures["true_negatives"] == 200
    assert figures["f1"] > 0.75


def test_evaluate_agrees_with_scikit_learn_on_what_score_prints(model, tmp_path):
    test, truth = table(tmp_path / "test.csv", 3000, 100, seed=1), np.arange(3000) < 100
    samples = results("score", test, "--model", model, "--all")
    flagged, score = (np.array([sample[name] for sample in samples]) for name in ("anomaly", "score"))
    [figures] = results("evaluate", test, "--model", model, "--json")
    assert [figures[name] for name in ("precision", "recall", "f1")] == pytest.approx(
        metrics.precision_recall_fscore_support(truth, flagged, average="binary")[:3]
    )
    assert figures["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, score))
    assert figures["average_precision"] == pytest.approx(metrics.average_precision_score(truth, score))
    assert [miss["line"] for miss in figures["misses"]] == (np.argsort(score[:100])[:5] + 2).tolist()
    assert all(miss["reasons"] and not miss["anomaly"] for miss in figures["misses"])
    assert figures["false_alarms"][0]["line"] == 102 + score[100:].argmax()
    text = call("evaluate", test, "--model", model).stdout
    assert text.splitlines()[1].split() == ["anomalies", str(flagged[:100].sum()), str((~flagged[:100]).sum())]
    assert "The worst misses" in text


def test_the_string_kernel_learns_from_text_and_keeps_none_of_it(tmp_path):
    def jobs(name, seed, faults):
        label = np.arange(300) % 10 < faults
        note = np.where(label, "segfault in worker password=hunter2", "finished")
        frame = pl.DataFrame({"seconds": np.random.default_rng(seed).normal(9, 1, 300), "note": note, "label": label})
        frame.write_ndjson(tmp_path / name)
        return tmp_path / name

    model, svm = tmp_path / "m", ("--set", "model.svm.kernel=string")
    call("fit", jobs("train", 0, 0), "--validation", jobs("cv", 1, 1), "--model", model, *TEXTBOOK, *svm)
    pl.read_ndjson(jobs("test", 2, 1)).drop("label").write_ndjson(tmp_path / "test")
    assert [sample["line"] for sample in results("score", tmp_path / "test", "--model", model)] == list(
        range(1, 300, 10)
    )
    with zipfile.ZipFile(model) as archive:
        assert not any(b"hunter2" in archive.read(name) for name in archive.namelist())


def test_an_svm_without_labels_says_that_it_stays_out(history, tmp_path):
    assert (
        "stays out"
        in call("fit", history, "--model", tmp_path / "m", *TEXTBOOK, "--set", "model.svm.kernel=rbf").stderr
    )


def test_data_without_labels_is_refused_where_labels_are_needed(history, model, tmp_path):
    assert "no field 'label'" in call("evaluate", history, "--model", model, status=1).stderr
    assert (
        "no field 'label'" in call("fit", history, "--validation", history, "--model", tmp_path / "m", status=1).stderr
    )
    assert not (tmp_path / "m").exists()


def test_empty_input_writes_no_model(tmp_path):
    assert "Nothing to fit on" in call("fit", "-", "--model", tmp_path / "m", status=1).stderr
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("more", [(), TEXTBOOK, (*TEXTBOOK, "--set", "key=host")])
def test_labelled_rows_in_time_are_tested_on_the_latest(tmp_path, more):
    minute = np.arange(3000)
    label = minute % 200 == 150
    cpu = np.random.default_rng(0).normal(30, 1, 3000) + 25 * label * (minute != 2950)
    frame = pl.DataFrame({"time": 1_700_000_000 + 60 * minute, "host": "web", "cpu": cpu, "label": label})
    frame.write_csv(tmp_path / "all.csv")
    [summary] = results("fit", tmp_path / "all.csv", "--model", tmp_path / "m", "--json", *more)
    assert summary["validation"]["false_negatives"] == 1
    assert summary["validation"]["true_positives"] >= 2
    [figures] = results("evaluate", tmp_path / "all.csv", "--model", tmp_path / "m", "--json")
    assert figures["misses"][0]["line"] == 2952


def test_a_series_exported_newest_first_gives_the_same_model(tmp_path):
    header, *lines = made_up.minutes(300).splitlines(keepends=True)
    fits = [
        results("fit", "--model", tmp_path / "m", "--json", stdin="".join([header, *rows]).encode())
        for rows in (lines, lines[::-1])
    ]
    assert fits[0] == fits[1]


@pytest.mark.parametrize("more", [(), ("--set", "key=host"), ("--set", "key=host", *TEXTBOOK)])
def test_misses_that_are_judged_against_a_baseline_have_reasons(tmp_path, more):
    header, *lines = made_up.minutes(400, faults=[350]).splitlines()
    deaf = "--set", "threshold.log_epsilon=-1e9"
    call("fit", "--model", tmp_path / "m", *more, *deaf, stdin="\n".join([header, *lines[:300]]).encode())
    later = labelled("\n".join([header, *lines[300:]]), lambda row: int(row == 50))
    [found] = results("evaluate", "--model", tmp_path / "m", "--json", stdin=later)
    [miss] = found["misses"]
    assert (miss["line"], miss["reasons"][0]["feature"]) == (52, "cpu")
    assert miss["reasons"][0]["value"] == float(lines[350].split(",")[2])


def test_a_short_log_is_told_that_its_samples_are_windows(tmp_path):
    log = "".join(f"2026-01-01T00:00:{second:02}Z INFO started job {second}\n" for second in range(60))
    assert "A sample is a window of 5m" in call("fit", "--model", tmp_path / "m", stdin=log.encode(), status=1).stderr


def test_a_model_never_takes_the_place_of_a_device_or_a_pipe(history, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert "Give --model a plain file" in call("fit", history, "--model", pipe, status=1).stderr
    assert pipe.is_fifo()


def labelled(text, label):
    header, *lines = text.splitlines()
    return "\n".join([f"{header},label", *(f"{line},{label(row)}" for row, line in enumerate(lines))]).encode()


def test_a_series_is_not_validated_on_rows_with_no_time(tmp_path):
    (path := tmp_path / "undated.csv").write_bytes(labelled(made_up.rows(50), lambda row: int(row == 9)))
    done = call("fit", "--model", tmp_path / "m", "--validation", path, stdin=made_up.minutes(99).encode(), status=1)
    assert "undated.csv lacks them" in done.stderr


def test_a_test_with_no_anomaly_in_it_gives_no_f1(tmp_path):
    early = labelled(made_up.minutes(200, faults=[50]), lambda row: int(50 <= row < 55))
    done = call("fit", "--model", tmp_path / "m", stdin=early)
    assert "no anomaly among the 40 samples to test on" in done.stderr
    assert "F1" not in done.stdout


def test_labels_that_look_swapped_are_pointed_out(tmp_path):
    swapped = labelled(made_up.rows(400), lambda row: 1 if row % 10 else 0)
    assert "90% of the samples have the label 1" in call("fit", "--model", tmp_path / "m", stdin=swapped).stderr


def test_a_model_that_holds_what_a_new_pattern_masks_is_refused(tmp_path):
    log = "".join(f"2026-01-01T{n // 60:02}:{n % 60:02}:00Z INFO mail sent to the Smiths\n" for n in range(1440))
    log = log.encode()
    call("fit", "--model", tmp_path / "m", stdin=log)
    call("score", "--model", tmp_path / "m", "--set", "redact=Jones", stdin=log)
    done = call("score", "--model", tmp_path / "m", "--set", "redact=Smiths", stdin=log, status=2)
    assert "Fit again" in done.stderr


@pytest.mark.parametrize("word", ["attack", "-1"])
def test_unknown_label_is_refused_where_labels_matter_and_harmless_elsewhere(model, tmp_path, word):
    path = table(tmp_path / "words.csv", 300, faults=5)
    path.write_text(path.read_text().replace(",1\n", f",{word}\n"))
    for command in ("fit", path, "--model", tmp_path / "m"), ("evaluate", path, "--model", model):
        assert f"has '{word}', which is no label" in call(*command, status=1).stderr
    call("fit", path, "--model", tmp_path / "m", "--set", "label=none")
    assert len(results("score", path, "--model", model, "--all")) == 300


def test_fit_says_that_a_series_ignores_the_rate(tmp_path):
    said = call("fit", "--model", tmp_path / "m", "--set", "threshold.rate=0.1", stdin=made_up.minutes(300).encode())
    assert said.stderr.count("threshold.rate is not for a series") == 1


@pytest.mark.parametrize(("time", "size"), [("auto", 1e15), ("none", 1e200), ("none", 1e306)])
def test_huge_values_are_judged_like_any_others(tmp_path, size, time):
    values = np.random.default_rng(0).normal(10, 1, 800) * size
    values[700] *= 2
    path = tmp_path / "huge.csv"
    pl.DataFrame({"time": made_up.MONDAY + 60 * np.arange(800), "a": values}).write_csv(path)
    flagged = [sample["line"] for sample in results("score", path, "--set", f"time={time}", "--set", "features=[a]")]
    assert 702 in flagged and len(flagged) < 15


def test_the_slices_of_a_log_are_counted_and_not_called_left_out(tmp_path):
    said = call("fit", "--model", tmp_path / "m", stdin=made_up.shop(4).encode()).stdout
    rows = {line[:12].strip(): line[12:] for line in said.splitlines()}
    assert "status 5xx" in rows["Features"] and "path=" not in rows["Features"]
    assert "path" in rows["Slices"] and "Left out" not in rows
