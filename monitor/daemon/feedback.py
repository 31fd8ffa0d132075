"""The old home of `feedback`, until the runners import it from the store."""

from monitor.state.store import feedback

__all__ = ["feedback"]
