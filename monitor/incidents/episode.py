"""One incident, with what it takes to follow it while it is open."""

import hashlib
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from monitor.core import limits
from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.incident import Incident, Signature
from monitor.core.records import KEY, LINE, SOURCE, TIME
from monitor.incidents.scored import Scored, finite
from monitor.incidents.traces import Plot

LONG_PAST = 3600.0
_UNEXPLAINED = 0.6  # of the distance at ε: what ordinary noise may leave over
_KEPT_ROWS = 32
_LARGEST = 1e300  # JSON has no infinity


class Worst(NamedTuple):
    suspect: int
    blame: Floats  # (d,) without the features that another incident stands for


def identity(*facts: object) -> str:
    """The same on every replay, and it gives nothing away."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:10]


def involved(blame: Floats) -> Flags:
    """(m, d): in each sample, the fewest features without which it would be ordinary."""
    ordered = np.sort(blame, axis=1)
    bystanders = (ordered.cumsum(axis=1) < _UNEXPLAINED).sum(axis=1, keepdims=True).clip(max=blame.shape[1] - 1)
    return (blame >= np.take_along_axis(ordered, bystanders, axis=1)) & (blame > 0)


class Episode(msgspec.Struct, kw_only=True):
    incident: Incident
    key: str | None  # the first one, unmasked
    keys: set[str | None]
    storm: bool  # it takes in further keys while it settles
    lead: str
    others: set[str]  # those that another incident of the key already stood for
    opened: float  # on the stream's clock, like `last`
    last: float
    end: float | None = None  # the time of the last suspect
    heard: float | None = None  # the wall clock then
    peak: float = -1.0  # the largest distance, which is 1 at ε
    off: dict[str, tuple[float, float]] = {}  # the features at fault while it settled: how far below and above
    rows: list[list[float | None]] = []
    texts: list[str] = []
    names: tuple[str, ...]
    series: bool = False
    value: float = 0.0  # of `lead`, in the last suspect
    shift: float = 0.0  # how far that was off, as the incident settled
    latest: float = 0.0  # of `lead`, in any sample
    plot: Plot
    leading: list[str] = []  # the features behind its reasons

    def copy(self) -> "Episode":
        return replace(self, keys=set(self.keys), off=dict(self.off), rows=list(self.rows), texts=list(self.texts))

    def absorb(self, batch: Scored, suspects: Indices, now: float | None) -> Worst | None:
        """These go on with it. They come all before, or all after, it has settled. Gives any that is its worst yet."""
        rows, own = batch.suspects[suspects], ~batch.among(self.others)
        settling = batch.clock[rows[0]] <= self.opened + batch.quiet
        self._widen(batch, suspects if settling else self._further_off(batch, suspects), own, settling)
        self._keep(batch, rows)
        if self.storm and len(self.keys) < limits.KEYS:
            self.keys.update(batch.samples[KEY].gather(rows).unique().to_list())
        self.last, self.end, self.heard = float(batch.clock[rows[-1]]), batch.samples[TIME][int(rows[-1])], now
        first_key = np.flatnonzero(batch.suspects_of({self.key})[suspects])
        if len(first_key) and self.lead in batch.names:
            at, column = first_key[-1], batch.names.index(self.lead)
            self.value = float(batch.x[rows[at], column])
            if settling:
                self.shift = abs(self.value - float(batch.expected[suspects[at], column]))
        pages = self.incident.pages or now is None or self.end is None or now - self.end <= max(LONG_PAST, batch.quiet)
        score = max(self.incident.score, float(batch.score[rows].max()))
        self.incident = replace(self.incident, score=score, pages=pages)

        distance = np.einsum("ij,j->i", batch.blame[suspects[0] : suspects[-1] + 1], own)[suspects - suspects[0]]
        if distance.max() <= self.peak:
            return None
        self.peak, worst = float(distance.max()), int(suspects[distance.argmax()])
        return Worst(worst, batch.blame[worst] * own)

    def watch(self, batch: Scored, rows: Indices) -> None:
        """Follows its first key through these samples, anomalous or not."""
        if self.lead in batch.names:
            values = batch.x[rows, batch.names.index(self.lead)]
            self.latest = float(np.append(self.latest, values[~np.isnan(values)])[-1])

    def closing(self, adopt_after: float) -> Incident:
        """It was adopted if it has lasted, and the value has stayed where the fault put it."""
        adopted = self.last - self.opened >= 0.7 * adopt_after and abs(self.latest - self.value) < self.shift / 2
        return self.report("adopted" if adopted else "recovered")

    def report(self, outcome: Literal["recovered", "adopted", "ended"] | None = None) -> Incident:
        silent = self.lead == "lines" and self.value == 0
        return replace(
            self.incident,
            end=max(self.end, self.incident.start or self.end) if outcome and self.end is not None else None,
            outcome=outcome,
            keys=len(self.keys),
            traces=self.plot.traces(self.leading),
            signature=Signature(
                off=dict(self.off),
                silent=silent,
                features=self.names,
                rows=list(self.rows),
                series=self.series,
                texts=list(self.texts),
            ),
        )

    def _further_off(self, batch: Scored, suspects: Indices) -> Indices:
        """Those that might widen `off`. In a long incident they are few."""
        rows, further = batch.suspects[suspects], np.zeros(len(suspects), bool)
        for column, name in enumerate(batch.names):
            if name in self.off:
                with np.errstate(all="ignore"):
                    off = batch.x[:, column][rows] - batch.expected[:, column][suspects]
                further |= (off < self.off[name][0]) | (off > self.off[name][1])
        return suspects[further]

    def _widen(self, batch: Scored, suspects: Indices, own: Flags, settling: bool) -> None:
        at_fault = involved(batch.blame[suspects] * own)
        with np.errstate(all="ignore"):
            off = (batch.x[batch.suspects[suspects]] - batch.expected[suspects]) * at_fault
        # These two pass over NaN.
        lows, highs = (most.reduce(off, initial=0).clip(-_LARGEST, _LARGEST) for most in (np.fmin, np.fmax))
        for column in np.flatnonzero(at_fault.any(axis=0)).tolist():
            if (name := batch.names[column]) in self.off or settling:
                low, high = self.off.get(name, (0.0, 0.0))
                self.off[name] = min(low, float(lows[column])), max(high, float(highs[column]))

    def _keep(self, batch: Scored, rows: Indices) -> None:
        """Its first samples, for the SVM."""
        if (batch.names, batch.series) == (self.names, self.series) and len(self.rows) < _KEPT_ROWS:
            kept = rows[: _KEPT_ROWS - len(self.rows)]
            self.rows += map(finite, batch.taken[kept])
            if batch.text is not None:
                self.texts += batch.text[kept].fill_null("").str.head(limits.KERNEL_CHARACTERS).to_list()


def first_report(stream: str, batch: Scored, sample: int, lead: int, shown_key: str | None) -> Incident:
    source, line, start = (batch.samples[name][sample] for name in (SOURCE, LINE, TIME))
    when = (line, float(batch.clock[sample])) if start is None else start
    return Incident(
        id=identity(stream, batch.key(sample), when, batch.labels[lead]),
        stream=stream,
        key=shown_key,
        start=start,
        score=float(batch.score[sample]),
        feature=batch.labels[lead],
        reasons=[],
        source=source,
        line=line,
        pages=False,
    )
