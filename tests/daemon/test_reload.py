import json
import signal

import pytest

from tests import made_up
from tests.harness import Daemon, call, until


@pytest.fixture
def configure(tmp_path):
    def configure(**streams):
        path = tmp_path / "config.yaml"
        path.write_text(json.dumps({"state_dir": str(tmp_path / "state"), "streams": streams}))
        return path

    return configure


def reload(daemon):
    before = daemon.err.read_text().lower().count("reload")
    daemon.process.send_signal(signal.SIGHUP)
    until(lambda: daemon.err.read_text().lower().count("reload") > before)


def printed(daemon, count):
    return until(lambda: len(samples := daemon.printed()) >= count and samples)


@pytest.mark.parametrize(
    "edit",
    [
        {"threshold": {"rate": 0.01}},
        {"filter": {"cpu": {"direction": "up"}}},
        {"model": {"kind": "gaussian"}},
        {"features": ["cpu", "io"]},
        {"features": ["io"], "derive": {"load": "cpu / requests"}},
    ],
    ids=str,
)
def test_edit_loses_no_line_and_scoring_never_stops(tmp_path, configure, edit):
    with Daemon(tmp_path, "--config", configure(s={}), "--all") as daemon:
        daemon.write(made_up.rows(1000) + "3")
        warm_up = sum(sample["anomaly"] is None for sample in printed(daemon, 1000))
        configure(s=edit)
        reload(daemon)
        daemon.write("0,500,8\n" + made_up.rows(99, seed=1, faults=[20], header=False))
        printed(daemon, 1100)
        for more in range(4):
            daemon.write(made_up.rows(500, seed=2 + more, faults=[499], header=False))
            samples = printed(daemon, 1600 + 500 * more)
    assert [sample["line"] for sample in samples] == list(range(2, 3102))
    assert sum(sample["anomaly"] is None for sample in samples) == warm_up
    assert samples[1021]["anomaly"] and samples[-1]["anomaly"]
    assert samples[-1]["reasons"][0]["feature"] == ("load" if "derive" in edit else "cpu")


def test_new_threshold_takes_effect(tmp_path, configure):
    with Daemon(tmp_path, "--config", configure(s={})) as daemon:
        daemon.write(made_up.rows(2000))
        daemon.reach("samples_total", 1500)
        assert daemon.metric("score_threshold") == pytest.approx(3, abs=0.3)
        configure(s={"threshold": {"rate": 0.1}})
        reload(daemon)
        daemon.write(made_up.rows(2000, seed=1, header=False))
        until(lambda: daemon.metric("score_threshold") == pytest.approx(1, abs=0.1))


def test_new_model_file_is_taken_up(tmp_path, configure):
    def fit(cpu):
        text = made_up.rows(500, faults=range(500) if cpu == 99 else ())
        call("fit", "--model", tmp_path / "m", "--set", "threshold.epsilon=1e-30", stdin=text.encode())

    fit(30)
    with Daemon(tmp_path, "--config", configure(s={"model": {"file": str(tmp_path / "m")}}), "--all") as daemon:
        daemon.write("cpu,requests,io\n99,500,8\n")
        printed(daemon, 1)
        fit(99)
        reload(daemon)
        daemon.write("99,500,8\n")
        assert [sample["anomaly"] for sample in printed(daemon, 2)] == [True, False]


def test_inputs_and_streams_come_and_go(tmp_path, configure, model):
    def stream(*names):
        return {"input": [str(tmp_path / name) for name in names], "model": {"file": str(model)}}

    for seed, name in enumerate("abc"):
        (tmp_path / name).write_text(made_up.rows(10, seed, faults=[seed]))
    with Daemon(tmp_path, "--config", configure(one=stream("a"), gone=stream("none"))) as daemon:
        printed(daemon, 1)
        configure(one=stream("a", "b"), two=stream("c"))
        reload(daemon)
        printed(daemon, 3)
        assert daemon.metric("records_total") == 30
        assert 'stream="gone"' not in daemon.get()
    assert sorted((s["stream"], s["line"]) for s in daemon.printed()) == [("one", 2), ("one", 3), ("two", 4)]


def test_bad_file_keeps_the_old_configuration_and_sets_a_gauge(tmp_path, configure, model):
    good = {"model": {"file": str(model)}}
    with Daemon(tmp_path, "--config", path := configure(s=good)) as daemon:
        daemon.reach("model_ready", 1)
        configure(s=good | {"ignore": ["("]})
        call("check", "--config", path, status=2)
        reload(daemon)
        assert daemon.metric("config_ok") == 0
        daemon.write(made_up.rows(5, faults=[2]))
        assert printed(daemon, 1)[0]["line"] == 4
        configure(s=good)
        reload(daemon)
        assert daemon.metric("config_ok") == 1


def test_check_says_what_an_edit_would_cost(tmp_path, configure):
    with Daemon(tmp_path, "--config", configure(s={})) as daemon:
        daemon.write(made_up.rows(1000))
        daemon.reach("model_ready", 1)
        assert daemon.stop() == 0
    assert "s: keeps all that was learnt" in call("check", "--config", configure(s={"input": ["x"]})).stdout
    said = call("check", "--config", configure(s={"key": "host", "threshold": {"rate": 0.01}})).stdout
    assert "s: key from none to host changes what a sample is" in said
    assert "s: threshold.rate from 0.001 to 0.01 refits" in said
