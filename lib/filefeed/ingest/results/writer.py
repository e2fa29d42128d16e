"""Writes result lines to stdout, such that a blocked reader cannot prevent a shutdown."""

import os
import select
import signal
import stat
from collections.abc import Callable
from contextlib import ExitStack, suppress

from more_itertools import constrained_batches

from filefeed.core.errors import FatalError
from filefeed.core.stdio import write_stdout
from filefeed.ingest.filesystem import open_descriptor, remove_file
from filefeed.ingest.results.journal import Journal, JournalEntry

_POLL_INTERVAL_MS = 100
_STDOUT_TIMEOUT_MS = 700  # applies only after a stop request
_STDERR_TIMEOUT_SECONDS = 1


class ResultWriter:
    """Writes to stdout until a write fails, then sets `error` and saves the lines in `journal`.

    `journal` is None if files are not moved. Once `is_stop_requested` returns true, a write that
    blocks for `_STDOUT_TIMEOUT_MS` fails too, and sets `has_timed_out`.
    """

    def __init__(self, journal: Journal | None, is_stop_requested: Callable[[], bool]) -> None:
        self.error: FatalError | BrokenPipeError | None = None
        self.has_timed_out = False
        self._journal = journal
        self._is_stop_requested = is_stop_requested
        self._poller = select.poll()
        self._poller.register(1, select.POLLOUT)

    def replay_journal(self) -> None:
        """Print the lines that earlier ingesters journaled but did not print."""
        if not self._journal:
            return
        with ExitStack() as journal_locks:
            recovered = self._journal.recover_entries(journal_locks)
            _complete_partial_line(recovered.lines)
            self.write_lines(recovered.lines, recovered.journal_paths)

    def write_lines(self, lines: list[bytes], journal_paths: list[bytes]) -> None:
        """Print `lines`, and then remove `journal_paths`, the journal files that contain them."""
        written_count = 0
        # A pipe accepts up to PIPE_BUF bytes atomically, and without blocking after POLLOUT.
        for line_group in constrained_batches(lines, select.PIPE_BUF, strict=False):
            if self.error:
                break
            try:
                self._write_with_timeout(b"".join(line_group))
                written_count += len(line_group)
            except (BrokenPipeError, FatalError) as error:
                self.error = error
        with suppress(OSError):  # a journal file that remains only causes duplicate lines
            if self._journal and (unwritten_lines := lines[written_count:]):
                self._journal.write_entries(map(JournalEntry, unwritten_lines))
            for path in journal_paths:
                remove_file(path)

    def raise_pending_error(self) -> None:
        """Raise `error`, if a write has failed."""
        if self.has_timed_out:
            # If stderr is the same pipe, the message blocks too, and SIGALRM ends the process.
            signal.alarm(_STDERR_TIMEOUT_SECONDS)
        if self.error:
            raise self.error

    def _write_with_timeout(self, data: bytes) -> None:
        for offset in range(0, len(data), select.PIPE_BUF):
            blocked_ms = 0
            while not self._poller.poll(_POLL_INTERVAL_MS):
                if self._is_stop_requested():
                    blocked_ms += _POLL_INTERVAL_MS
                if blocked_ms > _STDOUT_TIMEOUT_MS:
                    self.has_timed_out = True
                    raise FatalError("standard output: write timed out after the stop request")
            write_stdout(data[offset : offset + select.PIPE_BUF])


def _complete_partial_line(lines: list[bytes]) -> None:
    """If stdout ends with a prefix of one of `lines`, write its rest and remove it from `lines`.

    SIGKILL or a full disk can truncate a write to a log file that the next run appends to.
    """
    if lines and (prefix := _read_partial_line(max(map(len, lines)))):
        line = next((line for line in lines if line.startswith(prefix)), None)
        if line:
            lines.remove(line)
            write_stdout(line.removeprefix(prefix))


def _read_partial_line(max_bytes: int) -> bytes:
    """Return up to `max_bytes` after the last newline of stdout, if that is a readable file."""
    stat_result = os.fstat(1)
    if stat.S_ISREG(stat_result.st_mode):
        with suppress(OSError), open_descriptor(b"/proc/self/fd/1") as descriptor:
            tail = os.pread(descriptor, max_bytes, max(stat_result.st_size - max_bytes, 0))
            return tail.rpartition(b"\n")[2]
    return b""
