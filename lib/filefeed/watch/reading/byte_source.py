"""Read bytes by offset from a plain file, a compressed file or a pipe."""

import errno
import importlib
import os
import re
import select
from abc import ABC, abstractmethod
from io import BufferedIOBase, FileIO

BLOCK_SIZE_BYTES = 1 << 16
# The size of the window before an offset that is fingerprinted, and that a stream keeps buffered.
TAIL_SIZE_BYTES = 4096
MAGIC_SIZE_BYTES = 10  # enough to recognize every compression format
BEYOND_EOF_OFFSET = 1 << 62  # larger than any file

# Each group is named after its module in the standard library's `compression` package.
_COMPRESSION_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P))"
    rb"|(?P<lzma>\xfd7zXZ\0)|(?P<zstd>\x28\xb5\x2f\xfd)"
)


class ByteSource:
    """The content of the plain file that is open as `fd`. The caller closes `fd`."""

    is_stream = False  # true if the content can only be read sequentially
    decompression_error = ""  # if set, the content ends early

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def read_at(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`, or fewer at the end of the content."""
        return os.pread(self.fd, size, offset)

    def read_tail(self, offset: int) -> bytes:
        """Return the TAIL_SIZE_BYTES before `offset`, or fewer at the start of the content."""
        return self.read_at(max(offset - TAIL_SIZE_BYTES, 0), min(offset, TAIL_SIZE_BYTES))

    def get_size(self) -> int:
        """Return the size of the content in bytes."""
        return os.fstat(self.fd).st_size

    def release_buffer(self) -> None:
        """Free the memory that reading allocated. A plain file has none."""

    def find_start_offset(self) -> int | None:
        """Return the offset of the first byte that is not NUL, or None if there is none.

        A truncated log starts with a hole if its writer did not open it with O_APPEND.
        """
        offset = 0
        while block := self.read_at(offset, TAIL_SIZE_BYTES if offset == 0 else BLOCK_SIZE_BYTES):
            if data := block.lstrip(b"\0"):
                return offset + len(block) - len(data)
            offset = self._skip_hole(offset + len(block))
        return None

    def _skip_hole(self, offset: int) -> int:
        """Return the end of the sparse-file hole at `offset`, or `offset` if there is no hole."""
        try:
            return os.lseek(self.fd, offset, os.SEEK_DATA)
        except OSError as error:
            return max(offset, self.get_size()) if error.errno == errno.ENXIO else offset


class _StreamSource(ByteSource, ABC):
    """Sequential content. A read discards the data more than TAIL_SIZE_BYTES before its offset."""

    is_stream = True

    def __init__(self, fd: int) -> None:
        super().__init__(fd)
        self._buffer = bytearray()
        self._buffer_offset = 0  # the offset of the buffer within the content

    def read_at(self, offset: int, size: int) -> bytes:
        while True:
            consumed_size = min(offset - self._buffer_offset, len(self._buffer))
            discard_size = max(consumed_size - TAIL_SIZE_BYTES, 0)
            del self._buffer[:discard_size]
            self._buffer_offset += discard_size
            start = offset - self._buffer_offset
            if len(self._buffer) >= start + size or not (block := self._read_block()):
                return bytes(memoryview(self._buffer)[start : start + size])
            self._buffer += block

    def _skip_hole(self, offset: int) -> int:
        return offset

    @abstractmethod
    def _read_block(self) -> bytes:
        """Return the next bytes of the stream, or b"" if none are available."""


class PipeSource(_StreamSource):
    """The data that a pipe has delivered so far. Reads do not block."""

    is_at_eof = False
    received_size = 0  # bytes

    def is_readable(self) -> bool:
        """Return whether the pipe has data or an end of file that is not yet read."""
        return not self.is_at_eof and bool(select.select([self.fd], [], [], 0)[0])

    def _read_block(self) -> bytes:
        if not self.is_readable():
            return b""
        block = os.read(self.fd, 4 * BLOCK_SIZE_BYTES)
        self.is_at_eof = not block
        self.received_size += len(block)
        return block


class CompressedSource(_StreamSource):
    """The decompressed content of a file. A read before the buffer restarts decompression."""

    def __init__(self, fd: int, module_name: str) -> None:
        super().__init__(fd)
        self._open_decompressor = importlib.import_module(f"compression.{module_name}").open
        self._decompressor: BufferedIOBase | None = None
        self._size: int | None = None  # unknown until decompression has reached the end

    def read_at(self, offset: int, size: int) -> bytes:
        if offset < self._buffer_offset:
            self.release_buffer()
        return super().read_at(offset, size)

    def get_size(self) -> int:
        if self._size is None:
            self.read_at(BEYOND_EOF_OFFSET, 1)
        return self._size or 0

    def release_buffer(self) -> None:
        self._decompressor = None
        self._buffer = bytearray()
        self._buffer_offset = 0

    def _read_block(self) -> bytes:
        buffer_end = self._buffer_offset + len(self._buffer)
        if buffer_end == self._size:
            return b""
        if not self._decompressor:
            os.lseek(self.fd, 0, os.SEEK_SET)
            self._decompressor = self._open_decompressor(FileIO(self.fd, closefd=False))
        try:
            block = self._decompressor.read1(BLOCK_SIZE_BYTES)
        except Exception as error:  # the compression modules have no common exception class
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            block, self.decompression_error = b"", str(error)
        if not block:
            self._size = buffer_end
        return block


def create_byte_source(fd: int) -> ByteSource:
    """Return a source for the regular file `fd`, decompressing if it has a known magic number."""
    match = _COMPRESSION_MAGIC.match(os.pread(fd, MAGIC_SIZE_BYTES, 0))
    return CompressedSource(fd, str(match.lastgroup)) if match else ByteSource(fd)
