import subprocess
import sys

import pytest

from monitor import __version__
from monitor.cli import COMMANDS
from tests import made_up
from tests.harness import COMMAND, call, results


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    assert f"anomaly-monitor {command}" in call(command, "--help").stdout.split("Example")[1]


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "monitor", "--help"], capture_output=True, text=True
    )
    assert "click" in done.stderr
    assert not [name for name in ("numpy", "polars", "rich", "yaml") if name in done.stderr]


def test_version():
    assert call("--version").stdout == f"anomaly-monitor {__version__}\n"


def test_wrong_setting_is_one_line_and_status_2():
    assert call("score", "--set", "model.pca=1.5", status=2).stderr == (
        "anomaly-monitor: model.pca is 1.5. Give a share of variance below 1, or a whole number of components.\n"
    )


def test_stream_must_be_named_where_there_are_several(tmp_path):
    (tmp_path / "a.csv").write_text(made_up.rows(3))
    (config := tmp_path / "c.yaml").write_text(f"streams:\n  a: {{input: {tmp_path}/a.csv}}\n  b: {{}}\n  c:\n")
    assert "Pick one with --stream" in call("inspect", "--config", config, status=2).stderr
    assert "has no stream d. It has a, b, c." in call("score", "--config", config, "--stream", "d", status=2).stderr
    assert "Streams b and c would share stdin" in call("check", "--config", config, status=2).stderr
    assert {sample["stream"] for sample in results("score", "--config", config, "--stream", "a", "--all")} == {"a"}


def test_input_that_ends_in_the_warm_up_says_so():
    done = call("score", stdin=made_up.rows(20).encode())
    assert done.stdout == "" and "Nothing was scored" in done.stderr


@pytest.mark.parametrize(
    ("redirection", "status", "message"),
    [(">/dev/full", 1, "Cannot write the results: No space left on device"), ("<&-", 2, "stdin or stdout is closed")],
)
def test_unusable_standard_stream_is_a_one_line_error(redirection, status, message):
    line = f"{COMMAND} score --all {redirection}"
    done = subprocess.run(line, shell=True, input=made_up.rows(20), capture_output=True, text=True, timeout=60)
    [said] = done.stderr.splitlines()
    assert done.returncode == status and message in said


def test_port_out_of_range_is_wrong_usage():
    assert "Give a port up to 65535" in call("run", "--listen", "127.0.0.1:70000", status=2).stderr
