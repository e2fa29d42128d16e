"""Detects a stop request: the stop file or a termination signal."""

import os
import signal

from filefeed.core.errors import FatalError
from filefeed.core.path_text import join_path, quote_path
from filefeed.core.signals import TERMINATION_SIGNALS, GracefulStop
from filefeed.ingest.filesystem import libc

_PR_SET_PDEATHSIG = 1


class ShutdownMonitor:
    """Watches for the stop file in `stop_directory`, and handles the termination signals.

    A request lets the files in flight complete. A second SIGINT ends the command immediately,
    which loses no data either.
    """

    def __init__(self, stop_directory: bytes) -> None:
        self._stop_file_path = join_path(stop_directory, b"stoprunning")
        if os.path.lexists(self._stop_file_path):
            raise FatalError(
                f"{quote_path(self._stop_file_path)}: remove this stop file to start the ingester"
            )
        self._has_seen_stop_file = False
        self._parent_pid = os.getpid()
        self._graceful_stop = GracefulStop()
        os.register_at_fork(after_in_child=self._configure_worker_signals)

    def is_stop_requested(self) -> bool:
        """Return whether a signal has arrived or the stop file has existed at any call."""
        self._has_seen_stop_file = self._has_seen_stop_file or os.path.lexists(self._stop_file_path)
        return self._has_seen_stop_file or bool(self._graceful_stop.signal_number)

    def reraise_interrupt(self) -> None:
        """Terminate by SIGINT if one was received, so that a calling shell ends its loop."""
        if self._graceful_stop.signal_number == signal.SIGINT:
            self._graceful_stop.reraise_signal()

    def _configure_worker_signals(self) -> None:
        """Make a worker ignore signals to the process group, but die when its parent dies."""
        for signal_number in TERMINATION_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != self._parent_pid:  # the parent died before the prctl call
            os._exit(1)
