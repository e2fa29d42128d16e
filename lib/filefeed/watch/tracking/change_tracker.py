"""Detect when a file changes, and decide whether its writer has finished."""

import os
import time

from filefeed.core.file_locks import has_writer
from filefeed.watch.discovery.scanner import get_stat_signature
from filefeed.watch.settings import IDLE_TIMEOUT_SECONDS

# After this time without a change, a file is complete even if the kernel reports a writer. NFS and
# SMB may report one for every file.
_STALLED_WRITER_TIMEOUT_SECONDS = 600


class ChangeTracker:
    """The last change of a file, by its mtime and by the local clock, in case the two disagree."""

    __slots__ = ("_changed_at", "ctime_ns", "mtime", "mtime_ns", "stat_signature")

    def __init__(self, stat_result: os.stat_result) -> None:
        self.stat_signature = ""
        self.update_stat(stat_result)

    def update_stat(self, stat_result: os.stat_result) -> bool:
        """Record `stat_result`, and return whether the size or the mtime has changed."""
        stat_signature = get_stat_signature(stat_result)
        has_changed = stat_signature != self.stat_signature
        self.stat_signature = stat_signature
        self.mtime = stat_result.st_mtime
        self.mtime_ns = stat_result.st_mtime_ns
        self.ctime_ns = stat_result.st_ctime_ns
        if has_changed:
            self._changed_at = time.monotonic()
        return has_changed

    def get_idle_seconds(self) -> float:
        """Return the time since the last change."""
        return max(time.time() - self.mtime, time.monotonic() - self._changed_at)

    def get_stable_signature(self) -> str:
        """Return `stat_signature`, or "" if it is so recent that a write might not change it."""
        return self.stat_signature if self.get_idle_seconds() >= IDLE_TIMEOUT_SECONDS else ""

    def is_write_complete(
        self, fd: int, poll: bool, timeout_seconds: float = IDLE_TIMEOUT_SECONDS
    ) -> bool:
        """Return whether no process is still writing the file that is open as `fd`.

        If `poll` is true or the kernel cannot tell, the file must be idle for `timeout_seconds`.
        """
        is_open_for_writing = None if poll else has_writer(fd)
        if is_open_for_writing is False:
            return True
        if is_open_for_writing:
            timeout_seconds = _STALLED_WRITER_TIMEOUT_SECONDS
        return self.get_idle_seconds() >= timeout_seconds
