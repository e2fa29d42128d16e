"""Timers that schedule a file to be examined again without a file-system event."""

import time

from filefeed.watch.settings import IDLE_TIMEOUT_SECONDS

_ONCE_TIMEOUT_SECONDS = IDLE_TIMEOUT_SECONDS + 0.2
_MIN_TIMEOUT_SECONDS = 0.005


class RetryTimers[Key]:
    """At most one timer per key.

    If `once` is true, pending timers are abandoned after _ONCE_TIMEOUT_SECONDS without progress.
    """

    def __init__(self, once: bool) -> None:
        self._once = once
        self._due_times: dict[Key, float] = {}
        self.extend_deadline()

    def extend_deadline(self) -> None:
        """Record that data was read, which postpones the end of a run with `once`."""
        self._deadline = time.monotonic() + _ONCE_TIMEOUT_SECONDS

    def set_timer(self, key: Key, delay_seconds: float | None) -> None:
        """Make `key` due after `delay_seconds`. None cancels its timer."""
        if delay_seconds is None:
            self._due_times.pop(key, None)
        else:
            self._due_times[key] = time.monotonic() + delay_seconds

    def pop_due_keys(self) -> list[Key]:
        """Remove the expired timers, and return their keys."""
        now = time.monotonic()
        keys = [key for key, due_time in self._due_times.items() if due_time <= now]
        for key in keys:
            del self._due_times[key]
        return keys

    def get_next_timeout(self) -> float | None:
        """Return the seconds until the next timer expires, or None if none is pending."""
        now = time.monotonic()
        if not self._due_times or (self._once and now > self._deadline):
            return None
        return max(min(self._due_times.values()) - now, _MIN_TIMEOUT_SECONDS)
