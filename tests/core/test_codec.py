import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.core import codec

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=5), inner, max_size=4),
    max_leaves=12,
)


@given(VALUES)
def test_values_come_back_as_they_were(value):
    assert codec.loads(codec.dumps(value)) == value


def test_arrays_and_frames_keep_their_types():
    array, frame = np.array([[1, np.nan]], np.float32), pl.DataFrame({"a": [[1, 2], None], "b": ["é", None]})
    back = codec.loads(codec.dumps({"array": array, "frames": [frame]}))
    np.testing.assert_array_equal(back["array"], array, strict=True)
    assert back["frames"][0].equals(frame)


def test_a_flipped_bit_is_noticed():
    data = bytearray(codec.dumps(np.arange(1000.0)))
    data[4000] ^= 1
    with pytest.raises(codec.Damaged):
        codec.loads(bytes(data))


GRID = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize(
    "array", [GRID.T, GRID.T[::2], GRID[:, 1], GRID.swapaxes(0, 1), GRID[:0], GRID > 3, np.array(7), GRID[0, 0, ::-2]]
)
def test_array_comes_back_writable_however_it_lay_in_memory(array):
    back = codec.loads(codec.dumps(array))
    np.testing.assert_array_equal(back, array, strict=True)
    assert back.flags.writeable


def test_numbers_as_keys_come_back_as_numbers():
    assert codec.typed(codec.loads(codec.dumps({7: "a"})), dict[int, str]) == {7: "a"}
