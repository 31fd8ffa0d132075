import os
import resource
import signal
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from monitor.core.errors import Failure
from monitor.core.incident import Incident, Place, Reason, Signature, Trace
from monitor.state import store as module
from monitor.state.incidents import Query, Spell
from monitor.state.store import Change, KeptModel, Store, feedback


def incident(id, outcome="recovered"):
    reasons = [Reason("cpu", 9.0, None)]
    return Incident(
        id=id, group=id, stream="web", key=None, start=1.0, outcome=outcome, score=5.0, feature="cpu", reasons=reasons
    )


def told(store, stream="web"):
    return feedback(store.remarks(stream).values())


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def store(folder):
    with closing(Store(folder)) as store:
        yield store


def test_what_was_committed_is_there_after_a_restart(folder):
    kept = KeptModel("m1", 5.0, 100)
    with closing(Store(folder)) as store:
        first = {"a": 1, "b": 2, "state": 3}
        store.commit({"web": Change(snapshot=first, incidents=[incident("i", None)], models={kept: "model"})})
        second = {"b": "is written only once", "state": 4}
        store.commit({"web": Change(snapshot=second, incidents=[incident("i")]), "db": Change(redact=["x"])})
    with closing(Store(folder)) as store:
        assert {name: store.part("web", name) for name in store.snapshot("web")} == {"b": 2, "state": 4}
        assert (store.streams(), store.model("web", "m1")) == ({"db": ("x",), "web": ()}, "model")
        assert (store.find(Query(), 9), store.models("web")) == ([(incident("i"), None)], [kept])
        assert (store.incident("i"), store.incident("other")) == (incident("i"), None)


def test_state_is_private(store, folder):
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_second_daemon_is_refused_but_a_command_is_not(store, folder):
    with pytest.raises(Failure, match=f"Another daemon is using {folder}"):
        Store(folder)
    store.commit({"web": Change(incidents=[incident("i", None)])})
    assert not store.changed()
    with closing(Store(folder, guest=True)) as guest:
        guest.label("i", "normal", 1)
        guest.order("web", None)
    assert (store.changed(), store.changed()) == (True, False)
    [(number, order)] = store.orders("web")
    store.commit({"web": Change(incidents=[incident("i")], obeyed=[number])})
    assert (order, store.orders("web"), told(store).normal) == (None, [], [incident("i")])


def test_command_creates_nothing_where_there_is_no_state(folder):
    with pytest.raises(Failure, match="holds no state"):
        Store(folder, guest=True)
    assert not folder.exists()


def test_label_can_be_changed_and_undone(store):
    store.commit({"web": Change(incidents=[incident("i")])})
    store.label("i", "anomaly", 1)
    assert (store.labels(), told(store).anomalous) == ({"i": "anomaly"}, [incident("i")])
    store.label("i", None, 2)
    assert (store.labels(), told(store).anomalous) == ({}, [])


def test_pause_is_replaced_by_the_next_and_cut_short_by_an_empty_one(store):
    for start, until in (10, 100), (20, 50), (30, 30):
        store.pause("web", start, until)
    assert (told(store).pauses, told(store, "db").pauses) == ([(10, 20), (20, 30)], [])


def test_planned_pause_cancels_no_other_and_can_be_called_off(store):
    store.pause("web", 10, 100)
    store.pause("web", 20, 600, start=500)
    store.pause("web", 21, 60, start=40)
    store.pause("web", 50, 55)
    assert told(store).pauses == [(10, 50), (40, 60), (50, 55), (500, 600)]
    store.pause("web", 52, 52)
    assert (told(store).pauses[:3], store.pauses("web", 52)) == ([(10, 50), (40, 52), (50, 52)], [(500, 600)])
    store.pause("web", 70, 500, start=500)
    assert store.pauses("web", 70) == []


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        (Query(), "dcba"),
        (Query(stream="db"), "d"),
        (Query(place="WEB-1"), "ca"),
        (Query(place="web-1*"), "cba"),
        (Query(place="/api/100%"), "b"),
        (Query(place="web_1"), ""),
        (Query(severity="critical"), "b"),
        (Query(group="g"), "dc"),
        (Query(group="a"), "a"),
        (Query(open=True), "c"),
        (Query(since=215), "dcb"),
        (Query(since=1000), "c"),
        (Query(before=200), "a"),
    ],
)
@pytest.mark.parametrize("on_disk", [True, False])
def test_incidents_are_found_by_stream_place_severity_group_and_date(folder, on_disk, query, ids):
    web = [
        replace(incident("b"), start=200.0, end=210.0, step=10, key="web-10", severity="critical"),
        replace(incident("a"), start=100.0, end=110.0, key="web-1"),
        replace(incident("c", None), start=300.0, group="g", signature=Signature(keys=["web-1", "web-2"])),
    ]
    web[0] = replace(web[0], where=[Place("path", "/api/100%")])
    db = [replace(incident("d"), stream="db", start=400.0, group="g")]
    with closing(Store(folder if on_disk else None)) as store:
        store.commit({"web": Change(incidents=web), "db": Change(incidents=db)})
        assert "".join(each.incident.id for each in store.find(query, 10)) == ids
        assert ([each.incident.id for each in store.find(query, 1, 1)], store.count(query)) == ([*ids[1:2]], len(ids))


def test_chart_sums_up_neighbours_and_keeps_the_lanes_with_most_trouble(store):
    made = [("a", 0, "x"), ("b", 30, "x"), ("c", 500, "x"), ("d", 0, "quiet")]
    closed = [replace(incident(id), start=start, end=start + 5, key=key) for id, start, key in made]
    store.commit({"web": Change(incidents=[*closed, replace(incident("e", None), key="y", keys=3)])})
    assert sorted(store.spells(Query(), 60, lanes=2), key=lambda spell: spell.id) == [
        Spell("web", "x", False, 0, 35, False, 2, "b"),
        Spell("web", "x", False, 500, 505, False, 1, "c"),
        Spell("web", None, True, 1, None, False, 1, "e"),
    ]


def test_open_incident_of_a_renamed_stream_is_closed_where_it_was_last_seen(store):
    old = replace(incident("old", None), traces=[Trace("cpu", np.array([[0.0, 60.0]] * 4))])
    store.commit({"web": Change(incidents=[old]), "db": Change(incidents=[replace(incident("db", None), stream="db")])})
    assert [each.id for each in store.end_incidents(except_of=["db", "shop"])] == ["old"]
    assert (store.incident("old").outcome, store.incident("old").end) == ("ended", 60)
    assert [each.incident.id for each in store.find(Query(open=True), 10)] == ["db"]


def test_new_pattern_leaves_nothing_of_its_secret_in_the_file(store, folder):
    store.commit({"web": Change(incidents=[replace(incident(str(n)), key=f"hunter{n}") for n in range(300)])})
    store.commit({"web": Change(remask=lambda some: [replace(each, key="***") for each in some])})
    assert store.count(Query(place="***")) == 300
    assert b"hunter" not in (folder / "state.db").read_bytes()


def test_large_models_are_bounded_by_bytes_but_the_latest_stays(store, monkeypatch):
    monkeypatch.setattr(module, "MODEL_BYTES", 25_000)
    for id, size, kept in ("a", 10_000, "a"), ("b", 10_000, "ba"), ("c", 10_000, "cb"), ("d", 90_000, "d"):
        store.commit({"web": Change(models={KeptModel(id, 0, 1): bytes(size)})})
        assert "".join(model.id for model in store.models("web")) == kept


def test_label_from_a_page_is_heard_like_one_from_a_command(store):
    store.commit({"web": Change(incidents=[incident("i")])})
    assert (store.label("i", "normal", 1), store.label("other", "normal", 1)) == (True, False)
    assert (store.changed(), store.changed()) == (True, False)


def test_state_stops_growing_but_keeps_labelled_and_open_incidents(store, folder, monkeypatch):
    monkeypatch.setattr(module, "INCIDENTS", 20)
    store.commit({"web": Change(incidents=[incident("labelled"), incident("open", None)])})
    store.label("labelled", "normal", 1)
    sizes = []
    for turn in range(60):
        incidents = [incident(f"{turn}-{number}") for number in range(5)]
        snapshot, models = {f"history/{turn}": bytes(50_000)}, {KeptModel(str(turn), 0, 1): os.urandom(9000)}
        store.commit({"web": Change(snapshot=snapshot, incidents=incidents, models=models)})
        sizes.append((folder / "state.db").stat().st_size)
    assert max(sizes[30:]) < 1.1 * sizes[20]
    ids = [kept.incident.id for kept in store.find(Query(), 99)]
    assert (len(ids), ids[0], ids[-2:]) == (22, "59-4", ["open", "labelled"])
    assert [kept.id for kept in store.models("web")] == [str(turn) for turn in range(59, 49, -1)]


def test_disk_that_takes_no_more_loses_nothing_and_saving_resumes(store, folder):
    store.commit({"web": Change(snapshot={"state": b"old"})})
    change = {"web": Change(snapshot={"state": b"new"}), "db": Change(snapshot={"state": bytes(4 << 20)})}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(Failure, match=r"state\.db cannot be written"):
            store.commit(change)
        assert (store.part("web", "state"), store.snapshot("db")) == (b"old", {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    store.commit(change)
    assert store.part("web", "state") == b"new"


def newer(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {module.VERSION + 1}")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (newer, "is in format 3"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: path.write_bytes(b"not a database" * 99), "is damaged"),
        (lambda path: os.truncate(path, 50_000), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:8192].ljust(path.stat().st_size, b"\xff")), "is damaged"),
    ],
)
def test_damaged_or_newer_state_is_named_and_left_as_it_is(folder, spoil, message):
    with closing(Store(folder)) as store:
        store.commit({"web": Change(snapshot={"state": bytes(100_000)})})
    spoil(path := folder / "state.db")
    before = path.read_bytes()
    for _ in range(2):  # the lock has been let go
        with pytest.raises(Failure, match=f"{path} {message}"):
            Store(folder)
    assert path.read_bytes() == before


DIES_WHILE_WRITING = """
import os, pathlib, sys
from monitor.state.store import Change
from monitor.state.store import Store
class Fatal(list):
    def __iter__(self):
        os.kill(os.getpid(), 9)
change = Change(snapshot={"state": bytes(9 << 20)}, incidents=Fatal())
Store(pathlib.Path(sys.argv[1]), guest=True).commit({"web": change})
"""


def test_kill_in_mid_commit_leaves_the_last_one_and_only_files_of_the_directorys_owner(folder):
    owner = os.geteuid() or 65534  # as root, this is a command run with sudo on the daemon's state
    folder.mkdir()
    os.chown(folder, owner, -1)
    with closing(Store(folder)) as store:
        store.commit({"web": Change(snapshot={"state": b"old"})})
    assert subprocess.run([sys.executable, "-c", DIES_WHILE_WRITING, folder]).returncode == -signal.SIGKILL
    files = {path.name: (path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)) for path in folder.iterdir()}
    assert files == {"state.db": (owner, 0o600), "state.db-journal": (owner, 0o600)}
    with closing(Store(folder)) as store:
        assert store.part("web", "state") == b"old"
