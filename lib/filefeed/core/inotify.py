"""Change events for directories. Events can be lost, so callers also rescan periodically."""

import errno
import os
import select
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from inotify_simple import INotify


class EventFlag(IntEnum):
    """The IN_ constants of inotify(7). inotify_simple has them too, but takes 10 ms to import."""

    MODIFY = 0x2
    ATTRIB = 0x4
    CLOSE_WRITE = 0x8
    MOVED_FROM = 0x40
    MOVED_TO = 0x80
    CREATE = 0x100
    DELETE = 0x200
    DELETE_SELF = 0x400
    MOVE_SELF = 0x800
    Q_OVERFLOW = 0x4000
    IGNORED = 0x8000
    ONLYDIR = 0x1000000
    ISDIR = 0x40000000


# The kernel sets the three excluded flags; a watch cannot request them.
_WATCH_MASK = sum(EventFlag) - EventFlag.Q_OVERFLOW - EventFlag.IGNORED - EventFlag.ISDIR


class DirectoryEvent(NamedTuple):
    directory: bytes  # as passed to `add_watch`
    name: bytes  # empty for an event on the directory itself
    mask: int  # of EventFlag values


class DirectoryMonitor:
    """Waits for inotify events.

    With `use_polling`, or if no inotify instance is available, it waits but reports no events.
    """

    def __init__(self, *, use_polling: bool = False) -> None:
        self.has_all_watches = False  # whether every directory so far has an inotify watch
        self._inotify: INotify | None = None
        self._directories_by_watch: dict[int, set[bytes]] = {}
        if not use_polling:
            import inotify_simple

            with suppress(OSError):
                self._inotify, self.has_all_watches = inotify_simple.INotify(), True

    def add_watch(self, directory: bytes) -> None:
        """Watch the directory that the path `directory` now resolves to. Repeating it is cheap."""
        if self._inotify:
            try:
                watch_descriptor = self._inotify.add_watch(os.fsdecode(directory), _WATCH_MASK)
                self._directories_by_watch.setdefault(watch_descriptor, set()).add(directory)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.ENOMEM):
                    self.has_all_watches = False

    def wait_for_events(
        self, timeout_seconds: float, wakeup_fds: Iterable[int] = ()
    ) -> list[DirectoryEvent] | None:
        """Wait for events, for input on one of `wakeup_fds`, or for `timeout_seconds`.

        Return the events, or None if the kernel's queue overflowed.
        """
        poller = select.poll()
        for source in (*wakeup_fds, *filter(None, [self._inotify])):
            poller.register(source, select.POLLIN)
        poller.poll(max(timeout_seconds, 0) * 1000)
        events, has_overflowed = [], False
        for watch_descriptor, mask, _, name in self._inotify.read(0) if self._inotify else ():
            has_overflowed |= bool(mask & EventFlag.Q_OVERFLOW)
            events += [
                DirectoryEvent(directory, os.fsencode(name), mask)
                for directory in self._directories_by_watch.get(watch_descriptor, ())
            ]
            if mask & EventFlag.IGNORED:
                self._directories_by_watch.pop(watch_descriptor, None)
        return None if has_overflowed else events
