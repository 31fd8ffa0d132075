"""Expands an input into paths, and tells from their names which files are rotations of one log, in which order."""

import errno
import functools
import glob
import os
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

COMPRESSIONS = {".gz": "gzip", ".xz": "xz", ".bz2": "bzip2", ".zst": "zstd", ".zstd": "zstd"}
COMPRESSED = tuple(COMPRESSIONS)

# app.log.1, app.log-20240131, 0.log.20240131-120000, app.log.old; or the same before the extension, as in app.1.log
_ROTATED = re.compile(
    r"(?P<stem>.+?)(?:\.(?P<number>\d{1,4})|[._-](?P<date>\d{4}-?\d\d-?\d\d[\d._T:-]*?|\d{10})|\.old)"
    r"(?P<extension>\.[A-Za-z]+)?",
    re.DOTALL,
)


def uncompressed(path: str) -> str:
    """Returns a path without the suffix that a compressor gave it."""
    return path.rpartition(".")[0] if path.endswith(COMPRESSED) else path


def shown(path: str) -> str:
    """Returns a path as valid text, whatever bytes it holds."""
    return os.fsencode(path).decode(errors="replace")


def is_glob(spec: str) -> bool:
    """Returns whether an input is a pattern, and not the name of a file that happens to look like one."""
    return glob.escape(spec) != spec and not os.path.lexists(spec)


def expand(spec: str) -> list[str]:
    """Returns a glob's matches, the entries of a directory but for hidden ones, or else the path itself."""
    if is_glob(spec):
        return sorted(glob.glob(spec, recursive=True))
    if os.path.isdir(spec):
        return sorted(os.path.join(spec, name) for name in os.listdir(spec) if not name.startswith("."))
    return [spec]


@functools.lru_cache(maxsize=8192)
def family(path: str) -> str:
    """Returns the path that a rotated file was written under, or else the path itself."""
    directory, slash, name = uncompressed(path).rpartition("/")
    if match := _ROTATED.fullmatch(name):
        name = match["stem"] + (match["extension"] or "")
    return directory + slash + name


def oldest_first(files: Sequence[T], describe: Callable[[T], tuple[str, int, float]]) -> list[T]:
    """Sorts files, given for each its path, the place of the input that names it, and its time of change.

    Copying resets the times, so the user's order counts for more; and among one log's rotated files the names decide.
    """
    described = [describe(file) for file in files]
    first = {family(path): place for path, place, _ in sorted(described, key=lambda each: -each[1])}
    newest = {family(path): modified for path, _, modified in sorted(described, key=lambda each: each[2])}

    def age(index: int) -> tuple[object, ...]:
        path, _, modified = described[index]
        match = _ROTATED.fullmatch(uncompressed(os.path.basename(path)))
        # Only logrotate's kind of number counts backwards: part.2.csv comes after part.1.csv.
        number = int(match["number"]) if match and match["number"] and not match["extension"] else 0
        date = (match and match["date"]) or ""
        home = family(path)
        return first[home], newest[home], home, path == home, -number, date, modified, path

    return [files[index] for index in sorted(range(len(files)), key=age)]


def cannot_read(path: str, error: OSError) -> str:
    """Returns the message for a file that cannot be read, with the remedy."""
    remedies = {errno.ENOENT: " Check the path.", errno.EACCES: " Let this user read it, as through the group adm."}
    return f"{path} cannot be read: {error.strerror}.{remedies.get(error.errno or 0, '')}"
