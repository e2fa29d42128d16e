"""The catalog: the PIDs of all objects that were ever stored, by which a loss is noticed.

One copy is in the storage root, so that a backup includes it. The other is in the work directory,
so that it outlasts the root. A PID is appended only after its object has entered the root.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import unquote

from filefeed.core.path_text import decode_with_replacement, join_path
from filefeed.ingest.filesystem import path_exists, read_file, sync_paths, write_file
from filefeed.ingest.locks import lock_catalog
from filefeed.ingest.repository.ocfl import layout
from filefeed.ingest.repository.ocfl.pids import PID_PATTERN

CATALOG_FILE = b"filefeed-objects.txt"


class Catalog:
    """The two copies of the catalog of the storage root `root`."""

    def __init__(self, root: bytes, work_directory: bytes) -> None:
        self._root = root
        self._work_directory = work_directory
        self.paths = [join_path(directory, CATALOG_FILE) for directory in (root, work_directory)]

    def has_both_copies(self) -> bool:
        return all(map(path_exists, self.paths))

    def has_entries(self) -> bool:
        return any(path_exists(path) and os.path.getsize(path) for path in self.paths)

    def read_pids(self) -> set[str]:
        """Return the PIDs that are in either copy."""
        return set().union(*map(_read_pids, self.paths))

    def append_pids(self, pids: Collection[str]) -> None:
        """Append `pids` to both copies, without syncing them."""
        if pids:
            with lock_catalog(self._work_directory):  # O_APPEND is not atomic on NFS
                for path in self.paths:
                    _append_pids(path, pids)

    def add_stored_objects(self) -> None:
        """Add to each copy the objects in the root that it lacks, and sync it."""
        directories = layout.iter_object_directories(layout.list_prefix_directories(self._root))
        names = (unquote(os.path.basename(directory)) for directory in directories)
        stored_pids = set(filter(PID_PATTERN.fullmatch, names))
        with lock_catalog(self._work_directory):
            for path in self.paths:
                _append_pids(path, sorted(stored_pids - _read_pids(path)))
        sync_paths([*self.paths, self._root, self._work_directory])


def _read_pids(path: bytes) -> set[str]:
    """Return the PIDs in `path`. The pattern skips a PID that an interrupted write truncated."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return set(PID_PATTERN.findall(decode_with_replacement(read_file(path))))
    return set()


def _append_pids(path: bytes, pids: Collection[str]) -> None:
    write_file(path, "".join(f"{pid}\n" for pid in pids).encode(), append=True)
