import msgspec
import pytest

from monitor.config.settings import ModelSettings, Threshold
from monitor.detectors.density.fitting import fit_detector


@pytest.fixture(scope="session")
def fit():
    """Fits on an array whose features are called x0, x1..., with the model's settings as keywords."""

    def fit(x, labelled=None, *, threshold=None, kinds="gauge", in_time=False, **model):
        names = [f"x{index}" for index in range(x.shape[1])]
        settings = msgspec.convert(model, ModelSettings)
        return fit_detector(
            x, names, [kinds] * len(names), settings, Threshold(**threshold or {}), labelled, in_time=in_time
        )

    return fit
