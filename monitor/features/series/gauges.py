"""The series of samples that are measurements already: the rows of a table, and ready-made records."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from monitor.core.arrays import Floats
from monitor.core.records import Samples
from monitor.core.series import Feature, Points
from monitor.features.derive import derived


def measurements(samples: Samples, fields: list[str], derive: Mapping[str, str]) -> dict[str, Floats]:
    """Returns the values of those fields and of the derived features, with NaN for what is missing."""
    columns = {column.name: column for column in samples.get_columns()}
    chosen = [columns[name] for name in fields if name in columns]
    if derive:
        chosen += samples.select(derived(derive)).get_columns()
    found: dict[str, Floats] = {}
    for column in chosen:
        found[column.name + "'" * (column.name in found)] = column.to_numpy()
    return found


def points_of_table(columns: Mapping[str, Floats], rows: int) -> Points:
    """Makes a gauge of each column."""
    matrix = np.empty((rows, len(columns)))
    for place, column in enumerate(columns.values()):
        matrix[:, place] = column
    features, values = tuple(Feature(name, name) for name in columns), matrix.ravel()
    sample, feature = np.repeat(np.arange(rows), len(columns)), np.tile(np.arange(len(columns)), rows)
    if (missing := np.isnan(values)).any():
        known = ~missing
        return Points(features, sample[known], feature[known], values[known])
    return Points(features, sample, feature, values)


def points_of_lists(lists: pl.Series) -> Points:
    """Makes a gauge of each name in a SERIES column. Its label is the name without what stands in braces."""
    sample = np.repeat(np.arange(len(lists)), lists.list.len().fill_null(0).to_numpy())
    names, column = lists.explode(empty_as_null=False, keep_nulls=False).struct.unnest().select("name", "value")
    values = column.to_numpy()
    if (missing := np.isnan(values)).any():
        sample, names, values = sample[~missing], names.filter(pl.Series(~missing)), values[~missing]
    codes = names.to_physical().to_numpy()
    seen_at = np.full(int(codes.max(initial=0)) + 1, -1)
    seen_at[codes] = np.arange(len(codes))
    used = seen_at >= 0
    features = tuple(Feature(name, name.partition("{")[0] or name) for name in names[seen_at[used]].to_list())
    return Points(features, sample, (np.cumsum(used) - 1)[codes], values)
