import bz2
import gzip
import lzma
import os
import threading

import pytest

from monitor.config import Settings
from monitor.core.errors import Failure
from monitor.sources.files.file import zstd
from monitor.sources.once import read, read_history


def chunks(*specs, **more):
    return list(read(list(map(str, specs)), Settings(), **more))


def text(*specs, **more):
    return b"".join(chunk.data for chunk in chunks(*specs, **more)).decode()


def save(folder, files):
    """Each file holds its own name, and is newer than the one before."""
    for age, name in enumerate(files):
        data = f"{name}\n".encode()
        (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        os.utime(folder / name, (1e9 + age, 1e9 + age))


@pytest.mark.parametrize(
    "pack",
    [bytes, gzip.compress, bz2.compress, zstd.compress, lambda data: lzma.compress(data, preset=0)],
    ids=["plain", "gzip", "bzip2", "zstd", "xz"],
)
def test_large_file_comes_in_numbered_chunks_with_progress(tmp_path, pack):
    data = b"".join(b"%d\n" % number for number in range(1, 400_001))
    (path := tmp_path / "numbers").write_bytes(pack(data[:7]) + pack(data[7:-1]))
    seen = []
    given = chunks(path, progress=lambda *pair: seen.append(pair))
    assert b"".join(chunk.data for chunk in given) == data
    assert all(chunk.data.startswith(b"%d\n" % chunk.first_line) for chunk in given)
    assert [chunk.last for chunk in given] == [False] * (len(given) - 1) + [True]
    assert seen == sorted(seen)
    assert seen[-1] == (path.stat().st_size,) * 2


def test_files_are_read_oldest_first_and_once(tmp_path):
    save(tmp_path, ["b.csv", "c.csv.gz", "a.csv", ".a.csv.swp"])
    (tmp_path / "folder").mkdir()
    assert text(tmp_path, tmp_path / "a.csv").split() == ["b.csv", "c.csv.gz", "a.csv"]


def test_files_named_one_by_one_keep_their_order_but_for_rotations(tmp_path):
    save(tmp_path, ["test.csv", "app.log", "app.log.1", "train.csv"])
    given = [tmp_path / name for name in ("train.csv", "app.log", "test.csv", "app.log.1")]
    assert text(*given).split() == ["train.csv", "app.log.1", "app.log", "test.csv"]


@pytest.mark.parametrize(
    "names",
    [
        ["app.log.10.gz", "app.log.2.gz", "app.log.1", "app.log"],
        ["app.log-20240130.gz", "app.log-20240131", "app.log"],
        ["cpu-2024-01-30.csv", "cpu-2024-01-31.csv"],
    ],
)
def test_copied_rotations_are_ordered_by_name_whatever_their_times(tmp_path, names):
    save(tmp_path, reversed(names))
    assert text(tmp_path / "*").split() == names


def test_binary_file_in_a_folder_is_left_out(tmp_path):
    (tmp_path / "btmp").write_bytes(b"\7\0\0\0pts/0".ljust(384, b"\0") * 40)
    save(tmp_path, ["syslog"])
    assert text(tmp_path) == text(tmp_path / "btmp", tmp_path / "syslog") == "syslog\n"


def test_file_beside_its_own_compressed_copy_is_read(tmp_path):
    (tmp_path / "a.csv").write_text("1\n")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1\n"))
    assert text(tmp_path) == "1\n"


def test_history_leaves_out_what_will_be_followed(tmp_path):
    save(tmp_path, ["access.log.2.gz", "access.log.1", "access.log"])
    settings = Settings(input=(f"{tmp_path}/*.log", "-"), history=(f"{tmp_path}/access*",))
    assert b"".join(chunk.data for chunk in read_history(settings)) == b"access.log.2.gz\naccess.log.1\n"


def test_history_file_that_cannot_be_read_costs_only_itself(tmp_path, caplog):
    save(tmp_path, ["app.log.1"])
    (tmp_path / "app.log.2.xz").write_bytes(lzma.compress(b"two\n"))
    (tmp_path / "app.log.3.gz").write_bytes(gzip.compress(b"three\n" * 9)[:-9])
    (tmp_path / "app.log.4").write_text("four\n", "utf-16")
    read = list(read_history(Settings(history=(f"{tmp_path}/app.log.*", f"{tmp_path}/*.lgo"))))
    assert b"".join(chunk.data for chunk in read).split()[-2:] == [b"two", b"app.log.1"]
    assert (sum(chunk.last for chunk in read), len(caplog.messages)) == (3, 3)


def test_with_windows_the_origin_furthest_behind_goes_next(tmp_path):
    for name, step in ("dense", 1), ("sparse", 3):
        (tmp_path / name).write_text("".join(f"{second * step:1023}\n" for second in range(9000 // step)))
    reached = {}
    for chunk in read([str(tmp_path)], Settings(), lambda: reached):
        others = [reached[origin] for origin in chunk.waiting if origin in reached]
        assert reached.get(chunk.origin, 0) <= min(others, default=9000)
        reached[chunk.origin] = int(chunk.data.split()[-1])
    assert sorted(reached.values()) == [8997, 8999]


def test_odd_names_are_names(tmp_path):
    (tmp_path / "cpu[1].csv").write_text("a\n")
    (tmp_path / os.fsdecode(b"caf\xe9")).write_text("b\n")
    assert text(tmp_path / "cpu[1].csv") == "a\n"
    assert chunks(tmp_path / "caf*")[0].source.endswith("caf\ufffd")


def test_named_pipe_is_read_until_its_writer_closes_it(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_text, args=["a\nb"]).start()
    assert text(path) == "a\nb\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(b"line\n" * 1000)[:-12], "cut short"),
        (gzip.compress(b"line\n" * 1000)[:-8] + bytes(8), "damaged"),
        (lzma.compress(b"line\n" * 1000)[:-12], "xz data is cut short"),
        (b"PK\x03\x04\n", "a spreadsheet or a zip archive"),
        (b"\7\0\0\0pts/0".ljust(384, b"\0") * 40, "is a binary file"),
        ("time,cpu,requests,io\n".encode("utf-16-be"), "Set encoding to utf-16-be"),
        ("a,b\n".encode("utf-16"), "Set encoding to utf-16"),
    ],
    ids=range(7),
)
def test_unreadable_content_is_an_error_that_names_the_file_and_the_cause(tmp_path, data, message):
    (tmp_path / "input").write_bytes(data)
    with pytest.raises(Failure, match=f"input .*{message}"):
        chunks(tmp_path / "input")


@pytest.mark.parametrize(("name", "message"), [("x", "No such file"), ("*.csv", "matches no"), ("", "holds no file")])
def test_nothing_to_read_is_an_error(tmp_path, name, message):
    with pytest.raises(Failure, match=message):
        chunks(tmp_path / name)
