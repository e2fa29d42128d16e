"""An offset index over previous index files, for looking up the records of a directory.

Only extents are held in memory. Text that is read from an extent is parsed again before use, so
an index file that is truncated or rewritten during the run causes only cache misses.
"""

import os
import re
import stat
from collections.abc import Iterator

from filefeed.core import stdio
from filefeed.core.errors import FatalError
from filefeed.core.reporter import Reporter
from filefeed.index.delta.extent_index import ExtentIndex
from filefeed.index.format import go_compat, reader
from filefeed.index.format.reader import Block, MalformedIndexError, TruncatedIndexError
from filefeed.index.format.record import unescape_field
from filefeed.index.settings import Settings

_MD5_SAMPLE_BYTES = 8192

# These patterns locate records without validating them. _RECORD_START extends to the start of the
# identifier, and has a placeholder for the storage field.
_RECORD_START = rb'file:"\w++"' + rb',"[^"]++"' * 4 + rb',"%b","[^"]++","[^"]++","'
_FILE_NAME = rb'[^"\\/]*+(?:\\.[^"\\/]*+)*+'
_DIRECTORY_PATH = rb"(?:%b/)*+" % _FILE_NAME
_RECORD_END = rb'",.*+\s++meta:.*+\s*+'
# One record. Its only group is the file name.
_RECORD = _RECORD_START % rb"\d++" + _DIRECTORY_PATH + b"(%b)" % _FILE_NAME + _RECORD_END
# Consecutive records that have the same storage and directory.
_DIRECTORY_RUN = b"%b(?P<directory>%b)%b(?:%b(?P=directory)%b)*+" % (
    _RECORD_START % rb"(?P<storage>\d{1,19}+)",
    _DIRECTORY_PATH,
    _FILE_NAME + _RECORD_END,
    _RECORD_START % b"(?P=storage)",
    _FILE_NAME + _RECORD_END,
)
# A padded MD5 digest, followed by the last three fields of a file: line.
_MD5_DIGEST_FIELD = rb'"[0-9a-f]{32}(?<!0{32})0{8}"(?:,"[-\d]++"){3}\s'


class DeltaCache(ExtentIndex):
    """The records of the loaded index files."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.storages: set[int] = set()
        self.uses_md5 = False  # determined from the first records
        self._base_prefixes = settings.base_prefixes

    def load_index(self, path: bytes, *, validate_fields: bool = False) -> FatalError | None:
        """Add the usable records of the index file `path`, and return the first error, if any.

        Unless `validate_fields` is true, a block is validated only if part of it is not a record.
        """
        first_error: FatalError | None = None
        try:
            for block, fd, offset in self._read_seekable_blocks(path):
                if not self.storages:
                    sample = block.data[:_MD5_SAMPLE_BYTES]
                    self.uses_md5 = bool(re.search(_MD5_DIGEST_FIELD, sample))
                matched_bytes = self._add_extents(block.data, fd, offset)
                if (validate_fields or matched_bytes < len(block.data)) and not first_error:
                    first_error = reader.find_syntax_error(block)
        except MalformedIndexError as error:
            return first_error or error
        except OSError as error:
            return FatalError(f"{stdio.format_input_name(path)}: {error.strerror}")
        return first_error

    def load_optional_index(self, path: bytes, reporter: Reporter) -> None:
        """Load `path` as a cache. Report a read or parse error, and continue.

        TruncatedIndexError is ignored, because `tee` may truncate the file while it is read.
        """
        error = self.load_index(path)
        if error and not isinstance(error, TruncatedIndexError):
            reporter.report_error(f"{error} (indexing without that part of the delta)")

    def read_file_names(self, directory_path: bytes) -> set[bytes]:
        """Return the names that have a record, in any storage, in a listed `directory_path`."""
        names: set[bytes] = set()
        for text in self._iter_directory_texts(directory_path):
            escaped_names = re.findall(_RECORD, text)
            names.update(map(unescape_field, escaped_names) if b"\\" in text else escaped_names)
        return names

    def _find_records(self, text: bytes) -> Iterator[tuple[bytes, re.Match[bytes]]]:
        return ((unescape_field(match[1]), match) for match in re.finditer(_RECORD, text))

    def _read_seekable_blocks(self, path: bytes) -> Iterator[tuple[Block, int, int]]:
        """Yield each block of `path`, with a descriptor and an offset for reading it again.

        Input that is not a regular file is copied to a temporary file.
        """
        file = self.enter_context(stdio.open_input(path))
        blocks = reader.read_file_blocks(file, stdio.format_input_name(path))
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            offset = file.tell()
            for block in blocks:
                yield block, file.fileno(), offset
                offset += len(block.data)
        else:
            from tempfile import TemporaryFile

            temp_file = self.enter_context(TemporaryFile(buffering=0))  # noqa: SIM115
            for block in blocks:
                offset = temp_file.tell()
                temp_file.write(block.data)
                yield block, temp_file.fileno(), offset

    def _add_extents(self, data: bytes, fd: int, offset: int) -> int:
        """Store an extent per run of records in `data`, which is at `offset` in file `fd`.

        Return the number of bytes that the extents cover.
        """
        matched_bytes = 0
        for match in re.finditer(_DIRECTORY_RUN, data):
            self.storages.add(int(match["storage"]))
            path = unescape_field(match["directory"])
            # Which indexer wrote a record is unknown until it is parsed, so store both paths.
            for key in {path, go_compat.convert_identifier(path, self._base_prefixes)}:
                self._add_extent(key, fd, offset, match)
            matched_bytes += match.end() - match.start()
        return matched_bytes
