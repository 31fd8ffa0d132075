"""From all that people have told a stream to what holds now."""

import itertools
import math
from collections.abc import Iterable

from monitor.core.incident import Feedback
from monitor.state.store import PAUSES, FeedbackEntry


def feedback(remarks: Iterable[FeedbackEntry]) -> Feedback:
    told = sorted(remarks, key=lambda remark: remark.at)
    pauses = [remark for remark in told if not remark.incident][-PAUSES:]
    # A pause replaces one that is under way, which is also how `pause --end` works.
    ends = [min(pause.until, later.at) for pause, later in itertools.pairwise([*pauses, FeedbackEntry(at=math.inf)])]
    return Feedback(
        normal=[remark.incident for remark in told if remark.incident and remark.label == "normal"],
        anomalous=[remark.incident for remark in told if remark.incident and remark.label == "anomaly"],
        pauses=[(pause.at, end) for pause, end in zip(pauses, ends, strict=True) if pause.at < end],
    )
