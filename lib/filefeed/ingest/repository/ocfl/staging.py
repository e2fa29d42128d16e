"""Writes new objects and versions outside the storage root, and renames them into it."""

import errno
import os
import shutil
from contextlib import suppress

from filefeed.core.path_text import join_path
from filefeed.ingest.filesystem import remove_file, sync_paths, write_file
from filefeed.ingest.repository.ocfl.metadata import CorruptionError
from filefeed.ingest.repository.ocfl.objects import INVENTORY_DIGEST_FILE, INVENTORY_FILE
from filefeed.ingest.repository.ocfl.repair import ObjectRepair
from filefeed.ingest.repository.ocfl.versions import NewVersion

# The inventory is replaced last, because it determines whether the update is complete.
_ROOT_INVENTORY_FILES = INVENTORY_DIGEST_FILE, INVENTORY_FILE
_PREFIX_DIRECTORY_SUFFIX = b".branch"


class StagingArea:
    """The stage/ directory in `work_directory`, for the storage root `root`.

    Every `object_path` parameter is relative to `root`. The caller holds the lock of that object.
    """

    def __init__(self, root: bytes, work_directory: bytes) -> None:
        self._root = root
        self._work_directory = work_directory
        self.directory = join_path(work_directory, b"stage")

    def list_object_paths(self) -> list[bytes]:
        """Return the object path of each entry in the staging area."""
        return [name.replace(b"+", b"/") for name in os.listdir(self.directory)]

    def create_marker(self) -> bytes:
        """Create an empty directory, whose only effect is that the staging area is not empty."""
        path = join_path(self.directory, b"commit-%b" % os.urandom(8).hex().encode())
        os.mkdir(path)
        return path

    def write_version(self, object_path: bytes, version: NewVersion) -> list[bytes]:
        """Stage `version` without syncing it. Return the created files and directories."""
        staged_directory = self._get_staged_directory(object_path)
        try:
            os.mkdir(staged_directory)
        except FileExistsError:  # left by an ingester that died after this one started
            shutil.rmtree(staged_directory)
            os.mkdir(staged_directory)
        created_paths = [staged_directory]
        for relative_path in version.directories:
            path = join_path(staged_directory, relative_path)
            os.mkdir(path)
            created_paths.append(path)
        for relative_path, data in version.files.items():
            path = join_path(staged_directory, relative_path)
            write_file(path, data)
            created_paths.append(path)
        return created_paths

    def commit_new_object(self, object_path: bytes) -> None:
        """Rename a staged new object into the storage root."""
        staged_directory = self._get_staged_directory(object_path)
        target = join_path(self._root, object_path)
        try:
            os.rename(staged_directory, target)
        except FileNotFoundError:
            _rename_with_prefix_directory(staged_directory, target)

    def commit_versions(self, version_names: dict[bytes, bytes]) -> None:
        """Add staged versions, given by object path in `version_names`, to existing objects.

        The rename of the version directory is the commit point. The root inventory is replaced
        only after that rename is durable.
        """
        for object_path, version_name in version_names.items():
            self._move_to_object(object_path, version_name)
        sync_paths([join_path(self._root, object_path) for object_path in version_names])
        for object_path in version_names:
            for name in _ROOT_INVENTORY_FILES:
                self._move_to_object(object_path, name)
            os.rmdir(self._get_staged_directory(object_path))

    def recover_object(self, object_path: bytes) -> None:
        """Complete an update that passed its commit point, and delete all other staged files."""
        directory = join_path(self._root, object_path)
        staged_directory = self._get_staged_directory(object_path)
        if os.path.isdir(directory):
            with suppress(CorruptionError):  # a file that needs this object reports the damage
                ObjectRepair(directory, self._work_directory)
        for path in staged_directory, staged_directory + _PREFIX_DIRECTORY_SUFFIX:
            if os.path.isdir(path):
                shutil.rmtree(path, ignore_errors=True)
            else:
                remove_file(path)

    def _get_staged_directory(self, object_path: bytes) -> bytes:
        return join_path(self.directory, object_path.replace(b"/", b"+"))

    def _move_to_object(self, object_path: bytes, name: bytes) -> None:
        source = join_path(self._get_staged_directory(object_path), name)
        os.rename(source, join_path(self._root, object_path, name))


def _rename_with_prefix_directory(staged_directory: bytes, target: bytes) -> None:
    """Rename `staged_directory` to `target`, whose parent directory does not exist.

    OCFL forbids empty directories, so the parent is staged too, and is renamed into the storage
    root with the object already in it.
    """
    prefix_directory, name = os.path.split(target)
    staged_prefix_directory = staged_directory + _PREFIX_DIRECTORY_SUFFIX
    if os.access(staged_prefix_directory, os.F_OK):
        shutil.rmtree(staged_prefix_directory)
    os.mkdir(staged_prefix_directory)
    os.rename(staged_directory, join_path(staged_prefix_directory, name))
    try:
        os.rename(staged_prefix_directory, prefix_directory)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        # Another worker created the prefix directory first.
        os.rename(join_path(staged_prefix_directory, name), target)
        os.rmdir(staged_prefix_directory)
