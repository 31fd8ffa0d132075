"""Tells when files come, go or are renamed. Writes are left out: each would wake Python, and a look costs less."""

import contextlib
import os
from collections.abc import Callable, Collection

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

DIRECTORIES = 32  # each costs a thread; the rest are left to the timer
_KINDS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileDeletedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirDeletedEvent,
    events.DirMovedEvent,
]


class Watch(events.FileSystemEventHandler):
    """An event is only a reason to look now. Events get lost, so its owner also looks on a timer."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.stirred = False
        self._wake = wake
        self._watches: dict[tuple[str, int], ObservedWatch] = {}
        self._observer = Observer()
        self._observer.start()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if not self.stirred:
            self.stirred = True
            self._wake()

    def cover(self, directories: Collection[str]) -> None:
        # The watch on a directory that was deleted stays dead when the directory is made again.
        alive = {emitter.watch for emitter in self._observer.emitters if emitter.is_alive()}
        wanted = set()
        for directory in sorted(directories)[:DIRECTORIES]:
            with contextlib.suppress(OSError):
                wanted.add((directory, os.stat(directory).st_ino))
        for key, watch in list(self._watches.items()):
            if key not in wanted or watch not in alive:
                self._observer.unschedule(self._watches.pop(key))
        for key in wanted - self._watches.keys():
            with contextlib.suppress(OSError):
                self._watches[key] = self._observer.schedule(self, key[0], event_filter=_KINDS)

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()
