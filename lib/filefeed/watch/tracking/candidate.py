"""A file that is being matched, and the evidence that its content gives."""

import time
from enum import IntEnum
from functools import cached_property

from filefeed.watch.discovery.rotation_names import get_active_log_path
from filefeed.watch.position import Position
from filefeed.watch.reading.byte_source import BLOCK_SIZE_BYTES, ByteSource
from filefeed.watch.reading.fingerprint import PREFIX_SIZE_BYTES, matches_content
from filefeed.watch.tracking.file_table import TrackedFile

# No header, and no output that a job repeats word for word, is assumed to be longer than this.
MAX_REPEATED_BYTES = BLOCK_SIZE_BYTES
# The longest pause within a copytruncate, or between writing a temporary file and renaming it.
OPERATION_SECONDS = 1.0
_MTIME_LAG_SECONDS = 0.02  # by which an mtime may lag behind the system clock
_MAX_WRITE_SECONDS = 10  # how long to wait for a file that is being copied
_MIN_COPY_BYTES_PER_SECOND = 1 << 20


class Evidence(IntEnum):
    """How unlikely it is that two unrelated files share some content, by its distinct lines."""

    NONE = 0  # a header or a heartbeat
    WEAK = 2
    MODERATE = 4  # a banner, or the output of a short job
    STRONG = 32


class Candidate:
    """A snapshot of an open file that has content but no position."""

    def __init__(
        self, file: TrackedFile, source: ByteSource, is_write_complete: bool, start_offset: int
    ) -> None:
        self.file = file
        self.path = file.path
        self.source = source
        self.is_write_complete = is_write_complete
        self.start_offset = start_offset
        self.prefix = source.read_at(start_offset, PREFIX_SIZE_BYTES).rstrip(b"\0")
        self.mtime_ns = file.change_tracker.mtime_ns
        self.active_log_path = get_active_log_path(file.path)
        self.is_rotated = self.active_log_path != file.path

    @cached_property
    def size(self) -> int:
        return self.source.get_size()

    @property
    def age_seconds(self) -> float:
        """The time since the watch first saw content in it."""
        return time.monotonic() - self.file.first_seen_at

    @property
    def created_by(self) -> float:
        """The latest Unix time at which its first content can have been written."""
        return min(self.file.change_tracker.mtime, time.time() - self.age_seconds)

    def get_evidence(self, end: int) -> Evidence:
        """Rate its content before offset `end`."""
        size = min(max(end - self.start_offset, 0), MAX_REPEATED_BYTES)
        line_count = len(set(self.source.read_at(self.start_offset, size).splitlines()))
        if size == MAX_REPEATED_BYTES and line_count >= Evidence.MODERATE:  # long lines
            return Evidence.STRONG
        return max(evidence for evidence in Evidence if evidence <= line_count)

    def get_sampled_evidence(self) -> Evidence:
        """Rate the part of it that `contains_prefix` is certain to reach with its samples."""
        return self.get_evidence(
            self.start_offset + max((self.size - self.start_offset) // 2, PREFIX_SIZE_BYTES)
        )

    def predates_position(self, position: Position) -> bool:
        """Return whether it was last written before the watch found the file of `position`."""
        return self.file.change_tracker.mtime + _MTIME_LAG_SECONDS < position.attached_at

    def starts_with(self, position: Position) -> bool:
        """Return whether it starts with all the content that is stored for `position`."""
        return position.start_offset == self.start_offset and matches_content(position, self.source)

    def is_prefix_of(self, source: ByteSource) -> bool:
        """Return whether `source` has the same first and last bytes at the same offsets."""
        return source.read_at(self.start_offset, len(self.prefix)) == self.prefix and (
            self.source.read_tail(self.size) == source.read_tail(self.size)
        )

    def may_be_unfinished(self, pause_seconds: float) -> bool:
        """Return whether a program that pauses for up to `pause_seconds` may be copying to it."""
        age_seconds = self.age_seconds
        is_growing_fast = age_seconds < min(
            self.size / _MIN_COPY_BYTES_PER_SECOND, _MAX_WRITE_SECONDS
        )
        return (
            bool(self.file.kinds_by_path)
            and self.file.change_tracker.get_idle_seconds() < pause_seconds
            and (age_seconds < pause_seconds or is_growing_fast)
        )
