"""A SQLite index of the identifiers of all objects.

An entry is committed before its object enters the storage root. After a crash the index may
therefore have entries without an object, but it never lacks an entry.
"""

import os
from collections.abc import Collection, Iterable
from sqlite3 import Connection
from typing import NamedTuple

from filefeed.core.path_text import join_path
from filefeed.ingest.errors import TransientError
from filefeed.ingest.filesystem import path_exists
from filefeed.ingest.model.database import hash_key, open_database, remove_database
from filefeed.ingest.model.identity import IdentityIndex, get_shape
from filefeed.ingest.model.programme import Identifier, Summary
from filefeed.ingest.repository.ocfl.layout import ROOT_DECLARATION_FILE

# The index of filefeed 0.1, which lacks the secondary identifiers of PBCore 2 records.
FORMAT_1_INDEX_FILE = b"index-1.sqlite"

# alias.key is the hash of an identifier's value. root.stamp is the ID of the indexed storage root.
_SCHEMA = """
PRAGMA page_size = 1024;
CREATE TABLE alias (
    key INTEGER, source TEXT, pid TEXT, shape TEXT, PRIMARY KEY (key, source, pid)
) WITHOUT ROWID;
CREATE TABLE root (stamp TEXT);
"""
# The parameter is a JSON array of hashes. json_each returns the array index as `key`.
_SELECT_ALIASES = """
SELECT requested.key, source, pid, shape
FROM json_each(?) AS requested JOIN alias ON alias.key = requested.value
"""


class IndexEntry(NamedTuple):
    pid: str
    summary: Summary


class IdentifierIndex:
    """The index file in `work_directory`, which all ingesters of the storage root `root` share."""

    def __init__(self, root: bytes, work_directory: bytes) -> None:
        self._root = root
        self._work_directory = work_directory
        self._path = join_path(work_directory, b"index-2.sqlite")

    def is_current(self) -> bool:
        """Return whether the index is readable and was built for this storage root."""
        expected_rows = [(self._get_root_id(),)]
        if not path_exists(self._path):
            return False
        try:
            with open_database(self._path) as connection:
                return connection.execute("SELECT stamp FROM root").fetchall() == expected_rows
        except TransientError:
            return False

    def _get_root_id(self) -> str:
        """Return a value that changes when another root is copied or restored to this path."""
        stat_result = os.stat(join_path(self._root, ROOT_DECLARATION_FILE))
        return f"{stat_result.st_ino} {stat_result.st_ctime_ns}"

    def rebuild_index(self, entries: Iterable[IndexEntry]) -> None:
        """Replace the index with one that has `entries`."""
        root_id = self._get_root_id()
        remove_database(self._path)
        with open_database(self._path) as connection:
            connection.executescript(_SCHEMA)
            _insert_entries(connection, entries)
            connection.execute("INSERT INTO root VALUES (?)", [root_id])
        remove_database(join_path(self._work_directory, FORMAT_1_INDEX_FILE))

    def load_identities(self, identifiers: Collection[Identifier]) -> IdentityIndex:
        """Return the records that have one of `identifiers`, without their other identifiers."""
        values = list({identifier.value for identifier in identifiers})
        identities = IdentityIndex()
        for index, source, pid, shape in self._select_aliases(values):
            identities.add_identifier(pid, shape, Identifier(source, values[index]))
        return identities

    def find_pids(self, value: str) -> set[str]:
        """Return the objects that may have an identifier with `value`, in any source."""
        return {pid for _index, _source, pid, _shape in self._select_aliases([value])}

    def _select_aliases(self, values: list[str]) -> list[tuple[int, str, str, str]]:
        hashes_json = str([hash_key(value.encode()) for value in values])
        with open_database(self._path) as connection:
            return connection.execute(_SELECT_ALIASES, [hashes_json]).fetchall()

    def add_entries(self, entries: list[IndexEntry]) -> None:
        if entries:
            with open_database(self._path) as connection:
                _insert_entries(connection, entries)


def _insert_entries(connection: Connection, entries: Iterable[IndexEntry]) -> None:
    rows = (
        (hash_key(value.encode()), source, pid, shape)
        for pid, summary in entries
        for shape in [get_shape(summary.kind, summary.identifiers)]
        for source, value in summary.identifiers
    )
    connection.executemany("REPLACE INTO alias VALUES (?, ?, ?, ?)", rows)
