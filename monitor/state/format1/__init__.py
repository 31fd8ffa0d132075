"""Upgrades what version 0.1.0 stored, which is format 1, to the present schema.

Only this package knows the old names, and it is imported only when such a file is met. Format 1 was the plain tree of
each stage's snapshot, so most of the work is renaming: `models` does it for a model, `snapshots` for a stream,
`incidents` for its incidents and `pipelines` for its open windows. `database` rewrites state.db. The old detector of
series is gone, so `series` teaches the present one what the old one knew.
"""

from monitor.state.format1.database import upgrade_state
from monitor.state.format1.models import upgrade_model
from monitor.state.format1.snapshots import upgrade_snapshot

__all__ = ["upgrade_model", "upgrade_snapshot", "upgrade_state"]
