"""List and classify the files of a watch, and map inotify events to the paths that changed."""

import os
import re
import stat
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from os.path import dirname, join
from typing import NamedTuple

from filefeed.core.errors import format_os_error
from filefeed.core.inotify import DirectoryEvent, DirectoryMonitor, EventFlag
from filefeed.core.path_text import quote_path
from filefeed.core.reporter import Reporter
from filefeed.watch.discovery.moved_logs import find_moved_logs
from filefeed.watch.discovery.rotation_names import get_active_log_path, is_rotated_path
from filefeed.watch.discovery.selection import FileKind, FileSelector
from filefeed.watch.discovery.symlinks import ResolvedPath, resolve_symlinks
from filefeed.watch.location import is_within_directory, resolve_directories
from filefeed.watch.position import Position
from filefeed.watch.settings import Settings

# Matches the files of every datastore, relative to the home directory.
_DATASTORE_PATH = rb"/[^/]+/(?:data\.db(?:-wal|-shm|-journal)?\z|(?:watches|interpreters)(?:/|\z))"
_CREATION_EVENTS = EventFlag.CREATE | EventFlag.MOVED_TO
_REMOVAL_EVENTS = EventFlag.DELETE | EventFlag.MOVED_FROM
_MISSING_PATH_ERRORS = FileNotFoundError, NotADirectoryError


class FoundFile(NamedTuple):
    """A regular file, as the scanner saw it."""

    path: bytes  # absolute, and without symlinks
    kind: FileKind
    stat_result: os.stat_result


# The device and inode numbers, which identify a file independently of its paths.
type FileId = tuple[int, int]
# What each changed path now refers to. None means that no relevant file is there.
type PathChanges = dict[bytes, FoundFile | None]


class Scanner:
    """Finds the files at `settings.location`, and adds their directories to `monitor`.

    Without a `reporter`, errors are ignored.
    """

    def __init__(
        self, settings: Settings, monitor: DirectoryMonitor, reporter: Reporter | None
    ) -> None:
        self.is_scan_complete = True  # whether the last scan could list every directory
        self.location_exists = True  # at the last scan
        self._settings = settings
        self._monitor = monitor
        self._reporter = reporter
        self._root = settings.location  # each scan resolves it again
        self._selector = FileSelector(settings, self._root)
        # The location, if it is a file, and the target of each included symlink. The values are
        # the paths through which they were selected.
        self._aliases_by_target: dict[bytes, bytes] = {}
        # For each of those targets, the owners of the untrusted symlinks that lead to it.
        self._symlink_owners_by_target: dict[bytes, set[int]] = {}
        self._symlinks: set[bytes] = set()
        self._tree_directories: set[bytes] = set()
        self._reported_messages: set[str] = set()
        home = settings.collection.home.rstrip(b"/")
        self._is_datastore_path = re.compile(re.escape(home) + _DATASTORE_PATH).match
        self._output_file_ids = set()  # reading these would feed the watch its own output
        for fd_or_path in 1, 2, settings.collection.database_path:
            with suppress(OSError):
                self._output_file_ids.add(get_file_id(os.stat(fd_or_path)))

    def scan_files(
        self, known_inodes: Container[int], known_paths: Iterable[bytes]
    ) -> Iterator[FoundFile]:
        """Yield the included files, the files with a rotated name, and those in `known_inodes`.

        The directories of `known_paths` are listed too, even if they are outside the location.
        """
        self._aliases_by_target, self._symlink_owners_by_target = {}, {}
        self._symlinks, self._tree_directories = set(), set()
        location = self._settings.location
        target = self._watch_symlinks(location).target
        self._root = target if self._settings.is_directory else resolve_directories(location)
        self.is_scan_complete = self.location_exists = os.path.exists(target)
        directories = set(map(dirname, known_paths))
        if self._settings.is_directory:
            self._selector = FileSelector(self._settings, self._root)
            if self._check_ftp_root(target, location):
                yield from self._walk_tree(self._root, known_inodes)
        else:
            self._aliases_by_target[self._root] = location
            if self._check_ftp_root(target, location):
                self._aliases_by_target[target] = location
        directories.update(map(dirname, self._aliases_by_target))
        for directory in directories - self._tree_directories:
            yield from self._stat_entries(self._list_directory(directory), known_inodes)
        # A target may have been listed before its symlink, or be in an unreadable directory.
        for target in self._aliases_by_target:
            if found := self.stat_path(target):
                yield found

    def find_moved_files(
        self, positions: Iterable[Position], is_following: bool
    ) -> Iterator[FoundFile]:
        """Yield the files near the watch that the logs of `positions` may have been rotated to.

        Their own directories are listed again unless the watch `is_following` them with inotify.
        """
        include_own = not (is_following and self._monitor.has_all_watches)
        for path in find_moved_logs(positions, self._tree_directories, include_own):
            is_permitted = is_within_directory(path, self._settings.ftp_root or b"/")
            if is_permitted and (found := self.stat_path(path)):
                yield found

    def resolve_events(self, events: list[DirectoryEvent]) -> PathChanges | None:
        """Return the state of the paths that `events` name, or None if a full scan is needed."""
        changes: PathChanges = {}
        symlink_count = len(self._symlinks)
        for directory, name, mask in dict.fromkeys(events):
            path = join(directory, name)
            is_in_tree = directory in self._tree_directories
            if not name:  # the event is about the directory itself
                if mask & EventFlag.MOVE_SELF or directory == self._root or not is_in_tree:
                    return None
            elif mask & EventFlag.ISDIR:
                if is_in_tree and not mask & _REMOVAL_EVENTS:
                    changes |= {found.path: found for found in self._walk_tree(path, ())}
            elif path in self._symlinks or (
                mask & _CREATION_EVENTS and self._is_included_symlink(path)
            ):
                return None
            elif path not in changes:
                changes[path] = self.stat_path(path)
        return changes if symlink_count == len(self._symlinks) else None

    def stat_path(self, path: bytes) -> FoundFile | None:
        """Return the regular file at `path`; None if there is none or bc-watch itself writes it."""
        return self._stat_file(path, self._classify_path(path))

    def _stat_file(self, path: bytes, kind: FileKind) -> FoundFile | None:
        try:
            stat_result = os.lstat(path)
        except OSError as error:
            if kind == FileKind.INCLUDED and not isinstance(error, _MISSING_PATH_ERRORS):
                self.report_once(format_os_error(error, path))
            return None
        if (
            not stat.S_ISREG(stat_result.st_mode)
            or get_file_id(stat_result) in self._output_file_ids
            or self._is_datastore_path(path)
            or (self._symlink_owners_by_target and not self._check_owner(path, stat_result))
        ):
            return None
        return FoundFile(path, kind, stat_result)

    def get_record_path(self, path: bytes) -> bytes:
        """Return the _file column for records that are read from `path`."""
        location = self._settings.location
        if not self._settings.is_directory:
            return location
        path = self._aliases_by_target.get(path, path)
        if self._root != location and is_within_directory(path, self._root):
            return join(location, path[len(self._root) :].lstrip(b"/"))
        return path

    def open_file(self, path: bytes) -> int | None:
        """Open `path` for reading. On failure return None, and report it unless `path` is gone."""
        try:
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | os.O_NOFOLLOW)
        except OSError as error:
            if not isinstance(error, _MISSING_PATH_ERRORS):
                self.report_once(format_os_error(error, path))
            return None
        # A parent directory may have been replaced by a symlink since it was listed.
        fd_link = b"/proc/self/fd/%d" % fd
        if (self._settings.ftp_root and not self._check_ftp_root(os.readlink(fd_link), path)) or (
            self._symlink_owners_by_target and not self._check_owner(path, os.fstat(fd))
        ):
            os.close(fd)
            return None
        return fd

    def report_once(self, message: str) -> None:
        """Report the error `message` the first time only, because each scan repeats errors."""
        if self._reporter and message not in self._reported_messages:
            self._reported_messages.add(message)
            self._reporter.report_error(message)

    def warn_about_file(self, path: bytes, message: str) -> None:
        """Report `message` about `path`, without affecting the exit status."""
        if self._reporter:
            self._reporter.report_warning(f"{quote_path(path)}: {message}")

    def _check_owner(self, path: bytes, stat_result: os.stat_result) -> bool:
        """Return False, and report it, if only another user's symlink selects the file `path`.

        That user could otherwise have a file imported that they cannot read, or its rotations.
        """
        target = path if path in self._aliases_by_target else get_active_log_path(path)
        owners = self._symlink_owners_by_target.get(target, set())
        if owners <= {stat_result.st_uid} or self._classify_by_globs(path) <= FileKind.ROTATED:
            return True
        self.report_once(
            f"{quote_path(self._aliases_by_target[target])}: symlink not followed: its owner is"
            f" not root, the user of the watch, or the owner of {quote_path(path)}"
        )
        return False

    def _check_ftp_root(self, resolved_path: bytes, path: bytes) -> bool:
        """Return whether --ftp-root permits `resolved_path`. If not, report `path`."""
        ftp_root = self._settings.ftp_root
        if ftp_root and not is_within_directory(resolved_path, ftp_root):
            self.report_once(f"{quote_path(path)}: resolves to a path outside --ftp-root")
            return False
        return True

    def _walk_tree(self, top: bytes, known_inodes: Container[int]) -> Iterator[FoundFile]:
        """Yield the relevant files below `top`, and register its directories and symlinks."""
        pending_directories = [top]
        while pending_directories:
            directory = pending_directories.pop()
            if self._is_datastore_path(directory) or self._selector.is_excluded_directory(
                directory
            ):
                continue
            self._tree_directories.add(directory)
            entries = self._list_directory(directory)
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending_directories.append(entry.path)
                elif entry.is_symlink() and self._classify_path(entry.path) == FileKind.INCLUDED:
                    self._register_symlink(entry.path)
            yield from self._stat_entries(entries, known_inodes)

    def _list_directory(self, directory: bytes) -> list[os.DirEntry[bytes]]:
        """Watch `directory` for events, then return its entries, or none if it is unreadable."""
        self._monitor.add_watch(directory)
        try:
            return list(os.scandir(directory))
        except OSError as error:
            if directory in self._tree_directories and not isinstance(error, _MISSING_PATH_ERRORS):
                self.is_scan_complete = False
                self.report_once(format_os_error(error, directory))
            return []

    def _stat_entries(
        self, entries: list[os.DirEntry[bytes]], known_inodes: Container[int]
    ) -> Iterator[FoundFile]:
        """Yield the files among `entries` that are included, rotated or in `known_inodes`."""
        for entry in entries:
            path = entry.path
            kind = self._classify_path(path)
            is_relevant = (
                kind <= FileKind.ROTATED or entry.inode() in known_inodes or is_rotated_path(path)
            )
            if is_relevant and (found := self._stat_file(path, kind)):
                yield found

    def _watch_symlinks(self, path: bytes) -> ResolvedPath:
        """Resolve `path`, and arrange for a full scan when one of its symlinks changes."""
        resolved = resolve_symlinks(path)
        for symlink in resolved.owners_by_symlink.keys() - self._symlinks:
            self._symlinks.add(symlink)
            self._monitor.add_watch(dirname(symlink))
        return resolved

    def _register_symlink(self, path: bytes) -> None:
        """Include the target of `path`, a symlink in the watched tree."""
        resolved = self._watch_symlinks(path)
        target, owners = resolved.target, resolved.untrusted_owners
        previous_owners = self._symlink_owners_by_target.get(target)
        is_most_trusted = previous_owners is None or owners < previous_owners
        if is_most_trusted and self._check_ftp_root(target, path):
            self._aliases_by_target[target] = path
            self._symlink_owners_by_target[target] = owners

    def _is_included_symlink(self, path: bytes) -> bool:
        return self._classify_path(path) == FileKind.INCLUDED and os.path.islink(path)

    def _classify_path(self, path: bytes) -> FileKind:
        """Return the kind of `path`, without accessing the file system."""
        if path in self._aliases_by_target:
            return FileKind.INCLUDED
        kind = self._classify_by_globs(path)
        if kind == FileKind.UNRELATED and get_active_log_path(path) in self._aliases_by_target:
            return FileKind.ROTATED
        return kind

    def _classify_by_globs(self, path: bytes) -> FileKind:
        """Return the kind that `path` has if no symlink leads to it."""
        is_in_tree = (path.rpartition(b"/")[0] or b"/") in self._tree_directories
        return self._selector.classify_file(path) if is_in_tree else FileKind.UNRELATED


def get_file_id(stat_result: os.stat_result) -> FileId:
    return stat_result.st_dev, stat_result.st_ino


def get_stat_signature(stat_result: os.stat_result) -> str:
    """Return the size and mtime in `stat_result`, in the format of `Position.stat_signature`."""
    return f"{stat_result.st_size} {stat_result.st_mtime_ns}"
