"""Detection in time, through the installed command and with no settings.

    python -m benchmarks.series DATA [servers] [young] [feedback] [nab] [healthy] [sizes]

DATA/servers holds the Server Machine Dataset as NAME_{train,test}.csv.gz, with a last column `label` in the test part.
DATA/nab holds series of the Numenta Anomaly Benchmark as NAME.csv.gz, with windows.json. The last two make their data.
"""

import json
from datetime import UTC, datetime
from itertools import compress

import numpy as np
import polars as pl

from benchmarks.driver import main, printed
from benchmarks.markdown import table
from monitor.config import Settings
from monitor.core.incident import Feedback
from monitor.core.records import Chunk
from monitor.engine.stream import Stream
from monitor.engine.training import FitWhenNeeded

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
MONDAY = 1767571200
GRACE = 1800  # an incident that opens this near a fault reports it


def seconds(stamp):
    return datetime.fromisoformat(stamp).replace(tzinfo=UTC).timestamp()


def pages(frame, scratch):
    """When each incident opened."""
    frame.write_csv(path := scratch / "series.csv")
    incidents = printed("score", path, "--incidents", settings=["timezone=UTC"])
    return np.sort([seconds(incident["start"]) for incident in incidents])


def machines(data):
    """Each one's name, training part and test part, and the first and last time of each fault in that."""
    for path in sorted(data.glob("servers/*_train.csv.gz")):
        train, test = (pl.read_csv(each, infer_schema=False) for each in (path, str(path).replace("_train", "_test")))
        edges = np.flatnonzero(np.diff(test["label"].cast(int), prepend=0, append=0))
        times = np.array([seconds(stamp) for stamp in test[:, 0]])
        yield path.name.removesuffix("_train.csv.gz"), train, test.drop("label"), times[[edges[::2], edges[1::2] - 1]]


def near(starts, faults):
    return (np.array(starts)[:, None] >= faults[0] - GRACE) & (np.array(starts)[:, None] <= faults[1] + GRACE)


def tally(starts, test, faults):
    first, last = seconds(test[0, 0]), seconds(test[-1, 0])
    hits = near([start for start in starts if start >= first], faults)
    return hits.shape[1], hits.any(axis=0).sum(), (~hits.any(axis=1)).sum(), (last - first) / WEEK


def tallied(title, column, tallies):
    rows = [
        (name, int(faults), int(caught), false / weeks, 2 * caught / (faults + caught + false))
        for name, (faults, caught, false, weeks) in tallies.items()
    ]
    table(title, (column, "Faults", "Caught", "False pages a week", "Incident F1"), rows)


def servers(data, scratch):
    tallies = {
        name: tally(pages(pl.concat([train, test]), scratch), test, faults)
        for name, train, test, faults in machines(data)
    }
    tallied("Servers", "Machine", tallies | {"**all**": np.sum(list(tallies.values()), axis=0)})


def young(data, scratch):
    """Each machine's training part, which has no labelled fault, begun at three different times."""
    edges, ages = np.array([0, 0.5, 1, 2, 3]) * DAY, []
    for _, train, _, _ in machines(data):
        ages += [pages(train.slice(first, 3 * 1440), scratch) - seconds(train[first, 0]) for first in (0, 6100, 12700)]
    counts = np.histogram(np.concatenate(ages), edges)[0] / len(ages)
    table("Pages of a real server's first days", ("First 12 hours", "Next 12", "Day 2", "Day 3"), [counts.tolist()])


def feedback(data, _):
    """Twice a day, each closed incident is labelled as the publishers' labels say. This one runs in this process."""
    tallies = {}
    for way in "`normal` only", "`normal` and `anomaly`":
        tallies[way] = np.sum(
            [
                tally(labelling(train, test, faults, anomalies="anomaly" in way), test, faults)
                for _, train, test, faults in machines(data)
            ],
            axis=0,
        )
    tallied("Servers, with feedback", "Labels", tallies)


def labelling(train, test, faults, *, anomalies):
    stream, incidents, line = Stream("s", Settings(timezone="UTC"), FitWhenNeeded), {}, 1
    for part in train, *test.iter_slices(720):
        text = part.write_csv(include_header=line == 1).encode()
        incidents |= {each.id: each for each in stream.feed(Chunk("input", "input", line, text)).incidents}
        line += text.count(b"\n")
        closed = [each for each in incidents.values() if each.outcome and each.start >= seconds(test[0, 0])]
        real = near([each.start for each in closed], faults).any(axis=1)
        stream.scoring.feedback = Feedback(
            normal=list(compress(closed, ~real)), anomalous=list(compress(closed, real & anomalies))
        )
    return [each.start for each in incidents.values()]


def nab(data, scratch):
    """NAB's standard profile: a window is worth up to 1 and costs 1 if missed, and a false page costs up to 0.11."""

    def worth(position):
        return 2 / (1 + np.exp(5 * np.minimum(position, 10))) - 1

    rows = []
    for name, windows in json.loads((data / "nab/windows.json").read_text()).items():
        frame = pl.read_csv(data / "nab" / name, infer_schema=False)
        times = np.array([seconds(stamp) for stamp in frame[:, 0]])
        flagged = np.searchsorted(times, pages(frame, scratch))
        flagged = flagged[flagged >= min(int(0.15 * len(times)), 750)]
        costs, points, caught = np.full(len(flagged), -0.11), 0.0, 0
        for start, end in windows:
            first, last = np.searchsorted(times, seconds(start)), np.searchsorted(times, seconds(end), "right") - 1
            inside = (flagged >= first) & (flagged <= last)
            costs = np.select([inside, flagged > last], [0, 0.11 * worth((flagged - last) / (last - first))], costs)
            points += worth((flagged[inside][0] - last - 1) / (last - first + 1)) / worth(-1) if inside.any() else -1
            caught += int(inside.any())
        rows.append((name.removesuffix(".csv.gz"), len(windows), caught, int((costs < 0).sum()), points + costs.sum()))
    count, caught, false, points = (sum(column) for column in list(zip(*rows, strict=True))[1:])
    rows.append((f"**all: a score of {50 * (points + count) / count:.1f}**", count, caught, false, points))
    table("NAB", ("Series", "Windows", "Caught", "False pages", "Points"), rows)


def made_up(t, x):
    time = pl.Series("time", (MONDAY + t) * 1000).cast(pl.Datetime("ms", "UTC"))
    return pl.DataFrame(x.round(3)).insert_column(0, time)


def healthy(_, scratch):
    """Three metrics a minute, with a daily rhythm, quieter weekends and 4% of noise."""
    rows = []
    for seed, hour in enumerate(range(0, 24, 6)):
        t = hour * HOUR + np.arange(0, 5 * WEEK, 60)
        load = (3 - 2 * np.cos(2 * np.pi * t / DAY)) * np.where(t % WEEK >= 5 * DAY, 0.6, 1)
        x = load[:, None] * np.random.default_rng(seed).normal(10, 0.4, (len(t), 3))
        age = pages(made_up(t, x), scratch) - MONDAY - t[0]
        rows.append((f"{hour:02}:00", *np.histogram(age, [0, DAY, 4 * DAY, 2 * WEEK, 5 * WEEK])[0]))
    table(
        "Pages on a healthy stream", ("Begun on Monday at", "Day 1", "Days 2 to 4", "To day 14", "Weeks 3 to 5"), rows
    )


def sizes(_, scratch):
    """One feature rises by so many deviations of its noise at 06:00, after a week of minutes."""
    t, start, rows = np.arange(0, WEEK + 8 * HOUR, 60), WEEK + 6 * HOUR, []

    def least(x, minutes):
        for size in 2, 3, 4, 6, 8, 11, 16, 22, 32, 45, 64:
            risen = x + np.outer((t >= start) & (t < start + 60 * minutes), np.eye(x.shape[1])[0] * size)
            if (pages(made_up(t, risen), scratch) >= MONDAY + start).any():
                return size
        return "over 64"

    for features, swing in (1, 0), (1, 20), (4, 0), (16, 0), (16, 20):
        x = np.random.default_rng(0).normal(100, 1, (len(t), features)) + swing * np.cos(2 * np.pi * t / DAY)[:, None]
        rows.append([features, f"±{swing}" if swing else "none", least(x, 1), least(x, 30)])
    table("The least rise that paged", ("Features", "Daily swing", "For one sample", "For 30 samples"), rows)


if __name__ == "__main__":
    main(__doc__, servers, young, feedback, nab, healthy, sizes)
