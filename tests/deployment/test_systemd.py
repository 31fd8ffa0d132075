"""systemd does not run here. It checks the units, and the tests run the units' own commands as it would."""

import os
import re
import shlex
import shutil
import stat
import subprocess

import pytest

from tests.harness import COMMAND, ENV, ROOT, Daemon, program, until

SERVICES = ["anomaly-monitor.service", "anomaly-monitor@.service"]
SOCKET = "anomaly-monitor.socket"


def directives(text):
    found = {}
    for name, value in re.findall(r"(?m)^(\w+)=(.*)$", text.replace("\\\n", " ")):
        found[name] = f"{found[name]} {value}" if name in found else value
    return found


def shipped(name):
    return directives((ROOT / "systemd" / name).read_text())


@pytest.fixture
def units(tmp_path):
    """The units, with their paths moved into a scratch directory."""
    for name in (*SERVICES, SOCKET):
        text = (ROOT / "systemd" / name).read_text().replace("/opt/anomaly-monitor/bin/anomaly-monitor", COMMAND)
        text = text.replace("/etc/anomaly-monitor", str(tmp_path)).replace("/var/lib", str(tmp_path))
        (tmp_path / name).write_text(text)
    return tmp_path


def words(units, directive, service=SERVICES[0]):
    return shlex.split(directives((units / service).read_text())[directive].replace("$$", "$").replace("%i", "config"))


def analyze(*args):
    return subprocess.run([program("systemd-analyze"), *map(str, args)], capture_output=True, text=True)


def test_systemd_finds_nothing_wrong_with_the_units(units):
    done = analyze("verify", "--recursive-errors=no", *(units / name for name in (*SERVICES, SOCKET)))
    assert (done.returncode, done.stderr) == (0, "")


def test_that_check_fails_a_broken_unit(units):
    (units / SOCKET).write_text((units / SOCKET).read_text().replace("PipeSize", "PipeSighs"))
    assert analyze("verify", "--recursive-errors=no", units / SOCKET).returncode != 0


@pytest.mark.parametrize("service", SERVICES)
def test_exposure_is_at_most_two(units, service):
    done = analyze("security", "--offline=true", "--threshold=20", units / service)
    assert done.returncode == 0, done.stdout + done.stderr


def test_daemon_cannot_read_its_own_output_and_its_writer_never_loses_the_pipe():
    service, socket = shipped(SERVICES[0]), shipped(SOCKET)
    assert [service[f"Standard{name}"] for name in ("Input", "Output", "Error")] == ["socket", "journal", "journal"]
    assert service["StartLimitIntervalSec"] == socket["TriggerLimitIntervalSec"] == "0"
    assert int(socket["SocketMode"], 8) & (stat.S_IRWXO | stat.S_IRWXG) == stat.S_IWGRP


def test_templated_service_differs_only_in_its_paths_and_in_having_no_pipe():
    plain, templated = map(shipped, SERVICES)
    differing = {name for name in plain | templated if plain.get(name) != templated.get(name)}
    paths = {"Description", "ExecStart", "ExecReload", "StateDirectory"}
    assert differing == paths | {"Requires", "After", "Also", "StandardInput", "ExecStopPost"}


def test_sysusers_makes_the_user_and_the_group_that_the_units_name(tmp_path):
    (tmp_path / "etc").mkdir()
    words = [program("systemd-sysusers"), f"--root={tmp_path}", "--dry-run", ROOT / "systemd/anomaly-monitor.sysusers"]
    said = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert f"Creating user '{shipped(SERVICES[0])['User']}'" in said
    assert f"Creating group '{shipped(SOCKET)['SocketGroup']}'" in said


def test_shipped_configuration_reads_the_pipe_across_writers_and_a_restart(units):
    shutil.copy(ROOT / "config.yaml", units)
    os.mkfifo(pipe := units / "pipe")
    held = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)  # as a socket unit opens it
    lines = "".join(f'{{"cpu": {n % 7}, "load": {n % 5}}}\n' for n in range(300))
    for _ in range(2):
        pipe.write_text(lines)  # nobody reads yet
        with Daemon(units, *words(units, "ExecStart")[2:], stdin=held) as daemon:
            daemon.reach("records_total", 300)
            pipe.write_text(lines)
            assert daemon.reach("records_total", 600) == 600
            assert daemon.stop() == 0
    os.close(held)
    assert any((units / "anomaly-monitor").iterdir())


@pytest.mark.parametrize("service", SERVICES)
def test_bad_file_fails_the_reload_and_the_running_daemon_shows_it(units, service):
    config = units / "config.yaml"
    good = (ROOT / "config.yaml").read_text()
    config.write_text(good)

    def reload(text):
        config.write_text(text)
        env = ENV | {"MAINPID": str(daemon.process.pid)}
        return subprocess.run(words(units, "ExecReload", service), env=env, stdin=subprocess.DEVNULL).returncode

    with Daemon(units, *words(units, "ExecStart", service)[2:]) as daemon:
        daemon.reach("config_ok", 1)
        assert reload(good + "lisen: 1\n") == 2
        until(lambda: daemon.metric("config_ok") == 0)
        assert reload(good) == 0
        daemon.reach("config_ok", 1)


def test_bad_configuration_ends_with_the_status_that_is_not_restarted(units):
    (units / "config.yaml").write_text("lisen: 1\n")
    done = subprocess.run(words(units, "ExecStart"), stdin=subprocess.DEVNULL, capture_output=True)
    assert str(done.returncode) == shipped(SERVICES[0])["RestartPreventExitStatus"]
