"""Opens, locks and reads an input file, and detects whether it changes afterwards."""

import os
import stat
import time
from contextlib import ExitStack
from functools import cached_property
from hashlib import sha512
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from filefeed.core.file_locks import has_visible_writer, has_writer
from filefeed.ingest.errors import FileUnavailableError, InvalidInputError, UnreadableInputError
from filefeed.ingest.locks import try_lock_file

# A file gets this name prefix just before it is unlinked. If a crash leaves it so, it is still an
# input file, and is processed under its original name.
PENDING_DELETE_PREFIX = b".rtv-ingest."


class StatSignature(NamedTuple):
    """The stat fields that change with the content of a file, but not with a rename."""

    inode: int
    size: int
    mtime_ns: int


def get_stat_signature(stat_result: os.stat_result) -> StatSignature:
    return StatSignature(stat_result.st_ino, stat_result.st_size, stat_result.st_mtime_ns)


def is_input_name(name: bytes) -> bool:
    """Return whether the file name `name` ends in .xml, in any letter case, and is not hidden."""
    is_hidden = name.removeprefix(PENDING_DELETE_PREFIX).startswith(b".")
    return name[-4:].lower() == b".xml" and not is_hidden


class InputFile:
    """One file to ingest. Call `load_stat` first, then `open_descriptor`, then the others."""

    link_stat: os.stat_result  # of the directory entry, which may be a symbolic link
    target_stat: os.stat_result  # of the file that has the content
    stat_time_ns: int  # when those were read

    def __init__(self, path: bytes) -> None:
        self.path = path
        self.name = path.rpartition(b"/")[2].removeprefix(PENDING_DELETE_PREFIX)
        self.content: bytes | None = None  # None until it is read
        self.is_writer_unknown = False  # the kernel does not report whether it is open for writing
        self.is_lease_refused = False  # the kernel reports a writer, but no process confirms it
        self._descriptor = -1

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.link_stat.st_mode)

    @cached_property
    def sha512(self) -> str:
        """The hex digest of `content`."""
        return sha512(self.content or b"").hexdigest()

    def load_stat(self) -> None:
        """Record the state of the file, as the baseline for `is_unchanged`."""
        try:
            self.link_stat = os.lstat(self.path)
            self.target_stat = os.stat(self.path) if self.is_link else self.link_stat
        except OSError as error:
            raise FileUnavailableError(error.strerror) from None
        self.stat_time_ns = time.time_ns()

    def open_descriptor(self, exit_stack: ExitStack) -> None:
        """Open the file for reading. It stays open until `exit_stack` is closed."""
        if not stat.S_ISREG(self.target_stat.st_mode):
            raise InvalidInputError("not a regular file")
        try:
            self._descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        except PermissionError as error:
            raise UnreadableInputError(error.strerror) from None
        except (FileNotFoundError, BlockingIOError) as error:  # a file server may hold a lease
            raise FileUnavailableError(error.strerror) from None
        exit_stack.callback(os.close, self._descriptor)

    def acquire_lock(self, settle_seconds: float) -> None:
        """Exclude other ingesters for as long as the file is open.

        Raise FileUnavailableError if it has a writer, is locked, or changed since `load_stat`.
        Some file systems refuse every lease as if there were a writer. After `settle_seconds`
        without a change, a writer therefore counts only if a process can be seen to be one.
        """
        is_being_written = has_writer(self._descriptor)
        if (
            is_being_written
            and self.get_age_seconds() >= settle_seconds
            and not has_visible_writer(self._descriptor)
        ):
            is_being_written, self.is_lease_refused = None, True
        if is_being_written or not try_lock_file(self._descriptor) or not self.is_unchanged():
            raise FileUnavailableError
        self.is_writer_unknown = is_being_written is None

    def read_content(self, max_size_bytes: int) -> bytes:
        """Set and return `content`. A file larger than `max_size_bytes` is rejected unread."""
        size = self.target_stat.st_size
        if size > max_size_bytes:
            raise InvalidInputError(f"has {size:,} bytes, but MAXSIZE is {max_size_bytes:,}")
        self.content = self._read_descriptor()
        return self.content

    def _read_descriptor(self) -> bytes:
        # The extra byte reveals a file that has grown since `load_stat`.
        return os.pread(self._descriptor, self.target_stat.st_size + 1, 0)

    def get_age_seconds(self) -> float:
        """Return the time since the last change. The mtime is ignored: a writer can set it."""
        return time.time() - self.target_stat.st_ctime

    def is_unchanged(self, path: bytes | None = None) -> bool:
        """Return whether `path`, by default the original path, is this file as it was read."""
        try:
            stat_result = os.lstat(path or self.path)
        except FileNotFoundError:
            return False
        if get_stat_signature(stat_result) != get_stat_signature(self.link_stat):
            return False
        # A write within the same clock tick does not change the mtime.
        return self.content is None or self._read_descriptor() == self.content

    def compute_fingerprint(self) -> bytes:
        """Return a hex digest of the content, or of the stat signature if there is no content."""
        data = self.content or repr(tuple(get_stat_signature(self.target_stat))).encode()
        return xxh3_64_hexdigest(data).encode()
