"""The demo's story pages for its three faults and nothing else, whenever it is run. DEMO_STORIES=100 tries more."""

import os

import numpy as np
import pytest

from monitor.cli.story import FAULTS, access_log
from monitor.core.time import HOUR
from tests.made_up import MONDAY
from tests.replays import Replay


@pytest.mark.parametrize("seed", range(int(os.environ.get("DEMO_STORIES", 3))))
def test_story_of_any_length_and_alignment_pages_for_its_faults_and_names_their_places(seed):
    now = MONDAY + int(np.random.default_rng(seed).integers(7 * 24 * HOUR))
    night = now - (10 + seed % 3) * HOUR
    model = Replay().feed(access_log(night - 72 * HOUR, night, now, seed).decode()).finish().stream.model_to_keep()
    incidents = Replay(model=model).feed(access_log(night, now, now, seed).decode()).finish().incidents()

    events = {}  # a warning that turns critical is two incidents in one group
    for incident in incidents:
        events.setdefault(incident.group, incident)
    assert len(events) == len(FAULTS), [(each.start - now, each.reasons) for each in incidents]
    for incident, fault in zip(events.values(), FAULTS, strict=True):
        assert incident.start == pytest.approx(now - fault.hours_ago * HOUR, abs=600)
        assert [place.value for place in incident.where[:1]] == list(filter(None, [fault.path, fault.upstream]))
