"""Tells when files come, go or are renamed, through one inotify observer for the whole process.

Writes are left out: each would wake Python, and looking at a file's size costs less.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Collection

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver, ObservedWatch

DIRECTORIES = 32  # for all streams, since each costs threads and descriptors; the rest are left to the timer
_KINDS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileDeletedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirDeletedEvent,
    events.DirMovedEvent,
]


class Watch:
    """One stream's interest in some directories. Events get lost, so its owner also looks on a timer."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.stirred = False  # there has been an event since its owner last cleared this
        self._wake = wake
        self._covered: set[tuple[str, int]] = set()

    def stir(self) -> None:
        """Notes an event. The observer's thread calls it."""
        if not self.stirred:
            self.stirred = True
            self._wake()

    def cover(self, directories: Collection[str]) -> None:
        """Watches these directories from now on, and no others."""
        wanted = set()
        for path in sorted(directories, key=len)[:DIRECTORIES]:  # a glob's root has the shortest path
            with contextlib.suppress(OSError):
                wanted.add((path, os.stat(path).st_ino))
        for key in self._covered - wanted:
            _watched[key].watches -= {self}
            if not _watched[key].watches:
                _watched.pop(key).unschedule()
        self._covered &= wanted
        for key in wanted:
            if key in _watched or len(_watched) < DIRECTORIES:
                directory = _watched.setdefault(key, _Directory(key[0]))
                directory.watches |= {self}
                directory.schedule()
                self._covered.add(key)

    def close(self) -> None:
        """Stops watching."""
        self.cover(())


class _Directory(events.FileSystemEventHandler):
    """Passes the events of one directory on to all the streams that watch it."""

    def __init__(self, path: str) -> None:
        self.watches: frozenset[Watch] = frozenset()  # replaced and never changed, since the observer reads it
        self._path = path
        self._scheduled: ObservedWatch | None = None

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        for watch in self.watches:
            watch.stir()

    def schedule(self) -> None:
        # The watch on a directory that was deleted stays dead when the directory is made again.
        if not any(each.watch == self._scheduled and each.is_alive() for each in _observer().emitters):
            self.unschedule()
            with contextlib.suppress(OSError):
                self._scheduled = _observer().schedule(self, self._path, event_filter=_KINDS)

    def unschedule(self) -> None:
        if self._scheduled:
            with contextlib.suppress(KeyError):  # the directory that took its path has replaced it
                _observer().unschedule(self._scheduled)
            self._scheduled = None


_watched: dict[tuple[str, int], _Directory] = {}  # by path and inode


@functools.cache
def _observer() -> BaseObserver:
    observer = Observer()
    observer.start()
    return observer
