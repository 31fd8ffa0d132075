"""Weighs which of the keys that fail together is the likeliest cause.

A fault spreads from a service to those that call it, and they are often further off than it is. Nothing tells us who
calls whom, but a measurement that was taken on the calling side says so in its name, as OpenTelemetry's
`http.client.request.duration` and Envoy's `upstream_rq_time` do. It bears witness to a fault somewhere else.
"""

import re
from collections.abc import Mapping

_CALLING_SIDE = re.compile(r"(?i)(?<![a-z])(?:client|remote|upstream|outbound|outgoing|egress|dependency)s?(?![a-z])")
_WITNESS = 16.0  # such a measurement counts this many times less, so it must be four times as far off


def blame(key: str, contributions: Mapping[str, float]) -> float:
    """Returns how far a key's features are off in all, where those that were measured by a caller count for less."""
    return sum(
        size / _WITNESS if _CALLING_SIDE.search(f"{key} {name}") else size for name, size in contributions.items()
    )
