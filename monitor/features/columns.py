"""The part of a model that turns samples into a matrix."""

import msgspec
import numpy as np
import polars as pl

from monitor.config.settings import Settings
from monitor.data import Floats, Kind, Layout, Samples


class Columns(msgspec.Struct, frozen=True):
    names: tuple[str, ...]
    labels: tuple[str, ...]
    kinds: tuple[Kind, ...]
    fields: tuple[str, ...]
    derive: dict[str, str]

    def matrix(self, samples: Samples) -> Floats:
        """(n, d) in the user's own units, with NaN for what is missing."""
        columns = [samples.get_column(name) for name in self.fields]
        if self.derive:
            from monitor.features.derive import derived

            columns += samples.select(derived(self.derive)).get_columns()
        return np.asarray(pl.DataFrame(columns).to_numpy(), dtype=np.float64)

    def evidence(self, samples: Samples, reasons: pl.Series, redactor: object) -> tuple[pl.Series, pl.Series]:
        return reasons, pl.Series("examples", [], pl.List(pl.String)).clear(len(samples))


def fit_columns(history: Samples, settings: Settings, layout: Layout) -> Columns:
    names = (*layout.numeric, *settings.derive)
    return Columns(names, names, ("gauge",) * len(names), layout.numeric, dict(settings.derive))
