"""Tells when files come, go or are renamed. Writes are left out: each would wake Python, and a look costs less."""

import contextlib
from collections.abc import Callable, Collection
from itertools import islice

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
        self._watches: dict[str, ObservedWatch] = {}
        self._observer = Observer()
        self._observer.start()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if not self.stirred:
            self.stirred = True
            self._wake()

    def cover(self, directories: Collection[str]) -> None:
        # The watch on a directory that was deleted stays dead when the directory is made again.
        alive = {emitter.watch for emitter in self._observer.emitters if emitter.is_alive()}
        for directory, watch in list(self._watches.items()):
            if directory not in directories or watch not in alive:
                self._observer.unschedule(self._watches.pop(directory))
        for directory in islice(directories, DIRECTORIES):
            if directory not in self._watches:
                with contextlib.suppress(OSError):
                    self._watches[directory] = self._observer.schedule(self, directory, event_filter=_KINDS)

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()
