"""Restores the damaged files of an object from their copies, or from a file delivered again."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from filefeed.core.path_text import join_path
from filefeed.ingest.filesystem import get_temporary_path, replace_file, sync_paths
from filefeed.ingest.model.programme import Identifier, Programme
from filefeed.ingest.model.submission import Submission
from filefeed.ingest.repository.ocfl import versions
from filefeed.ingest.repository.ocfl.metadata import (
    CorruptionError,
    Inventory,
    ObjectMetadata,
    encode_json,
    read_required_file,
)
from filefeed.ingest.repository.ocfl.objects import (
    INVENTORY_DIGEST_FILE,
    INVENTORY_FILE,
    OBJECT_DECLARATION_CONTENT,
    OBJECT_DECLARATION_FILE,
    OcflObject,
    compute_digest,
    decode_inventory,
)

_VERSION_NAME = re.compile(rb"v[1-9]\d*")


class ObjectRepair:
    """Restores the inventories of the object in `directory`, and on request its content.

    Only bytes with the recorded digest are written, through a temporary file in `work_directory`.
    The caller holds the lock of the object. Raise CorruptionError if no inventory is intact.
    """

    def __init__(self, directory: bytes, work_directory: bytes) -> None:
        self.has_restored_files = False
        self._directory = directory
        self._work_directory = work_directory
        self._inventory = self._restore_inventories()
        self._restore_file(OBJECT_DECLARATION_FILE, OBJECT_DECLARATION_CONTENT)

    def restore_content(self, contents: Iterable[bytes]) -> None:
        """Restore the files of any version that should equal one of `contents`."""
        for data in contents:
            for content_path in self._inventory.manifest.get(compute_digest(data), ()):
                self._restore_file(content_path.encode(), data)

    def restore_programme(self, submission: Submission, programme: Programme) -> OcflObject:
        """Restore the files that `programme` reproduces, and return the latest version."""
        content = versions.build_programme_content(submission, programme, programme.summary)
        self.restore_content([*content.values(), versions.WITHDRAWN_CONTENT])
        with suppress(CorruptionError):
            return OcflObject(self._directory)
        # object.json also depends on its format and on the identifiers of the version before it.
        for previous_identifiers in [], *self._list_stored_identifiers():
            summary = versions.merge_identifiers(programme, previous_identifiers)
            metadata = versions.build_metadata(submission, programme, summary)
            format_1_variants = (
                ObjectMetadata(1, metadata.label, identifiers, metadata.relations)
                for identifiers in (metadata.identifiers, metadata.identifiers[:1])
            )
            self.restore_content(map(encode_json, [metadata, *format_1_variants]))
        return OcflObject(self._directory)

    def _list_stored_identifiers(self) -> list[list[Identifier]]:
        """Return the identifiers of each version that can be read."""
        identifier_lists = []
        for version_name in self._inventory.versions:
            with suppress(CorruptionError):
                if summary := OcflObject(self._directory, version_name).summary:
                    identifier_lists.append(summary.identifiers)
        return identifier_lists

    def _restore_inventories(self) -> Inventory:
        """Make the inventories in the root and the head version equal the latest intact one.

        This also completes an update that was interrupted after its commit point.
        """
        names = os.listdir(self._directory) if os.path.isdir(self._directory) else []
        version_names = filter(_VERSION_NAME.fullmatch, names)
        last_version = max(version_names, key=lambda name: int(name[1:]), default=b"v1")
        prefixes = b"", last_version + b"/"
        copies = [self._read_file(prefix + INVENTORY_FILE) for prefix in prefixes]
        digest_lines = b"".join(self._read_file(p + INVENTORY_DIGEST_FILE) for p in prefixes)
        intact = {
            data: decode_inventory(join_path(self._directory, INVENTORY_FILE), data)
            for data in set(filter(None, copies))
            if compute_digest(data).encode() in digest_lines or not digest_lines
        }
        if not intact:
            raise CorruptionError(self._directory, "no copy of the inventory is intact")
        data = max(intact, key=lambda data: len(intact[data].versions))
        for prefix in intact[data].head.encode() + b"/", b"":
            for name, content in versions.build_inventory_files(data).items():
                self._restore_file(prefix + name, content)
        return intact[data]

    def _read_file(self, relative_path: bytes) -> bytes:
        """Return the content of `relative_path`, or nothing if it is missing."""
        try:
            return read_required_file(join_path(self._directory, relative_path))
        except CorruptionError:
            return b""

    def _restore_file(self, relative_path: bytes, data: bytes) -> None:
        """Give `relative_path` the content `data`, unless it has it."""
        actual = self._read_file(relative_path)
        is_digest_file = relative_path.endswith(INVENTORY_DIGEST_FILE)  # with any separator
        if actual == data or (is_digest_file and actual.split() == data.split()):
            return
        path = join_path(self._directory, relative_path)
        temporary_path = get_temporary_path(join_path(self._work_directory, b"repair"), path)
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            replace_file(path, data, temporary_path)
        except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            raise CorruptionError(path, str(error.strerror)) from None
        sync_paths([self._directory, join_path(self._directory, relative_path.split(b"/")[0])])
        self.has_restored_files = True
