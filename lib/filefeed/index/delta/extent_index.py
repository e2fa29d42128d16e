"""An in-memory index from directories to the extents of files that hold their records."""

import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from struct import Struct

from filefeed.index.format.record import lowercase_path
from filefeed.index.settings import Settings

# Takes file names in one directory. Returns text that includes their records, if any.
type RecordLookup = Callable[[list[bytes]], bytes]

_EXTENT = Struct("IQI")  # file descriptor, offset and length
# If the records of a directory are at most this large, a lookup returns all of them.
_MAX_UNINDEXED_DIRECTORY_BYTES = 1 << 18


class ExtentIndex(ExitStack, ABC):
    """Finds records by directory, in files that stay open until the context manager exits.

    Directory paths are relative to the base directory, and have a slash at both ends.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        # Converts a path to the letter case that it has in an identifier.
        self.fold_case: Callable[[bytes], bytes] = lowercase_path if settings.lowercase else bytes
        self._extents_by_directory: defaultdict[bytes, bytearray] = defaultdict(bytearray)

    @abstractmethod
    def read_file_names(self, directory_path: bytes) -> set[bytes]:
        """Return the names of the files that are expected in a listed `directory_path`."""

    @abstractmethod
    def _find_records(self, text: bytes) -> Iterator[tuple[bytes, re.Match[bytes]]]:
        """Yield the file name and the match of each record in `text`."""

    def list_directories(self) -> list[bytes]:
        """Return the sorted paths of the directories that have records."""
        return sorted(path for path in self._extents_by_directory if path.startswith(b"/"))

    def create_record_lookup(self, directory_path: bytes) -> RecordLookup:
        """Return the RecordLookup for the files in `directory_path`."""
        extents = self._extents_by_directory.get(self.fold_case(directory_path), b"")
        total_bytes = sum(length for _, _, length in _EXTENT.iter_unpack(extents))
        if total_bytes <= _MAX_UNINDEXED_DIRECTORY_BYTES:
            all_records = self._read_extents(extents)
            return lambda names: all_records

        # Hashes need less memory than names. A collision only adds records to the result.
        extents_by_name_hash: defaultdict[int, bytearray] = defaultdict(bytearray)
        for fd, offset, length in _EXTENT.iter_unpack(extents):
            for name, match in self._find_records(os.pread(fd, length, offset)):
                start, end = match.span()
                extents_by_name_hash[hash(name)] += _EXTENT.pack(fd, offset + start, end - start)

        def read_records(names: list[bytes]) -> bytes:
            name_extents = [
                extents_by_name_hash.get(hash(self.fold_case(name)), b"") for name in names
            ]
            return self._read_extents(b"".join(name_extents))

        return read_records

    def _add_extent(
        self, directory_path: bytes, fd: int, offset: int, match: re.Match[bytes]
    ) -> None:
        """Add the records of `match`, whose searched text is at `offset` in file `fd`."""
        start, end = match.span()
        self._extents_by_directory[directory_path] += _EXTENT.pack(fd, offset + start, end - start)

    def _iter_directory_texts(self, directory_path: bytes) -> Iterator[bytes]:
        """Yield the text of each extent of a listed `directory_path`."""
        for fd, offset, length in _EXTENT.iter_unpack(self._extents_by_directory[directory_path]):
            yield os.pread(fd, length, offset)

    def _read_extents(self, extents: bytes | bytearray) -> bytes:
        """Return the concatenated text of `extents`, an array of _EXTENT structs."""
        texts = [
            os.pread(fd, length, offset) for fd, offset, length in _EXTENT.iter_unpack(extents)
        ]
        # The last line of a file may lack its newline.
        return b"".join([text if text.endswith(b"\n") else text + b"\n" for text in texts])
