"""The real journalctl, on journals that systemd-journal-remote builds."""

import json
import os
import signal
import subprocess

import pytest

from monitor.config import Settings
from monitor.core.errors import Failure
from monitor.sources.once import read
from tests.harness import program, until


class Journal:
    def __init__(self, folder, monkeypatch):
        program("journalctl")
        self.folder, self.count, self.monkeypatch = folder, 0, monkeypatch

    def as_own(self):
        """Makes journalctl take the folder for this machine's journal."""
        (script := self.folder / "journalctl").write_text(
            f'#!/bin/sh\nexec {program("journalctl")} --directory={self.folder} "$@"\n'
        )
        script.chmod(0o755)
        self.monkeypatch.setenv("PATH", str(self.folder), prepend=os.pathsep)
        return True

    def add(self, *messages, unit="web.service", host="test", boot=1, ahead=0):
        export = ""
        for message in messages:
            self.count += 1
            export += (
                f"__REALTIME_TIMESTAMP={(1_700_000_000 + ahead) * 10**6 + self.count}\n"
                f"__MONOTONIC_TIMESTAMP={self.count}\n_BOOT_ID={host.encode().hex()}{boot:0{32 - 2 * len(host)}}\n"
                f"_SYSTEMD_UNIT={unit}\nMESSAGE={message}\n\n"
            )
        command = [program("systemd-journal-remote"), "-o", self.folder / f"{host}.journal", "-"]
        subprocess.run(command, input=export.encode(), check=True, capture_output=True)


@pytest.fixture
def journal(tmp_path, monkeypatch):
    return Journal(tmp_path, monkeypatch)


def messages(lines):
    return [json.loads(line)["MESSAGE"] for line in lines]


def up_to(tail, *last):
    until(lambda: tail.read(after=0.5) is None or set(last) <= set(messages(tail.lines())), 20, what=last)
    return messages(tail.lines())


def test_once_reads_all_of_the_chosen_units(journal):
    journal.add("one", long := "x" * 5000)
    journal.add("other", unit="db.service")
    journal.add("mail", unit="mail.service")
    chunks = list(read([f"journal://web,mail,{journal.folder}"], Settings()))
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


def test_hosts_whose_entries_arrive_out_of_order_are_all_read(follow, journal):
    journal.add("past", host="a")
    journal.add("past", host="b")
    tail = follow(f"journal://{journal.folder}")
    journal.add("early", host="a", ahead=60)
    up_to(tail, "early")
    journal.add("delayed", host="b")
    journal.add("new host", host="c")
    assert sorted(up_to(tail, "delayed", "new host")) == ["delayed", "early", "new host"]
    tail.stop()
    journal.add("while stopped", host="b")
    (journal.folder / "b.journal").rename(journal.folder / "b@0001.journal")
    journal.add("rotated", host="b")
    journal.add("newer host", host="d")
    tail.start()
    assert sorted(up_to(tail, "rotated", "newer host")[3:]) == ["newer host", "rotated", "while stopped"]
    assert (tail.inputs.gaps, tail.inputs.problems) == (0, ())


@pytest.mark.parametrize("where", ["own", "folder"])
def test_unit_that_appears_later_is_read_if_a_glob_names_it(follow, journal, where):
    journal.add("past")
    tail = follow("journal://php*" if where == "own" and journal.as_own() else f"journal://php*,{journal.folder}")
    tail.read()
    for unit in "php7", "web", "php8":
        journal.add(unit, unit=f"{unit}.service")
        if unit != "web":
            up_to(tail, unit)
    assert (messages(tail.lines()), tail.inputs.problems) == (["php7", "php8"], ())


def test_what_a_reboot_left_unread_is_read_before_the_new_boot_is_followed(follow, journal):
    journal.add("past")
    journal.as_own()
    tail = follow("journal://")
    tail.stop()
    journal.add("shutting down")
    journal.add("booting", boot=2)
    tail.start()
    up_to(tail, "booting")
    journal.add("live", boot=2)
    assert up_to(tail, "live") == ["shutting down", "booting", "live"]


def test_entries_that_were_vacuumed_while_we_were_stopped_are_a_gap(follow, journal, caplog):
    journal.add("past")
    tail = follow(f"journal://{journal.folder}")
    journal.add("one")
    up_to(tail, "one")
    tail.stop()
    journal.add("lost")
    (journal.folder / "test.journal").unlink()
    journal.add("two")
    tail.start()
    assert (up_to(tail, "two"), tail.inputs.gaps) == (["one", "two"], 1)
    assert "no longer in the journal" in caplog.text


def test_journalctl_that_dies_is_started_again_where_it_was(follow, journal, caplog):
    journal.add("past")
    journal.as_own()
    tail = follow("journal://")
    journal.add("one")
    up_to(tail, "one")
    reader = tail.inputs._journals["journal://"].readers["journal://"]
    until(lambda: not tail.read(after=0) and reader.run and "--follow" in reader.run._process.args)
    os.kill(reader.run._process.pid, signal.SIGKILL)
    until(lambda: not tail.read(after=0) and tail.inputs.problems)
    journal.add("two")
    assert up_to(tail, "two") == ["one", "two"]
    assert "journalctl failed with status -9" in caplog.text
    until(lambda: not tail.read() and not tail.inputs.problems)


def test_journal_that_cannot_be_opened_is_an_error_in_journalctls_words(journal):
    with pytest.raises(Failure, match=r"journalctl failed.*No such file"):
        list(read([f"journal://{journal.folder}/missing"], Settings()))


def test_missing_journalctl_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Failure, match="needs journalctl"):
        list(read([f"journal://{tmp_path}"], Settings()))
