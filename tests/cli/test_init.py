import gzip
import os
import pwd
import shutil

import pytest
from click.testing import CliRunner

from monitor.cli import commands
from monitor.cli.init import survey
from monitor.cli.options import Choice
from monitor.cli.setup import load
from monitor.core.errors import Failure
from monitor.sources.files.names import expand

LINE = b"2024-01-31 10:00:00 INFO served\n"
UID = "0f3c2a9e-1111-4222-8333-444455556666"


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def write(logs):
    def write(*names, data=LINE):
        for name in names:
            (path := logs / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)

    return write


@pytest.fixture
def init(logs, tmp_path):
    """Runs `init` and `check`. It gives a function that lists each stream's input and history, and the text."""

    def init(*directories, whole_host=False):
        words = [] if whole_host else map(str, directories or [logs])
        text = CliRunner().invoke(commands, ["init", *words], catch_exceptions=False).stdout
        (config := tmp_path / "config.yaml").write_text(text)
        checking = ["check", "--config", str(config), "--state-dir", str(tmp_path / "none")]
        assert "is valid" in CliRunner().invoke(commands, checking, catch_exceptions=False).stdout
        streams = load(Choice(config, None, ()))[0].streams

        def files(specs):
            return sorted(path.removeprefix(f"{logs}/") for spec in specs for path in expand(spec))

        return lambda: {name: (files(each.input), files(each.history)) for name, each in streams.items()}, text

    return init


def test_each_log_is_a_stream_with_its_rotated_files_as_history(write, init):
    rotated = ["nginx/access.log.1", "nginx/access.log.2.gz"]
    write("nginx/access.log", *rotated, "secure", "secure-20240131", "app.log", "app.1.log", "app-2024-01-30.log.gz")
    write("pg/pg-2024-01-30_000000.log", "pg/pg-2024-01-29_000000.log.gz", "old.log", "old.log.old", "app.2fa.log")
    write("nginx/error.log", data=b"")
    streams, _ = init()
    write("pg/pg-2024-01-31_000000.log")
    assert streams() == {
        "nginx-access": (["nginx/access.log"], rotated),
        "nginx-error": (["nginx/error.log"], []),
        "secure": (["secure"], ["secure-20240131"]),
        "app": (["app.log"], ["app-2024-01-30.log.gz", "app.1.log"]),
        "app-2fa": (["app.2fa.log"], []),
        "old": (["old.log"], ["old.log.old"]),
        "pg": (["pg/pg-2024-01-30_000000.log", "pg/pg-2024-01-31_000000.log"], ["pg/pg-2024-01-29_000000.log.gz"]),
    }


def test_nothing_binary_or_read_twice(write, init, logs):
    write("app/app.log", "README", "app/app.pid", "gone.log.3.gz")
    write("wtmp", data=b"")
    write("trace.log", data=bytes(range(256)) * 20)
    write("syslog", data=b"Jan 31 10:00:00 h kernel: oops\n" + LINE)
    write("kern.log", data=b"Jan 31 10:00:00 h kernel: oops\n")
    write("mail.log", data=b"Jan 31 10:00:00 h postfix: only here\n")
    (logs / "a-link.log").symlink_to("app/app.log")
    (logs / "a-folder").symlink_to("app")
    (logs / "app/loop").symlink_to(logs)
    os.link(logs / "app/app.log", logs / "hard.log")
    os.mkfifo(logs / "feed.log")
    streams, text = init(logs, logs / "app")
    assert streams() == {"app": (["app/app.log"], []), "mail": (["mail.log"], []), "syslog": (["syslog"], [])}
    assert f"#   binary: {logs}/trace.log, {logs}/wtmp\n" in text


def test_new_pod_joins_the_stream_of_its_workload(write, init, logs):
    def pod(name, file="0.log"):
        write(path := f"pods/shop_{name}_{UID}/app/{file}")
        return path

    web, api, db, agent = map(pod, ["web-7d9f8b6c5d-x2k4q", "web-api-5c6d7f8b9-zzzzz", "db-0", "agent-b7x9k"])
    old = pod("db-0", "0.log.20240131-120000.gz")
    (logs / "containers").mkdir()
    (logs / f"containers/db-0_shop_app-{'a' * 64}.log").symlink_to(logs / db)
    streams, _ = init()
    assert len(streams()) == 4
    new_web, new_db, new_agent = map(pod, ["web-8f6b5c4d9-q2w4r", "db-1", "agent-ccccc"])
    assert streams() == {
        "shop-web-app": ([web, new_web], []),
        "shop-web-api-app": ([api], []),
        "shop-db-app": ([db, new_db], [old]),
        "shop-agent-app": ([agent, new_agent], []),
    }


def test_new_container_joins_a_stream_too(write, init):
    def start(id, pod):
        write(docker := f"docker/{id}/{id}-json.log", f"docker/{id}/config.v2.json", f"docker/{id}/resolv.conf")
        write(link := f"containers/{pod}_shop_web-{id}.log")
        return docker, link

    first = start("a" * 64, "web-7d9f8b6c5d-x2k4q")
    streams, _ = init()
    second = start("b" * 64, "web-8f6b5c4d9-q2w4r")
    assert streams() == {"docker": ([first[0], second[0]], []), "shop-web": ([first[1], second[1]], [])}


def test_odd_names_stay_as_they_are(write, init):
    names = ["a b: #c.log", "[x]*.log", "${HOME}.log", '"é,\\.log', "日本.log", "null", "A.log", "a.log"]
    write(*names, "two\nlines: x.log", os.fsdecode(b"\xff.log"))
    write("windows.log", data=LINE.decode().encode("utf-16"))
    streams, text = init()
    assert sorted(path for inputs, _ in streams().values() for path in inputs) == sorted([*names, "windows.log"])
    assert "windows.log]\n    encoding: utf-16" in text and "its name is not plain text" in text


def test_whole_host_has_the_journal_in_place_of_its_copies(write, init, logs, monkeypatch):
    write("journal/id/system.journal", "syslog", "auth.log", "dpkg.log", "apt/term.log", "redis/redis-server.log")
    for name, value in {"LOGS": str(logs), "DOCKER": str(logs / "none"), "JOURNALS": (f"{logs}/journal",)}.items():
        monkeypatch.setattr(survey, name, value)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    assert init(whole_host=True)[0]() == {
        "journal": (["journal://"], []),
        "redis-server": (["redis/redis-server.log"], []),
    }


def test_what_cannot_be_read_is_said(write, init, logs, caplog, monkeypatch):
    write("app.log")
    (logs / "broken.log").symlink_to("nowhere")
    (logs / "app.log").chmod(0o600)
    monkeypatch.setattr(pwd, "getpwnam", lambda name: pwd.struct_passwd((name, "", 54321, 54321, "", "", "")))
    _, text = init()
    assert f"{logs}/broken.log cannot be read: No such file or directory" in caplog.text
    assert "The service's user may not read" in caplog.text and "# The service's user may not read" in text


def test_directory_without_logs_is_an_error(write, init):
    write("README")
    with pytest.raises(Failure, match="No log was found in"):
        init()
