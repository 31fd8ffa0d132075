import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.core.distinct import distinct


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 5000), st.integers(1, 3000))
def test_equal_rows_are_numbered_in_the_order_that_they_first_come(count, kinds):
    a, b = np.random.default_rng(count).integers(-kinds, kinds, (2, count))
    rows = list(zip(a.tolist(), (b % 3).tolist(), strict=True))
    firsts = {row: at for at, row in reversed(list(enumerate(rows)))}
    heads, index = distinct(a, b % 3)
    assert heads.tolist() == sorted(firsts.values())
    assert heads[index].tolist() == [firsts[row] for row in rows]
