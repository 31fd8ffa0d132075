import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from monitor.core import limits
from monitor.core.records import KEY, LINE, TIME
from monitor.features.samples import LINES, TEMPLATES
from monitor.features.windows import sessions
from tests.features.logs import DAY, T0, Driver, in_pieces, records
from tests.harness import results


def test_session_holds_the_lines_of_one_value_until_it_has_been_quiet():
    frame = records([0, 10, 1500, 3000, 3010], ["open", "open", "read 1", "read 2", "open"], key=list("abaab"))
    samples = Driver(session="id").feed(frame).finish().samples
    assert samples.select(KEY, LINE, LINES).rows() == [("b", 2, 1), ("a", 1, 3), ("b", 5, 1)]
    assert (samples[TIME] - T0).to_list() == [10, 3000, 3010]
    assert [entry["count"] for entry in samples[TEMPLATES][1]] == [1, 2]


def test_line_without_the_field_is_counted():
    assert Driver(session="id").feed(records([0, 1], key=["a", None])).finish().rejected == [(2, "no_session")]


@pytest.mark.parametrize("wrong", [-T0, 9000 * DAY])
@pytest.mark.parametrize("place", [0, 20])
def test_line_with_an_absurd_time_stays_in_its_session(wrong, place):
    seconds = list(range(40))
    seconds[place] = wrong
    samples = Driver(session="id").feed(records(seconds, key=list("ab") * 20)).finish().samples
    assert samples.select(KEY, LINES).rows() == [("a", 20), ("b", 20)]


def test_undated_sessions_close_after_a_number_of_lines(monkeypatch):
    monkeypatch.setattr(sessions, "UNDATED_IDLE", 50)
    samples = Driver(session="id").feed(records([None] * 102, key=["a", *["b"] * 100, "a"])).finish().samples
    assert samples.select(KEY, TIME, LINES).rows() == [("a", None, 1), ("b", None, 100), ("a", None, 1)]


def plainly(seconds, keys, idle, most):
    """The sessions and the refused lines, worked out a line at a time."""
    closed, open_now, refused = [], {}, []
    for line, (second, key) in enumerate(zip(seconds, keys, strict=True), 1):
        for quiet in [name for name, (_, _, last) in open_now.items() if second - last > idle]:
            closed.append((quiet, *open_now.pop(quiet)[:2]))
        if key in open_now or len(open_now) < most:
            first, count, _ = open_now.get(key, (line, 0, None))
            open_now[key] = first, count + 1, second
        else:
            refused.append((line, "too_many_sessions"))
    return sorted(closed + [(key, first, count) for key, (first, count, _) in open_now.items()]), refused


@settings(max_examples=10, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.integers(0, 10**6), st.lists(st.integers(0, 120), max_size=5), st.sampled_from([4, 10, 1000]))
def test_sessions_are_those_of_a_plain_loop_however_they_are_cut(seed, cuts, most):
    rng = np.random.default_rng(seed)
    seconds = np.cumsum(rng.choice([0, 2, 20, 200], 120, p=[0.4, 0.3, 0.27, 0.03]))
    keys = [str(key) for key in rng.integers(0, 15, 120)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "SESSIONS", most)
        frame = records(seconds, key=keys)
        whole, cut = (in_pieces(Driver(session="id", session_idle="64s"), frame, at) for at in ([], cuts))
    assert (sorted(cut.samples.select(KEY, LINE, LINES).rows()), cut.rejected) == plainly(seconds, keys, 64, most)
    assert_frame_equal(whole.samples, cut.samples)


def test_command_flags_the_request_that_skipped_a_step_and_the_one_that_broke(tmp_path):
    def log(name, odd):
        lines = []
        for i in range(1200):
            steps = odd.get(i, ["INFO accepted", *["INFO read a block"] * (1 + i % 3), "INFO answered"])
            lines += [f"2024-05-01T10:{i // 60:02}:{i % 60:02}Z {step} for req-{i}\n" for step in steps]
        (tmp_path / name).write_text("".join(lines))
        return tmp_path / name

    session = "--set", r"extract.request=req-\d+", "--set", "session=request"
    results("fit", log("normal.log", {}), "--model", tmp_path / "model", "--json", *session)
    odd = {100: ["INFO accepted", "INFO read a block"], 700: ["INFO accepted", "ERROR disk is gone", "INFO answered"]}
    skipped, broke = results("score", log("later.log", odd), "--model", tmp_path / "model")
    assert (skipped["key"], broke["key"]) == ("req-100", "req-700")
    assert skipped["reasons"][0]["feature"] == "message: answered for <*>"
    assert "new message: disk is gone for <*>" in [reason["feature"] for reason in broke["reasons"]]
