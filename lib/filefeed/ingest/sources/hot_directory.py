"""The queue of the files in HOTFOLDER, and the retry times of those that are not yet ready."""

import math
import os
import stat
import time
from collections import deque
from typing import NamedTuple

from filefeed.core.inotify import DirectoryMonitor, EventFlag
from filefeed.core.path_text import join_path
from filefeed.ingest.model.input_file import StatSignature, get_stat_signature, is_input_name
from filefeed.ingest.settings import Settings
from filefeed.ingest.sources.queued_file import QueuedFile

_ARRIVAL_EVENTS = EventFlag.CREATE | EventFlag.CLOSE_WRITE | EventFlag.MOVED_TO | EventFlag.ATTRIB
_ONCE_SCAN_INTERVAL_SECONDS = 0.1


class _Retry(NamedTuple):
    """The schedule of a file that a worker deferred. The times are from `time.monotonic`."""

    signature: StatSignature
    unchanged_since: float
    due_time: float  # infinite if the file is retried only when it changes


def list_input_paths(directory: bytes) -> list[bytes]:
    """Return the paths in `directory` that have the name of an input file, in no defined order."""
    return [join_path(directory, name) for name in os.listdir(directory) if is_input_name(name)]


class HotDirectorySource:
    """Queues the files in HOTFOLDER, oldest first, from inotify events and periodic scans.

    If `once` is true, `is_finished` is set when no file is in flight and every remaining file has
    been unchanged for `settings.settle_seconds`. Otherwise it is never set.
    """

    def __init__(self, settings: Settings, once: bool) -> None:
        self.queue: deque[QueuedFile] = deque()
        self.is_finished = False
        self._settings = settings
        self._once = once
        self._monitor = DirectoryMonitor(use_polling=once)
        self._directory = b""  # the current real path of HOTFOLDER
        self._in_flight: set[bytes] = set()  # the paths that are queued or with a worker
        self._changed_in_flight: set[bytes] = set()  # those that had an event since being queued
        self._retries: dict[bytes, _Retry] = {}  # by path
        self._next_scan_time = 0.0

    def fill_queue(self, timeout_seconds: float) -> None:
        """Queue new files. If `queue` is empty, wait up to `timeout_seconds` for an event."""
        self._resolve_directory()
        if not self.queue and time.monotonic() >= self._next_scan_time:
            self._scan_directory()
        if self.queue or self.is_finished:
            timeout_seconds = 0
        seconds_until_scan = self._next_scan_time - time.monotonic()
        events = self._monitor.wait_for_events(min(timeout_seconds, seconds_until_scan))
        if events is None:  # the kernel dropped events
            self._next_scan_time = 0
        for directory, name, mask in events or ():
            if mask & _ARRIVAL_EVENTS and directory == self._directory and is_input_name(name):
                self._handle_arrival(join_path(directory, name))

    def complete_batch(self, paths: list[bytes], retry_delays: dict[bytes, float]) -> None:
        """Record that a worker has finished with `paths`.

        `retry_delays` maps each path that the worker deferred to the seconds until its retry.
        """
        now = time.monotonic()
        for path in paths:
            previous_retry = self._retries.pop(path, None)
            has_changed = path in self._changed_in_flight
            self._release_path(path)
            if has_changed:
                self._handle_arrival(path)
            elif path in retry_delays and (stat_result := _stat_regular_file(path)):
                signature = get_stat_signature(stat_result)
                retry = self._schedule_retry(signature, now, retry_delays[path], previous_retry)
                self._retries[path] = retry
                self._next_scan_time = min(self._next_scan_time, retry.due_time)
        if self._once and not self._in_flight and not self._retries:
            self._next_scan_time = 0

    def reset_queue(self) -> None:
        """Discard the queued files, and scan the directory at the next `fill_queue`."""
        for queued_file in self.queue:
            self._release_path(queued_file.path)
        self.queue.clear()
        self._next_scan_time = 0

    def _schedule_retry(
        self, signature: StatSignature, now: float, delay_seconds: float, previous: _Retry | None
    ) -> _Retry:
        """Return the schedule of a file that has `signature`, and had the schedule `previous`."""
        if previous and previous.signature == signature:
            unchanged_since = previous.unchanged_since
        else:
            # The worker may have computed the delay for other content, so check again soon.
            unchanged_since = now
            delay_seconds = min(delay_seconds, self._settings.poll_interval_seconds)
        due_time = now + delay_seconds
        if self._once:
            deadline = unchanged_since + self._settings.settle_seconds
            was_last_attempt = previous is not None and now > previous.due_time >= deadline
            due_time = math.inf if was_last_attempt else min(due_time, deadline)
        return _Retry(signature, unchanged_since, due_time)

    def _resolve_directory(self) -> None:
        """Follow HOTFOLDER if it is a symbolic link whose target has changed."""
        directory = os.path.realpath(self._settings.directories.hot)
        if directory != self._directory:
            self._settings.directories.check_distinct()
            self._directory = directory
            self.reset_queue()

    def _handle_arrival(self, path: bytes) -> None:
        if path in self._in_flight:
            self._changed_in_flight.add(path)
        elif stat_result := _stat_regular_file(path):
            self._enqueue_path(path, stat_result.st_size)

    def _enqueue_path(self, path: bytes, size_bytes: int) -> None:
        self._in_flight.add(path)
        self.queue.append(QueuedFile(path, size_bytes))

    def _release_path(self, path: bytes) -> None:
        self._in_flight.discard(path)
        self._changed_in_flight.discard(path)

    def _scan_directory(self) -> None:
        """Queue every file that is neither in flight nor waiting for its retry time."""
        now = time.monotonic()
        poll_interval = self._settings.poll_interval_seconds
        self._next_scan_time = now + (_ONCE_SCAN_INTERVAL_SECONDS if self._once else poll_interval)
        self._monitor.add_watch(self._directory)
        try:
            paths = list_input_paths(self._directory)
        except FileNotFoundError:
            if self._once:
                raise
            paths = []  # the directory is being recreated
        self._retries = {path: self._retries[path] for path in paths if path in self._retries}
        ready_files = []
        has_pending_retry = False
        for path in paths:
            if path in self._in_flight or not (stat_result := _stat_regular_file(path)):
                continue
            retry = self._retries.get(path)
            if (
                retry
                and retry.due_time > now
                and retry.signature == get_stat_signature(stat_result)
            ):
                self._next_scan_time = min(self._next_scan_time, retry.due_time)
                has_pending_retry |= retry.due_time < math.inf
            else:
                ready_files.append((stat_result.st_mtime_ns, path, stat_result.st_size))
        for _mtime_ns, path, size_bytes in sorted(ready_files):
            self._enqueue_path(path, size_bytes)
        self.is_finished = self._once and not self._in_flight and not has_pending_retry


def _stat_regular_file(path: bytes) -> os.stat_result | None:
    """Return the stat result of `path`, or None unless it resolves to a regular file."""
    try:
        stat_result = os.stat(path)
    except OSError:
        return None
    return stat_result if stat.S_ISREG(stat_result.st_mode) else None
