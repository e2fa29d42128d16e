"""Errors, warnings and progress on stderr."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from filefeed.core.path_text import escape_unprintable

_ERASE_LINE = "\x1b[K"
_PROGRESS_DELAY_SECONDS = 1
_PROGRESS_INTERVAL_SECONDS = 0.2


class Reporter:
    """Writes the messages of `command` to stderr, and records whether any was an error."""

    def __init__(self, command: str) -> None:
        self.command = command
        self.has_errors = False
        self._is_terminal = os.isatty(2)
        self._counts_by_unit: dict[str, int] = {}
        self._start_time = time.monotonic()
        self._next_progress_time = self._start_time + _PROGRESS_DELAY_SECONDS
        self._is_progress_shown = False

    def report_error(self, message: str) -> None:
        """Write `message`, and make the exit status at least 1."""
        self.has_errors = True
        self.report_warning(message)

    def report_warning(self, message: str) -> None:
        """Write `message` without affecting the exit status.

        It may quote input, so control characters are escaped: they could command a terminal.
        """
        self._erase_progress()
        self._write_stderr(f"{self.command}: {escape_unprintable(message)}\n")

    def report_usage(self, patterns: Sequence[str]) -> None:
        """Report an error that lists the command's usage `patterns`, one per line."""
        self.has_errors = True
        self._write_stderr(f"{self.command}: usage: " + "\n  or: ".join(patterns) + "\n")

    def add_progress(self, count: int, unit: str) -> None:
        """Add `count` to the total for `unit`. A terminal shows the first unit's total."""
        self._counts_by_unit[unit] = self._counts_by_unit.get(unit, 0) + count
        if self._is_terminal and (now := time.monotonic()) >= self._next_progress_time:
            self._next_progress_time = now + _PROGRESS_INTERVAL_SECONDS
            self._is_progress_shown = True
            unit, total = next(iter(self._counts_by_unit.items()))
            elapsed_seconds = now - self._start_time
            self._write_stderr(
                f"{self.command}: {total:,} {unit} in {elapsed_seconds:.0f} s{_ERASE_LINE}\r"
            )

    def close(self) -> None:
        self._erase_progress()

    def _erase_progress(self) -> None:
        if self._is_progress_shown:
            self._write_stderr(_ERASE_LINE)

    def _write_stderr(self, text: str) -> None:
        # A closed or full stderr must not stop the output. The exit status still reports errors.
        with suppress(OSError):
            if sys.stderr:  # if it was closed at start-up, descriptor 2 may now be a data file
                os.write(2, text.encode(errors="backslashreplace"))
