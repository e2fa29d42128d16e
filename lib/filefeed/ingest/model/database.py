"""Opens the SQLite databases in the work directory, which can be recreated if they are lost."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from xxhash import xxh3_64_intdigest

from filefeed.core.path_text import quote_path
from filefeed.ingest.errors import TransientError
from filefeed.ingest.filesystem import path_exists, remove_file, write_file

_BUSY_TIMEOUT_SECONDS = 60


@contextmanager
def open_database(path: bytes) -> Iterator[sqlite3.Connection]:
    """Yield a new connection to `path`, and commit. A corrupt database is removed.

    No connection is kept, so none is inherited by a fork or outlives the file.
    """
    if not path_exists(path):
        write_file(path, b"", append=True)  # SQLite would create it without group write permission
    try:
        connection = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS)
        with closing(connection), connection:
            yield connection
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            remove_database(path)
        raise TransientError(f"{quote_path(path)}: {error}") from None


def remove_database(path: bytes) -> None:
    remove_file(path + b"-journal")
    remove_file(path)


def hash_key(key: bytes) -> int:
    """Return a 63-bit hash, which fits a signed SQLite integer."""
    return xxh3_64_intdigest(key) >> 1
