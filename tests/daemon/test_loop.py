import functools
import json
import os
import resource
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests import made_up
from tests.harness import COMMAND, Daemon, call, free_port, results, until


def listen():
    return "--listen", f"127.0.0.1:{free_port()}"


@pytest.mark.parametrize(
    ("text", "flag"),
    [(made_up.rows(1500, faults=[1400]), "--all"), (made_up.minutes(2000, faults=[1700]), "--all")],
    ids=["rows", "series"],
)
def test_run_prints_what_score_previews(text, flag):
    ran, scored = (results(*words, flag, stdin=text.encode()) for words in (("run", *listen()), ("score",)))
    assert [(s["line"], s["anomaly"]) for s in ran] == [(s["line"], s["anomaly"]) for s in scored]
    assert [s["score"] or 0 for s in ran] == pytest.approx([s["score"] or 0 for s in scored], rel=1e-4, abs=1e-6)
    assert any(s["anomaly"] for s in ran)


def test_line_written_in_two_halves_is_scored_once(tmp_path, model):
    with Daemon(tmp_path, "--model", model) as daemon:
        daemon.write("cpu,requests,io\n30,500,8\n9")
        daemon.reach("samples_total", 1)
        daemon.write("9,500,8\n")
        [flagged] = until(daemon.printed)
        assert (flagged["line"], flagged["reasons"][0]["feature"], flagged["reasons"][0]["value"]) == (3, "cpu", 99)
        assert daemon.metric("records_total") == 2


@pytest.mark.parametrize("state", [False, True])
def test_sigterm_finishes_what_is_pending_and_exits_0(tmp_path, model, state):
    with Daemon(tmp_path, "--model", model, *(["--state-dir", tmp_path / "state"] * state)) as daemon:
        daemon.reach("model_ready", 1)
        daemon.write(made_up.rows(100, faults=[99]))
        assert daemon.stop() == 0
        assert [sample["line"] for sample in daemon.printed()] == [101]


def test_bad_lines_are_counted_and_logged_at_a_limited_rate(tmp_path, model):
    with Daemon(tmp_path, "--model", model) as daemon:
        daemon.write(made_up.rows(5) + "30,lots,8\n" * 500 + "99,500,8\n")
        assert daemon.reach("anomalies_total", 1) == 1
        assert (daemon.metric("records_total"), daemon.metric("rejected_total")) == (506, 500)
    said = [line for line in daemon.err.read_text().splitlines() if "rejected" in line]
    assert len(said) == 10 and ":7: rejected" in said[0] and "lots" in said[0]


def test_input_without_the_models_features_is_an_error_that_names_them(model):
    error = call("run", "--model", model, *listen(), stdin=b"a,b\n1,2\n", status=1).stderr
    assert all(name in error for name in ("cpu", "requests", "io")) and "Traceback" not in error


def test_several_streams_share_a_process_and_one_that_fails_spares_the_rest(tmp_path, model):
    (tmp_path / "wrong.csv").write_text("a,b\n1,2\n")
    os.mkfifo(tmp_path / "pipe")
    streams = {"wrong": "wrong.csv", "later": "later.csv", "pipe": "pipe"}
    config = {name: {"input": [str(tmp_path / path)], "model": {"file": str(model)}} for name, path in streams.items()}
    (tmp_path / "config.yaml").write_text(json.dumps({"streams": config}))
    with Daemon(tmp_path, "--config", tmp_path / "config.yaml") as daemon:
        until(lambda: "This stream is stopped" in daemon.err.read_text())
        (tmp_path / "later.csv").write_text(made_up.rows(10, faults=[3]))
        (tmp_path / "pipe").write_text(made_up.rows(10, faults=[7]))
        until(lambda: len(daemon.printed()) == 2)
    assert sorted((sample["stream"], sample["line"]) for sample in daemon.printed()) == [("later", 5), ("pipe", 9)]


def test_260_streams_run_under_a_limit_of_1024_descriptors(tmp_path, model):
    streams = {}
    for number in range(260):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "rows.csv").write_text(made_up.rows(3))
        streams[f"s{number}"] = {"input": [str(folder)], "model": {"file": str(model)}}
    (tmp_path / "config.yaml").write_text(json.dumps({"streams": streams, "state_dir": str(tmp_path / "state")}))
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_NOFILE, (1024, 1024))
    with Daemon(tmp_path, "--config", tmp_path / "config.yaml", preexec_fn=limit) as daemon:
        assert (daemon.reach("records_total", 780), daemon.metric("unreadable_inputs")) == (780, 0)
        assert len(os.listdir(f"/proc/{daemon.process.pid}/task")) < 100
        assert daemon.stop() == 0


def test_stream_that_is_renamed_leaves_no_incident_open(tmp_path, model):
    def configure(name):
        stream = {"input": [str(tmp_path / "rows.csv")], "model": {"file": str(model)}}
        (tmp_path / "config.yaml").write_text(json.dumps({"streams": {name: stream}}))

    def outcomes():
        return {each["stream"]: each["outcome"] for each in results("incidents", *state)}

    (tmp_path / "rows.csv").write_text(made_up.rows(100, faults=range(80, 100)))
    configure("old")
    state = "--state-dir", tmp_path / "state"
    with Daemon(tmp_path, "--config", tmp_path / "config.yaml", *state) as daemon:
        daemon.reach("incident_open", 1)
        configure("new")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.reach("incident_open", 1, 'stream="new"')
        assert daemon.stop() == 0
    assert outcomes() == {"old": "ended", "new": None}


def test_own_output_and_state_are_never_input(tmp_path, model):
    with Daemon(tmp_path, tmp_path, "--model", model, "--state-dir", tmp_path / "state") as daemon:
        for count in 1, 2:
            (tmp_path / f"{count}.csv").write_text(made_up.rows(10, seed=count, faults=[3]))
            until(lambda count=count: len(daemon.printed()) == count)
        assert (daemon.metric("records_total"), daemon.metric("rejected_total")) == (20, 0)


def test_history_is_fitted_on_at_first_start(tmp_path):
    (tmp_path / "old.csv").write_text(made_up.rows(2000))
    with Daemon(tmp_path, "--set", f"history={tmp_path}/old*") as daemon:
        daemon.reach("model_ready", 1)
        daemon.write(made_up.rows(1, faults=[0]))
        assert until(daemon.printed)[0]["line"] == 2
        assert daemon.metric("records_total") == 1


def test_missing_history_means_a_warm_up(tmp_path):
    with Daemon(tmp_path, "--set", f"history={tmp_path}/old*") as daemon:
        daemon.write(made_up.rows(1500))
        daemon.reach("model_ready", 1)
    assert "Warming up on the stream instead" in daemon.err.read_text()


def test_daemon_never_loads_scikit_learn(tmp_path):
    with Daemon(tmp_path) as daemon:
        daemon.write(made_up.rows(3000))
        daemon.reach("samples_total", 2000)
        loaded = Path(f"/proc/{daemon.process.pid}/maps").read_text()
    assert "numpy" in loaded and "sklearn" not in loaded and "scipy/" not in loaded


def test_systemd_hears_ready_before_the_warm_up_ends_and_then_the_watchdog(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0anomaly-monitor-test-{os.getpid()}")
        systemd.settimeout(60)
        env = {"NOTIFY_SOCKET": f"@anomaly-monitor-test-{os.getpid()}", "WATCHDOG_USEC": "400000"}

        def hear(start):
            return until(lambda: (said := systemd.recv(4096).decode()).startswith(start) and said)

        with Daemon(tmp_path, env=env) as daemon:
            assert systemd.recv(4096) == b"READY=1"
            assert daemon.metric("model_ready") == 0
            assert hear("WATCHDOG=1") == "WATCHDOG=1\nSTATUS=default: warming up, 0%"
            daemon.write(made_up.rows(150))
            assert 0 < daemon.reach("warmup_ratio", 0.01) < 1
            daemon.process.send_signal(signal.SIGHUP)
            assert "\nMONOTONIC_USEC=" in hear("RELOADING=1")
            hear("READY=1")
            daemon.process.terminate()
            hear("STOPPING=1")
            assert daemon.process.wait(60) == 0


def test_busy_port_is_a_one_line_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        [line] = call("run", "--listen", address, status=1).stderr.splitlines()
    assert address in line


def test_no_input_but_a_terminal_is_wrong_usage():
    ours, terminal = os.openpty()
    done = subprocess.run([COMMAND, "run", *listen()], stdin=terminal, capture_output=True, timeout=60)
    os.close(ours), os.close(terminal)
    assert done.returncode == 2 and b"There is no input" in done.stderr
