import resource
import stat
from contextlib import closing

import numpy as np
import pytest

from monitor.core.time import DAY, HOUR
from monitor.state import timeline as module
from monitor.state.timeline import Timeline
from tests.web.made_up import NOW, scored


@pytest.fixture
def timeline(tmp_path):
    with closing(Timeline(tmp_path)) as timeline:
        timeline.configure({"web": []})
        yield timeline


def keep(timeline, *batches):
    timeline.add("web", batches, NOW)
    timeline.close()


def nearest(timeline, at, within=0, **which):
    return [(*point.name[1:3], point.strength) for point in timeline.moment("web", at, within, 99, **which).points]


def test_series_come_nearest_to_paging_first_and_can_be_looked_for(timeline, tmp_path):
    keep(timeline, scored([NOW], ["a", "ab"], ["cpu", "Free disk"], [[0.25, -0.75], [0.5, np.nan]]))
    with closing(Timeline(tmp_path, guest=True)) as guest:
        everything = [("a", "Free disk", -0.75), ("ab", "cpu", 0.5), ("a", "cpu", 0.25), ("ab", "Free disk", None)]
        assert nearest(guest, NOW) == everything
        assert nearest(guest, NOW, key="a") == everything[::2]
        assert nearest(guest, NOW, find="free AB") == everything[3:]
        assert (nearest(guest, NOW, find='"Free disk"'), nearest(guest, NOW, find='"disk"')) == (everything[::3], [])
        assert guest.moment("web", NOW, 0, 1).points[0][1:] == (NOW, 85, 100, 80, 120, -0.75)
        assert (nearest(guest, NOW + 600), nearest(guest, NOW + DAY)) == (everything, [])
    assert stat.S_IMODE((tmp_path / "timeline.db").stat().st_mode) == 0o600


@pytest.mark.parametrize("seed", range(3))
def test_each_bucket_keeps_its_strongest_point_however_the_input_was_cut(timeline, seed):
    random = np.random.default_rng(seed)
    times, strength = NOW + np.arange(6000), random.uniform(-1, 1, (6000, 3)).astype(np.float32)
    for turn, part in enumerate(np.split(np.arange(6000), np.sort(random.integers(0, 6000, 12)))):
        timeline.add("web", [scored(times[part], [None], ["a", "b", "c"], strength[part])], NOW)
        timeline.flush(NOW + 10 * turn)
    timeline.close()
    [point] = timeline.moment("web", NOW, 0, 9, find="b").points
    [rows] = timeline.rows("web", [point.name.id], NOW, NOW + DAY)
    strongest = np.abs(strength[:, 1]).reshape(-1, 10).argmax(axis=1) + np.arange(0, 6000, 10)
    assert (point.name.key, rows["time"].tolist()) == (None, times[strongest].tolist())
    assert rows["strength"].tolist() == strength[strongest, 1].tolist()


def test_restart_loses_nothing(timeline, tmp_path):
    keep(timeline, scored([NOW], ["a"], ["cpu"], 0.5))
    with closing(Timeline(tmp_path)) as again:
        again.configure({"web": []})
        keep(again, scored([NOW + 60], ["a"], ["cpu"], 0.25))
        [point] = again.moment("web", NOW, 0, 9).points
        assert again.rows("web", [point.name.id], 0, NOW + DAY)[0]["strength"].tolist() == [0.5, 0.25]


def test_keys_are_masked_and_a_new_pattern_reaches_back(timeline, tmp_path):
    keep(timeline, scored([NOW], ["password=hunter2", "card 4111"], ["message: card 4111", "p4111"], 0.5))
    assert b"hunter2" not in (tmp_path / "timeline.db").read_bytes()
    timeline.configure({"web": [r"card \d+"]})
    keep(timeline, scored([NOW + 1], ["card 4111"], ["message: card 4111"], 0.75))
    assert b"card 4111" not in (tmp_path / "timeline.db").read_bytes()
    assert nearest(timeline, NOW, key="***") == [("***", "message: ***", 0.75), ("***", "p4111", 0.5)]


def test_file_stops_growing_and_keeps_the_last_days(timeline, tmp_path):
    sizes = []
    for day in range(-12, 0):
        keys = [f"pod-{day}-{number}" for number in range(200)]
        keep(timeline, scored(NOW + day * DAY + np.arange(24) * HOUR, keys, ["cpu"], 0.5))
        sizes.append((tmp_path / "timeline.db").stat().st_size)
    assert max(sizes) < 1.15 * sizes[6]
    assert [timeline.moment("web", NOW - days * DAY, 0, 1).series for days in (1, 4, 6)] == [200, 200, 0]


def test_very_many_series_get_wide_buckets_and_the_oldest_make_way(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "BYTES", 400_000)
    with closing(Timeline(tmp_path)) as timeline:
        timeline.configure({"web": []})
        for hour in range(-20, 0):
            keep(timeline, scored(NOW + hour * HOUR + np.arange(0, HOUR, 600), map(str, range(2000)), ["cpu"], 0.5))
        assert timeline.moment("web", NOW - 3 * HOUR + 99, 0, 1)[:3] == (NOW - 3 * HOUR, NOW - 2 * HOUR, 2000)
        assert timeline.span("web")[0] > NOW - 8 * HOUR
    assert (tmp_path / "timeline.db").stat().st_size < 900_000


def test_damaged_file_is_made_anew(tmp_path, caplog):
    (tmp_path / "timeline.db").write_bytes(b"not a database" * 99)
    with closing(Timeline(tmp_path)) as timeline:
        timeline.configure({"web": []})
        keep(timeline, scored([NOW], ["a"], ["cpu"], 0.5))
        assert nearest(timeline, NOW) == [("a", "cpu", 0.5)]
    assert "timeline.db is damaged" in caplog.text


def test_full_disk_leaves_a_gap_and_no_more(timeline, caplog):
    many = scored([NOW], map(str, range(9000)), ["cpu"], 0.5)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        keep(timeline, many)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (nearest(timeline, NOW), caplog.text.count("Scoring goes on")) == ([], 1)
    keep(timeline, many)
    assert nearest(timeline, NOW, key="17") == [("17", "cpu", 0.5)]
