import os
import select
import threading

import pytest

from monitor.core.errors import Failure


@pytest.fixture
def as_stdin():
    before = os.dup(0)
    yield lambda fd: os.dup2(fd, 0)
    os.dup2(before, 0)
    os.close(before)


@pytest.fixture
def writer(as_stdin):
    reading, writing = os.pipe()
    as_stdin(reading)
    os.close(reading)
    with open(writing, "wb", buffering=0) as file:
        yield file


def drained(tail):
    return b"".join(chunk.data for chunk in tail.inputs.drain(tail.now))


def test_stdin_waits_for_half_a_line_and_ends_with_its_last(follow, writer):
    tail = follow("-")
    writer.write(b"one\ntw")
    assert (tail.read(), tail.inputs.ended) == (["one"], False)
    tail.inputs.reconfigure(tail.settings)
    writer.write(b"o\nthree")
    writer.close()
    assert (tail.read(), tail.inputs.ended, tail.inputs.descriptors()) == (["two", "three"], True, [])
    assert tail.chunks[-1].last


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("cpu,mem\n1,2\n".encode("utf-16-le"), "is in UTF-16, not UTF-8. Set encoding to utf-16"),
        (b"\7\0\0\0pts/0".ljust(384, b"\0") * 40, "is a binary file"),
        (b"PK\3\4\n", "is a spreadsheet or a zip archive"),
        (b"PAR1" + b"a line of text\n" * 100, "is a Parquet file"),
        (b"SQLite format 3\0" + b"a line of text\n" * 100, "is an SQLite database"),
    ],
    ids=range(5),
)
def test_live_pipe_that_brings_no_text_is_refused_at_once(follow, writer, data, message):
    tail = follow("-")
    writer.write(data)
    with pytest.raises(Failure, match=f"stdin {message}"):
        tail.read()


def test_pipe_holds_a_whole_chunk(follow, writer):
    tail = follow("-")
    os.set_blocking(writer.fileno(), False)
    assert writer.write(b"1234567\n" * 131072) == len(tail.one().data) == 1 << 20


def test_stdin_may_be_a_file(follow, as_stdin, tmp_path):
    (tmp_path / "in").write_text("line\n" * 500_000)
    with open(tmp_path / "in") as file:
        as_stdin(file.fileno())
    tail = follow("-")
    assert (len(tail.read()), tail.inputs.ended) == (500_000, True)


def test_stop_takes_what_the_pipe_holds_and_the_rest_of_a_line_but_no_more(follow, writer, monkeypatch):
    monkeypatch.setattr("monitor.sources.pipe.HALF_LINE_WAIT", 60)
    tail = follow("-")
    writer.write(b"one\ntw")
    chunks = tail.inputs.drain(tail.now)
    assert next(chunks).data == b"one\n"
    threading.Timer(0.05, writer.write, [b"o\nthree\n"]).start()
    assert [chunk.data for chunk in chunks] == [b"two\n"]
    assert os.read(0, 99) == b"three\n"


def test_half_line_at_a_stop_is_handed_on_with_a_warning(follow, writer, caplog):
    tail = follow("-")
    writer.write(b"one\ntw")
    assert drained(tail) == b"one\ntw\n"
    assert "stdin: line 2 was only half written" in caplog.text


def test_half_line_waits_in_the_fifo_that_systemd_holds_across_a_restart(follow, as_stdin, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with open(tmp_path / "fifo", "r+b", buffering=0) as held:
        as_stdin(held.fileno())
        tail = follow("-")
        held.write(b"one\ntw")
        assert drained(tail) == b"one\n"
        tail.stop()
        held.write(b"o\n")
        tail.start()
        assert tail.read() == ["two"]
        assert (tail.chunks[0].origin, tail.chunks[0].first_line) == ("stdin", 2)


def test_named_pipe_outlives_its_writers_and_is_quiet_between_them(follow, tmp_path):
    tail = follow(path := tmp_path / "fifo")
    for _ in range(2):  # it comes late, and is then made again
        os.mkfifo(path)
        tail.read()
        for text, lines in ("one\ntw", ["one"]), ("o\n", ["two"]):
            path.write_text(text)
            assert (tail.read(), tail.inputs.ended) == (lines, False)
            assert len(tail.inputs.descriptors()) == 1
            assert select.select(tail.inputs.descriptors(), [], [], 0)[0] == []
        path.unlink()
        tail.read()


def test_process_substitution_ends(follow):
    reading, writing = os.pipe()
    os.write(writing, b"one\n")
    tail = follow(f"/dev/fd/{reading}")
    os.close(writing)
    os.close(reading)
    assert (tail.read(), tail.inputs.ended) == (["one"], True)
