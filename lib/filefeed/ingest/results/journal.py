"""A write-ahead journal of result lines, so that a crash does not lose the line of a moved file.

A worker writes a journal file before it moves a batch. The parent process removes that file after
it has printed the lines. The next ingester prints the lines in any journal files that remain.
"""

import os
import time
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import count
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from filefeed.core.path_text import join_path
from filefeed.ingest.filesystem import ensure_directories, open_descriptor, read_file, write_file
from filefeed.ingest.locks import try_lock_file
from filefeed.ingest.model.input_file import get_stat_signature
from filefeed.ingest.settings import Directories


class JournalEntry(NamedTuple):
    """A result `line`, stored as a MessagePack array of these three fields.

    It is not replayed if the file with `signature` is still at `source_path`, because that file
    will be processed again. With the defaults it is always replayed.
    """

    line: bytes
    source_path: bytes = b""
    signature: tuple[int, ...] = ()


class RecoveredJournal(NamedTuple):
    """What earlier ingesters left."""

    lines: list[bytes]  # to print
    journal_paths: list[bytes]  # to remove after `lines` are printed


class Journal:
    """The journal of one hot directory.

    Each ingester locks one numbered journal directory for its lifetime, so the files in an
    unlocked directory belong to an ingester that has exited.
    """

    def __init__(self, directories: Directories) -> None:
        hot_directory_hash = xxh3_64_hexdigest(directories.hot).encode()
        self._directory_prefix = join_path(directories.work, b"notes-1", hot_directory_hash)
        self._own_directory = b""
        self._own_lock = ExitStack()  # never closed

    def recover_entries(self, exit_stack: ExitStack) -> RecoveredJournal:
        """Read all unlocked journal directories. This must be called before `write_entries`.

        The first of them becomes the directory of this ingester. The others stay locked until
        `exit_stack` is closed.
        """
        journal_paths: list[bytes] = []
        for index in count():
            directory = b"%b-%d" % (self._directory_prefix, index)
            if self._own_directory and not os.path.lexists(directory):
                break
            ensure_directories(directory)
            with ExitStack() as lock:
                descriptor = lock.enter_context(open_descriptor(directory + b".lock", os.O_CREAT))
                if not try_lock_file(descriptor):
                    continue
                names = sorted(os.listdir(directory))
                journal_paths += (join_path(directory, name) for name in names)
                if self._own_directory:
                    exit_stack.push(lock.pop_all())
                else:
                    self._own_directory, self._own_lock = directory, lock.pop_all()
        lines = [line for path in journal_paths for line in _read_pending_lines(path)]
        return RecoveredJournal(lines, journal_paths)

    def write_entries(self, entries: Iterable[JournalEntry]) -> bytes:
        """Write `entries` to a new journal file, without syncing it, and return its path."""
        ensure_directories(self._own_directory)
        path = join_path(self._own_directory, b"%d-%d" % (time.time_ns(), os.getpid()))
        write_file(path, msgspec.msgpack.encode(list(entries)))
        return path


def _read_pending_lines(journal_path: bytes) -> list[bytes]:
    """Return the lines in `journal_path` whose files were moved."""
    try:
        entries = msgspec.msgpack.decode(read_file(journal_path), type=list[JournalEntry])
    except msgspec.DecodeError:  # the write was interrupted, so none of the files was moved
        return []
    return [entry.line for entry in entries if _is_file_moved(entry)]


def _is_file_moved(entry: JournalEntry) -> bool:
    try:
        return get_stat_signature(os.lstat(entry.source_path)) != entry.signature
    except FileNotFoundError:
        return True
