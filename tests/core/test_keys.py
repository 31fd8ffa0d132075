import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.keys import EXPIRY, KeyTable


def test_keys_expire_and_past_the_limit_the_longest_silent_go(monkeypatch):
    monkeypatch.setattr(limits, "KEYS", 10)
    table = KeyTable({"n": np.array(0)})
    for n in range(11):
        slots = table.slots(pl.Series([str(n), "busy"]))
        table["n"][slots] += 1
        table.trim(n)
    assert dict(zip(table.keys, table["n"], strict=True)) == {"busy": 11} | {str(n): 1 for n in range(2, 11)}
    table.trim(EXPIRY + 9.5)
    assert table.keys.to_list() == ["busy", "10"]
