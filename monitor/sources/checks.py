"""The old home of `check_inputs`."""

from monitor.sources.source import check_inputs

__all__ = ["check_inputs"]
