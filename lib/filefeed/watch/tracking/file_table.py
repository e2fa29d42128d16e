"""The files that a watch tracks in line mode, by inode and by path.

Files stay open, so that a deleted file can still be read to its end.
"""

import os
import resource
import time
from collections import OrderedDict
from enum import Enum, auto
from os.path import basename, dirname, join

from filefeed.core.errors import format_os_error
from filefeed.watch.discovery.rotation_names import get_active_log_path
from filefeed.watch.discovery.scanner import (
    FileId,
    FoundFile,
    Scanner,
    get_file_id,
    get_stat_signature,
)
from filefeed.watch.discovery.selection import FileKind
from filefeed.watch.position import Position
from filefeed.watch.reading.byte_source import ByteSource, create_byte_source
from filefeed.watch.reading.fingerprint import matches_content
from filefeed.watch.tracking.change_tracker import ChangeTracker
from filefeed.watch.tracking.identity import read_generation
from filefeed.watch.tracking.position_index import MultiIndex, get_predecessor_keys

_MAX_FD_COUNT = 16384
_RESERVED_FD_COUNT = 64  # for the database, inotify and plugins
_MIN_OPEN_FILE_COUNT = 16
_MAX_START_BYTES = 64


class FileState(Enum):
    """What happens to a tracked file next."""

    UNMATCHED = auto()  # it is queued for matching
    WAITING = auto()  # it waits for another file, and is queued again when its timer expires
    DEFERRED = auto()  # it equals its active log, and is matched again when either changes
    IGNORED = auto()  # it is empty, unreadable or not selected, and is matched again if it changes
    READY = auto()  # it is queued for reading
    CAUGHT_UP = auto()  # it is read again when it changes or its timer expires
    RELEASED = auto()  # it is not scheduled yet, or no longer tracked

    __hash__ = object.__hash__  # much faster than the default, which hashes the name


class TrackedFile:
    """One inode. It is *unlinked* if `kinds_by_path` is empty: deleted, or moved out of view."""

    __slots__ = (
        "change_tracker",
        "checked_signature",
        "file_id",
        "first_seen_at",
        "generation",
        "has_backlog",
        "inode",
        "is_deleted",
        "is_flush_required",
        "is_skipped",
        "kind",
        "kinds_by_path",
        "path",
        "position",
        "rotated_from",
        "source",
        "state",
        "target_offset",
        "unlinked_at",
    )  # fmt: skip

    def __init__(self, found: FoundFile) -> None:
        self.file_id = get_file_id(found.stat_result)
        self.inode = found.stat_result.st_ino
        self.generation = 0  # distinguishes files that have had the same inode number
        self.kinds_by_path: dict[bytes, FileKind] = {}  # its hard links
        self.path = found.path  # the link with the lowest kind, or the last one if it is unlinked
        self.kind = found.kind
        self.is_deleted = False  # its link count is 0
        self.unlinked_at = 0.0  # Unix time; 0 while it has a path
        self.change_tracker = ChangeTracker(found.stat_result)
        self.checked_signature = ""  # its stat signature when it last had nothing to read
        self.source: ByteSource | None = None  # None while it is closed
        self.position: Position | None = None
        self.state = FileState.RELEASED  # only the scheduler changes it
        self.first_seen_at = 0.0  # monotonic time when it first had content but no position
        self.target_offset = 0  # its size when it was attached to its position, or rotated
        self.has_backlog = False  # it is a rotation that must be read before its active log
        self.is_flush_required = False  # it was copied, so its last record is complete
        self.is_skipped = False  # its content predates the first start, and is not imported
        self.rotated_from = b""  # the path of its log, if it was rotated out of the watch unseen


class FileTable:
    """Indexes the tracked files, and closes the least recently used when descriptors run out."""

    def __init__(self, scanner: Scanner) -> None:
        self.by_path: dict[bytes, TrackedFile] = {}
        self.unlinked: MultiIndex[TrackedFile] = MultiIndex()  # open files, by predecessor keys
        self.changed_files: dict[TrackedFile, None] = {}  # an ordered set
        self._by_start: MultiIndex[TrackedFile] = MultiIndex()  # by directory and first line
        self._scanner = scanner
        self.by_file_id: dict[FileId, TrackedFile] = {}
        self._open_files: OrderedDict[TrackedFile, None] = OrderedDict()  # least recent first
        self._max_open_count = max(_raise_fd_limit() - _RESERVED_FD_COUNT, _MIN_OPEN_FILE_COUNT)

    def update_path(self, path: bytes, found: FoundFile | None) -> None:
        """Record that `path` now refers to `found`, and add affected files to `changed_files`."""
        previous_file = self.by_path.pop(path, None)
        file = found and self.by_file_id.get(get_file_id(found.stat_result))
        changed_files = []
        if previous_file and previous_file is not file:
            del previous_file.kinds_by_path[path]
            changed_files.append(previous_file)
        if found:
            if not file:
                file = TrackedFile(found)
                self.by_file_id[file.file_id] = file
            stat_signature = get_stat_signature(found.stat_result)
            has_new_kind = file.kinds_by_path.get(path) != found.kind
            if has_new_kind or file.checked_signature != stat_signature:
                changed_files.append(file)
            file.kinds_by_path[path] = found.kind
            self.by_path[path] = file
        for file in changed_files:
            self.changed_files[file] = None
            file.unlinked_at = 0 if file.kinds_by_path else time.time()
            if file.kinds_by_path:
                self.unlinked.discard(file)
                file.path = min(file.kinds_by_path, key=file.kinds_by_path.__getitem__)
                file.kind = file.kinds_by_path[file.path]
            elif file.source:
                self.unlinked.add(
                    file, *get_predecessor_keys(file.path, file.change_tracker.mtime_ns)
                )

    def refresh_path(self, path: bytes, *, only_if_replaced: bool = False) -> None:
        """Stat `path`, and pass the result to `update_path`.

        With `only_if_replaced`, do nothing if `path` has the same inode as before.
        """
        file = self.by_path.get(path)
        if not (only_if_replaced and file) or self.is_path_stale(path, file):
            self.update_path(path, self._scanner.stat_path(path))

    def is_path_stale(self, path: bytes, file: TrackedFile) -> bool:
        """Return whether `path` no longer refers to `file`."""
        found = self._scanner.stat_path(path)
        return not found or get_file_id(found.stat_result) != file.file_id

    def pop_changed_files(self) -> dict[TrackedFile, None]:
        changed_files, self.changed_files = self.changed_files, {}
        return changed_files

    def find_active_log(self, file: TrackedFile, old_path: bytes = b"") -> TrackedFile | None:
        """Return the log that `file`, which had `old_path`, was rotated from.

        With logrotate's olddir, that log is in another directory, which is often the parent.
        """
        log_path = get_active_log_path(file.path)
        parent_log_path = join(dirname(dirname(log_path)), basename(log_path))
        for path in log_path, get_active_log_path(old_path or file.rotated_from), parent_log_path:
            if (active_log := self.by_path.get(path)) and active_log is not file:
                return active_log
        return None

    def register_start(self, file: TrackedFile, prefix: bytes) -> None:
        """Record that the content of `file` starts with `prefix`."""
        self._by_start.add(file, _get_start_key(file.path, prefix))

    def has_file_with_start(self, path: bytes, prefix: bytes) -> bool:
        """Return whether a file in the directory of `path` has the first line of `prefix`."""
        return self._by_start.has_key(_get_start_key(path, prefix))

    def has_stored_content(self, file: TrackedFile) -> bool:
        """Return whether `file` can be opened and still has the content of its position."""
        source, position = self.open_file(file), file.position
        return bool(
            source
            and position
            and position.generation == file.generation
            and matches_content(position, source)
        )

    def report_error(self, file: TrackedFile, error: OSError) -> None:
        """Report `error` and close `file`. The next scan retries it."""
        self._scanner.report_once(format_os_error(error, file.path))
        self.close_file(file)

    def open_file(self, file: TrackedFile) -> ByteSource | None:
        """Open `file` if necessary, and update its stat data. Return None if it is inaccessible."""
        source = file.source
        if source:
            fd: int | None = source.fd
        else:
            fd = self._scanner.open_file(file.path) if file.kinds_by_path else None
        if fd is None:
            return None
        stat_result = os.fstat(fd)
        if not source:
            if get_file_id(stat_result) != file.file_id:
                os.close(fd)
                return None
            file.generation = read_generation(fd)
        file.is_deleted = not stat_result.st_nlink
        has_changed = file.change_tracker.update_stat(stat_result)
        if not source or (has_changed and (source.is_stream or not file.position)):
            file.source = create_byte_source(fd)
        self._open_files[file] = None
        self._open_files.move_to_end(file)
        if len(self._open_files) > self._max_open_count:
            self._evict_file()
        return file.source

    def reset_source(self, file: TrackedFile) -> None:
        """Detect the compression of `file` again, after it was overwritten."""
        if file.source:
            file.source = create_byte_source(file.source.fd)

    def close_file(self, file: TrackedFile) -> None:
        if file.source:
            del self._open_files[file]
            os.close(file.source.fd)
            file.source = None

    def close_all_files(self) -> None:
        for file in list(self._open_files):
            self.close_file(file)

    def remove_file(self, file: TrackedFile) -> None:
        """Close the unlinked `file`, and stop tracking it."""
        self.close_file(file)
        self.unlinked.discard(file)
        self._by_start.discard(file)
        self.changed_files.pop(file, None)
        if self.by_file_id.get(file.file_id) is file:
            del self.by_file_id[file.file_id]

    def _evict_file(self) -> None:
        """Close the least recently used file, preferring one that can be reopened by path."""
        linked_files = (file for file in self._open_files if file.kinds_by_path)
        self.close_file(next(linked_files, next(iter(self._open_files))))


def _get_start_key(path: bytes, prefix: bytes) -> tuple[bytes, bytes]:
    return path.rpartition(b"/")[0], prefix[:_MAX_START_BYTES].partition(b"\n")[0]


def _raise_fd_limit() -> int:
    """Raise RLIMIT_NOFILE towards _MAX_FD_COUNT, and return the number of descriptors to use."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_limit = max(soft_limit, min(hard_limit, _MAX_FD_COUNT))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
    return min(soft_limit, _MAX_FD_COUNT)
