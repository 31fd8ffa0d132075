import pytest

from tests import made_up
from tests.harness import call


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Flags the faults of `made_up.rows`, and nothing else."""
    path = tmp_path_factory.mktemp("model") / "rows.model"
    sets = "--set", "model.kind=multivariate", "--set", "threshold.epsilon=1e-30"
    call("fit", "--model", path, *sets, stdin=made_up.rows(2000).encode())
    return path
