"""Records in, samples out."""

from collections.abc import Mapping

import polars as pl

from monitor.config.settings import Settings
from monitor.data import KEY, LABEL, LINE, NONE_REJECTED, SOURCE, TEXT, TIME, Layout, Records, Rejected, Samples, State

EXAMPLES = "§examples"
EVIDENCE = (EXAMPLES,)


class Sampler:
    def __init__(self, settings: Settings, layout: Layout, plan: State | None = None) -> None:
        self.plan: State | None = plan or {"unit": "record"}
        self.width: float | None = None
        self.reached: Mapping[str, float] | None = None
        self.pending = 0
        fields = dict.fromkeys([*layout.numeric, *layout.details.get("operands", ())], pl.Float64)
        self._none = pl.DataFrame(
            schema={SOURCE: pl.String, LINE: pl.Int64, TIME: pl.Float64, KEY: pl.String, **fields}
        )

    def extract(self, records: Records) -> tuple[Samples, Rejected]:
        frame = records.frame
        names = [*self._none.columns, *(name for name in (LABEL, TEXT) if name in frame)]
        return pl.DataFrame([frame.get_column(name) for name in names]), NONE_REJECTED

    def tick(self, now: float) -> tuple[Samples, Rejected]:
        return self._none, NONE_REJECTED

    def finish(self) -> tuple[Samples, Rejected]:
        return self._none, NONE_REJECTED

    def ended(self, origin: str) -> None:
        pass

    def snapshot(self) -> State:
        return {}

    def restore(self, state: State) -> None:
        pass
