"""Mutual exclusion among workers and ingesters. The kernel releases the locks of a dead process.

The lock files are in the work directory. A process that needs both identifier locks and object
locks must acquire the identifier locks first.
"""

import mmap
import os
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from fcntl import F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_RDLCK, F_UNLCK, F_WRLCK

from xxhash import xxh3_64_intdigest

from filefeed.core.file_locks import run_lock_command
from filefeed.core.path_text import join_path
from filefeed.ingest.filesystem import open_descriptor, path_exists

_RETRY_LOCK_FILE = b"retry.lock"
_MAX_KEY_LOCKS = 1024  # the kernel searches the locks of a file linearly
_COUNTER_POLL_SECONDS = 0.0005


def try_lock_file(descriptor: int) -> bool:
    """Lock the file `descriptor` without waiting, and return whether no other lock exists on it.

    It takes a read lock, because a write lock requires a file that is open for writing. Two
    concurrent callers may therefore both get False.
    """
    try:
        run_lock_command(descriptor, F_OFD_SETLK, F_RDLCK)
    except BlockingIOError, PermissionError:
        return False
    return run_lock_command(descriptor, F_OFD_GETLK, F_WRLCK).lock_type == F_UNLCK


def lock_identifiers(
    work_directory: bytes, keys: Collection[bytes] | None = None
) -> AbstractContextManager[None]:
    """Lock the identifiers with `keys`, or all identifiers if `keys` is None."""
    return _lock_keys(join_path(work_directory, b"identifiers.lock"), keys)


def lock_objects(
    work_directory: bytes, pids: Collection[bytes] | None = None
) -> AbstractContextManager[None]:
    """Lock the objects with `pids`, or all objects if `pids` is None."""
    return _lock_keys(join_path(work_directory, b"objects.lock"), pids)


def lock_failures(work_directory: bytes) -> AbstractContextManager[None]:
    """Lock the moves into and out of LUKEFOLDER."""
    return _lock_keys(join_path(work_directory, b"failures.lock"), None)


def lock_catalog(work_directory: bytes) -> AbstractContextManager[None]:
    """Lock both copies of the catalog. No other lock may be acquired while this one is held."""
    return _lock_keys(join_path(work_directory, b"catalog.lock"), None)


def lock_retry(work_directory: bytes, hot_directory: bytes) -> AbstractContextManager[None]:
    """Make `is_retry_running` true for the real path `hot_directory`."""
    return _lock_keys(join_path(work_directory, _RETRY_LOCK_FILE), [hot_directory])


def is_retry_running(work_directory: bytes, hot_directory: bytes) -> bool:
    """Return whether a --retry --once has reserved the real path `hot_directory`."""
    lock_path = join_path(work_directory, _RETRY_LOCK_FILE)
    if not path_exists(lock_path):
        return False
    with open_descriptor(lock_path) as descriptor:
        lock = run_lock_command(descriptor, F_OFD_GETLK, F_RDLCK, _get_offset(hot_directory), 1)
    return lock.lock_type != F_UNLCK


def _get_offset(key: bytes) -> int:
    return 1 + (xxh3_64_intdigest(key) >> 2)


@contextmanager
def _lock_keys(lock_path: bytes, keys: Collection[bytes] | None) -> Iterator[None]:
    """Lock one byte of `lock_path` per key, at an offset given by its hash. Wait if necessary.

    If `keys` is None or has more than `_MAX_KEY_LOCKS` items, lock all offsets. Byte 0 is locked
    during the acquisition, so only one process acquires at a time, and none deadlocks or starves.
    """
    with open_descriptor(lock_path, os.O_RDWR | os.O_CREAT) as descriptor:
        run_lock_command(descriptor, F_OFD_SETLKW, F_WRLCK, start=0, length=1)
        if keys is None or len(keys) > _MAX_KEY_LOCKS:
            run_lock_command(descriptor, F_OFD_SETLKW, F_WRLCK, start=1)
        else:
            for offset in sorted(set(map(_get_offset, keys)), reverse=True):
                run_lock_command(descriptor, F_OFD_SETLKW, F_WRLCK, start=offset, length=1)
        run_lock_command(descriptor, F_OFD_SETLK, F_UNLCK, start=0, length=1)
        yield


class SharedCounter:
    """An integer in shared memory, visible to the processes that are forked after its creation."""

    def __init__(self) -> None:
        self._memory = memoryview(mmap.mmap(-1, 8)).cast("q")

    def get_value(self) -> int:
        return self._memory[0]

    def set_value(self, value: int) -> None:
        self._memory[0] = value

    def wait_until_reached(self, minimum: int) -> None:
        while self.get_value() < minimum:
            time.sleep(_COUNTER_POLL_SECONDS)
