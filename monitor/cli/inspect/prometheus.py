"""`inspect` for a Prometheus server: which series are taken, what is left out, and why."""

import re
import sys
from collections.abc import Iterator
from contextlib import closing

import polars as pl

from monitor.cli.reading import chunks
from monitor.cli.sections import show, some
from monitor.cli.setup import Chosen
from monitor.config import Settings
from monitor.core.masking import Redactor
from monitor.core.records import KEY, LINE, SERIES, SOURCE, TIME, Records
from monitor.outputs import printing, words
from monitor.sources.prometheus import connect

_STEPS = 5  # the latest ones are read, to see what the queries give


def inspect_server(chosen: Chosen, as_json: bool) -> None:
    """Prints a summary of the server's series, or else each record of its history as a JSON line."""
    if as_json:
        sys.stdout.buffer.writelines(_record_lines(chosen.settings))
        sys.stdout.flush()
    else:
        show(_sections(chosen.settings))


def _record_lines(settings: Settings) -> Iterator[bytes]:
    redactor = Redactor(settings.redact)
    name = pl.element().struct["name"].cast(pl.String)
    for records in chunks(settings.input, settings, lambda: None):
        assert isinstance(records, Records)
        series = pl.col(SERIES).list.eval(pl.struct(name=redactor.masking(name), value=pl.element().struct["value"]))
        rows = records.frame.select(
            line=LINE, time=TIME, key=redactor.masking(pl.col(KEY)), series=series, source=SOURCE
        )
        yield printing.json_lines(rows.with_columns(printing.RFC_3339))


def _sections(settings: Settings) -> Iterator[tuple[str, list[str]]]:
    server, redactor = connect(settings), Redactor(settings.redact)
    catalogue = server.catalogue
    with closing(server.client):
        server.discover(server.history_steps)
        last = round(catalogue.counted_at / server.step) if catalogue.counted_at else server.latest()
        batches = [records.frame for _, records in server.read(last - _STEPS + 1, last)]
    points = pl.concat(batches).select(KEY, SERIES).explode(SERIES).unnest(SERIES).cast({"name": pl.String})
    series = points.unique([KEY, "name"], keep="last").sort("name", KEY)
    keys = redactor.column(series[KEY].drop_nulls().unique().sort())
    metric = pl.col("name").str.extract(r"^[^{]*", 0).alias("metric")
    metrics = series.group_by(metric).agg(pl.len(), low=pl.min("value"), high=pl.max("value")).sort("metric")

    spacing = f"a sample every {settings.prometheus.step}, and up to {settings.prometheus.history} of history"
    yield "Server", [f"{server.client.url}: {spacing}"]
    none = "" if len(series) else ". A new server has none for two minutes; otherwise check prometheus.query."
    yield "Series", [f"{len(series):,} at {words.timestamp(last * server.step)}{none}"]
    if len(keys):
        more = f" and {len(keys) - 5:,} more" if len(keys) > 5 else ""
        yield "Key", [f"{server.key_label}: {', '.join(keys[:5])}{more}"]
    yield "Taken", [f"{name}: {count:,} series, {_range(low, high)}" for name, count, low, high in metrics.iter_rows()]
    valued = {query.metric or query for query in catalogue.sizes if query.name in metrics["metric"]}
    empty = {query.metric or query.promql for query in catalogue.sizes if (query.metric or query) not in valued}
    yield "No values", [f"{', '.join(some(sorted(empty)))} (watched when they have some)"] if empty else []
    yield "No match", catalogue.unmatched
    reasons: dict[str, list[str]] = {}
    for name, why in catalogue.left_out.items():
        reasons.setdefault(why, []).append(name)
    yield (
        "Left out",
        [f"{why}: {', '.join(_abridged(names, set(metrics['metric'])))}" for why, names in reasons.items()],
    )


def _range(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(map(words.number, (low, high))))


def _abridged(names: list[str], taken: set[str]) -> Iterator[str]:
    """Writes many names with one first word as `go_*`, unless some metrics with that word are taken."""
    families: dict[str, list[str]] = {}
    for name in names:
        families.setdefault(re.split("[_:]", name)[0], []).append(name)
    for word, members in families.items():
        if len(members) > 5 and not any(name.startswith(f"{word}_") for name in taken):
            yield f"{word}_* ({len(members)})"
        else:
            yield from members
