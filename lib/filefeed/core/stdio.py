"""Unbuffered byte I/O on stdin and stdout."""

import os
import select
from io import FileIO

from filefeed.core.errors import FatalError, format_os_error
from filefeed.core.path_text import quote_path

STDIN_PATH = b"-"


def open_input(path: bytes) -> FileIO:
    """Open `path`, or stdin for `-`. A read from a pipe returns as soon as it has any data."""
    return FileIO(0, closefd=False) if path == STDIN_PATH else FileIO(path)


def format_input_name(path: bytes) -> str:
    """Return the name of the input `path` for a message."""
    return "standard input" if path == STDIN_PATH else quote_path(path)


def write_stdout(data: bytes) -> None:
    """Write all of `data`. Nothing is buffered, so callers pass whole batches."""
    remaining = memoryview(data)
    try:
        while remaining:
            remaining = remaining[os.write(1, remaining) :]
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FatalError(format_os_error(error, "standard output")) from None


def check_stdout() -> None:
    """Raise FatalError if stdout is closed or a write failed: NFS may report that only on close."""
    try:
        os.close(os.dup(1))
    except OSError as error:
        raise FatalError(format_os_error(error, "standard output")) from None


def check_stdout_reader(timeout_ms: int = 0) -> None:
    """Raise BrokenPipeError if the reader of stdout has closed it, or does within `timeout_ms`."""
    poller = select.poll()
    poller.register(1, 0)  # poll always reports an error or a hangup
    if poller.poll(timeout_ms):
        raise BrokenPipeError
