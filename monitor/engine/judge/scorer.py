"""The model in use, with the baselines that move on under it."""

import numpy as np

from monitor.config.settings import Settings, seconds
from monitor.core.arrays import Flags, Floats
from monitor.core.records import KEY, TEXT, TIME, Samples
from monitor.engine.baselines import Baselines
from monitor.engine.history import History
from monitor.engine.judge.findings import Findings
from monitor.engine.judge.rows import judge_rows
from monitor.engine.judge.series import judge_series
from monitor.state.model_file import Model


class Scorer:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self.baselines = Baselines(model.forecast, seconds(settings.adopt_after)) if model.forecast else None
        self._filters = settings.filter

    def take_over(self, old: "Scorer | None", history: History | None) -> None:
        """The baselines go on from those of the model before, or else catch up on the history."""
        if not self.baselines:
            return
        columns = self.model.columns
        if old and old.baselines and bool(old.model.series) == bool(self.model.series):
            names = old.model.columns.names
            places = {name: place for place, name in enumerate(names)}
            if columns.catalogue and columns.names != names:
                # With another choice of templates, "other messages" are other messages.
                places.pop(names[-2], None)
            self.baselines.inherit(old.baselines, [places.get(name, -1) for name in columns.names])
        else:
            for part in history or ():
                self.baselines.observe(columns.matrix(part), self._in_time(part[TIME].to_numpy()), part[KEY])

    def find(self, samples: Samples, times: Floats, held: Flags) -> Findings:
        """The baselines learn nothing from the samples that are `held`."""
        model, baselines = self.model, self.baselines
        x, names = model.columns.matrix(samples), model.columns.names
        keyed = None
        if baselines:
            keyed = baselines.forecast, baselines.observe(x, self._in_time(times), samples[KEY], held)
        if model.series and keyed:
            return judge_series(model.series, *keyed, self._filters, names)
        assert model.detector
        return judge_rows(model.detector, x, samples.get_column(TEXT, default=None), self._filters, names, keyed)

    def _in_time(self, times: Floats) -> Floats:
        return times if self.model.series else np.full(len(times), np.nan)
