"""Every line is read once, whatever is done to its file."""

import bz2
import gzip
import itertools
import lzma
import os
import random
import shutil
import subprocess
import threading
import time

import pytest

from monitor.sources.files.file import zstd
from tests.harness import program, until


def append(path, *lines):
    with open(path, "a") as file:
        file.writelines(f"{line}\n" for line in lines)
    return list(lines)


def numbered(name, count):
    return [f"{name} {number}" for number in range(count)]


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/app.log").touch()
    return tmp_path / "logs/app.log"


def logrotate(log, options):
    conf = log.parent.with_name("logrotate.conf")
    if "olddir" in options:
        (log.parent / options.partition("olddir=")[2].split()[0]).mkdir(parents=True, exist_ok=True)
    conf.write_text(f"{log} {{\nrotate 50\n" + "\n".join(options.split()).replace("=", " ") + "\n}\n")
    subprocess.run([program("logrotate"), "-f", "-s", conf.with_suffix(".state"), conf], check=True)


WAYS = [
    "create",
    "copytruncate",
    "create compress",
    "copytruncate compress",
    "create compress delaycompress",
    "copytruncate compress delaycompress",
]
OTHER_WAYS = [
    "create compress compresscmd=xz compressext=.xz",
    "create compress compresscmd=bzip2 compressext=.bz2",
    "copytruncate compress compresscmd=zstd compressext=.zst",
    "create olddir=old",
    "renamecopy create olddir=old compress",
    "create extension=.log compress",
    "create olddir=../archive compress",
    "copytruncate olddir=../archive/logs compress delaycompress compresscmd=xz compressext=.xz",
]


@pytest.mark.parametrize("glob", ["", "*"])
@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("way", WAYS + OTHER_WAYS)
def test_lines_not_yet_read_at_three_logrotates_are_read_once_in_order(follow, log, way, stopped, glob, caplog):
    tail = follow(f"{log}{glob}")
    written = append(log, *numbered("seen", 3))
    assert tail.read() == written
    if stopped:
        tail.stop()
    for day in range(3):
        written += append(log, *numbered(f"day {day}", 1000))
        logrotate(log, way)
    written += append(log, "today")
    if stopped:
        tail.start()
    tail.read()
    logrotate(log, way)
    tail.read(after=600)
    tail.read(after=600)
    assert (tail.lines(), caplog.messages) == (written, [])


@pytest.mark.parametrize("glob", ["", "*"])
@pytest.mark.parametrize("way", WAYS)
def test_logrotate_while_we_read_repeats_and_loses_nothing(follow, log, way, glob):
    written = []

    def write_and_rotate():
        for day in range(8):
            written.extend(append(log, *numbered(f"day {day}", 20_000)))
            logrotate(log, way)

    program("logrotate")
    tail = follow(f"{log}{glob}")
    writer = threading.Thread(target=write_and_rotate)
    writer.start()
    while writer.is_alive():
        tail.read(after=0.06)
        time.sleep(0.001)
    tail.read()
    assert len(written) == 160_000
    assert sorted(tail.lines()) == sorted(written)


def test_files_rotated_before_the_first_start_are_not_read(follow, log):
    append(log, "yesterday")
    logrotate(log, "create compress delaycompress")
    append(log, "today")
    os.utime(f"{log}.1", (1e9, 1e9))
    tail = follow(log)
    assert tail.read() == ["today"]
    logrotate(log, "create compress delaycompress")
    assert tail.read() == []


@pytest.mark.parametrize("name", ["app.log", "app.log.1"])
def test_old_file_that_is_being_compressed_is_not_taken_for_a_new_one(follow, log, name):
    append(old := log.with_name(name), "old")
    os.utime(old, (1e9, 1e9))
    tail = follow(log)
    tail.read()
    old.rename(first := log.with_name("app.log.1"))
    log.with_name("app.log.1.gz").write_bytes(gzip.compress(first.read_bytes()))
    os.utime(log.with_name("app.log.1.gz"), (tail.now, tail.now))
    assert tail.read() == []


def test_writer_that_goes_on_with_the_renamed_file_is_followed(follow, log):
    tail = follow(log)
    with log.open("a", buffering=1) as writer:
        writer.write("one\ntw")
        writer.flush()
        assert tail.read() == ["one"]
        log.rename(f"{log}.bak")
        log.touch()
        assert tail.read() + tail.read(after=100) == []
        writer.write("o\n")
        assert tail.read() == ["two"]
        tail.stop()
        writer.write("three\n")
    append(log, "four")
    tail.start()
    assert sorted(tail.read()) == ["four", "three"]


def test_half_line_ends_once_its_writer_has_moved_to_the_new_file(follow, log):
    tail = follow(log)
    log.write_text("one\nhalf")
    assert tail.read() + tail.read(after=1000) == ["one"]
    log.rename(f"{log}.1")
    append(log, "two")
    assert tail.read() == ["two"]
    assert tail.read(after=6) == ["half"]
    assert (tail.chunks[-1].first_line, tail.chunks[-1].last) == (2, True)


@pytest.mark.parametrize("regrown", [1, 500, 5000])
def test_truncated_file_is_read_from_its_start_however_far_it_has_grown(follow, log, regrown):
    tail = follow(log)
    assert append(log, *numbered("old", 500)) == tail.read()
    log.write_text("")
    assert append(log, *numbered("new", regrown)) == tail.read()
    assert tail.chunks[-1].first_line == 1
    assert tail.chunks[-1].origin != tail.chunks[0].origin


def test_same_lines_after_a_truncation_are_read_again(follow, log):
    tail = follow(log)
    for _ in range(3):
        append(log, "ok", "ok")
        assert tail.read(after=0.1) == ["ok", "ok"]
        log.write_text("")
        assert tail.read(after=0.1) == []


def test_hole_left_by_a_writer_that_does_not_append_is_no_line(follow, log):
    tail = follow(log)
    with log.open("w", buffering=1) as writer:
        writer.write("x" * 99 + "\n")
        writer.write("filler\n" * 400_000)
        tail.read()
        logrotate(log, "copytruncate")
        writer.write("after\n")
    assert tail.read() == ["after"]


@pytest.mark.parametrize("glob", ["", "*"])
@pytest.mark.parametrize("count", [3, 3000])
def test_lines_read_between_the_copy_and_the_truncation_do_not_replay_the_copy(follow, log, count, glob):
    tail = follow(f"{log}{glob}")
    written = append(log, *numbered("early", count))
    shutil.copy(log, f"{log}.1")
    written += append(log, "in the gap")
    assert tail.read() == written
    log.write_text("after\n")
    assert tail.read() == ["after"]
    subprocess.run([program("gzip"), f"{log}.1"], check=True)
    assert tail.read() == []


def test_files_that_begin_alike_are_each_read_whole(follow, log):
    tail = follow(log.parent)
    header = numbered("same", 2000)
    for name in "abc":
        assert append(log.with_name(f"{name}.csv"), *header) == tail.read()
    for name in "abc":
        assert append(log.with_name(f"{name}.csv"), name) == tail.read()
    log.with_name("a.csv").unlink()
    assert append(log.with_name("d.csv"), *header, "a") == tail.read()


def test_file_replaced_by_a_longer_copy_of_itself_goes_on(follow, log):
    tail = follow(log)
    assert append(log, "one") == tail.read()
    log.with_name(".draft").write_text("one\ntwo\n")
    log.with_name(".draft").rename(log)
    assert tail.read() == ["two"]


@pytest.mark.parametrize("stopped", [False, True])
def test_repointed_symlink_finishes_the_old_target_and_starts_the_new(follow, tmp_path, stopped):
    link = tmp_path / "containers/web.log"
    for folder in "containers", "pod":
        (tmp_path / folder).mkdir()
    link.symlink_to(tmp_path / "pod/0.log")
    tail = follow(tmp_path / "containers/*.log")
    assert append(link, "one") == tail.read()
    if stopped:
        tail.stop()
    append(link, "two")
    (tmp_path / "pod/0.log").rename(tmp_path / "pod/0.log.20240131-120000")
    append(link, "three")
    link.unlink()
    link.symlink_to(tmp_path / "pod/1.log")
    append(link, "four")
    if stopped:
        tail.start()
    assert sorted(tail.read()) == ["four", "three", "two"]
    assert {chunk.source for chunk in tail.chunks} == {str(link)}


def test_file_deleted_while_we_are_behind_is_read_to_its_end_and_released(follow, log):
    tail = follow(log)
    written = append(log, *numbered("line", 300_000))
    tail.one()
    log.unlink()
    tail.read()
    assert tail.lines() == written
    tail.read(after=6)
    assert tail.chunks[-1].last
    tail.read(after=20)
    assert tail.inputs.position().files == []
    assert not [fd for fd in os.scandir("/proc/self/fd") if str(log) in os.path.realpath(fd)]


def test_directory_that_is_away_for_an_hour_is_not_read_again(follow, log):
    tail = follow(log)
    assert append(log, "one") == tail.read()
    tail.stop()
    log.parent.rename(away := log.parent.with_name("away"))
    tail.start()
    assert tail.read() + tail.read(after=3600) == []
    away.rename(log.parent)
    assert append(log, "two") == tail.read()


def test_unread_lines_that_are_gone_for_good_are_reported(follow, log, caplog):
    tail = follow(log)
    append(log, *["x" * 1023] * 1500)
    tail.one()
    log.write_text("new\n")
    assert tail.read() + tail.read(after=20) == ["new"]
    assert f"{log}: {476 * 1024} bytes were not read" in caplog.text
    assert tail.inputs.gaps == 1


def test_log_that_was_rotated_out_of_sight_while_we_were_stopped_is_a_gap(follow, log, caplog):
    tail = follow(log)
    assert append(log, "one") == tail.read()
    tail.stop()
    append(log, "lost")
    log.unlink()
    append(log, "three")
    tail.start()
    assert tail.read() + tail.read() + tail.read(after=20) == ["three"]
    assert (tail.inputs.gaps, caplog.text.count("any lines after line 1 are lost")) == (1, 1)


@pytest.mark.parametrize("hint", ["logrotate", "history", "open file"])
def test_log_that_is_rotated_far_away_is_found(follow, log, tmp_path, monkeypatch, hint):
    far = tmp_path / "srv/backup/2026"
    if hint == "logrotate":
        monkeypatch.setattr("monitor.sources.files.rotation.LOGROTATE", [str(tmp_path / "logrotate.conf")])
    tail = follow(log, history=(f"{far}/*",) if hint == "history" else ())
    written = append(log, "one")
    tail.read()
    if hint == "open file":
        logrotate(log, f"create olddir={far}")
        tail.read()
    tail.stop()
    for line in "two", "three":
        written += append(log, line)
        logrotate(log, f"create compress olddir={far}")
    tail.start()
    tail.read()
    assert tail.lines() == written


def test_glob_that_also_matches_the_olddir_repeats_nothing(follow, log):
    tail, written = follow(f"{log.parent}/**"), []
    for day in range(4):
        written += append(log, f"day {day}")
        tail.read()
        logrotate(log, "create olddir=old compress delaycompress")
        tail.read()
    assert tail.lines() == written


def test_log_that_was_empty_at_the_stop_is_found_in_its_olddir(follow, log):
    tail = follow(log)
    tail.read()
    tail.stop()
    append(log, "one")
    os.utime(log, (tail.now, tail.now))
    logrotate(log, "create compress olddir=old")
    tail.start()
    assert tail.read() == ["one"]


def test_rotated_files_of_a_namesake_in_the_next_folder_are_not_ours(follow, log, tmp_path):
    tail = follow(log)
    assert append(log, "header") == tail.read()
    (tmp_path / "other").mkdir()
    for name in "app.log", "app.log.1":
        append(tmp_path / "other" / name, "header", "theirs")
    log.write_text("ours\n")
    assert tail.read() + tail.read() == ["ours"]


def test_files_with_the_date_before_the_extension_are_all_read_after_a_stop(follow, log):
    tail = follow(log)
    written = append(log, "zero")
    tail.read()
    tail.stop()
    for day in 1, 2, 3:
        written += append(log, f"day {day}")
        os.utime(log, (tail.now + day, tail.now + day))
        log.rename(log.with_name(f"app-2026-01-0{day}T00-00-00.000.log"))
    written += append(log, "today")
    tail.start()
    tail.read()
    assert tail.lines() == written


def test_place_deep_in_a_gzip_file_is_found_without_blocking(follow, log, monkeypatch):
    monkeypatch.setattr("monitor.sources.files.file.SKIP_BYTES", 1 << 20)
    woken = []
    tail = follow(log, wake=lambda: woken.append(1))
    append(log, *numbered("line", 600_000))
    tail.read()
    tail.stop()
    append(log, "unread")
    log.with_name("app.log.1.gz").write_bytes(gzip.compress(log.read_bytes(), 1))
    log.write_text("")
    tail.start()
    assert (tail.one(), bool(tail.inputs.lag_bytes), bool(woken)) == (None, True, True)
    assert tail.read() == ["unread"]


def test_large_file_that_was_read_whole_is_not_unpacked(follow, log, monkeypatch):
    monkeypatch.setattr("monitor.sources.files.cursor.SKIP_BYTES", 1 << 20)
    tail = follow(log)
    append(log, *numbered("line", 200_000))
    tail.read()
    packed = bytearray(gzip.compress(log.read_bytes(), 1))
    packed[-5000:-8] = bytes(4992)  # unpacking it would fail
    log.with_name("app.log.1.gz").write_bytes(packed)
    log.write_text("")
    assert tail.read() + tail.read() + tail.read() == []
    assert tail.chunks[-1].last
    assert len(tail.inputs.problems) == 0


def test_new_file_wakes_the_loop_before_the_timer(follow, log):
    woken = threading.Event()
    tail = follow(log.parent, wake=woken.set)
    tail.read()
    append(log.with_name("new.log"), "one")
    assert woken.wait(30)
    assert tail.read(after=0.1) == ["one"]


def test_directory_deleted_and_made_again_is_read_and_watched(follow, log):
    tail = follow(log.parent)
    assert append(log, "one") == tail.read()
    shutil.rmtree(log.parent)
    log.parent.mkdir()
    assert append(log, "two") == tail.read()
    append(log.with_name("new.log"), "three")
    tail.now += 0.1  # too little for the timer
    assert until(lambda: tail.read(after=0)) == ["three"]


class Disk:
    """The model: a list of the lines written, and rotations that lose none of them, each cut into its steps."""

    def __init__(self, log, chance):
        self.log, self.chance = log, chance
        self.header = numbered("header", chance.choice([0, 0, 1, 600]))
        self.written = []
        self.compression = chance.choice(
            [
                ("gz", gzip.compress),
                ("xz", lambda data: lzma.compress(data, preset=0)),
                ("bz2", bz2.compress),
                ("zst", zstd.compress),
            ]
        )
        self.clock = itertools.count(int(time.time()) + 1)

    def touch(self, path):
        os.utime(path, (moment := next(self.clock), moment))

    def write(self, path=None):
        path = path or self.log
        fresh = [] if path.stat().st_size else self.header
        count = self.chance.choice([1, 1, 2, 40, 700])
        lines = [*fresh, *(f"line {len(self.written) + number:07}" for number in range(count))]
        self.written += lines
        text = "".join(f"{line}\n" for line in lines)
        cut = self.chance.randrange(len(text))
        for part in text[:cut], text[cut:]:
            with path.open("a") as file:
                file.write(part)
            self.touch(path)
            yield

    def rotate(self):
        older = self.log.parent.glob("app.log.*")
        for path in sorted(older, key=lambda path: -int(path.name.split(".")[2])):
            number = path.name.split(".")[2]
            path.rename(path.with_name(path.name.replace(number, str(int(number) + 1), 1)))
            yield
        first = self.log.with_name("app.log.1")
        if self.chance.random() < 0.5:
            self.log.rename(first)
            yield
            self.log.touch()
            self.touch(self.log)
            if self.chance.random() < 0.3:
                yield from self.write(first)
        else:
            yield from self.copy(first, self.log.read_bytes())
            self.truncate()
        yield
        if self.chance.random() < 0.5:
            suffix, compress = self.compression
            packed = first.with_name(f"app.log.1.{suffix}")
            yield from self.copy(packed, compress(first.read_bytes()))
            shutil.copystat(first, packed)
            first.unlink()
            yield

    def truncate(self):
        self.log.write_text("")
        self.touch(self.log)

    def prune(self):
        for path in self.log.parent.glob("app.log.*"):
            path.unlink()

    def copy(self, path, data):
        for size in 0, self.chance.randint(0, len(data)), len(data):
            with path.open("ab") as file:
                file.write(data[file.tell() : size])
            self.touch(path)
            yield


@pytest.mark.usefixtures("no_events")
@pytest.mark.parametrize("seed", range(int(os.environ.get("ROTATION_SEEDS", 150))))
def test_random_writes_rotations_truncations_and_restarts_give_each_line_once(follow, log, seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr("monitor.sources.files.file.most_open_files", chance.choice([lambda: 2, lambda: 256]))
    disk = Disk(log, chance)
    tail = follow(chance.choice([log, f"{log}*", log.parent]))
    tail.stop()
    saved = 0
    eager = chance.choice([0.1, 0.5, 0.9])

    def catch_up():
        if not tail.inputs:
            tail.start()
        tail.read()

    for _ in range(25):
        action = chance.choices(["write", "rotate", "truncate", "prune"], [6, 4, 1, 1])[0]
        if action in ("truncate", "prune"):  # these lose what is unread, by their nature
            catch_up()
            tail.stop()
            saved = len(tail.chunks)
            if chance.random() < 0.7:
                catch_up()
            disk.truncate() if action == "truncate" else disk.prune()
            continue
        for _ in disk.write() if action == "write" else disk.rotate():
            luck = chance.random()
            if not tail.inputs:
                if luck < eager / 2:
                    tail.start()
            elif luck < 0.04:
                tail.stop()
                saved = len(tail.chunks)
            elif luck < 0.07:  # a crash: back to the last checkpoint, and so is all that was made of the lines
                tail.close()
                del tail.chunks[saved:]
            elif luck < eager:
                tail.now += chance.choice([0.01, 0.06, 0.06, 2.1])
                for _ in range(chance.choice([1, 5])):
                    tail.one()
    catch_up()

    assert sorted(line for line in tail.lines() if "header" not in line) == sorted(
        line for line in disk.written if "header" not in line
    )
    by_origin = {}
    for chunk in tail.chunks:
        lines = by_origin.setdefault(chunk.origin, [])
        assert chunk.first_line == len(lines) + 1
        lines += chunk.data.decode().splitlines()
    for lines in by_origin.values():
        assert lines[: len(disk.header)] == disk.header[: len(lines)]
        assert lines[len(disk.header) :] == sorted(lines[len(disk.header) :])
