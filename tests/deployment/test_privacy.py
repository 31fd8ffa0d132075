"""A secret goes into the real commands, and must come out of none of their outputs."""

import io
import json
import random
import re
import signal
import sqlite3
import zipfile
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import pytest

from tests.harness import Daemon, call, results, until

SECRET = "swordfish"  # no digit, so that templates would keep it
LINES = {
    "text": ("{time:%FT%TZ} INFO login with password={secret} ok", "{time:%FT%TZ} ERROR lost it, token: {secret}"),
    "access": tuple(
        '10.0.0.1 - - [{time:%d/%b/%Y:%T} +0000] "GET /a?q={secret} HTTP/1.1" ' + f'{status} 5 "-" "curl"'
        for status in (200, 500)
    ),
}


def log(pattern, first_minute, minutes):
    chance = random.Random(first_minute)
    seconds = sorted(chance.uniform(first_minute, first_minute + minutes) * 60 for _ in range(minutes * 50))
    times = (datetime.fromtimestamp(1_700_000_000 + second, UTC) for second in seconds)
    return "".join(pattern.format(time=time, secret=SECRET) + "\n" for time in times)


def unpacked(data):
    if not isinstance(data, bytes) or not zipfile.is_zipfile(io.BytesIO(data)):
        return str(data)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return "".join(unpacked(archive.read(name)) for name in archive.namelist())


def dump(database):
    with closing(sqlite3.connect(database)) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        rows = [row for (table,) in tables for row in connection.execute(f"SELECT * FROM {table}")]
    return "".join(unpacked(cell) for row in rows for cell in row)


@pytest.mark.parametrize("kind", LINES)
def test_secret_is_neither_shown_nor_stored(tmp_path, kind):
    normal, fault = LINES[kind]
    model, state = tmp_path / "model", tmp_path / "state"
    fit = call("fit", "-", "--model", model, "--set", "window=1m", stdin=log(normal, 0, 600).encode())
    live = log(normal, 600, 30) + f"?? password={SECRET}\n" + log(fault, 630, 10)
    with Daemon(tmp_path, "--model", model, "--state-dir", state) as daemon:
        daemon.write(live)
        daemon.reach("incidents_total", 1)
        pages = [daemon.get("/" + link) for link in set(re.findall(r"incidents/\w+", daemon.get("/")))]
        metrics = daemon.get()
        assert daemon.stop() == 0
    with_evidence = {"stdout": daemon.out.read_text(), "pages": "".join(pages), "state": dump(state / "state.db")}
    assert all("***" in text for text in with_evidence.values())
    others = {"fit": fit.stdout + fit.stderr, "model": unpacked(model.read_bytes()), "stderr": daemon.err.read_text()}
    others["timeline"] = dump(state / "timeline.db")
    assert [place for place, text in (with_evidence | others | {"metrics": metrics}).items() if SECRET in text] == []


@pytest.mark.parametrize("how", ["reload", "restart"])
def test_new_redact_pattern_reaches_the_incidents_and_models_that_are_kept(tmp_path, how):
    normal, fault = "{time:%FT%TZ} INFO order of {secret} was served", "{time:%FT%TZ} ERROR lost all the {secret} again"
    config, state = tmp_path / "config.yaml", tmp_path / "state"

    def configure(**more):
        config.write_text(json.dumps({"state_dir": str(state), "streams": {"s": {"window": "1m"} | more}}))

    def kept():
        return results("models", "--config", config)

    configure()
    with ExitStack() as stack:
        daemon = stack.enter_context(Daemon(tmp_path, "--config", config))
        daemon.write(log(normal, 0, 600) + log(fault, 600, 5) + log(normal, 605, 95))
        daemon.reach("incidents_total", 1)
        until(lambda: kept() and SECRET in call("incidents", "--config", config).stdout)
        configure(redact=[SECRET[:-1]])
        if how == "reload":
            daemon.process.send_signal(signal.SIGHUP)
        else:
            assert daemon.stop() == 0
            daemon = stack.enter_context(Daemon(tmp_path, "--config", config))
        until(lambda: not kept())
        listed = results("incidents", "--config", config)
        for shown in json.dumps(listed), daemon.get(f"/incidents/{listed[-1]['id']}"):
            assert "***h" in shown and SECRET not in shown
        daemon.write(log(normal, 700, 600))
        until(kept)
        daemon.write(log(normal, 1300, 5))
        until(lambda: SECRET not in dump(state / "state.db"))
    assert [file.name for file in state.glob("*.db") if SECRET.encode() in file.read_bytes()] == []
