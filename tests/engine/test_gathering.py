import numpy as np
import polars as pl
import pytest

from monitor.config.settings import ModelSettings, Settings
from monitor.core.records import INCIDENT, LABEL, LINE, TIME
from monitor.engine import gathering
from monitor.engine.gathering import gather, split

TEXTBOOK = Settings(model=ModelSettings(kind="gaussian"))


def samples(n, timed):
    line = np.arange(n)
    time = pl.Series(line, dtype=pl.Float64) if timed else pl.Series([None] * n, dtype=pl.Float64)
    return pl.DataFrame({LINE: line, TIME: time, LABEL: line % 11 == 0})


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(gathering.gather, "__defaults__", (4000,))


def test_long_input_is_thinned_evenly_however_it_is_cut(small):
    kept, seen = gather(samples(50_000, False).iter_slices(333), Settings())
    assert seen == 50_000
    assert 900 < len(kept) <= 1333
    assert kept.equals(gather([samples(50_000, False)], Settings())[0])
    for shares in np.bincount(kept[LINE] // 10_000), np.bincount(kept[LINE] % 5):
        assert shares / len(kept) == pytest.approx(0.2, abs=0.02)


def test_a_long_series_keeps_its_latest_samples_unbroken(small):
    kept, _ = gather(samples(50_000, True).iter_slices(333), Settings())
    assert kept[LINE].to_list() == list(range(50_000 - 1333, 50_000))


@pytest.mark.parametrize("timed", [False, True])
def test_a_labelled_file_is_split_sixty_twenty_twenty(timed):
    parts = split(samples(1100, timed), None, TEXTBOOK)
    assert [(len(part), part[LABEL].sum()) for part in parts] == [(600, 0), (250, 50), (250, 50)]
    normal = pl.concat(part.filter(~pl.col(LABEL))[LINE] for part in parts)
    assert normal.n_unique() == 1000
    assert normal.is_sorted() == timed


def test_a_labelled_series_is_split_into_unbroken_stretches():
    parts = split(samples(1000, True), None, Settings())
    assert [(part[LINE].min(), part[LINE].max()) for part in parts] == [(0, 599), (600, 799), (800, 999)]
    assert (parts.train[INCIDENT] == parts.train[LABEL]).all()


def test_with_validation_data_all_the_history_trains_but_its_anomalies():
    train, _, test = split(samples(1100, False), samples(50, False), Settings())
    assert (~train[INCIDENT]).sum() == 1000
    assert test is None
