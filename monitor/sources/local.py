"""Input on this machine: files, pipes and the journal."""

from monitor.sources.once import read_once as read

__all__ = ["read"]
