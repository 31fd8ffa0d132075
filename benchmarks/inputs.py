"""Seeded inputs for speed.py. Each function gives the lines of records `first` to `first + count`, without a header."""

from functools import partial

import numpy as np
import polars as pl

FEATURES = [f"f{number}" for number in range(16)]
LINES_A_SECOND = 20
KEYS = 10_000
_START = 1_767_571_200  # a Monday
_NOUNS = "cache queue worker session socket index shard replica lease volume route backend tenant batch job lock"
_VERBS = "opened closed flushed retried expired renewed accepted skipped loaded stored sent merged scheduled moved"
_WORDS = f"{_NOUNS} {_VERBS}".split()


def _rows(first, count, shift=0.0):
    """Sixteen correlated measurements around four modes."""
    world, random = np.random.default_rng(0), np.random.default_rng([1, first])
    modes, mixing = world.uniform(20, 80, (4, 16)), world.normal(size=(16, 16))
    x = modes[random.integers(4, size=count)] + random.normal(size=(count, 16)) @ mixing
    x[np.arange(count), random.integers(16, size=count)] += shift
    return pl.DataFrame(x.round(3), schema=FEATURES)


def _times(seconds):
    return pl.Series("time", ((_START + seconds) * 1000).astype(np.int64)).cast(pl.Datetime("ms"))


def _lines(text):
    return pl.Series(text.splitlines())


def _csv(frame):
    return _lines(frame.write_csv(include_header=False, datetime_format="%Y-%m-%dT%H:%M:%SZ"))


def csv(first, count, shift=0.0):
    return _csv(_rows(first, count, shift))


def skewed(first, count):
    """Sixteen correlated measurements with long tails, around five modes of unequal size."""
    world, random = np.random.default_rng(5), np.random.default_rng([5, first])
    modes, mixing = world.uniform(20, 80, (5, 16)), world.normal(size=(16, 16))
    noise = random.normal(size=(count, 16)) @ (mixing / np.linalg.norm(mixing, axis=0))
    x = modes[random.choice(5, count, p=[0.45, 0.25, 0.15, 0.1, 0.05])] + 5 * np.exp(0.7 * noise)
    return _csv(pl.DataFrame(x.round(3), schema=FEATURES))


def jsonl(first, count):
    return _lines(_rows(first, count).write_ndjson())


def labelled(first, count):
    label = np.random.default_rng([2, first]).random(count) < 0.01
    return _csv(_rows(first, count, 40.0 * label).with_columns(label=label.astype(int)))


def timed(first, count):
    """One row a second."""
    return _csv(_rows(first, count).insert_column(0, _times(np.arange(first, first + count))))


def keyed(first, count):
    """One row a minute from each host."""
    minute, host = np.divmod(np.arange(first, first + count), KEYS)
    hosts = pl.DataFrame({"time": _times(minute * 60), "host": "h" + pl.Series(host).cast(str)})
    return _csv(hosts.hstack(_rows(first, count)))


def _events(first, count, lines_a_second=LINES_A_SECOND):
    random = np.random.default_rng([3, first])

    def pick(values, skew=1.5):
        weights = np.arange(1.0, len(values) + 1) ** -skew
        return pl.Series(values).gather(random.choice(len(values), count, p=weights / weights.sum()))

    world = np.random.default_rng(0)
    phrases = [" ".join(world.choice(_WORDS, world.integers(3, 8))) for _ in range(100)]
    numbers = np.arange(first, first + count)
    # Arrivals are uneven, or every window would hold the same number of lines.
    seconds = np.sort(random.uniform(first, first + count, count)) / lines_a_second
    routes = [f"/api/{noun}s{end}" for end in ("", "/ID", "/ID/history") for noun in _NOUNS.split()]
    return pl.DataFrame(
        {
            "time": _times(seconds),
            "number": numbers,
            "client": pick([f"10.{n % 7}.{n // 250}.{n % 250}" for n in range(5000)], 0.8),
            "method": pick(["GET", "POST", "PUT"], 3),
            "path": pick([f"/{one}/{other}" for one in _WORDS for other in _WORDS]),
            "status": pick([200, 304, 404, 301, 500], 3),
            "bytes": random.lognormal(8, 1, count).astype(int),
            "took": random.lognormal(-3, 0.5, count).round(3),
            "level": pick(["INFO", "WARN", "ERROR"], 5),
            "program": pick(["shop", "billing", "search"]),
            "pid": random.integers(1000, 1032, count),
            "phrase": pick(phrases),
            "request": (numbers + random.integers(200, size=count)) // 20,
            "route": pick(routes, 1),
            "upstream": pick([f"10.9.0.{n}:8080" for n in range(8)], 0),
            "agent": pick([f"Mozilla/5.0 (X11; Linux x86_64; rv:{n}.0) Firefox/{n}.0" for n in range(100, 140)]),
        }
    ).with_columns(
        iso=pl.col("time").dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ"),
        message=pl.format("{} for req-{} from {} in {} s", "phrase", "request", "client", "took"),
    )


def _log(pattern, *columns):
    return lambda first, count, **rate: _events(first, count, **rate).select(pl.format(pattern, *columns)).to_series()


_ACCESS_TIME = pl.col("time").dt.strftime("%d/%b/%Y:%H:%M:%S +0000")
access = _log(
    '{} - - [{}] "{} {}?id={} HTTP/1.1" {} {} "-" "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Firefox/128.0"',
    *("client", _ACCESS_TIME, "method", "path", "request", "status", "bytes"),
)
_ROUTE = pl.col("route").str.replace("ID", pl.col("number").cast(str), literal=True)
proxied = _log(  # 48 routes, most with an id, and 8 upstreams: slices that are worth watching
    '{} - - [{}] "{} {} HTTP/1.1" {} {} "-" "{}" {} {}',
    *("client", _ACCESS_TIME, "method", _ROUTE, "status", "bytes", "agent", "took", "upstream"),
)
syslog = _log("{} web1 {}[{}]: {}", pl.col("time").dt.strftime("%b %e %H:%M:%S"), "program", "pid", "message")
logfmt = _log('time={} level={} service={} msg="{}" took={}', "iso", "level", "program", "message", "took")
cri = _log("{} stdout F {} {}", "iso", "level", "message")
text = _log("{} {} [{}] {}", "iso", "level", "program", "message")
_TRACE = "\njava.io.IOException: reset" + "".join(f"\n\tat shop.{word}.Main.run(Main.java:42)" for word in _WORDS[:12])
traces = _log(
    "{} {} [{}] {}{}",
    *("iso", "level", "program", "message"),
    pl.when(pl.col("level") != "INFO").then(pl.lit(_TRACE)).otherwise(pl.lit("")),
)


def journald(first, count):
    entry = pl.struct(
        __CURSOR=pl.format("s=0123456789abcdef0123456789abcdef;i={}", "number"),
        __REALTIME_TIMESTAMP=pl.col("time").dt.epoch("us").cast(str),
        _BOOT_ID=pl.lit("0123456789abcdef0123456789abcdef"),
        _HOSTNAME=pl.lit("web1"),
        _TRANSPORT=pl.lit("stdout"),
        _SYSTEMD_UNIT=pl.col("program") + ".service",
        _PID=pl.col("pid").cast(str),
        SYSLOG_IDENTIFIER="program",
        PRIORITY=pl.col("level").replace({"INFO": "6", "WARN": "4", "ERROR": "3"}),
        MESSAGE="message",
    )
    return _events(first, count).select(entry.struct.json_encode()).to_series()


def novel(first, count):
    """Text in which no two lines are alike: six random words, with no digit that a mask could take for an id."""
    letters = np.random.default_rng([4, first]).integers(ord("g"), ord("z") + 1, (count, 48), dtype=np.uint8)
    letters[:, 7:-1:8] = ord(" ")
    words = pl.Series(letters.view("S48").ravel()).cast(str)
    return _events(first, count).select(pl.format("{} {} [{}] {}", "iso", "level", "program", words)).to_series()


def _malformed(lines, first, count):
    """One line in ten is cut short."""
    whole = lines(first, count)
    return whole.zip_with(pl.Series(np.arange(count) % 10 != 9), whole.str.head(25))


_COLUMNS = ",".join(FEATURES)
KINDS = {
    "csv": (_COLUMNS, csv),
    "skewed csv": (_COLUMNS, skewed),
    "anomalous csv": (_COLUMNS, partial(csv, shift=200.0)),
    "malformed csv": (_COLUMNS, partial(_malformed, csv)),
    "labelled": (f"{_COLUMNS},label", labelled),
    "timed": (f"time,{_COLUMNS}", timed),
    "keyed": (f"time,host,{_COLUMNS}", keyed),
    "jsonl": (None, jsonl),
    "malformed jsonl": (None, partial(_malformed, jsonl)),
    "access": (None, access),
    "proxied access": (None, proxied),
    "busy access": (None, partial(proxied, lines_a_second=2_000)),
    "malformed access": (None, partial(_malformed, access)),
    "syslog": (None, syslog),
    "journald": (None, journald),
    "logfmt": (None, logfmt),
    "cri": (None, cri),
    "text": (None, text),
    "busy text": (None, partial(text, lines_a_second=2_000)),
    "traces": (None, traces),
    "novel": (None, novel),
}


def write(path, kind, first, count):
    header, lines = KINDS[kind]
    with path.open("w") as file:
        if header:
            print(header, file=file)
        for start in range(first, first + count, 100_000):
            print(lines(start, min(100_000, first + count - start)).str.join("\n").item(), file=file)
