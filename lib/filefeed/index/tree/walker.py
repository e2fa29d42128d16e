"""Traverse a tree in a fixed order: a directory's files by name, then its subdirectories."""

import errno
import os
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from stat import ST_CTIME, ST_MTIME
from typing import NamedTuple

from xxhash import xxh3_128_digest

from filefeed.core.errors import FatalError, format_os_error
from filefeed.core.path_text import quote_path
from filefeed.core.reporter import Reporter
from filefeed.index.format.record import lowercase_path
from filefeed.index.settings import Settings
from filefeed.index.tree.filters import PathFilter
from filefeed.index.tree.selection import PathSelection

# Intervals (start, end] in seconds since 1970. A path that was read within one may now refer to
# another file, because an ancestor directory was renamed or a symlink on the path was replaced.
# Neither event changes the ctime of the file.
type RenameIntervals = tuple[tuple[float, float], ...]

# The device and inode numbers of a directory.
type _DirectoryId = tuple[int, int]

# Symlinks to directories that contain further symlinks multiply the paths exponentially.
_MAX_PATHS_PER_SYMLINK = 1000

# The errors of a dangling symlink, a symlink loop, or an entry that was just deleted.
_NO_TARGET_ERRNOS = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP}


class Directory(NamedTuple):
    """A directory that the traversal has reached."""

    path: bytes  # for system calls; has a trailing slash
    relative_path: bytes  # relative to the base directory; has a slash at both ends
    rename_intervals: RenameIntervals


# A directory, and the names of files in it.
type DirectoryListing = tuple[Directory, list[bytes]]


class TreeWalker:
    """A single-use iterable of the listings of the files to index. No listing is empty.

    `unreadable_paths` and `other_shard_file_count` are complete once the iteration has ended.
    """

    def __init__(
        self, base_path: bytes, selection: PathSelection, settings: Settings, reporter: Reporter
    ) -> None:
        self.base_path = base_path
        self.selection = selection
        # Relative to the base directory. The path of a directory has a trailing slash.
        self.unreadable_paths: set[bytes] = set()
        self.other_shard_file_count = 0
        self._filter = PathFilter(settings, self._report_invalid_typo3_path)
        self._reporter = reporter
        self._lowercase = settings.lowercase
        self._identifier_hashes: set[bytes] = set()  # used only with --lowercase
        self._excluded_files: list[tuple[bytes, bytes]] = []  # resolved file name and path
        self._visit_counts_by_symlink: Counter[tuple[_DirectoryId, bytes]] = Counter()
        self._unreachable_targets: set[bytes] = set()
        self.exclude_files(b"/dev/stdout")

    def exclude_files(self, *paths: bytes) -> None:
        """Omit the index files at `paths`: an index cannot contain a correct record of itself."""
        self._excluded_files += [(os.path.basename(os.path.realpath(path)), path) for path in paths]

    def __iter__(self) -> Iterator[DirectoryListing]:
        for directory, all_names in self._walk_directories():
            names = self._filter.filter_shard(directory.relative_path, all_names)
            self.other_shard_file_count += len(all_names) - len(names)
            names = sorted(self._filter.filter_files(directory.relative_path, names))
            for name, excluded_path in self._excluded_files:
                with suppress(OSError):  # the scanner reports the error when it opens the file
                    if name in names and os.path.samefile(directory.path + name, excluded_path):
                        names.remove(name)
            if self._lowercase:
                names = [name for name in names if self._claim_identifier(directory, name)]
            if names:
                yield directory, names

    def _walk_directories(self) -> Iterator[DirectoryListing]:
        """Yield each selected directory, depth first, with its unfiltered file names."""
        base = Directory(os.path.join(self.base_path, b""), b"/", ())
        stack: list[tuple[Directory, PathSelection, tuple[_DirectoryId, ...]]]
        stack = [(base, self.selection, ())]
        while stack:
            directory, selection, ancestor_ids = stack.pop()
            try:
                stat_result = os.stat(directory.path)
                directory_id = stat_result.st_dev, stat_result.st_ino
                if selection is None and directory_id in ancestor_ids:
                    continue  # a symlink loop
                if ancestor_ids:
                    directory = self._track_symlink(directory, parent_id=ancestor_ids[-1])
                directory = _add_rename_interval(directory, stat_result)
                if selection is None:
                    file_names, directory_names = self._list_all_entries(directory)
                else:
                    file_names, directory_names = self._list_selected_entries(directory, selection)
            except OSError as error:
                self._reporter.report_error(format_os_error(error, directory.path.rstrip(b"/")))
                self.unreadable_paths.add(directory.relative_path)
                continue
            yield directory, file_names
            path, relative_path, rename_intervals = directory
            directory_names = self._filter.filter_directories(relative_path, directory_names)
            for name in sorted(directory_names, reverse=True):
                child = Directory(path + name + b"/", relative_path + name + b"/", rename_intervals)
                child_selection = None if selection is None else selection[name]
                stack.append((child, child_selection, (*ancestor_ids, directory_id)))

    def _track_symlink(self, directory: Directory, parent_id: _DirectoryId) -> Directory:
        """If `directory` is a symlink, count the visit, and add the link's rename interval."""
        link_path = directory.path[:-1]
        link_stat = os.lstat(link_path)
        if not stat.S_ISLNK(link_stat.st_mode):
            return directory
        link_key = parent_id, os.path.basename(link_path)
        self._visit_counts_by_symlink[link_key] += 1
        if self._visit_counts_by_symlink[link_key] > _MAX_PATHS_PER_SYMLINK:
            raise FatalError(
                f"{quote_path(link_path)}: more than {_MAX_PATHS_PER_SYMLINK:,} paths lead to this"
                " symbolic link; remove or --exclude the links that multiply them"
            )
        intervals = (*directory.rename_intervals, (0, link_stat[ST_CTIME]))
        return directory._replace(rename_intervals=intervals)

    def _list_all_entries(self, directory: Directory) -> tuple[list[bytes], list[bytes]]:
        """Return the names of the regular files and of the subdirectories in `directory`."""
        file_names, directory_names = [], []
        with os.scandir(directory.path) as entries:
            for entry in entries:
                try:
                    if entry.is_file():
                        file_names.append(entry.name)
                    elif entry.is_dir():
                        directory_names.append(entry.name)
                except OSError as error:
                    self._report_entry_error(directory.relative_path + entry.name, error)
        return file_names, directory_names

    def _list_selected_entries(
        self, directory: Directory, selection: dict[bytes, PathSelection]
    ) -> tuple[list[bytes], list[bytes]]:
        """Like `_list_all_entries`, but only for the names in `selection`."""
        file_names, directory_names = [], []
        for name, child_selection in selection.items():
            if child_selection != {}:
                directory_names.append(name)
                continue
            try:
                if stat.S_ISREG(os.stat(directory.path + name).st_mode):
                    file_names.append(name)
            except OSError as error:
                self._report_entry_error(directory.relative_path + name, error)
        return file_names, directory_names

    def _report_entry_error(self, relative_path: bytes, error: OSError) -> None:
        """Handle the `error` of a stat call on `relative_path`, whose file type is unknown."""
        # ELOOP can also mean that the target exists, but behind the kernel's limit of 40 symlinks.
        is_too_deep = error.errno == errno.ELOOP and os.path.exists(
            target_path := os.path.realpath(error.filename)
        )
        if error.errno in _NO_TARGET_ERRNOS and not is_too_deep:
            return
        self.unreadable_paths |= {relative_path, relative_path + b"/"}
        if is_too_deep:
            if target_path in self._unreachable_targets:
                return
            self._unreachable_targets.add(target_path)
        self._reporter.report_error(format_os_error(error))

    def _report_invalid_typo3_path(self, relative_path: bytes) -> None:
        self._reporter.report_error(
            f"{quote_path(os.path.join(self.base_path, relative_path[1:]))}: skipped, because"
            " a name with a backslash or a trailing space aborts TYPO3's indexer"
        )

    def _claim_identifier(self, directory: Directory, name: bytes) -> bool:
        """Reserve the lower-case identifier of a file. Report a collision and return False."""
        identifier_hash = xxh3_128_digest(lowercase_path(directory.relative_path + name))
        if identifier_hash in self._identifier_hashes:
            self._reporter.report_error(
                f"{quote_path(directory.path + name)}:"
                " another file has the same identifier in lower case; skipped"
            )
            return False
        self._identifier_hashes.add(identifier_hash)
        return True


def _add_rename_interval(directory: Directory, stat_result: os.stat_result) -> Directory:
    """Return `directory` with the interval in which it may have been renamed, if there is one."""
    path, relative_path, intervals = directory
    # A rename updates the ctime of a directory and of its parent, but not the directory's mtime.
    if stat_result[ST_MTIME] < stat_result[ST_CTIME]:
        parent_ctime = os.stat(path + b"..")[ST_CTIME]
        intervals += ((stat_result[ST_MTIME], min(stat_result[ST_CTIME], parent_ctime)),)
    return Directory(path, relative_path, intervals)
