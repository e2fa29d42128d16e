"""A MySQL connection that reconnects after an outage, and reports a long wait."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import pymysql

from filefeed.core.errors import FatalError
from filefeed.core.mysql import Connection, MySqlAddress
from filefeed.core.reporter import Reporter
from filefeed.watch.storage.base import WAIT_WARNING_DELAY_SECONDS

# wait_timeout ends the session of a host that became unreachable while it held a lock.
_SESSION_SETTINGS = (
    "SET sql_mode = 'STRICT_ALL_TABLES,NO_BACKSLASH_ESCAPES,NO_ENGINE_SUBSTITUTION',"
    " wait_timeout = 60"
)
_READ_TIMEOUT_SECONDS = 3600
_RETRY_SECONDS = 0.25
_MONITOR_INTERVAL_SECONDS = 1

_LOCK_ERROR_CODES = {1205, 1213}  # a lock timeout; a deadlock or a Galera conflict
# The server is unreachable, overloaded, read-only or shutting down.
_OUTAGE_ERROR_CODES = {
    1040, 1047, 1053, 1158, 1159, 1160, 1161, 1180, 1203, 1290, 1317, 1836, 1927,
    2002, 2003, 2006, 2013, 4031,
}  # fmt: skip
_UNKNOWN_COLUMN_ERROR_CODE = 1054


def quote_string(utf8_text: bytes) -> bytes:
    """Return a string literal for the sql_mode of _SESSION_SETTINGS."""
    return b"'%b'" % utf8_text.replace(b"'", b"''")


def open_connection(address: MySqlAddress) -> Connection:
    return address.connect(init_command=_SESSION_SETTINGS, read_timeout=_READ_TIMEOUT_SECONDS)


class ReconnectingConnection:
    """Connects to `address` on demand. It calls `on_close` whenever it discards a connection."""

    def __init__(
        self, address: MySqlAddress, reporter: Reporter, on_close: Callable[[], None]
    ) -> None:
        self._address = address
        self._reporter = reporter
        self._on_close = on_close
        self._connection: Connection | None = None
        self._warning_time: float | None = None  # set during a transaction, until it is reported
        self._last_error = ""
        # A thread, because the main thread blocks in a read while the server is frozen.
        threading.Thread(target=self._monitor_waits, daemon=True).start()

    def get_connection(self) -> Connection:
        if not self._connection:
            self._connection = open_connection(self._address)
        return self._connection

    def run_transaction[T](self, operation: Callable[[], T], *, waits_for_server: bool) -> T:
        """Call `operation` and commit. After a transient error, reconnect and call it again.

        A server that refuses a new connection is a transient error only with `waits_for_server`.
        """
        self._last_error = ""
        self._warning_time = time.monotonic() + WAIT_WARNING_DELAY_SECONDS
        try:
            while True:
                is_reused = bool(self._connection)
                try:
                    result = operation()
                    self.get_connection().commit()
                    return result
                except BaseException as error:
                    self.close()
                    if not isinstance(error, pymysql.Error):
                        raise
                    self._last_error = self._address.format_error(error)
                    if not _is_transient(error, is_reused, waits_for_server):
                        raise FatalError(self._last_error) from None
                time.sleep(0 if is_reused else _RETRY_SECONDS)
        finally:
            self._warning_time = None

    def close(self) -> None:
        if self._connection:
            with suppress(pymysql.Error):
                self._connection.close()
        self._connection = None
        self._on_close()

    def _monitor_waits(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while True:
            time.sleep(_MONITOR_INTERVAL_SECONDS)
            if (warning_time := self._warning_time) and time.monotonic() > warning_time:
                self._warning_time = None
                cause = self._last_error or (
                    f"{self._address}: no response for {WAIT_WARNING_DELAY_SECONDS} seconds"
                )
                self._reporter.report_warning(f"{cause}; still waiting")


def _is_transient(error: pymysql.Error, is_reused: bool, waits_for_server: bool) -> bool:
    """`is_reused` says that the connection, and what is cached with it, may have been stale."""
    if isinstance(error, pymysql.InterfaceError) or error.args[0] in _OUTAGE_ERROR_CODES:
        return is_reused or waits_for_server
    return error.args[0] in _LOCK_ERROR_CODES or (
        is_reused and error.args[0] == _UNKNOWN_COLUMN_ERROR_CODE
    )
