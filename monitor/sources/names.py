"""The old home of two names."""

from monitor.sources.source import STDIN, is_path

__all__ = ["STDIN", "is_path"]
