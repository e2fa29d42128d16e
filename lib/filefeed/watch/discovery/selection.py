"""Decide by its path whether --include and --exclude select a file of a watched directory."""

import re
from enum import IntEnum
from os.path import dirname, join

from filefeed.core.globs import GlobSet
from filefeed.watch.discovery.rotation_names import get_active_log_path
from filefeed.watch.location import is_within_directory
from filefeed.watch.settings import Settings

# The names of the temporary files of Vim, Emacs, rsync and NFS.
_is_temporary_name = re.compile(
    rb"(?s).*~|\..*\.sw[a-px]|#.*#|\.#.*|\..+\.[A-Za-z0-9]{6}|\.nfs[0-9a-f]+"
).fullmatch


class FileKind(IntEnum):
    """How a path relates to the watch. A lower value takes precedence among hard links.

    An EXCLUDED or UNRELATED file is read only if it continues a file that was already read.
    """

    INCLUDED = 0  # selected by the location and the globs
    ROTATED = 1  # not selected, but named like a rotation of a path that is
    EXCLUDED = 2  # in the watched tree, but rejected by the globs or a temporary file
    UNRELATED = 3  # outside the watched tree


class FileSelector:
    """Applies the globs of `settings` to paths below `root`, the resolved location."""

    def __init__(self, settings: Settings, root: bytes) -> None:
        self._root = root
        base_prefixes = [join(settings.location, b""), join(root, b"")]
        self._include = GlobSet(settings.include, base_prefixes) if settings.include else None
        self._exclude = GlobSet(settings.exclude, base_prefixes) if settings.exclude else None

    def classify_file(self, path: bytes) -> FileKind:
        """Return the kind of the file `path`, whose directory is not excluded."""
        if self._exclude and self._is_excluded_file(path):
            return FileKind.EXCLUDED
        is_temporary = _is_temporary_name(path.rpartition(b"/")[2])
        if not self._include:
            return FileKind.EXCLUDED if is_temporary else FileKind.INCLUDED
        if self._matches_globs(self._include, path):
            return FileKind.INCLUDED
        is_rotation = self._matches_globs(self._include, get_active_log_path(path))
        return FileKind.ROTATED if is_rotation and not is_temporary else FileKind.EXCLUDED

    def is_excluded_directory(self, path: bytes) -> bool:
        return path != self._root and self._matches_globs(self._exclude, path, is_directory=True)

    def includes_directory(self, path: bytes) -> bool:
        """Return whether `path` is in the tree, and neither it nor a parent is excluded."""
        if not is_within_directory(path, self._root):
            return False
        while path != self._root and not self.is_excluded_directory(path):
            path = dirname(path)
        return path == self._root

    def _is_excluded_file(self, path: bytes) -> bool:
        """Return whether --exclude matches `path` or the log that it was rotated from.

        A rotation is not excluded with its log if --include matches it but not the log.
        """
        if self._matches_globs(self._exclude, path):
            return True
        log_path = get_active_log_path(path)
        return (
            log_path != path
            and self._matches_globs(self._exclude, log_path)
            and (
                self._matches_globs(self._include, log_path)
                or not self._matches_globs(self._include, path)
            )
        )

    def _matches_globs(
        self, globs: GlobSet | None, path: bytes, *, is_directory: bool = False
    ) -> bool:
        """Return whether one of `globs` matches `path`."""
        if not globs:
            return False
        directory, _, name = path[len(self._root.rstrip(b"/")) :].rpartition(b"/")
        return not globs.filter_unmatched(directory + b"/", [name], are_directories=is_directory)
