"""Learns what normal logs and measurements look like, flags what is not, and says why."""

__version__ = "0.2.0"
