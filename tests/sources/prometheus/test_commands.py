"""The commands, given only a server's address."""

import time

from tests.harness import Daemon, call, results


def test_run_learns_from_the_history_and_keeps_no_password(stand_in, tmp_path):
    url, state = stand_in.url.replace("//", "//me:hunter2@"), tmp_path / "state"
    sets = (f"--set=prometheus.{each}" for each in ("step=1s", "delay=1s", "history=30m"))
    started = time.time()
    with Daemon(tmp_path, url, "--all", "--state-dir", state, *sets) as daemon:
        daemon.reach("model_ready", 1)
        daemon.reach("records_total", 2)
        assert daemon.stop() == 0
    assert 2 <= len(daemon.out.read_text().splitlines()) <= 2 * (time.time() - started + 1)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_score_names_the_target_that_stopped(stand_in):
    def without_the_last_half_hour_of_b(path, form):
        if path == "query_range":
            data = stand_in.data(path, form)
            data["result"][1]["values"] = data["result"][1]["values"][:-30]
            return 200, {"status": "success", "data": data}, {}

    stand_in.fault = without_the_last_half_hour_of_b
    [incident] = results("score", stand_in.url, "--incidents", "--set=prometheus.history=6h")
    assert incident["reasons"][0]["feature"] == "seconds of silence"
    assert (incident["where"][0]["field"], incident["where"][0]["value"]) == ("instance", "b")


def test_model_carries_its_query(prometheus, tmp_path):
    history = "--set=prometheus.history=6h"
    call("fit", prometheus, "--model", tmp_path / "model", history, "--set=prometheus.query=thread_count")
    assert {line["key"] for line in results("score", prometheus, "--model", tmp_path / "model", history, "--all")} == {
        "batch"
    }
