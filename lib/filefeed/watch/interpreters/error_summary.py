"""Count the records that an interpreter fails on, and report them at a limited rate."""

import time

from filefeed.core.reporter import Reporter

_REPORT_INTERVAL_SECONDS = 60


class ErrorSummary:
    """The failures of the interpreter `name` since the last report."""

    def __init__(self, name: str, reporter: Reporter) -> None:
        self._name = name
        self._reporter = reporter
        self._error_count = 0
        self._first_cause = ""
        self._next_report_time = 0.0

    def add_errors(self, error_count: int, first_cause: str) -> None:
        self._error_count += error_count
        self._first_cause = self._first_cause or first_cause

    def report_errors(self, is_final: bool) -> None:
        """Print a warning if there are new errors, and it is due or `is_final` is true."""
        if not self._error_count or not (is_final or time.monotonic() >= self._next_report_time):
            return
        noun = "record" if self._error_count == 1 else "records"
        self._reporter.report_warning(
            f"the interpreter {self._name} failed on {self._error_count:,} {noun};"
            f" first error: {self._first_cause}"
        )
        self._error_count, self._first_cause = 0, ""
        self._next_report_time = time.monotonic() + _REPORT_INTERVAL_SECONDS
