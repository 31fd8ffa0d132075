"""Teaches the present detector of series what the old one knew.

The present detector learns from samples as they come, so it is given a past to learn from. A stream has kept its real
history, at least of some keys. A model file has only its forecast, and so a past is made up from that: each feature's
level and season, with noise of the size and the tail that the old model expected.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.config import Settings
from monitor.core import codec
from monitor.core.arrays import Floats
from monitor.core.errors import Failure
from monitor.core.keys import KeyTableState
from monitor.core.records import INCIDENT, KEY, TIME, Samples, Schema
from monitor.core.scores import Observations
from monitor.core.time import DAY, HOUR, WEEK, local_times
from monitor.detectors.density.scaling import Scaler
from monitor.detectors.detector import fit
from monitor.detectors.seasonal.detector import SeasonalDetector
from monitor.detectors.seasonal.state import OrdinarySamples
from monitor.detectors.training import TrainingData
from monitor.features.columns import Columns
from monitor.features.lists import ROW, nest
from monitor.features.samples import BY_LEVEL, BY_STATUS, CLIENTS, LINES, PARTIAL, TEMPLATES, TEXTS, high
from monitor.features.series import SeriesMaker
from monitor.features.state import WindowPlan
from monitor.features.templates.online import CALM, grades
from monitor.state.format1.pipelines import upgrade_samples
from monitor.state.format1.trees import Tree
from monitor.state.schema import Learnt, Model

_PIECE = 8_192  # samples that are learnt at once
_VALUES = 1_000_000  # that are made up, unless there are very many keys
_SAMPLES = (32, 10_000)  # the fewest and the most for one key
_LONG_AGO = 1_000_080_000.0  # before any input
_STAND_INS = ("§low", "§middle", "§high")  # a model file names no key, so new keys borrow from these
_SLOW = 12  # samples in the old detector's longest average
_ROUTINE = 3.0  # episodes of an error
_TEMPLATES = 500  # the commonest
_WARNING, _ERROR = 3, 4
_MESSAGES = pl.Schema({ROW: pl.UInt32, "id": pl.UInt32, "level": pl.UInt8, "count": pl.UInt32, "text": pl.String})
_NOISY = {"count": 25, "gauge": 200}  # in a window of fewer lines, it expected more noise of such a feature


def blank_model(settings: Settings, schema: Schema, plan: WindowPlan | None, step: float) -> Model:
    """Returns a model of series that has learnt nothing, with the ε that the settings ask for."""
    detector = fit(TrainingData(settings=settings, history=(), timed=True, ordinary=OrdinarySamples()), online=True)[0]
    assert isinstance(detector, SeasonalDetector)
    return Model(settings=settings, schema=schema, plan=plan, detector=replace(detector, step=step))


def learnt_from(model: Model, past: Sequence[Samples], *, made_up: bool = False) -> Model:
    """Returns the model with what it learns from samples in any order. `made_up` says that none of them is real."""
    if not past:
        return model
    samples = pl.concat(past, how="diagonal_relaxed").with_columns(pl.col(TIME).forward_fill().backward_fill())
    settings, schema = model.settings, model.schema
    if made_up and not schema.is_log:  # the fields behind a derived feature may be unknown, so it comes ready-made
        numeric = tuple(name for name in samples.columns if not name.startswith("§"))
        settings, schema = replace(settings, derive={}), replace(schema, numeric=numeric)
    maker = SeriesMaker(settings)

    def observed() -> Iterator[Observations]:
        for piece in samples.sort(TIME, maintain_order=True).iter_slices(_PIECE):
            held = piece[INCIDENT].fill_null(False).to_numpy()
            yield Observations(maker.points(piece, schema), piece[TIME].fill_null(0).to_numpy(), piece[KEY], held)

    try:
        state = fit(TrainingData(settings=settings, history=observed(), timed=True), online=True)[1]
    except Failure:  # the stream had only a few samples
        return model
    assert state
    series = maker.snapshot()
    for template in series.messages.templates if made_up else ():  # no known error is news, whenever it next comes
        template.episodes, template.last_seen = _ROUTINE, None
    return replace(model, learnt=Learnt(state, series))


class MadeUpPast:
    """Samples as an old model expected them. In its scaler's units, a value was its key's level plus the season."""

    def __init__(self, model: Tree) -> None:
        self._model, self._forecast, self._noise = model, model["forecast"], model["series"]["surprise"]
        self._columns = codec.typed(model["columns"], Columns)
        self._scaler = codec.typed(self._forecast["scaler"], Scaler)
        self._random = np.random.default_rng(0)
        # The old fit widened the range of the history's levels by its own size on each side.
        low, high = (self._forecast[end].astype(float) for end in ("lowest", "highest"))
        self._levels = low + (high - low) * np.array([[1 / 3], [1 / 2], [2 / 3]])

    def of_any_key(self) -> list[Samples]:
        """Returns the past that a model file starts from."""
        keyed = self._model["settings"]["key"] is not None
        keys, levels = (_STAND_INS, self._levels) if keyed else ([None], self._levels[1:2])
        return [self._samples(pl.Series(keys, dtype=pl.String), levels, np.ones_like(levels), _LONG_AGO, None)]

    def of_keys(self, table: KeyTableState, known: pl.Series) -> list[Samples]:
        """Returns a past for the keys of a stream that are not `known`, which ends where they now stand."""
        keys = table.keys.to_series()
        rows = np.flatnonzero(~keys.is_in(known.fill_null("").unique().implode()).to_numpy())
        arrays = {name: array[rows] for name, array in table.arrays.items()}
        if not len(rows) or np.isnan(arrays["time"]).all():
            return []
        levels = np.where(np.isnan(arrays["level median"]), self._levels[1], arrays["level median"])
        spreads = np.ones_like(levels)
        if "spread median" in arrays:
            spreads = np.fmax(
                arrays["spread median"] / self._forecast["spread"], np.where(arrays["spread young"], 1, 0.15)
            )
        end = float(np.nanmax(arrays["time"]))
        return [self._samples(keys[rows].replace("", None), levels, spreads, end, arrays.get("reading"))]

    def _samples(
        self, keys: pl.Series, levels: Floats, spreads: Floats, end: float, readings: Floats | None
    ) -> Samples:
        times = end - self._ages(levels.size)
        expected = levels + self._season(times)[:, None]  # (times, keys, features)
        residuals = self._residuals(expected.shape) * spreads
        x = self._values(*(each.reshape(-1, levels.shape[1]) for each in (expected, residuals)))
        if (counters := self._forecast["counters"]).any():
            rises = x.reshape(expected.shape) * np.diff(times, prepend=times[0])[:, None, None]
            totals = rises.cumsum(axis=0)
            if readings is not None:
                totals += np.nan_to_num(readings - totals[-1])
            x = np.where(counters, totals.reshape(x.shape), x)
        frame = pl.DataFrame({TIME: times.repeat(len(keys)), KEY: pl.concat([keys] * len(times), rechunk=True)})
        return upgrade_samples(self._with_features(frame.with_columns(pl.lit(False).alias(INCIDENT)), x))

    def _ages(self, series: int) -> Floats:
        """Gives the seconds before the end of each sample. The past is no longer than the old model shows it to be."""
        forecast, spacing = self._forecast, self._forecast["spacing"]
        days = forecast["season"]["table"].reshape(7, -1)
        span = 15 * DAY if (days != days[0]).any() else 4 * DAY if days.any() else (1 - forecast["youth"]) * DAY
        count = int(np.clip(min(span / spacing, _VALUES / series), *_SAMPLES))
        stride = max(1, min(round(span / count / spacing), HOUR // spacing))
        return np.arange(count, dtype=float)[::-1] * float(stride * spacing)

    def _season(self, times: Floats) -> Floats:
        season = self._forecast["season"]
        slots = len(season["table"])
        place = local_times(times, season["zone"]) * (slots / WEEK) - season["middle"]
        return np.column_stack([np.interp(place, np.arange(slots), each, period=slots) for each in season["table"].T])

    def _residuals(self, shape: tuple[int, ...]) -> Floats:
        """Draws a jump for each sample, with the heavy tail that the old model allowed for, and a slow wander."""
        (jump, _, long), knee = self._noise["scales"], self._noise["knee"]
        normal = self._random.standard_normal(shape)
        jumps = np.sign(normal) * jump * knee * np.sqrt(np.expm1(np.minimum(np.square(normal / knee), 50)))
        walk = self._random.standard_normal((shape[0] + 4 * _SLOW, *shape[1:])).cumsum(axis=0)
        wander = (walk[4 * _SLOW :] - walk[: shape[0]]) / np.sqrt(4 * _SLOW)
        residuals: Floats = jumps + wander * np.sqrt(np.maximum(long**2 - jump**2 / _SLOW, 0))
        return residuals

    def _values(self, expected: Floats, residuals: Floats) -> Floats:
        """Gives the values in the user's units, (n, d)."""
        scaler, kinds = self._scaler, np.array(self._columns.kinds)
        if windows := self._forecast["lines"] is not None:
            usual = scaler.backward(expected).clip(min=0)
            noisy = np.array([_NOISY.get(kind, 0) for kind in kinds])
            residuals = residuals * np.sqrt(1 + noisy / (1 + np.where(kinds == "count", usual, usual[:, :1])))
        x = scaler.backward(expected + residuals)
        if self._model["settings"]["key"] is None:
            x = x.clip(scaler.lowest, scaler.highest)
        else:  # the model may have been fitted on only some of the keys
            x = x.clip(np.where(scaler.lowest >= 0, 0, -np.inf))
        if windows:  # a share was a fraction of the lines
            x = np.where(kinds == "count", x.round(), x)
            shares = self._random.binomial(x[:, :1].astype(np.int64), np.nan_to_num(expected).clip(0, 1))
            x = np.where(np.isin(kinds, ("share", "errors")), shares, x)
        return np.where(scaler.spread > 0, x, np.nan)

    def _with_features(self, frame: Samples, x: Floats) -> Samples:
        columns, layout = self._columns, self._model["layout"]
        plain = len(columns.sources) + len(columns.derive)
        names = (*columns.sources, *(() if layout["is_log"] else columns.names[len(columns.sources) : plain]))
        made = {name: pl.Series(name, values, nan_to_null=True) for name, values in zip(names, x.T, strict=False)}
        if LINES in made:
            frame = frame.with_columns(pl.lit(False).alias(PARTIAL))
        if layout["is_log"]:
            for name in CLIENTS, *BY_LEVEL, *BY_STATUS:
                made[name] = made.get(name, pl.zeros(len(x), eager=True)).cast(pl.UInt32).alias(name)
            for field in *layout["numeric"], *layout["operands"]:
                for name in field, high(field):
                    made.setdefault(name, pl.Series(name, [None] * len(x), pl.Float64))
            frame = frame.hstack(self._messages(x, x[:, plain:-2]))
        return frame.hstack(list(made.values()))

    def _messages(self, x: Floats, common: Floats) -> list[pl.Series]:
        """Gives the templates and texts of the windows `x`, in which the commonest templates had these counts.

        The model did not keep their levels. So each comes at every troubled level that had enough lines for it: such
        a series pages only for a rise, and one that is never met does no harm. Calm messages are learnt afresh.
        """
        catalogue, size, found = self._columns.catalogue, len(x), [pl.DataFrame(schema=_MESSAGES)]
        lines = dict(zip(self._columns.sources, np.nan_to_num(x).sum(axis=0), strict=False))
        of_level = {_WARNING: lines.get(BY_LEVEL[2], 0), _ERROR: sum(lines.get(name, 0) for name in BY_LEVEL[3:])}
        for rank, share in enumerate(catalogue.shares[:_TEMPLATES] if catalogue else ()):
            assert catalogue
            leader = int(np.argmax(catalogue.ranks == rank))
            text = catalogue.texts[leader]
            counts = common[:, rank] if rank < common.shape[1] else self._random.binomial(1, share, size)
            levels = [level for level, total in of_level.items() if total and np.nansum(counts) <= 2 * total]
            levels += [0] * (grades(pl.Series([text]), np.zeros(1, int))[0] != CALM)
            rows = np.flatnonzero((counts > 0) | (np.arange(size) == 0))
            for level in levels:
                columns = rows, int(catalogue.ids[leader]), level, np.fmax(counts[rows], 1), text
                found.append(pl.DataFrame(dict(zip(_MESSAGES, columns, strict=True))).cast(_MESSAGES))
        messages = pl.concat(found)
        texts = messages.select(ROW, "id", "text").unique([ROW, "id"], maintain_order=True)
        return [nest(messages.drop("text"), TEMPLATES, size), nest(texts, TEXTS, size)]
