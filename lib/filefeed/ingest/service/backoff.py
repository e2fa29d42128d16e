"""The retry policy for transient errors."""

import time

_INITIAL_DELAY_SECONDS = 0.5
_MAX_DELAY_SECONDS = 30


class Backoff:
    """A delay that doubles with each consecutive error, up to `_MAX_DELAY_SECONDS`."""

    def __init__(self) -> None:
        self.error_message = ""  # of the latest error; empty if there is no outage
        self.delay_seconds = 0.0
        self._resume_time = 0.0

    def is_waiting(self) -> bool:
        return time.monotonic() < self._resume_time

    def record_error(self, message: str) -> None:
        """Start the next delay, unless one is running: concurrent batches fail together."""
        self.error_message = message
        if not self.is_waiting():
            doubled_seconds = 2 * self.delay_seconds or _INITIAL_DELAY_SECONDS
            self.delay_seconds = min(doubled_seconds, _MAX_DELAY_SECONDS)
            self._resume_time = time.monotonic() + self.delay_seconds

    def record_success(self) -> None:
        """End the outage, so that the next error starts with the initial delay."""
        self.error_message = ""
        self.delay_seconds = 0
