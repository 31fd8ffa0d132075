"""What the open windows or sessions hold, in a form that merges exactly however the records were cut.

`heads` has the sums of each sample. `counts` says how often each value of each aspect of a log occurred in it.
"""

import polars as pl

from monitor.data import KEY, LABEL, LEVEL, LINE, SOURCE, TEXT, TIME, Samples, State
from monitor.features.records import ID, Picker
from monitor.features.samples import CLIENTS, LINES, PARTIAL, ROW, STATUS, copied, spread
from monitor.features.summary import BUCKETS, CLIENT, FIELD, LEVEL_STEP, STATUS_CLASS, TEMPLATE, summarise

SAMPLE = "§sample"
CLOSING = pl.Schema({SAMPLE: pl.Int64, TIME: pl.Float64, KEY: pl.String, PARTIAL: pl.Boolean})
TEMPLATES_IN_SAMPLE = 500
_OVERFLOW = pl.DataFrame({"id": pl.Series([1], dtype=pl.UInt32), "text": ["(too many kinds of message to count)"]})
_SLACK = 20_000


class Tally:
    def __init__(self, picker: Picker, *, frugal: bool = False) -> None:
        """A `frugal` tally has many samples open, so it keeps only their first lines and their troubles."""
        self._picker = picker
        self._frugal = frugal
        self._averaged = [] if picker.is_log else picker.fields
        nothing = picker.nothing.with_columns(pl.Series(SAMPLE, [], pl.Int64))
        self._heads = self._heads_of(nothing)
        self._counts, self._texts = self._counts_of(nothing) if picker.is_log else (pl.DataFrame(), pl.DataFrame())
        self._merged_size = 0

    def add(self, frame: pl.DataFrame) -> None:
        """Takes picked records, each with its SAMPLE."""
        self._heads = self._heads.vstack(self._heads_of(frame))
        if self._picker.is_log:
            counts, texts = self._counts_of(frame)
            self._counts, self._texts = self._counts.vstack(counts), self._texts.vstack(texts)
        if self._size > 2 * self._merged_size + _SLACK or self._heads.n_chunks() > 64:
            self._merge()

    def take(self, samples: pl.DataFrame) -> Samples:
        """Closes the samples, given as CLOSING, in that order. A null SAMPLE stands for one with no records."""
        places = samples.select(SAMPLE).with_row_index(ROW).drop_nulls()
        closing = pl.col(SAMPLE).is_in(places[SAMPLE].implode())
        heads = spread(self._merged_heads(self._heads.filter(closing)).join(places, on=SAMPLE), len(samples))
        self._heads = self._heads.filter(~closing)
        means = [
            (heads[f"sum {i}"] / heads[f"n {i}"]).fill_nan(None).alias(name) for i, name in enumerate(self._averaged)
        ]
        result = heads.select(SOURCE, LINE, LABEL, pl.col(LINES).fill_null(0).cast(pl.Float64), *means)
        result = result.hstack(samples.select(TIME, KEY, PARTIAL))
        if self._picker.is_log:
            counts = self._merged_counts(self._counts.filter(closing)).join(places, on=SAMPLE, maintain_order="left")
            self._counts = self._counts.filter(~closing)
            texts = self._texts.vstack(_OVERFLOW).unique("id")
            result = result.hstack(summarise(counts, texts, self._picker.fields, len(samples)))
        self._merged_size = min(self._merged_size, self._size)
        return result

    def snapshot(self) -> State:
        self._merge()
        self._counts = self._picker.redacted(self._counts)
        return {"heads": self._heads, "counts": self._counts, "texts": self._texts}

    def restore(self, state: State) -> None:
        self._heads, self._counts, self._texts = state["heads"], state["counts"], state["texts"]

    @property
    def _size(self) -> int:
        return len(self._heads) + len(self._counts) + len(self._texts)

    def _heads_of(self, frame: pl.DataFrame) -> pl.DataFrame:
        # Fields go by their place, since a name could be taken for a pattern.
        values = [pl.nth(frame.get_column_index(name)) for name in self._averaged]
        heads = frame.group_by(SAMPLE, maintain_order=True).agg(
            pl.col(SOURCE, LINE).first(),
            pl.col(LABEL).max(),
            pl.len().cast(pl.Int64).alias(LINES),
            *(value.sum().alias(f"sum {i}") for i, value in enumerate(values)),
            *(value.count().cast(pl.Int64).alias(f"n {i}") for i, value in enumerate(values)),
        )
        return heads.with_columns(copied(pl.col(SOURCE)))

    def _merged_heads(self, heads: pl.DataFrame) -> pl.DataFrame:
        sums = pl.exclude(SAMPLE, LABEL, SOURCE, LINE).sum()
        return heads.group_by(SAMPLE, maintain_order=True).agg(pl.col(SOURCE, LINE).first(), pl.col(LABEL).max(), sums)

    def _counts_of(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        frame, texts = self._picker.templated(frame)
        aspects = {
            TEMPLATE: frame[LEVEL].cast(pl.Float64) * LEVEL_STEP + frame[ID],
            STATUS_CLASS: frame[STATUS] // 100,
            CLIENT: frame[CLIENTS] % BUCKETS,
            # Three figures are exact enough for a quantile, and leave few values to count.
            **{FIELD + i: frame[name].alias("").round_sig_figs(3) for i, name in enumerate(self._picker.fields)},
        }
        parts = [
            pl.DataFrame({SAMPLE: frame[SAMPLE], "value": values.cast(pl.Float64)})
            .with_row_index(ROW)
            .lazy()
            .filter(pl.col("value").is_finite())
            .group_by(SAMPLE, "value", maintain_order=True)
            .agg(pl.len().alias("count"), pl.col(ROW).first())
            .with_columns(aspect=pl.lit(aspect, pl.UInt16))
            for aspect, values in aspects.items()
            if aspect == TEMPLATE or values.null_count() < len(values)
        ]
        counts = pl.concat(parts).collect(engine="in-memory")
        lines = frame[TEXT].gather(counts.select(pl.when(self._worth_showing()).then(ROW)).to_series())
        return counts.drop(ROW).with_columns(self._picker.example(lines)).with_columns(copied(pl.col(TEXT))), texts

    def _worth_showing(self) -> pl.Expr:
        aspect, value = pl.col("aspect"), pl.col("value")
        if self._frugal:
            trouble = (aspect == TEMPLATE) & (value >= 3 * LEVEL_STEP) | (aspect == STATUS_CLASS) & (value >= 4)
            return pl.col(SAMPLE).is_first_distinct() | trouble
        return (aspect <= STATUS_CLASS) | (aspect >= FIELD) & (value == value.max().over(SAMPLE, "aspect"))

    def _merged_counts(self, counts: pl.DataFrame) -> pl.DataFrame:
        def summed(frame: pl.DataFrame) -> pl.DataFrame:
            groups = frame.group_by(SAMPLE, "value", "aspect", maintain_order=True)
            return groups.agg(pl.col("count").sum(), pl.col(TEXT).first()).select(frame.columns)

        counts = summed(counts)
        value = pl.col("value")
        named = (pl.col("aspect") == TEMPLATE) & (value % LEVEL_STEP != _OVERFLOW["id"][0])
        if (counts.filter(named)[SAMPLE].unique_counts() > TEMPLATES_IN_SAMPLE).any():
            # The first ones to be seen stay, which does not depend on when we merge.
            surplus = named & (named.cum_sum().over(SAMPLE) > TEMPLATES_IN_SAMPLE)
            overflow = value - value % LEVEL_STEP + _OVERFLOW["id"][0]
            counts = summed(counts.with_columns(pl.when(surplus).then(overflow).otherwise(value)))
        return counts.with_columns(pl.when(self._worth_showing()).then(TEXT))

    def _merge(self) -> None:
        self._heads = self._merged_heads(self._heads).with_columns(copied(pl.col(SOURCE)))
        if self._picker.is_log:
            self._counts = self._merged_counts(self._counts).with_columns(copied(pl.col(TEXT)))
            used = (self._counts.filter(pl.col("aspect") == TEMPLATE)["value"] % LEVEL_STEP).cast(pl.UInt32)
            texts = self._texts.filter(pl.col("id").is_in(used.implode())).unique("id", maintain_order=True)
            self._texts = texts.with_columns(copied(pl.col("text")))
        self._merged_size = self._size
