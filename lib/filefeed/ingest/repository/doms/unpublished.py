"""Records the DOMS objects that rtv-ingest has created and not yet published."""

import os

from xxhash import xxh3_128_hexdigest

from filefeed.core.path_text import join_path
from filefeed.ingest.filesystem import remove_file, sync_paths, write_file
from filefeed.ingest.model.programme import Identifier

# A PID, or the primary identifier of an object that was requested and whose PID is not yet known.
type Entry = str | Identifier


class UnpublishedObjects:
    """A durable set with one file per entry. --cleanup deletes only objects that are in it."""

    def __init__(self, work_directory: bytes) -> None:
        self.directory = join_path(work_directory, b"unpublished")

    def __contains__(self, entry: Entry) -> bool:
        return os.path.exists(self._get_entry_path(entry))

    def add_entry(self, entry: Entry) -> None:
        path = self._get_entry_path(entry)
        write_file(path, f"{entry}\n".encode())
        sync_paths([path, self.directory])

    def remove_entries(self, *entries: Entry) -> None:
        """Remove those of `entries` that are in the set."""
        for entry in entries:
            if entry in self:
                remove_file(self._get_entry_path(entry))
                sync_paths([self.directory])

    def _get_entry_path(self, entry: Entry) -> bytes:
        key = entry.to_key() if isinstance(entry, Identifier) else entry.encode()
        return join_path(self.directory, xxh3_128_hexdigest(key).encode())
