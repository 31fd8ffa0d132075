import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.core.errors import Misuse
from monitor.core.limits import LINE_BYTES
from monitor.sources.lines import WINDOW, Lines


def cut_up(raw, encoding, sizes=(WINDOW,)):
    lines, held, out, turn = Lines.of(encoding), b"", b"", 0
    while raw or held:
        size = min(sizes[turn % len(sizes)], WINDOW - len(held))
        held, raw, turn = held + raw[:size], raw[size:], turn + 1
        data, used = lines.cut(b"\n" + held + b"\n", range(1, 1 + len(held)), final=not raw)
        held, out = held[used:], out + lines.chunk("input", "input", data).data
    assert lines.position.count == out.count(b"\n")
    return out


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.text("aé,\u010a\u0a00\u0100\U0001f600", min_size=1), min_size=1),
    st.sampled_from(["utf-8", "utf-16", "utf-16-be", "utf-32", "gb18030"]),
    st.lists(st.integers(1, 9), min_size=1),
    st.sampled_from(["", "\n"]),
)
def test_any_encoding_cut_anywhere_gives_the_same_lines(lines, encoding, sizes, ending):
    text = "\n".join(lines)
    assert cut_up((text + ending).encode(encoding), encoding, sizes).decode("utf-8-sig") == text + "\n"


def test_byte_order_mark_settles_the_order():
    assert cut_up("\ufeffa\nb\n".encode("utf-16-be"), "UTF16").decode("utf-8-sig") == "a\nb\n"


@pytest.mark.parametrize("sizes", [[WINDOW], [70_001]])
def test_overlong_line_arrives_cut_and_spoils_no_neighbour(sizes):
    raw = b"\n".join([b"a", b"x" * LINE_BYTES, b"y" * (3 * LINE_BYTES), b"b\n"])
    assert [len(line) for line in cut_up(raw, "utf-8", sizes).splitlines()] == [1, LINE_BYTES, LINE_BYTES + 1, 1]


def test_lines_that_end_in_carriage_returns_alone_are_lines():
    assert cut_up(b"a,b\r1,2\r3,4", "utf-8") == b"a,b\n1,2\n3,4\n"


def test_invalid_bytes_cost_only_their_line():
    assert cut_up(b"a\n\x81\nb\n", "cp1252").decode() == "a\n\ufffd\nb\n"


@pytest.mark.parametrize("name", ["klingon", "base64"])
def test_unknown_encoding_is_named(name):
    with pytest.raises(Misuse, match=name):
        Lines.of(name)
