import numpy as np
import polars as pl
import pytest
from monitor.engine.judge.findings import evidence

from monitor.core.masking import Redactor
from monitor.features.columns import Columns


@pytest.mark.parametrize(("blame", "named"), [([0.5, 40, 0.1], "b"), ([2, 40, 0.1], "ba"), ([0.4, 0.7, 0.05], "ba")])
def test_slight_change_is_no_reason_beside_a_strong_one(blame, named):
    names = tuple("abc")
    columns, x = Columns(names=names, labels=names, kinds=("gauge",) * 3, sources=names), np.ones((1, 3))
    reasons, _ = evidence(columns, pl.DataFrame({"a": [1]}), np.array([0]), x, x, np.array([blame]), Redactor())
    assert [reason["feature"] for reason in reasons[0]] == list(named)
