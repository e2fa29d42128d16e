"""Read standard input into batches. Its position is not stored, because it cannot be reread."""

import time
from collections.abc import Iterator

from filefeed.watch.batch import Batch
from filefeed.watch.interpreters.runner import InterpreterRunner
from filefeed.watch.position import Position
from filefeed.watch.reading.byte_source import PipeSource
from filefeed.watch.reading.line_reader import LineReader, ReadStatus
from filefeed.watch.settings import IDLE_TIMEOUT_SECONDS, STDIN_LOCATION

STDIN_FD = 0


class StdinSource:
    """Produces batches from standard input without blocking."""

    def __init__(self, reader: LineReader, interpreter: InterpreterRunner) -> None:
        self._reader = reader
        self._interpreter = interpreter
        self._pipe = PipeSource(STDIN_FD)
        self._position = Position(number=0)
        self._status = ReadStatus.END_OF_DATA
        self._flush_time = time.monotonic() + IDLE_TIMEOUT_SECONDS  # of an incomplete record

    @property
    def is_at_eof(self) -> bool:
        return self._pipe.is_at_eof

    def get_next_timeout(self) -> float | None:
        """Return the seconds until there is work without new input, or None if there is none."""
        if self._status == ReadStatus.MORE_DATA or self.is_at_eof:
            return 0
        if self._status == ReadStatus.INCOMPLETE_RECORD:
            return self._flush_time - time.monotonic()
        return None

    def fill_batch(self, batch: Batch) -> None:
        """Add the records that have arrived to `batch`."""
        old_received_size = self._pipe.received_size
        is_idle = self._status != ReadStatus.END_OF_DATA and time.monotonic() >= self._flush_time
        flush = self.is_at_eof or (is_idle and not self._pipe.is_readable())
        chunks, self._status = self._reader.read_records(
            self._pipe, self._position, STDIN_LOCATION, flush
        )
        if self._pipe.received_size != old_received_size:
            self._flush_time = time.monotonic() + IDLE_TIMEOUT_SECONDS
        for chunk in chunks:
            self._interpreter.parse_chunk(chunk, self._position, time.time())
            batch.add_chunk(STDIN_LOCATION, chunk)

    def drain_buffer(self) -> Iterator[Batch]:
        """Stop reading standard input, and yield batches with all data that is already buffered."""
        self._pipe.is_at_eof = True
        while self._status != ReadStatus.END_OF_DATA:
            self.fill_batch(batch := Batch())
            yield batch
