"""The real journalctl, on journals that systemd-journal-remote builds."""

import json
import os
import signal
import subprocess

import pytest

from monitor.config import Settings
from monitor.core.errors import Failure
from monitor.sources.once import read_once
from tests.harness import program, until


class Journal:
    def __init__(self, folder):
        program("journalctl")
        self.folder, self.count = folder, 0

    def add(self, *messages, unit="web.service"):
        export = ""
        for message in messages:
            self.count += 1
            export += (
                f"__REALTIME_TIMESTAMP={1_700_000_000_000_000 + self.count}\n__MONOTONIC_TIMESTAMP={self.count}\n"
                f"_BOOT_ID={'1' * 32}\n_SYSTEMD_UNIT={unit}\nMESSAGE={message}\n\n"
            )
        command = [program("systemd-journal-remote"), "-o", self.folder / "test.journal", "-"]
        subprocess.run(command, input=export.encode(), check=True, capture_output=True)


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path)


def messages(lines):
    return [json.loads(line)["MESSAGE"] for line in lines]


def up_to(tail, last):
    until(lambda: last in messages(tail.read(after=0.5)), what=last)
    return messages(tail.lines())


def test_once_reads_all_of_the_chosen_units(journal):
    journal.add("one", long := "x" * 5000)
    journal.add("other", unit="db.service")
    journal.add("mail", unit="mail.service")
    chunks = list(read_once([f"journal://web,mail,{journal.folder}"], Settings()))
    assert messages(b"".join(chunk.data for chunk in chunks).splitlines()) == ["one", long, "mail"]
    assert chunks[-1].last


def test_following_starts_at_the_end_and_resumes_from_the_cursor(follow, journal):
    journal.add("past")
    tail = follow(f"journal://{journal.folder}")
    journal.add('quotes "__CURSOR":"s=0"')
    up_to(tail, 'quotes "__CURSOR":"s=0"')
    tail.stop()
    journal.add(*(missed := [f"missed {number}" for number in range(30)]))
    tail.start()
    journal.add("live")
    assert up_to(tail, "live")[1:] == [*missed, "live"]
    assert tail.chunks[1].first_line == 2


@pytest.mark.parametrize("unit", ["web.service", "db.service"])
def test_restart_before_the_first_entry_loses_none(follow, journal, unit):
    journal.add("past", unit=unit)
    tail = follow(f"journal://web,{journal.folder}")
    tail.stop()
    journal.add("one", "two")
    tail.start()
    assert up_to(tail, "two") == ["one", "two"]


def test_journalctl_that_dies_is_started_again_where_it_was(follow, journal, caplog):
    journal.add("past")
    tail = follow(f"journal://{journal.folder}")
    journal.add("one")
    up_to(tail, "one")
    os.kill(tail.inputs._journals[tail.settings.input[0]]._run._process.pid, signal.SIGKILL)
    until(lambda: not tail.read(after=0) and tail.inputs.unreadable)
    journal.add("two")
    assert up_to(tail, "two") == ["one", "two"]
    assert "journalctl failed with status -9" in caplog.text
    assert (tail.read(after=6), tail.inputs.unreadable) == ([], 0)


def test_journal_that_cannot_be_opened_is_an_error_in_journalctls_words(journal):
    with pytest.raises(Failure, match=r"journalctl failed.*No such file"):
        list(read_once([f"journal://{journal.folder}/missing"], Settings()))


def test_missing_journalctl_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Failure, match="needs journalctl"):
        list(read_once([f"journal://{tmp_path}"], Settings()))
