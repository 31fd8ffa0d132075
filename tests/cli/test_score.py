import json

import pytest

from tests import made_up
from tests.harness import call, results


@pytest.fixture
def config(tmp_path):
    """Two streams whose rows alternate in time."""
    header, *rows = made_up.rows(200).splitlines()
    streams = {}
    for turn, name in enumerate(["even", "odd"]):
        its = [f"{1_700_000_000 + 60 * minute},{row}" for minute, row in enumerate(rows)][turn::2]
        (tmp_path / name).write_text("\n".join([f"time,{header}", *its, ""]))
        streams[name] = {"input": [str(tmp_path / name)]}
    (tmp_path / "config.yaml").write_text(json.dumps({"streams": streams}))
    return tmp_path / "config.yaml"


def test_all_streams_of_a_configuration_are_replayed_in_time_order_as_each_is_alone(config):
    together = results("score", "--all", "--config", config)
    assert [sample["stream"] for sample in together] == ["even", "odd"] * 100
    assert together[1::2] == results("score", "--all", "--config", config, "--stream", "odd")


def test_stream_that_cannot_be_replayed_is_named_and_spares_the_others(config, tmp_path):
    (tmp_path / "even").unlink()
    done = call("score", "--all", "--config", config, status=1)
    assert len(done.stdout.splitlines()) == 100
    assert f"even: {tmp_path}/even cannot be read" in done.stderr
