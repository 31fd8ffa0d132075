"""Lists the files that a stream's inputs name, and those that they may have been rotated to."""

import contextlib
import errno
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from monitor.sources.files import names
from monitor.sources.files.file import Inode, inode_of
from monitor.sources.state import FilePosition


class Entry(NamedTuple):
    """A regular file, as it was when it was listed."""

    path: str  # with no symbolic link in it
    source: str
    spec: str
    home: str  # the path that it was written under, as far as we can tell
    family: str  # the same for all of one log's files, whichever directory they are in
    named: bool  # by an input; if not, it only lies beside a file that is
    inode: Inode
    stamp: tuple[int, float]  # its size, and its time of change

    @property
    def stale(self) -> bool:
        """Whether another file has taken its path since."""
        with contextlib.suppress(OSError):
            status = os.stat(self.path)
            # A compressed file is given the time of its original once it is whole.
            return inode_of(status) != self.inode or status.st_mtime < self.stamp[1]
        return True


class Excluded:
    """Our own state and output, which would feed on themselves."""

    def __init__(self, paths: Sequence[Path]) -> None:
        roots = [os.path.realpath(path) for path in paths]
        self._inodes = set()
        for fd in (1, 2):
            with contextlib.suppress(OSError):
                self._inodes.add(inode_of(os.fstat(fd)))
                roots.append(os.readlink(f"/proc/self/fd/{fd}"))
        self._roots = tuple(root + "/" for root in roots)

    def covers(self, path: str, status: os.stat_result) -> bool:
        """Returns whether a file is one of ours, or was rotated from one."""
        rotated_from = home if path.startswith(home := names.family(path)) else path
        return inode_of(status) in self._inodes or f"{rotated_from}/".startswith(self._roots)


class Listing:
    """One pass over the directories. `archives` gives, by a log's path, another directory that it is rotated into."""

    def __init__(
        self, specs: Sequence[str], known: Iterable[FilePosition], excluded: Excluded, archives: Mapping[str, str]
    ) -> None:
        self.entries: dict[Inode, Entry] = {}
        self.pipes: dict[str, Inode] = {}
        self.problems: dict[str, str] = {}
        self.missing: set[str] = set()  # the named paths at which there is no file
        self.unmatched: list[str] = []  # the globs that match nothing
        self.directories: set[str] = set()  # where changes are to be expected
        self._archived = {os.path.join(folder, os.path.basename(home)): home for home, folder in archives.items()}
        self._excluded = excluded
        self._real: dict[str, str] = {}
        self._homes: dict[str, tuple[str, str]] = {}  # the source and the spec
        for spec in specs:
            self._add_named(spec)
        followed = [position for position in known if position.spec in specs]
        for position in followed:
            self._homes.setdefault(position.home, (position.source, position.spec))
        self._add_relatives({position.inode[1]: position.home for position in followed})

    @property
    def named(self) -> list[Inode]:
        """The files that the inputs themselves name."""
        return [inode for inode, entry in self.entries.items() if entry.named]

    def _add_named(self, spec: str) -> None:
        root = spec
        while names.is_glob(root):
            root = os.path.dirname(root) or "."
        try:
            if root != spec or os.path.isdir(spec):
                os.scandir(root).close()  # a glob would pass over a directory that it cannot read
                self.directories.add(os.path.realpath(root))
            sources = names.expand(spec)
        except OSError as error:
            self.problems[spec] = names.cannot_read(root, error)
            return
        if not sources and root != spec:
            self.unmatched.append(spec)
        for source in sources:
            directory, name = os.path.split(source)
            if directory not in self._real:
                self._real[directory] = os.path.realpath(directory)
                self.directories.add(self._real[directory])
            path = os.path.realpath(source) if os.path.islink(source) else os.path.join(self._real[directory], name)
            self._homes.setdefault(path, (source, spec))
            try:
                self._add(path, path, named=True)
            except OSError as error:
                if source == spec or error.errno != errno.ENOENT:
                    self.problems[source] = names.cannot_read(source, error)
                if error.errno == errno.ENOENT:
                    self.missing.add(source)

    def _add_relatives(self, inodes: dict[int, str]) -> None:
        listed = {entry.path for entry in self.entries.values()}
        stems = defaultdict(set)  # by directory: how the names of rotated files begin
        for directory, name in map(os.path.split, (*self._homes, *self._archived)):
            stems[directory].add(name.partition(".")[0])
        for directory, its_stems in stems.items():
            self.directories.add(directory)
            try:
                found = list(os.scandir(directory))
            except OSError:
                continue
            beginnings = tuple(its_stems)
            for item in found:
                if item.path in listed or not (item.name.startswith(beginnings) or item.inode() in inodes):
                    continue
                homes = (item.path, names.uncompressed(item.path), self._family(item.path), inodes.get(item.inode()))
                if home := next((home for home in homes if home in self._homes), None):
                    with contextlib.suppress(OSError):
                        self._add(item.path, home, named=False)

    def _family(self, path: str) -> str:
        return self._archived.get(family := names.family(path), family)

    def _add(self, path: str, home: str, *, named: bool) -> None:
        status = os.stat(path)
        source, spec = self._homes[home]
        if self._excluded.covers(path, status):
            if named and source == spec:
                self.problems[source] = f"{source} is not read, since it is our own output or state."
        elif stat.S_ISREG(status.st_mode):
            stamp = status.st_size, status.st_mtime
            entry = Entry(path, source, spec, home, self._family(path), named, inode_of(status), stamp)
            self.entries.setdefault(entry.inode, entry)
        elif named and stat.S_ISFIFO(status.st_mode):
            self.pipes[source] = inode_of(status)
        elif named and source == spec:
            self.problems[source] = f"{source} is not a file or a pipe. Pipe it into standard input instead."
