"""The order of deliveries, by which a file that was delayed does not replace a newer one."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from sqlite3 import Connection
from typing import NamedTuple

from filefeed.core.path_text import join_path
from filefeed.ingest.filesystem import path_exists
from filefeed.ingest.model.database import hash_key, open_database
from filefeed.ingest.model.input_file import InputFile

_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS delivery (key INTEGER PRIMARY KEY, arrived, read, modified);
"""
# The parameter is a JSON array of hashes. json_each returns the array index as `key`.
_SELECT_DELIVERIES = """
SELECT requested.key, arrived, read, modified
FROM json_each(?) AS requested JOIN delivery ON delivery.key = requested.value
"""


class Delivery(NamedTuple):
    """When a file was delivered, in nanoseconds since the epoch."""

    arrived_ns: int  # in HOTFOLDER
    read_ns: int  # by the first ingester that stored or failed it
    modified_ns: int  # its mtime

    def is_older_than(self, other: Delivery) -> bool:
        """Return whether this is the older one. Files that waited together are ordered by mtime."""
        if other.read_ns > time.time_ns():  # the clock was set back
            return False
        if self.read_ns < other.arrived_ns or other.read_ns < self.arrived_ns:
            return self.read_ns < other.arrived_ns
        return (self.modified_ns, self.arrived_ns) < (other.modified_ns, other.arrived_ns)


def create_immediate_delivery() -> Delivery:
    """Return the delivery of an operand or a withdrawal, which follows all earlier ones."""
    now_ns = time.time_ns()
    return Delivery(now_ns, now_ns, now_ns)


def create_file_delivery(file: InputFile, read_ns: int) -> Delivery:
    """Return the delivery of `file`. Its arrival by rename or write has set its ctime."""
    arrived_ns = max(file.link_stat.st_ctime_ns, file.target_stat.st_ctime_ns)
    modified_ns = min(max(file.target_stat.st_mtime_ns, 0), read_ns)
    return Delivery(min(arrived_ns, read_ns), read_ns, modified_ns)


def get_file_key(file: InputFile, path: bytes) -> bytes:
    """Return the `DeliveryLog` key that `file` has at `path`. A move preserves size and mtime."""
    mtime_us = file.target_stat.st_mtime_ns // 1000  # SMB does not preserve nanoseconds
    return b"%b/%d/%d" % (path.rpartition(b"/")[2], file.target_stat.st_size, mtime_us)


class DeliveryLog:
    """The latest delivery of each object, by PID, and that of each failed file, by `get_file_key`.

    It is not synced. Without an entry, the time of a version or the ctime of a file is used.
    """

    def __init__(self, work_directory: bytes) -> None:
        self._path = join_path(work_directory, b"deliveries-1.sqlite")

    def read_deliveries(self, keys: Collection[bytes]) -> dict[bytes, Delivery]:
        """Return the deliveries of those `keys` that have one."""
        if not keys or not path_exists(self._path):
            return {}
        requested = list(keys)
        with self._open_transaction() as connection:
            rows = connection.execute(_SELECT_DELIVERIES, [str(list(map(hash_key, requested)))])
            return {requested[index]: Delivery(*times) for index, *times in rows}

    def write_deliveries(self, deliveries: dict[bytes, Delivery]) -> None:
        if deliveries:
            with self._open_transaction() as connection:
                rows = ((hash_key(key), *delivery) for key, delivery in deliveries.items())
                connection.executemany("REPLACE INTO delivery VALUES (?, ?, ?, ?)", rows)

    def remove_deliveries(self, keys: Collection[bytes]) -> None:
        if keys:
            with self._open_transaction() as connection:
                rows = ([hash_key(key)] for key in keys)
                connection.executemany("DELETE FROM delivery WHERE key = ?", rows)

    @contextmanager
    def _open_transaction(self) -> Iterator[Connection]:
        with open_database(self._path) as connection:
            connection.executescript(_SCHEMA)
            yield connection
