import pytest

from monitor.core.incident import Reason
from monitor.outputs.words import duration, sentence


@pytest.mark.parametrize(
    ("value", "expected", "said"),
    [
        (1234567.8, 0.012345, "x: 1,234,568, expected 0.0123"),
        (-0.0, 99.96, "x: 0, expected 100"),
        (212.0, 54.2, "x: 212, expected 54"),
        (7.0, 0.343, "x: 7, expected 0.34"),
        (3e20, None, "x: 3e+20"),
        (None, 5.0, "x: missing, expected 5"),
        (1013.4, 1013.1, "x: 1,013.4, expected 1,013.1"),
        (0.99991, 0.99999, "x: 0.9999, expected 1"),
    ],
)
def test_reason_has_just_enough_digits_to_tell_the_two_apart(value, expected, said):
    assert sentence(Reason("x", value, expected)) == said


def test_duration_is_its_two_largest_units():
    assert list(map(duration, [0, 59, 3600, 3661, 90_000])) == ["0s", "59s", "1h", "1h 1m", "1d 1h"]
