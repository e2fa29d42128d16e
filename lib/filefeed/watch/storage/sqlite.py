"""The SQLite backend: a datastore is one database file."""

import math
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from filefeed.core.errors import FatalError
from filefeed.core.path_text import quote_path
from filefeed.core.reporter import Reporter
from filefeed.watch.batch import Records
from filefeed.watch.field_table import FieldTable
from filefeed.watch.settings import Collection
from filefeed.watch.storage.base import (
    FORMAT_VERSION,
    INTERNAL_TABLES,
    WAIT_WARNING_DELAY_SECONDS,
    InsertFunction,
    Row,
    Store,
)
from filefeed.watch.storage.columns import ColumnMapper, encode_fields
from filefeed.watch.storage.wal_throttle import CheckpointResult, WalThrottle

_APPLICATION_ID = int.from_bytes(b"bcwa")
_WRITER_PRAGMAS = "page_size = 16384", "journal_mode = WAL", "journal_size_limit = 67108864"
_SYSTEM_COLUMN_DEFINITIONS = (
    "_id INTEGER PRIMARY KEY, _file TEXT, _txt TEXT, _host TEXT, _time TEXT,"
    " _partial INTEGER, _raw BLOB, _error TEXT, _fields TEXT"
)
_ROWS_PER_INSERT = 32, 4, 1  # a longer statement is slower, because it exceeds the CPU cache
_BUSY_TIMEOUT_SECONDS = 0.2  # Python handles signals only after SQLite has returned
_BUSY_RETRY_SECONDS = 0.01


class SqliteStore(Store):
    watch_key_pattern = "% sqlite"

    def __init__(
        self, collection: Collection, reporter: Reporter, *, create: bool, durable: bool = False
    ) -> None:
        """Open the datastore of `collection`. Unless `create` is true, it must exist.

        With `durable`, each commit is synced. Otherwise a power failure can roll back the last.
        """
        super().__init__(collection.name, reporter)
        self._path = collection.database_path
        self._column_mapper = ColumnMapper(collection.name, self._report_warning)
        self.wal_throttle = WalThrottle(self._run_checkpoint, self._report_warning)
        if create:
            os.close(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600))
        elif not os.path.exists(self._path):
            raise FatalError(
                f"there is no datastore {collection.datastore} in {quote_path(collection.home)}"
            )
        self._connection = self._retry_while_busy(
            lambda: sqlite3.connect(self._path, timeout=_BUSY_TIMEOUT_SECONDS, autocommit=True)
        )
        self.run_transaction(self._check_format, is_write=False)
        if create:
            for pragma in *_WRITER_PRAGMAS, f"synchronous = {'FULL' if durable else 'NORMAL'}":
                self._retry_while_busy(partial(self.execute, f"PRAGMA {pragma}"))
            self.run_transaction(self._create_internal_tables)

    def __str__(self) -> str:
        return quote_path(self._path)

    def execute(self, statement: str, *parameters: object) -> list[Row]:
        return self._connection.execute(statement, parameters).fetchall()

    def execute_many(self, statement: str, parameter_rows: Sequence[Row]) -> None:
        self._connection.executemany(statement, parameter_rows)

    def run_transaction[T](self, operation: Callable[[], T], *, is_write: bool = True) -> T:
        def attempt_transaction() -> T:
            self.execute("BEGIN IMMEDIATE" if is_write else "BEGIN")
            try:
                result = operation()
                self.execute("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self.execute("ROLLBACK")
            return result

        return self._retry_while_busy(attempt_transaction)

    def run_insert_transaction[T](
        self, fields: FieldTable, operation: Callable[[InsertFunction], T]
    ) -> T:
        return self.run_transaction(lambda: operation(self._insert_records))

    def get_column_names(self, table_name: str) -> list[str]:
        return [row[1] for row in self.execute(f"PRAGMA table_info(`{table_name}`)")]

    def get_fallback_field_names(self) -> list[str]:
        return self.get_field_names()

    def create_collection(self) -> None:
        def create_tables() -> None:
            self._create_internal_tables()
            self._register_collection(table_exists=self.has_table(self.collection_name))
            self.execute(f"CREATE TABLE IF NOT EXISTS {self.table} ({_SYSTEM_COLUMN_DEFINITIONS})")

        self.run_transaction(create_tables)

    def close(self) -> None:
        self._connection.close()

    def _insert_records(self, records: Records) -> None:
        values_by_column = dict(records.columns)
        if records.fields:
            existing_names = self.get_field_names()
            projection = self._column_mapper.project_fields(records.fields, existing_names)
            for column in projection.columns:
                if column.name not in existing_names:
                    self.execute(f"ALTER TABLE {self.table} ADD COLUMN `{column.name}`")
                values_by_column[column.name] = column.values
            if not projection.is_exact:
                values_by_column["_fields"] = encode_fields(records.fields)
        self._insert_rows(values_by_column)

    def _insert_rows(self, values_by_column: dict[str, list[Any]]) -> None:
        """Insert many rows per statement, and bind a value that all rows have only once."""
        row_count = len(values_by_column["_id"])
        [(last_id,)] = self.execute(f"SELECT COALESCE(MAX(_id), 0) FROM {self.table}")
        default_ids = list(range(last_id + 1, last_id + 1 + row_count))
        if "_txt" in values_by_column and values_by_column["_id"] == default_ids:
            del values_by_column["_id"]  # SQLite assigns the same ids without a search per row
        constant_names = tuple(
            name
            for name in ("_file", "_host", "_time")
            if values_by_column[name].count(values_by_column[name][0]) == row_count
        )
        constants = [values_by_column.pop(name)[0] for name in constant_names]
        names = tuple(values_by_column)
        row_major_values: list[Any] = [None] * (row_count * len(names))
        for index, values in enumerate(values_by_column.values()):
            row_major_values[index :: len(names)] = values
        start = 0
        for rows_per_insert in _ROWS_PER_INSERT:
            while (end := start + rows_per_insert * len(names)) <= len(row_major_values):
                statement = _build_insert(self.table, constant_names, names, rows_per_insert)
                self._connection.execute(statement, constants + row_major_values[start:end])
                start = end

    def _check_format(self) -> None:
        [(application_id,)] = self.execute("PRAGMA application_id")
        if application_id != _APPLICATION_ID and self.execute("SELECT 1 FROM sqlite_master"):
            raise FatalError(f"{self}: not a datastore of bc-watch")
        self._check_format_version(self.execute("PRAGMA user_version")[0][0])

    def _create_internal_tables(self) -> None:
        if not self.has_internal_tables():
            for name, definitions in INTERNAL_TABLES.items():
                self.execute(f"CREATE TABLE IF NOT EXISTS {name} ({definitions})")
            self.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            self.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _run_checkpoint(self) -> CheckpointResult:
        [row] = self._retry_while_busy(lambda: self.execute("PRAGMA wal_checkpoint(PASSIVE)"))
        return CheckpointResult(*row)

    def _retry_while_busy[T](self, operation: Callable[[], T]) -> T:
        """Call `operation` until the database is not locked. Other errors raise FatalError."""
        warning_time = time.monotonic() + WAIT_WARNING_DELAY_SECONDS
        while True:
            try:
                return operation()
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
                    raise FatalError(f"{self}: {error}") from None
            if time.monotonic() > warning_time:
                warning_time = math.inf
                self._report_warning(
                    f"locked by another process for {WAIT_WARNING_DELAY_SECONDS} seconds;"
                    " still waiting"
                )
            time.sleep(_BUSY_RETRY_SECONDS)


@lru_cache(16)
def _build_insert(
    table: str, constant_names: tuple[str, ...], variable_names: tuple[str, ...], row_count: int
) -> str:
    """Return an INSERT with one parameter per constant, then one per row and variable column."""
    names = ", ".join(f"`{name}`" for name in (*constant_names, *variable_names))
    constant_parameters = [f"?{index + 1}" for index in range(len(constant_names))]
    row = ",".join(constant_parameters + ["?"] * len(variable_names))
    return f"INSERT OR FAIL INTO {table} ({names}) VALUES {','.join([f'({row})'] * row_count)}"
