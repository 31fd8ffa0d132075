"""Fills in `${NAME}` from the environment, in addresses, paths and credentials. Elsewhere `$` belongs to patterns."""

import os
import re
import socket
from typing import Any

from monitor.config.reading import Tree
from monitor.core.errors import Misuse

_VARIABLE = re.compile(r"\$(\$?)(\{([A-Za-z_]\w*)\})")
_SETTINGS = re.compile(
    r"(listen|state_dir|external_url|alertmanager|input|history|model\.file|kafka\..*"
    r"|prometheus\.(username|password|token|\w+_file|headers\..*))",
    re.IGNORECASE,
)


def expanded(tree: Tree, place: str = "") -> Tree:
    """Fills in the top level of a configuration, or one stream. `place` is where the tree stands, for errors."""

    def filled(node: Any, path: str) -> Any:
        if isinstance(node, dict):
            return {key: filled(child, f"{path}.{key}") for key, child in node.items()}
        if isinstance(node, list):
            return [filled(child, path) for child in node]
        if not _SETTINGS.fullmatch(path):
            return node
        where = f"{place}.{path}".lstrip(".")
        return _VARIABLE.sub(lambda found: f"${found[2]}" if found[1] else _variable(found[3], where), node)

    return {key: filled(child, key) for key, child in tree.items()}


def _variable(name: str, where: str) -> str:
    # Shells know HOSTNAME without exporting it, and systemd does not set it.
    if value := os.environ.get(name) or (name == "HOSTNAME" and socket.gethostname()):
        return value
    raise Misuse(
        f"{where} uses ${{{name}}}, which is {'empty' if name in os.environ else 'not set'} in the environment. "
        f"Set it, or write $${{{name}}} for that very text."
    )
