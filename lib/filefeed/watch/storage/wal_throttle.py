"""Limits the growth of an SQLite write-ahead log (WAL) while a reader blocks checkpoints.

Each commit appends several whole pages to the WAL, even for one short line, and the WAL cannot be
reused while an older read transaction is open. Fewer commits are the only remedy.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from filefeed.watch.storage.base import WAIT_WARNING_DELAY_SECONDS

_SMALL_BATCH_BYTES = 32 << 10  # a larger batch is not small compared to the overhead of a commit
_COMMITS_PER_CHECKPOINT = 16
# The interval between small commits, as a fraction of the time that checkpoints have been blocked.
_INTERVAL_FRACTION = 0.5
_MAX_INTERVAL_SECONDS = 60
_POLL_SECONDS = 1


class CheckpointResult(NamedTuple):
    """The result of PRAGMA wal_checkpoint."""

    is_busy: int  # another connection is running a checkpoint
    frame_count: int
    checkpointed_frame_count: int


class WalThrottle:
    def __init__(
        self, run_checkpoint: Callable[[], CheckpointResult], report_warning: Callable[[str], None]
    ) -> None:
        self._run_checkpoint = run_checkpoint
        self._report_warning = report_warning
        self._is_reported = False
        self._small_commit_count = 0  # since the last checkpoint
        self._small_commit_time: float | None = None  # None if the last batch was large
        self._blocked_frame: int | None = None  # where the last checkpoint had to stop
        self._blocked_since: float | None = None

    def count_commit(self, batch_size_bytes: int) -> None:
        is_small = batch_size_bytes < _SMALL_BATCH_BYTES
        self._small_commit_count += is_small
        self._small_commit_time = time.monotonic() if is_small else None

    def get_delay(self) -> float:
        """Return 0 if the next batch may be committed, else the seconds until the next call."""
        if self._small_commit_time is None:
            return 0
        if self._blocked_since is not None or self._small_commit_count >= _COMMITS_PER_CHECKPOINT:
            self._detect_blocked_checkpoint()
        if self._blocked_since is None:
            return 0
        blocked_seconds = self._small_commit_time - self._blocked_since
        interval_seconds = min(blocked_seconds * _INTERVAL_FRACTION, _MAX_INTERVAL_SECONDS)
        if interval_seconds > WAIT_WARNING_DELAY_SECONDS and not self._is_reported:
            self._is_reported = True
            self._report_warning(
                "another process keeps a read transaction open; until it ends, commits are delayed"
                f" by up to {_MAX_INTERVAL_SECONDS} seconds to limit the write-ahead log"
            )
        remaining_seconds = self._small_commit_time + interval_seconds - time.monotonic()
        return min(max(remaining_seconds, 0), _POLL_SECONDS)

    def _detect_blocked_checkpoint(self) -> None:
        """Set `_blocked_since` once two checkpoints in sequence have stopped at the same frame."""
        result = self._run_checkpoint()
        if result.is_busy:
            return
        self._small_commit_count = 0
        is_complete = result.checkpointed_frame_count == result.frame_count
        if is_complete or result.checkpointed_frame_count != self._blocked_frame:
            self._blocked_since = None
        elif self._blocked_since is None:
            self._blocked_since = time.monotonic()
        self._blocked_frame = None if is_complete else result.checkpointed_frame_count
