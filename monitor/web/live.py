"""The child process that draws one of the daemon's pages: a view on stdin, HTML on stdout."""

import shlex
import sys
from typing import Any

import numpy as np

from monitor.core import codec
from monitor.web import pages, timelines
from monitor.web.canvas import Responsive
from monitor.web.views import IncidentView, StatusView, StreamView


def page(view: StatusView | IncidentView) -> str:
    if isinstance(view, StatusView):
        return pages.render("status.html", view=view, plots=[_recent(each) for each in view.streams])
    verdict = "none" if view.label else "normal"
    command = ["anomaly-monitor", "label", view.incident.id, verdict, "--state-dir", view.state_dir or "DIR"]
    return pages.render("incident.html", view=view, plots=timelines.traces(view.incident), command=shlex.join(command))


def _recent(stream: StreamView) -> Responsive | None:
    if not stream.recent:
        return None
    times, scores = np.array(sorted(stream.recent)).T
    return timelines.scores(
        timelines.Scores(
            dated=True,
            span=(min(times[0], times[-1] - 300), times[-1]),
            at=times,
            score=scores,
            threshold=np.full(len(times), stream.threshold),
            flagged=scores > stream.threshold,
        ),
        height=150,
    )


if __name__ == "__main__":
    views: Any = StatusView | IncidentView
    sys.stdout.buffer.write(page(codec.typed(codec.loads(sys.stdin.buffer.read()), views)).encode())
