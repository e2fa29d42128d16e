"""Write an index to stdout so that it ends inside a record until it is complete.

The format has no trailer. If a killed indexer left whole records, idx-sql would load them, and a
moved file with only one of its two paths in that part would lose its uid.
"""

import os
import stat
from collections.abc import Iterable
from select import PIPE_BUF

from filefeed.core.stdio import write_stdout

_STDOUT_FD, _STDERR_FD = 1, 2
_RECORD_START = b"f"  # the first byte of every index that is not empty


def write_index_stream(batches: Iterable[bytes]) -> None:
    """Write non-empty `batches` of whole records at once, except for the end of the latest record.

    Its closing quote and newline are written with the next batch, or when `batches` is exhausted.
    """
    if os.isatty(_STDOUT_FD):  # messages must start on a line of their own
        for batch in batches:
            write_stdout(batch)
        return
    stdout_stat = os.fstat(_STDOUT_FD)
    is_file = stat.S_ISREG(stdout_stat.st_mode)
    # An empty file would pass for a complete shard. Only a file can be truncated afterwards.
    skipped_bytes = 0
    if is_file and not stdout_stat.st_size and not _is_stderr(stdout_stat):
        write_stdout(_RECORD_START)
        skipped_bytes = len(_RECORD_START)
    write_data = write_stdout if is_file else _write_to_pipe
    withheld = b""
    for batch in batches:
        quote_offset = batch.rindex(b'"')
        write_data(withheld + memoryview(batch)[skipped_bytes:quote_offset])
        withheld, skipped_bytes = batch[quote_offset:], 0
    write_stdout(withheld)
    if skipped_bytes and os.fstat(_STDOUT_FD).st_size == skipped_bytes:
        os.ftruncate(_STDOUT_FD, 0)
        os.lseek(_STDOUT_FD, 0, os.SEEK_SET)


def _is_stderr(stat_result: os.stat_result) -> bool:
    """Return whether `stat_result` belongs to the file that stderr is written to."""
    try:
        return os.path.samestat(stat_result, os.fstat(_STDERR_FD))
    except OSError:  # stderr is closed
        return False


def _write_to_pipe(data: bytes) -> None:
    """Write `data` in pieces that a signal cannot cut at the end of a line.

    A write of up to PIPE_BUF bytes is atomic. A multiple of that size is cut only at a multiple.
    """

    def is_line_end(offset: int) -> bool:
        neighbors = data[offset - 1 : offset + 1]
        return b"\n" in neighbors or b"\r" in neighbors

    start = 0
    while len(data) - start > PIPE_BUF:
        end = start + PIPE_BUF
        while is_line_end(end):
            end -= 1
        if end - start == PIPE_BUF:
            while end + PIPE_BUF <= len(data) and not is_line_end(end + PIPE_BUF):
                end += PIPE_BUF
        write_stdout(data[start:end])
        start = end
    write_stdout(data[start:])
