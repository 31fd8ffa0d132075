import numpy as np
import pytest

from monitor.core.scores import Explanation


@pytest.mark.parametrize(("contributions", "named"), [([40, 0.5, 0.1], 1), ([40, 2, 0.1], 2), ([0.7, 0.4, 0.05], 2)])
def test_slight_change_is_no_reason_beside_a_strong_one(contributions, named):
    x = np.ones((1, 3))
    assert Explanation((), np.array([0]), np.arange(3)[None], x, x, np.array([contributions])).reasons() == [named]
