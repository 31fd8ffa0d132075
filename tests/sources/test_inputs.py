import gzip
import os
import random
import resource
import tracemalloc

import pytest

from monitor.config import Settings
from monitor.core.errors import Failure
from monitor.core.limits import LINE_BYTES

LOGIN = b"\7\0\0\0pts/0".ljust(384, b"\0")


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def test_line_written_in_two_halves_is_read_once_even_across_a_restart(follow, tmp_path):
    append(log := tmp_path / "app.log", "secret one\nsecret tw")
    tail = follow(log)
    assert tail.read() == ["secret one"]
    assert tail.inputs.lag_bytes == 0
    tail.stop()
    assert b"secret" not in tail.positions
    append(log, "o\n")
    tail.start()
    assert tail.read() == ["secret two"]
    assert [(chunk.first_line, chunk.origin) for chunk in tail.chunks] == [(n, tail.chunks[0].origin) for n in (1, 2)]


def test_utf16_file_resumes_after_a_restart(follow, tmp_path):
    raw = "\ufeffun\ndeux é\n".encode("utf-16-be")
    (log := tmp_path / "app.log").write_bytes(raw[:-3])
    tail = follow(log, encoding="utf-16")
    assert tail.read() == ["\ufeffun"]
    tail.stop()
    log.write_bytes(raw)
    tail.start()
    assert tail.read() == ["deux é"]


@pytest.mark.usefixtures("no_events")
def test_write_is_seen_at_the_next_read_and_a_new_file_on_the_timer_without_events(follow, tmp_path):
    (tmp_path / "a.log").touch()
    tail = follow(tmp_path / "**/*.log")
    tail.read()
    append(tmp_path / "a.log", "one\n")
    assert tail.read(after=0.001) == ["one"]
    (tmp_path / "deep").mkdir()
    append(tmp_path / "deep/b.log", "two\n")
    assert tail.read() == ["two"]


def test_missing_path_is_reported_once_and_read_when_it_comes(follow, tmp_path, caplog):
    tail = follow(log := tmp_path / "later/app.log")
    assert tail.read() + tail.read() == []
    assert (len(tail.inputs.problems), tail.inputs.ended) == (1, False)
    assert caplog.messages == [f"{log} cannot be read: No such file or directory. Check the path."]
    log.parent.mkdir()
    append(log, "one\n")
    assert (tail.read(), len(tail.inputs.problems)) == (["one"], 0)


def test_rotated_log_that_is_made_again_only_for_its_next_line_is_no_problem(follow, tmp_path):
    append(log := tmp_path / "auth.log", "one\n")
    tail = follow(log)
    tail.read()
    log.rename(rotated := tmp_path / "auth.log.1")
    assert tail.read() + tail.read() + tail.read(after=3600) == []
    assert tail.inputs.problems == ()
    rotated.unlink()
    tail.read(), tail.read()
    assert tail.inputs.problems == (f"{log} cannot be read: No such file or directory. Check the path.",)
    append(log, "two\n")
    assert (tail.read(), tail.inputs.problems) == (["two"], ())


def test_unreadable_file_is_reported_and_read_once_it_may_be(follow, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    append("app.log", "one\n")
    os.chmod("app.log", 0)
    root = os.geteuid() == 0
    if root:  # whom no mode stops, unless it acts as someone else
        monkeypatch.setattr(os.path, "realpath", os.path.normpath)
        tmp_path.chmod(0o755)
        os.seteuid(65534)
    try:
        tail = follow("./app.log")
        assert tail.read() + tail.read() + tail.read() == []
    finally:
        if root:
            os.seteuid(0)
    assert len(tail.inputs.problems) == 1
    assert "app.log cannot be read: Permission denied" in caplog.text
    os.chmod("app.log", 0o644)
    assert (tail.read() + tail.read(), len(tail.inputs.problems)) == (["one"], 0)


def test_own_state_and_output_are_never_read(follow, tmp_path):
    (tmp_path / "state").mkdir()
    for name in "state/state.db", "out.log", "out.log.1", "app.log":
        append(tmp_path / name, f"{name}\n")
    stdout = os.dup(1)
    with open(tmp_path / "out.log", "a") as out:
        os.dup2(out.fileno(), 1)
    try:
        tail = follow(tmp_path / "**", exclude=[tmp_path / "state"])
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
    assert tail.read() == ["app.log"]


def test_2000_files_under_a_limit_of_1024_descriptors(follow, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        tail = follow(tmp_path)
        for turn in range(2):
            for number in range(2000):
                append(tmp_path / f"{number}.log", f"{turn} {number}\n")
            for _ in range(15):
                tail.read()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert sorted(tail.lines()) == sorted(f"{turn} {number}" for turn in range(2) for number in range(2000))


@pytest.mark.parametrize("windows", [False, True])
def test_busy_file_does_not_starve_a_quiet_one(follow, tmp_path, windows):
    busy, quiet = tmp_path / "busy.log", tmp_path / "quiet.log"
    append(quiet, "first\n")
    tail = follow(tmp_path)
    tail.read()
    append(busy, "busy\n" * 2_000_000)
    tail.now += 3
    reached = {tail.chunks[0].origin: 5.0} if windows else None  # the busy one never shows a time
    assert tail.one(reached).source == str(busy)
    append(quiet, "second\n")
    tail.now += 0.1
    chunk = tail.one(reached)
    assert (chunk.data, chunk.waiting) == (b"second\n", (tail.chunks[1].origin,))
    assert tail.inputs.lag_bytes == 10_000_000 - len(tail.chunks[1].data)


def test_files_found_together_are_read_oldest_first(follow, tmp_path):
    for age, name in enumerate("bca"):
        append(tmp_path / name, f"{name:99}\n" * 25_000)
        os.utime(tmp_path / name, (1e9 + age, 1e9 + age))
    tail = follow(tmp_path)
    tail.read()
    assert "".join(chunk.source[-1] for chunk in tail.chunks) == "bbbcccaaa"


def test_files_named_one_by_one_are_read_in_that_order(follow, tmp_path):
    for age, name in enumerate("ab"):
        append(tmp_path / name, f"{name:99}\n" * 25_000)
        os.utime(tmp_path / name, (1e9 + age, 1e9 + age))
    tail = follow(tmp_path / "b", tmp_path / "a")
    tail.read()
    assert "".join(chunk.source[-1] for chunk in tail.chunks) == "bbbaaa"


def test_changed_inputs_keep_the_positions_that_still_apply(follow, tmp_path):
    for name in "a.log", "b.log", "c.txt":
        append(tmp_path / name, f"{name} 1\n")
    tail = follow(tmp_path / "a.log", tmp_path / "c.txt")
    tail.read()
    for name in "a.log", "c.txt":
        append(tmp_path / name, f"{name} 2\n")
    tail.inputs.reconfigure(Settings(input=(str(tmp_path / "*.log"),)))
    assert sorted(tail.read()) == ["a.log 2", "b.log 1"]
    assert [chunk.source for chunk in tail.chunks if chunk.last] == [str(tmp_path / "c.txt")]


def test_file_in_another_encoding_is_read_once_the_setting_is_right(follow, tmp_path, caplog):
    (log := tmp_path / "app.log").write_text("é\n", "utf-16")
    tail = follow(log)
    assert tail.read() + tail.read() + tail.read() == []
    assert "Set encoding to utf-16" in caplog.text
    tail.inputs.reconfigure(Settings(input=(str(log),), encoding="utf-16"))
    assert (tail.read(), len(tail.inputs.problems)) == (["\ufeffé"], 0)


@pytest.mark.usefixtures("no_events")
def test_empty_file_that_fills_while_it_waits_its_turn_raises_no_warning(follow, tmp_path, caplog):
    for name in "ab":
        (tmp_path / name).touch()
    tail = follow(tmp_path)
    tail.read()
    for name in "ab":
        append(tmp_path / name, f"{name}\n")
    tail.one()
    tail.read()
    assert (sorted(tail.lines()), caplog.messages) == (["a", "b"], [])


def test_gzip_inputs_are_read_once_and_end(follow, tmp_path):
    (tmp_path / "a").write_text("one\ntwo")
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"one\ntwo"))
    tail = follow(tmp_path / "a.gz")
    assert not tail.inputs.ended
    assert (tail.read(), tail.inputs.ended) == (["one", "two"], True)
    tail.stop()
    tail.start()
    assert (tail.read(), tail.inputs.ended) == ([], True)


def test_gzip_file_that_arrives_slowly_is_read_as_it_comes(follow, tmp_path):
    lines = [str(number) for number in range(50_000)]
    packed = gzip.compress("\n".join(lines).encode())
    tail = follow(tmp_path)
    for start in range(0, len(packed), 20_000):
        with open(tmp_path / "a.gz", "ab") as file:
            file.write(packed[start : start + 20_000])
        tail.read(after=0.3)
    tail.read()
    assert (tail.lines(), tail.inputs.ended, len(tail.inputs.problems)) == (lines, False, 0)


def test_gzip_input_that_is_cut_short_fails_instead_of_waiting(follow, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"line\n" * 9)[:-6])
    tail = follow(tmp_path / "a.gz")
    assert tail.read() == ["line"] * 9
    with pytest.raises(Failure, match=r"a\.gz .* cut short"):
        tail.read(after=10)


def test_binary_files_in_a_folder_are_no_problem_and_their_neighbours_are_read(follow, tmp_path, caplog):
    caplog.set_level("INFO")
    (tmp_path / "old.zip").write_bytes(b"PK\x03\x04\n")
    (tmp_path / "btmp").write_bytes(LOGIN * 40)
    (tmp_path / "noise").write_bytes(random.Random(0).randbytes(9000))
    with open(tmp_path / "lastlog", "wb") as file:
        file.seek(1 << 40)
        file.write(LOGIN)
    append(tmp_path / "app.log", "one\n\0\0\0\0two\n")
    tail = follow(tmp_path)
    tail.read()
    (tmp_path / "btmp").write_bytes(b"\6" + LOGIN * 80)
    (tmp_path / "noise").unlink()
    tail.read(), tail.read(), tail.read(after=20)
    assert (tail.lines(), tail.inputs.problems, tail.inputs.gaps) == (["one", "\0\0\0\0two"], (), 0)
    assert sorted(caplog.messages) == [
        f"{tmp_path / name} is not text, so it is left out." for name in ("btmp", "lastlog", "noise", "old.zip")
    ]


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("btmp", LOGIN * 40, "is a binary file, not text. Give a log or a table."),
        ("app.log", "one\n".encode("utf-16"), "is in UTF-16, not UTF-8. Set encoding to utf-16."),
        ("ap.log", None, "cannot be read: No such file or directory. Check the path."),
        ("*.lgo", None, "matches no file. Check the path."),
    ],
    ids=["binary", "utf-16", "path", "glob"],
)
def test_problem_gives_the_path_the_cause_and_the_remedy_as_the_log_does(
    follow, tmp_path, caplog, name, content, problem
):
    if content:
        (tmp_path / name).write_bytes(content)
    tail = follow(tmp_path / name)
    assert tail.read() + tail.read() + tail.read() == []
    assert list(tail.inputs.problems) == caplog.messages == [f"{tmp_path / name} {problem}"]


def test_log_that_begins_with_a_garbled_line_is_read_once_it_proves_to_be_text(follow, tmp_path):
    (log := tmp_path / "app.log").write_bytes(random.Random(0).randbytes(3000).replace(b"\n", b"") + b"\n")
    tail = follow(tmp_path)
    assert tail.read() == []
    append(log, "request served\n" * 1000)
    assert tail.one().data == log.read_bytes()


def test_glob_whose_files_have_been_cleared_away_is_no_problem(follow, tmp_path):
    append(tmp_path / "a.csv", "one\n")
    tail = follow(tmp_path / "*.csv")
    tail.read()
    (tmp_path / "a.csv").unlink()
    for _ in range(3):
        tail.read(after=20)
    assert (tail.inputs.problems, tail.inputs.gaps) == ((), 0)


def test_line_in_one_of_many_quiet_files_is_read_within_seconds(follow, tmp_path):
    for number in range(1000):
        append(tmp_path / f"{number}.log", "first\n")
    tail = follow(tmp_path)
    tail.read(), tail.read(after=100)
    append(tmp_path / "700.log", "second\n")
    assert tail.read(after=2) + tail.read(after=2) == ["second"]


def test_few_new_lines_of_many_live_files_come_as_one_chunk(follow, tmp_path):
    logs = [tmp_path / f"{number}.log" for number in range(50)]
    for log in logs:
        append(log, "the first line\n")
    tail = follow(tmp_path)
    while chunk := tail.one():
        assert not chunk.others  # a backlog may span days, so it is read in order
    for log in logs:
        append(log, f"{log.name}\n")
    chunk = tail.one()
    assert sorted((each.source, each.first_line, each.data.decode()) for each in (chunk, *chunk.others)) == sorted(
        (str(log), 2, f"{log.name}\n") for log in logs
    )
    assert (chunk.waiting, tail.one()) == ((), None)


def test_endless_line_takes_bounded_memory(follow, tmp_path):
    with open(log := tmp_path / "app.log", "wb") as file:
        file.write(b"x")
        file.seek(200 << 20)
        file.write(b"\nnext\n")
    tail = follow(log)
    tracemalloc.start()
    lines = tail.read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [len(line) for line in lines] == [LINE_BYTES + 1, 4]
    assert peak < 12 << 20
