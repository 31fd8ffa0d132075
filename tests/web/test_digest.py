import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.metrics import f1_score, precision_score, recall_score

from monitor.core.outcome import Outcome
from monitor.core.records import LABEL
from monitor.web.digest import INCIDENTS, POINTS, ROWS, Digest, Gaps
from tests.web.made_up import incident


def digested(score, label=None, cuts=()):
    number = np.arange(len(score))
    verdicts = pl.DataFrame({"time": 60.0 * number, "score": score, "log_p": -(score**3), "anomaly": score > 3})
    samples = pl.DataFrame({"x": number} | ({} if label is None else {LABEL: label}))
    digest = Digest()
    for start, end in itertools.pairwise([0, *sorted(cuts), len(score)]):
        digest.add(Outcome(end - start, verdicts=verdicts[start:end], judged=((samples[start:end], 3.0),)))
    return digest


def labelled(n):
    random = np.random.default_rng(1)
    label = random.random(n) < 0.05
    return random.exponential(0.6, n) + 2 * label, label


def test_long_input_is_thinned_but_keeps_a_lone_peak():
    score = np.random.default_rng(0).random(500_000)
    score[321_987] = 9
    digest = digested(score, cuts=range(10_000, 500_000, 10_000))
    assert POINTS / 2 <= len(digest.peaks.frame) <= POINTS
    assert digest.peaks.frame.filter("flagged").select("time", "score").rows() == [(60.0 * 321_987, 9.0)]
    assert digest.flagged.rows["x"].to_list() == [321_987]
    assert len(digest.normal.rows) == ROWS
    assert np.histogram(digest.normal.rows["x"], 5)[0] == pytest.approx([ROWS / 5] * 5, rel=0.1)


@settings(max_examples=15)
@given(st.sets(st.integers(1, 11_999), max_size=8))
def test_cutting_the_input_changes_nothing(cuts):
    whole, cut = digested(*labelled(12_000)), digested(*labelled(12_000), cuts)
    assert_frame_equal(cut.peaks.frame, whole.peaks.frame)
    assert_frame_equal(cut.normal.rows, whole.normal.rows)
    assert_frame_equal(cut.hits.curves(), whole.hits.curves())


def test_rates_are_scikit_learns():
    score, label = labelled(20_000)
    hits = digested(score, label, [7_000]).hits

    def theirs(flagged):
        return pytest.approx([rate(label, flagged) for rate in (precision_score, recall_score, f1_score)])

    actual = hits.actual()
    assert [actual.precision, actual.recall, actual.f1] == theirs(score > 3)
    for threshold, *rates in hits.curves().drop("low", "high").gather_every(100).iter_rows():
        assert rates == theirs(score >= threshold)


@pytest.mark.parametrize("seed", range(5))
def test_the_best_threshold_is_short_and_gives_its_f1(seed):
    score, label = labelled(500 + 3_000 * seed)
    best = digested(score, label).hits.best()
    assert f1_score(label, -(score**3) < best.log_epsilon) == pytest.approx(best.f1)
    assert len(str(best.log_epsilon)) < 10


def test_anomalies_that_are_all_extreme_do_not_give_a_blind_threshold():
    score = np.append(np.linspace(0, 2, 100), [100.0] * 5)
    assert -5_000 < digested(score, score > 50).hits.best().log_epsilon < -8


def test_only_steps_far_longer_than_the_others_are_gaps():
    gaps = Gaps()
    for times in np.split(np.r_[0:500, 620:900, 905:2_000, 2_600:2_700] * 300.0, [500, 700]):
        gaps.add(times)
    assert gaps.found() == [(1_999 * 300, 2_600 * 300), (499 * 300, 620 * 300)]


def test_highest_incidents_are_kept_and_all_are_counted():
    digest = Digest()
    for n in range(250):
        opened, closed = (incident(id=str(n), score=n % 125, outcome=end) for end in (None, "recovered"))
        digest.add(Outcome(incidents=(opened, closed)))
    assert digest.incident_count == 250
    assert [each.score for each in digest.incidents] == [124 - n // 2 for n in range(INCIDENTS)]
