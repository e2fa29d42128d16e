"""Read one file to compute its digest, MIME type and image size."""

import errno
import math
import mmap
import os
import stat
from binascii import hexlify
from hashlib import md5, sha1
from io import BytesIO

from filefeed.core.file_locks import has_writer
from filefeed.index.content import image_size, mime
from filefeed.index.format.record import MD5_PADDING, MEASURABLE_MIME_TYPES, ContentFields

_HEADER_BYTES = 1 << 16
_READ_SIZE_BYTES = 1 << 16
_IMAGE_BUFFER_BYTES = 1 << 13
_MIN_MMAP_BYTES = 1 << 17  # for a smaller file, mmap costs more than the copy that it saves
_MMAP_WINDOW_BYTES = 1 << 23
_MAX_ATTEMPTS = 3
_MAX_ID3_TAGS = 4
# A write through mmap to a dirty page updates no timestamp, until writeback has cleaned the page.
_MAX_WRITEBACK_SECONDS = 300
# A FIFO or a terminal may have replaced the regular file since its directory was listed.
_OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY


class FileHasher:
    """Computes the content fields of the files of one job."""

    def __init__(
        self,
        read_time: int,
        *,
        use_md5: bool,
        use_mmap: bool,
        detect_type: bool,
        measure_size: bool,
    ) -> None:
        """`read_time` must precede the opening of any file; it becomes the tstamp field.

        If `detect_type` is false, only the digest is computed. If `measure_size` is false, the
        width and height are 0.
        """
        self._read_time = read_time
        self._tstamp = b"%d" % read_time
        self._min_dirty_ctime = read_time - _MAX_WRITEBACK_SECONDS if detect_type else math.inf
        self._create_hash = md5 if use_md5 else sha1
        self._digest_padding = MD5_PADDING if use_md5 else b""
        self._use_mmap = use_mmap
        self._detect_type = detect_type
        self._measured_types = MEASURABLE_MIME_TYPES if measure_size else frozenset()

    def hash_file(
        self, dir_fd: int, name: bytes, max_size: float
    ) -> tuple[os.stat_result, ContentFields | None]:
        """Return the stat result and content fields of one version of file `name` in `dir_fd`.

        The content fields are None if the file has more than `max_size` bytes. Raise OSError if
        the file is unreadable, or changes during every attempt.
        """
        for _ in range(_MAX_ATTEMPTS):
            try:
                fd = os.open(name, _OPEN_FLAGS, dir_fd=dir_fd)
            except BlockingIOError:  # Samba or NFS holds a lease; wait for the kernel to break it
                fd = os.open(name, os.O_RDONLY, dir_fd=dir_fd)
            try:
                stat_before = os.fstat(fd)
                if not stat.S_ISREG(stat_before.st_mode):
                    raise OSError(errno.EINVAL, "is no longer a regular file")
                size = stat_before.st_size
                if size > max_size:
                    return stat_before, None
                tstamp = self._tstamp
                if stat_before.st_ctime > self._min_dirty_ctime and has_writer(fd) is not False:
                    # A record is never reused unless its tstamp is later than the ctime.
                    tstamp = b"%d" % min(self._read_time, stat_before[stat.ST_CTIME])
                # Requesting one extra byte detects a small file that has grown.
                header = os.read(fd, size + 1 if size < _HEADER_BYTES else _HEADER_BYTES)
                if len(header) == size:
                    digest: bytes | None = self._create_hash(header).digest()
                else:
                    digest = self._hash_large_file(fd, header, size)
                if self._detect_type:
                    mime_type, width, height = self._detect_type_and_size(fd, name, header, size)
                else:
                    mime_type, width, height = mime.UNKNOWN_TYPE, b"0", b"0"
                stat_after = os.fstat(fd)
            finally:
                os.close(fd)
            if (
                digest
                and stat_after.st_ctime_ns == stat_before.st_ctime_ns
                and stat_after.st_mtime_ns == stat_before.st_mtime_ns
                and stat_after.st_size == size
            ):
                digest = hexlify(digest) + self._digest_padding
                return stat_after, ContentFields(tstamp, digest, mime_type, width, height)
        raise OSError(errno.EAGAIN, f"changed while it was read, in all {_MAX_ATTEMPTS} attempts")

    def has_digest(self, dir_fd: int, name: bytes, size: int, digest: bytes) -> bool:
        """Return whether the small file `name` in `dir_fd` is readable and has `digest` and `size`.

        Unlike `hash_file`, this needs no fstat: a concurrent change cannot produce a match.
        """
        try:
            fd = os.open(name, _OPEN_FLAGS, dir_fd=dir_fd)
            try:
                content = os.pread(fd, size + 1, 0)  # fails for a FIFO or a terminal
            finally:
                os.close(fd)
        except OSError:
            return False
        actual_digest = hexlify(self._create_hash(content).digest()) + self._digest_padding
        return actual_digest == digest and len(content) == size

    def _hash_large_file(self, fd: int, header: bytes, expected_size: int) -> bytes | None:
        """Return the digest of file `fd`, of which only `header` has been read.

        Return None if the length of the file is not `expected_size`.
        """
        hash_state, offset = self._create_hash(), 0
        if self._use_mmap and expected_size >= _MIN_MMAP_BYTES:
            try:
                while offset < expected_size:
                    length = min(_MMAP_WINDOW_BYTES, expected_size - offset)
                    with mmap.mmap(
                        fd, length, access=mmap.ACCESS_READ, offset=offset, trackfd=False
                    ) as window:
                        hash_state.update(window)
                    offset += length
                return hash_state.digest()
            except ValueError, OSError:
                pass  # The file has shrunk, or its file system lacks mmap. Continue with pread.
        if not offset:
            hash_state.update(header)
            offset = len(header)
        while offset <= expected_size and (chunk := os.pread(fd, _READ_SIZE_BYTES, offset)):
            hash_state.update(chunk)
            offset += len(chunk)
        return hash_state.digest() if offset == expected_size else None

    def redetect_type(
        self, dir_fd: int, name: bytes, content: ContentFields, size: int
    ) -> ContentFields:
        """Return `content` with the MIME type and image size read from file `name` in `dir_fd`.

        `size` is the length of the file. The file is not hashed again.
        """
        fd = os.open(name, _OPEN_FLAGS, dir_fd=dir_fd)
        try:
            header = os.pread(fd, _HEADER_BYTES, 0)
            mime_type, width, height = self._detect_type_and_size(fd, name, header, size)
        finally:
            os.close(fd)
        return ContentFields(content.read_time, content.digest, mime_type, width, height)

    def _detect_type_and_size(
        self, fd: int, name: bytes, header: bytes, file_size: int
    ) -> tuple[bytes, bytes, bytes]:
        """Return the mime_type, width and height of file `fd`, which starts with `header`."""
        if header.startswith(mime.ID3_SIGNATURE):
            mime_type = mime.detect_mime_type(_read_past_id3_tags(fd, header), name)
            if mime_type.startswith(b"audio/"):
                return mime_type, b"0", b"0"
        mime_type = mime.detect_mime_type(header, name)
        if mime_type not in self._measured_types:
            return mime_type, b"0", b"0"
        if size := image_size.parse_plain_header(header, mime_type):
            width, height = size
        elif len(header) == file_size:
            width, height = image_size.read_image_size(BytesIO(header), mime_type)
        else:
            with open(fd, "rb", _IMAGE_BUFFER_BYTES, closefd=False) as image_file:
                image_file.seek(0)
                width, height = image_size.read_image_size(image_file, mime_type)
        return mime_type, b"%d" % width, b"%d" % height


def _read_past_id3_tags(fd: int, header: bytes) -> bytes:
    """Return the data after the ID3v2 tags and their padding; cover art can exceed `header`."""
    offset = 0
    for _ in range(_MAX_ID3_TAGS):
        if tag_length := mime.get_id3_tag_length(header):
            offset += tag_length
            header = os.pread(fd, _HEADER_BYTES, offset)
    return header.lstrip(b"\0")
