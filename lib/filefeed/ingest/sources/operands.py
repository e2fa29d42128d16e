"""The queue of the files that are named as operands or on stdin."""

import os
import re
import select
from collections import deque

from filefeed.core.errors import FatalError, format_os_error
from filefeed.core.path_list import PathListParser
from filefeed.core.stdio import STDIN_PATH, format_input_name
from filefeed.ingest.sources.queued_file import QueuedFile

_MAX_QUEUED_FILES = 1000
_READ_SIZE_BYTES = 1 << 16
_STDIN_NAME = format_input_name(STDIN_PATH)
_DESCRIPTOR_PATH = re.compile(rb"/dev/stdin|/(?:dev|proc/self)/fd/(?P<number>\d+)")


class OperandSource:
    """Queues the paths in `operands`, in order. The operand - stands for a path list on stdin."""

    def __init__(self, operands: list[bytes], is_null_delimited: bool) -> None:
        self.queue: deque[QueuedFile] = deque()
        self._operands = deque(operands)
        self._parser = PathListParser(_STDIN_NAME, is_null_delimited=is_null_delimited)

    @property
    def is_finished(self) -> bool:
        return not self._operands and not self.queue

    def fill_queue(self, timeout_seconds: float) -> None:
        """Queue more paths. If `queue` is empty, wait up to `timeout_seconds` for stdin."""
        while self._operands and len(self.queue) < _MAX_QUEUED_FILES:
            if self._operands[0] != STDIN_PATH:
                self._enqueue_path(self._operands.popleft())
            elif not self._read_stdin(0 if self.queue else timeout_seconds):
                return
            timeout_seconds = 0

    def _read_stdin(self, timeout_seconds: float) -> bool:
        """Queue the paths in one chunk of stdin. Return False on timeout or at end of file."""
        try:
            readable, _, _ = select.select([0], [], [], timeout_seconds)
            if not readable:
                return False
            chunk = os.read(0, _READ_SIZE_BYTES)
        except OSError as error:
            raise FatalError(format_os_error(error, _STDIN_NAME)) from None
        for path in self._parser.parse_chunk(chunk):
            self._enqueue_path(path)
        if not chunk:
            self._operands.popleft()
        return bool(chunk)

    def _enqueue_path(self, path: bytes) -> None:
        # In a worker, the same descriptor number refers to another file.
        if match := _DESCRIPTOR_PATH.fullmatch(path):
            path = b"/proc/%d/fd/%b" % (os.getpid(), match["number"] or b"0")
        try:
            size_bytes = os.path.getsize(path)
        except OSError:  # the worker reports the error
            size_bytes = 0
        self.queue.append(QueuedFile(path, size_bytes))
