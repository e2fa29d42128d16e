"""Handling of the termination signals: SIGINT, SIGTERM and SIGHUP."""

import signal
from collections.abc import Callable
from typing import Any

TERMINATION_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP

type Handler = Callable[[int, Any], object] | int | None


def install_termination_handler(handler: Handler) -> dict[int, Handler]:
    """Install `handler`, and return the previous handlers by signal number.

    A signal that is ignored, as SIGHUP is under nohup, stays ignored.
    """
    return {
        signal_number: signal.signal(signal_number, handler)
        for signal_number in TERMINATION_SIGNALS
        if signal.getsignal(signal_number) != signal.SIG_IGN
    }


def raise_with_handler(signal_number: int, handler: Handler) -> None:
    """Install `handler` for `signal_number`, and send that signal to this process."""
    signal.signal(signal_number, handler)
    signal.raise_signal(signal_number)


class GracefulStop:
    """Records a termination signal in `signal_number`, so that current work can complete.

    The previous handler, which ends the command, still gets a second SIGINT. If
    `timeout_seconds` is not 0, it also gets the first signal once that much time has passed.
    """

    def __init__(self, timeout_seconds: int = 0) -> None:
        self.signal_number = 0  # 0 until a signal arrives; SIGINT takes precedence over the others
        self._timeout_seconds = timeout_seconds
        if timeout_seconds:
            signal.signal(signal.SIGALRM, lambda *_: self.reraise_signal())
        self._previous_handlers = install_termination_handler(self._record_signal)

    def reraise_signal(self) -> None:
        """Pass the recorded signal, if any, to its previous handler."""
        if self.signal_number:
            raise_with_handler(self.signal_number, self._previous_handlers[self.signal_number])

    def cancel_timeout(self) -> None:
        signal.alarm(0)

    def _record_signal(self, signal_number: int, frame: object) -> None:
        if not self.signal_number:
            self.signal_number = signal_number
            signal.alarm(self._timeout_seconds)
        if signal_number == signal.SIGINT:
            self.signal_number = signal_number
            signal.signal(signal_number, self._previous_handlers[signal_number])
