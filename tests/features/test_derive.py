import math

import polars as pl
import pytest

from monitor.core.errors import Misuse
from monitor.features.derive import derived, operands

FIELDS = {
    "cpu": 6.0,
    "net.in": 3.0,
    "in": 2.0,
    "*": 5.0,
    "^a$": 7.0,
    "a": 100.0,
    "%idle": 50.0,
    "log": 4.0,
    "zero": 0.0,
}
FRAME = pl.DataFrame([FIELDS]).with_columns(gap=pl.lit(None, pl.Float64))


@pytest.mark.parametrize(
    ("expression", "value", "fields"),
    [
        ("cpu / net.in", 2, {"cpu", "net.in"}),
        (" -cpu ** 2 + (in - 1) * 1e2", 64, {"cpu", "in"}),
        ("`*` * `^a$`", 35, {"*", "^a$"}),
        ("100 - `%idle`", 50, {"%idle"}),
        ("sqrt(log) + abs(-cpu) + log (a)", 8 + math.log(100), {"log", "cpu", "a"}),
        ("cpu / zero", math.inf, {"cpu", "zero"}),
        ("zero / zero", None, {"zero"}),
        ("sqrt(-cpu)", None, {"cpu"}),
        ("cpu + gap", None, {"cpu", "gap"}),
    ],
)
def test_arithmetic_on_fields(expression, value, fields):
    assert FRAME.select(derived({"new": expression}))["new"].to_list() == [pytest.approx(value)]
    assert operands(expression) == fields


@pytest.mark.parametrize(
    "expression",
    ["cpu /", "cpu net", "print(cpu)", "cpu.hex()", "cpu[0]", "cpu > 1", "'a' + cpu", "log(cpu, 2)", "1 + 2", "`cpu",
     "cpu\0", "cpu + " + "9" * 400, "-" * 5000 + "cpu", "(" * 240 + "cpu" + ")" * 240],
)  # fmt: skip
def test_what_is_not_arithmetic_is_refused_by_name(expression):
    with pytest.raises(Misuse, match=r"derive\.ratio "):
        derived({"ratio": expression})
