import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.core import memo
from monitor.core.memo import Memo

WORDS = st.sampled_from([None, "", "a", "b", "c"])


def spelled(rows):
    return pl.DataFrame({"row": [repr(row) for row in rows.rows()]}, {"row": pl.String})


def ask(remembering, rows):
    answers, which = remembering(pl.DataFrame(rows, dict.fromkeys("xy", pl.String), orient="row").get_columns())
    return answers["row"][which].to_list()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.tuples(WORDS, WORDS), max_size=8), max_size=5), st.sampled_from([3, 100]))
def test_each_row_gets_its_own_answer_whatever_was_asked_or_forgotten_before(batches, most):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memo, "_ROWS", most)
        remembering = Memo(spelled)
        assert [ask(remembering, rows) for rows in batches] == [list(map(repr, rows)) for rows in batches]


def test_work_is_done_once_for_a_row_until_a_flood_has_made_it_forget(monkeypatch):
    monkeypatch.setattr(memo, "_ROWS", 3)
    asked = []
    remembering = Memo(lambda rows: asked.append("".join(rows["x"])) or spelled(rows))
    for batch in "aab", "abc", "ca", "de", "a":
        ask(remembering, [(letter, "") for letter in batch])
    assert asked == ["ab", "c", "de", "a"]
