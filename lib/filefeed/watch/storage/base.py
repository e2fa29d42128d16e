"""The abstract store: one collection in a database, and what the two backends have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from filefeed.core.errors import FatalError
from filefeed.core.reporter import Reporter
from filefeed.watch.batch import SYSTEM_COLUMNS, Records
from filefeed.watch.field_table import FieldTable

FORMAT_VERSION = 1
WAIT_WARNING_DELAY_SECONDS = 10

# The column definitions by table, in order of creation; see filefeed-collection(5). UNIQUE is the
# only syntax for a secondary index that both backends accept in CREATE TABLE.
INTERNAL_TABLES = {
    "_collections": "name VARCHAR(64) PRIMARY KEY, origin BIGINT, last_id BIGINT",
    "_watches": "watch VARCHAR(128) PRIMARY KEY, collection VARCHAR(64), state MEDIUMTEXT",
    "_positions": "watch VARCHAR(128), number BIGINT, state LONGTEXT, PRIMARY KEY (watch, number)",
    "_ranges": (
        "collection VARCHAR(64), first_id BIGINT, last_id BIGINT, watch VARCHAR(128),"
        " min_time CHAR(27), max_time CHAR(27), PRIMARY KEY (collection, first_id),"
        " UNIQUE (collection, watch, min_time, first_id), UNIQUE (collection, max_time, first_id)"
    ),
    "_replacements": (
        "collection VARCHAR(64), id BIGINT, last_id BIGINT, revision BIGINT,"
        " PRIMARY KEY (collection, id), UNIQUE (collection, last_id, revision)"
    ),
}

type Row = tuple[Any, ...]
type InsertFunction = Callable[[Records], None]


def generate_token() -> int:
    """Return a random positive integer that any JSON parser represents exactly."""
    return int.from_bytes(os.urandom(6)) + 1


def format_id_condition(ids: Iterable[int]) -> str:
    """Return the SQL condition that selects the records with `ids`, which must not be empty."""
    return f"_id IN ({','.join(map(str, ids))})"


class Store(ABC):
    """One collection. Its SQL has ? for a parameter, and `backticks`, which SQLite accepts too."""

    # A LIKE pattern for the keys of the watches whose records are in this database.
    watch_key_pattern: ClassVar[str]
    # Appended to a SELECT to lock its rows.
    _lock_clause: ClassVar[str] = ""

    def __init__(self, collection_name: str, reporter: Reporter) -> None:
        self.collection_name = collection_name
        self.table = f"`{collection_name}`"
        self.waits_for_server = False  # otherwise an unreachable server raises FatalError
        self._reporter = reporter

    @abstractmethod
    def execute(self, statement: str, *parameters: object) -> list[Row]:
        """Execute `statement` in the current transaction, and return its rows."""

    @abstractmethod
    def execute_many(self, statement: str, parameter_rows: Sequence[Row]) -> None:
        """Execute `statement` once for each of `parameter_rows`."""

    @abstractmethod
    def run_transaction[T](self, operation: Callable[[], T], *, is_write: bool = True) -> T:
        """Call `operation` in a transaction. Call it again after a transient error."""

    @abstractmethod
    def run_insert_transaction[T](
        self, fields: FieldTable, operation: Callable[[InsertFunction], T]
    ) -> T:
        """Like run_transaction. `operation` gets the function that inserts records with `fields`.

        That function adds the columns that `fields` require.
        """

    @abstractmethod
    def get_column_names(self, table_name: str) -> list[str]:
        """Return the columns of a table, or [] if it does not exist. Requires a transaction."""

    @abstractmethod
    def create_collection(self) -> None:
        """Create the internal tables and the table of the collection, unless they exist."""

    @abstractmethod
    def close(self) -> None: ...

    def has_table(self, table_name: str) -> bool:
        """Return whether a table exists. Requires a transaction."""
        return bool(self.get_column_names(table_name))

    def has_internal_tables(self) -> bool:
        """Return False for an empty database, and for one that lacks the newer internal tables."""
        return self.has_table(next(reversed(INTERNAL_TABLES)))

    def get_field_names(self) -> list[str]:
        """Return the names of the collection's field columns. Requires a transaction."""
        return self.get_column_names(self.collection_name)[len(SYSTEM_COLUMNS) :]

    def read_field_names(self) -> list[str]:
        """Call get_field_names in a transaction of its own."""
        return self.run_transaction(self.get_field_names, is_write=False)

    def get_fallback_field_names(self) -> list[str]:
        """Return the columns that contain the fields of a record whose _fields is NULL."""
        return []

    def get_origin(self) -> int | None:
        """Return the random number that identifies the collection. Requires a transaction."""
        rows = self.execute("SELECT origin FROM _collections WHERE name = ?", self.collection_name)
        return rows[0][0] if rows else None

    def find_origin(self) -> int | None:
        """Return the origin, or None if the collection does not exist."""

        def select_origin() -> int | None:
            exists = self.has_table("_collections") and self.has_table(self.collection_name)
            return self.get_origin() if exists else None

        return self.run_transaction(select_origin, is_write=False)

    def read_origin(self) -> int:
        """Like find_origin, but raise FatalError if the collection does not exist."""
        if not (origin := self.find_origin()):
            raise FatalError(f"{self}: there is no collection {self.collection_name}")
        return origin

    def get_last_id(self, *, lock: bool = False) -> int:
        """Return the highest _id that has been assigned.

        Every transaction that writes records starts with `lock`, so ids increase in commit order.
        """
        query = f"SELECT last_id FROM _collections WHERE name = ?{self._lock_clause * lock}"
        last_id: int = self.execute(query, self.collection_name)[0][0]
        return last_id

    def _report_warning(self, message: str) -> None:
        self._reporter.report_warning(f"{self}: {message}")

    def _register_collection(self, *, table_exists: bool) -> None:
        """Check the name of the collection. Unless `table_exists`, reset all of its state."""
        name = self.collection_name
        rows = self.execute("SELECT name FROM _collections WHERE LOWER(name) = ?", name.lower())
        if rows and rows[0][0] != name:
            raise FatalError(f"{self}: {name} differs only in case from {rows[0][0]}")
        if table_exists and not rows:
            raise FatalError(f"{self}: the table {name} exists, and is not a collection")
        if not table_exists:
            watches = "FROM _watches WHERE collection = ? AND watch LIKE ?"
            for statement in (
                f"DELETE FROM _positions WHERE watch IN (SELECT watch {watches})",
                f"DELETE {watches}",
            ):
                self.execute(statement, name, self.watch_key_pattern)
            for table_name in "_ranges", "_replacements":
                self.execute(f"DELETE FROM {table_name} WHERE collection = ?", name)
            self.execute("REPLACE INTO _collections VALUES (?, ?, 0)", name, generate_token())

    def _check_format_version(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise FatalError(
                f"{self}: has format {version}, and this release of filefeed supports formats up"
                f" to {FORMAT_VERSION}"
            )
