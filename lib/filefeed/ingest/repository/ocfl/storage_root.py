"""Opens or creates a storage root, recovers it after a crash, and commits versions to it."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress

from filefeed.core.errors import FatalError
from filefeed.core.path_text import join_path, quote_path
from filefeed.ingest import locks
from filefeed.ingest.filesystem import (
    ensure_directories,
    ensure_private_directory,
    get_private_umask,
    path_exists,
    restrict_umask,
    sync_paths,
)
from filefeed.ingest.repository.ocfl import layout
from filefeed.ingest.repository.ocfl.catalog import Catalog
from filefeed.ingest.repository.ocfl.identifier_index import (
    FORMAT_1_INDEX_FILE,
    IdentifierIndex,
    IndexEntry,
)
from filefeed.ingest.repository.ocfl.metadata import CorruptionError
from filefeed.ingest.repository.ocfl.objects import OcflObject
from filefeed.ingest.repository.ocfl.staging import StagingArea
from filefeed.ingest.repository.ocfl.versions import NewVersion
from filefeed.ingest.settings import Directories


class StorageRoot:
    """The storage root `directories.repository`, opened for writing.

    `umask` gives a new file no permission for group or others that the root's declaration lacks.
    """

    def __init__(self, directories: Directories) -> None:
        """Initialize the storage root if necessary, and recover from an earlier crash."""
        self.path = os.path.realpath(directories.repository)
        self.work_directory = directories.work
        self.index = IdentifierIndex(self.path, self.work_directory)
        self._staging = StagingArea(self.path, self.work_directory)
        self._catalog = Catalog(self.path, self.work_directory)
        if os.path.ismount(self.path):
            raise FatalError(
                f"{quote_path(self.path)}: a mount point cannot be the repository, because "
                "objects are staged in a sibling directory; set --repository to a subdirectory"
            )
        has_objects = self._has_ever_had_objects()  # first: another ingester may be initializing
        if layout.is_initialized(self.path):
            declaration_mode = os.stat(join_path(self.path, layout.ROOT_DECLARATION_FILE)).st_mode
            self.umask = _get_matching_umask(declaration_mode)
        elif has_objects:
            raise FatalError(
                f"{quote_path(self.path)}: the repository has vanished; restore it, "
                f"or remove {quote_path(self.work_directory)} to start a new one"
            )
        else:
            self.umask = get_private_umask()
        ensure_private_directory(directories.repository)
        with restrict_umask(self.umask):
            ensure_directories(self.work_directory, self._staging.directory)
            if self._needs_recovery():
                self._recover_root()

    def _has_ever_had_objects(self) -> bool:
        has_format_1_index = path_exists(join_path(self.work_directory, FORMAT_1_INDEX_FILE))
        return has_format_1_index or self._catalog.has_entries()

    def _needs_recovery(self) -> bool:
        is_complete = layout.is_initialized(self.path) and self._catalog.has_both_copies()
        return not is_complete or bool(self._staging.list_object_paths())

    def _recover_root(self) -> None:
        """Wait until no other ingester is writing, then complete any interrupted operations."""
        with locks.lock_identifiers(self.work_directory), locks.lock_objects(self.work_directory):
            if not self._needs_recovery():
                return
            if not layout.is_initialized(self.path):
                layout.initialize_root(self.path, self.work_directory)
            self._catalog.add_stored_objects()
            for object_path in self._staging.list_object_paths():
                self._staging.recover_object(object_path)

    def update_index(self, on_progress: Callable[[], None]) -> None:
        """Rebuild the identifier index if necessary, calling `on_progress` for each object."""
        with restrict_umask(self.umask):
            ensure_directories(self._staging.directory)
            if not self.index.is_current():
                with locks.lock_identifiers(self.work_directory):
                    if not self.index.is_current():
                        self._catalog.add_stored_objects()
                        self.index.rebuild_index(self._scan_index_entries(on_progress))

    def _scan_index_entries(self, on_progress: Callable[[], None]) -> Iterator[IndexEntry]:
        """Yield an entry per programme. A damaged object is found by its derived PID instead."""
        for directory in layout.iter_object_directories(layout.list_prefix_directories(self.path)):
            on_progress()
            with suppress(CorruptionError):
                if summary := (stored := OcflObject(directory)).summary:
                    yield IndexEntry(stored.pid, summary)

    def commit_versions(
        self,
        versions: Iterable[NewVersion],
        index_entries: list[IndexEntry],
        unchanged_pids: Collection[str] = (),
    ) -> None:
        """Stage and sync all `versions`, and only then rename any of them into the storage root.

        The objects with `unchanged_pids` are synced too, because a crashed run may have left them.
        """
        staged_paths = [self._staging.directory]
        new_pids: dict[bytes, str] = {}  # by object path
        version_names: dict[bytes, bytes] = {}  # of updated objects, by object path
        with restrict_umask(self.umask):
            try:
                for version in versions:
                    object_path = layout.get_object_path(version.pid)
                    if version.name == "v1":
                        new_pids[object_path] = version.pid
                    else:
                        version_names[object_path] = version.name.encode()
                    staged_paths += self._staging.write_version(object_path, version)
                if new_pids or version_names:
                    sync_paths(staged_paths)
                self.index.add_entries(index_entries)
                self._commit_new_objects(new_pids)
                self._staging.commit_versions(version_names)
            except BaseException:
                for object_path in *new_pids, *version_names:
                    with suppress(OSError, FatalError):
                        self._staging.recover_object(object_path)
                raise
        existing_paths = [*version_names, *map(layout.get_object_path, unchanged_pids)]
        relative_paths = {*existing_paths, *map(os.path.dirname, [*existing_paths, *new_pids])}
        root_paths = [join_path(self.path, path) for path in relative_paths]
        sync_paths([self.path, *root_paths, *(self._catalog.paths if new_pids else ())])

    def _commit_new_objects(self, pids_by_path: dict[bytes, str]) -> None:
        if pids_by_path:
            marker_path = self._staging.create_marker()
            for object_path in pids_by_path:
                self._staging.commit_new_object(object_path)
            self._catalog.append_pids(pids_by_path.values())
            os.rmdir(marker_path)  # if it remains, the next start completes the catalog


def _get_matching_umask(file_mode: int) -> int:
    """Return the umask bits that deny what `file_mode` denies, with search tied to read access."""
    denied_bits = ~file_mode & 0o066
    return denied_bits | (denied_bits & 0o044) >> 2
