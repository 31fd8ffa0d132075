import pytest

from monitor.core import codec
from tests import made_up
from tests.harness import call


@pytest.fixture
def history(tmp_path):
    (tmp_path / "history.csv").write_text(made_up.rows(500))
    return tmp_path / "history.csv"


def test_model_is_private_and_a_fit_is_repeatable(history, tmp_path):
    for name in "ab":
        call("fit", history, "--model", tmp_path / name)
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "history.csv"]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"cpu,io\n1,2\n", "is damaged, or is not a model"), (codec.dumps({"format": 99}), "has model format 99")],
    ids=["not a model", "newer"],
)
def test_damaged_or_newer_model_is_named_and_never_overwritten(history, tmp_path, content, message):
    model = tmp_path / "precious"
    model.write_bytes(content)
    for command in "score", "fit":
        assert f"{model} {message}" in call(command, history, "--model", model, status=1).stderr
    assert model.read_bytes() == content
