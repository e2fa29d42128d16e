"""The MySQL and MariaDB backend, which several hosts can write to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from itertools import islice

import pymysql

from filefeed.core.errors import FatalError
from filefeed.core.mysql import MySqlAddress
from filefeed.core.reporter import Reporter
from filefeed.watch.batch import SYSTEM_COLUMNS, Records
from filefeed.watch.field_table import ABSENT, FieldTable
from filefeed.watch.storage import mysql_statements, mysql_types
from filefeed.watch.storage.base import FORMAT_VERSION, INTERNAL_TABLES, InsertFunction, Row, Store
from filefeed.watch.storage.columns import Column, ColumnMapper
from filefeed.watch.storage.mysql_connection import (
    ReconnectingConnection,
    open_connection,
    quote_string,
)
from filefeed.watch.storage.mysql_types import ValueKind

_NO_SUCH_TABLE_ERROR_CODE = 1146
_PACKET_OVERHEAD_BYTES = 2

type _ClassifiedColumns = list[tuple[Column, set[ValueKind]]]


class MySqlStore(Store):
    watch_key_pattern = "% mysql %"
    _lock_clause = " FOR UPDATE"

    def __init__(self, dsn: bytes, collection_name: str, reporter: Reporter) -> None:
        super().__init__(collection_name, reporter)
        self._address = MySqlAddress(dsn)
        self._column_mapper = ColumnMapper(collection_name, self._report_warning)
        self._types_by_column: dict[str, str] = {}  # a cache, for the field columns
        self._max_packet_bytes = 0  # 0 until it has been queried on this connection
        self._columns_with_large_integers: set[str] = set()
        self._reported_columns: set[str] = set()
        self._connection = ReconnectingConnection(self._address, reporter, self._clear_cache)
        rows = self.run_transaction(lambda: self._execute_if_exists("SELECT version FROM _format"))
        self._check_format_version(max((version for (version,) in rows), default=0))

    def __str__(self) -> str:
        return str(self._address)

    def execute(self, statement: str, *parameters: object) -> list[Row]:
        with self._connection.get_connection().cursor() as cursor:
            cursor.execute(statement.replace("%", "%%").replace("?", "%s"), parameters)
            return list(cursor.fetchall())

    def execute_many(self, statement: str, parameter_rows: Sequence[Row]) -> None:
        with self._connection.get_connection().cursor() as cursor:
            cursor.max_stmt_length = mysql_statements.MAX_STATEMENT_BYTES
            cursor.executemany(statement.replace("?", "%s"), parameter_rows)

    def run_transaction[T](self, operation: Callable[[], T], *, is_write: bool = True) -> T:
        return self._connection.run_transaction(operation, waits_for_server=self.waits_for_server)

    def run_insert_transaction[T](
        self, fields: FieldTable, operation: Callable[[InsertFunction], T]
    ) -> T:
        # ALTER TABLE commits the transaction, so the columns are prepared before `operation`.
        return self.run_transaction(
            lambda: operation(partial(self._insert_records, self._prepare_columns(fields)))
        )

    def get_column_names(self, table_name: str) -> list[str]:
        return list(self._get_column_types(table_name))

    def create_collection(self) -> None:
        def create_tables() -> None:
            if not self.has_internal_tables():
                self._create_table("_format", "version INT PRIMARY KEY")
                self.execute("INSERT IGNORE INTO _format VALUES (?)", FORMAT_VERSION)
                for name, definitions in INTERNAL_TABLES.items():
                    self._create_table(name, definitions)
            if self.has_table(self.collection_name):
                self._register_collection(table_exists=True)
                return
            with self._lock_schema():
                self._register_collection(table_exists=self.has_table(self.collection_name))
                definitions = f"{mysql_statements.SYSTEM_COLUMN_DEFINITIONS}, PRIMARY KEY (_id)"
                self._create_table(self.table, definitions)

        self.run_transaction(create_tables)

    def close(self) -> None:
        self._connection.close()

    def _clear_cache(self) -> None:
        self._types_by_column, self._max_packet_bytes = {}, 0

    def _create_table(self, table: str, definitions: str) -> None:
        self.execute(mysql_statements.build_create_table(table, definitions))

    @contextmanager
    def _lock_schema(self) -> Iterator[None]:
        """Exclude the schema changes of other watches.

        Galera rejects GET_LOCK, so this is a row lock. It needs a second connection, because a
        schema change releases the locks of its own.
        """
        with closing(open_connection(self._address)) as connection:
            connection.query("SELECT version FROM _format FOR UPDATE")
            yield

    def _prepare_columns(self, fields: FieldTable) -> list[Column]:
        """Add and widen columns for `fields`. Return them, without the values that do not fit."""
        if fields and not self._types_by_column:
            self._refresh_column_types()
        columns = self._project_fields(fields)
        is_change_required = any(self._is_change_required(*column) for column in columns)
        # Another writer may have changed a type, which matters only for an unusual value.
        if is_change_required or any(
            ValueKind.LARGE_INTEGER in kinds or kinds & self._get_rejected_kinds(column)
            for column, kinds in columns
        ):
            with self._lock_schema() if is_change_required else nullcontext():
                self._refresh_column_types()
                columns = self._project_fields(fields)
                for column, kinds in columns:
                    if self._is_change_required(column, kinds):
                        self._change_column(column)
        return [self._remove_rejected_values(column, kinds) for column, kinds in columns]

    def _project_fields(self, fields: FieldTable) -> _ClassifiedColumns:
        projection = self._column_mapper.project_fields(fields, self._types_by_column)
        return [
            (column, mysql_types.classify_column(column))
            for column in projection.columns
            if column.value_types
            and (column.name in self._types_by_column or mysql_types.has_typed_value(column))
        ]

    def _is_change_required(self, column: Column, kinds: set[ValueKind]) -> bool:
        return column.name not in self._types_by_column or (
            self._types_by_column[column.name] == "bigint"
            and mysql_types.requires_double(kinds)
            and column.name not in self._columns_with_large_integers
        )

    def _change_column(self, column: Column) -> None:
        """Add `column`, or widen it to DOUBLE if that changes no value."""
        name = column.name
        if name not in self._types_by_column:
            column_type = mysql_types.choose_column_type(column)
            self.execute(mysql_statements.build_add_column(self.table, name, column_type))
            self._types_by_column[name] = column_type
        elif self.execute(mysql_types.build_exactness_query(self.table, name))[0][0]:
            self.execute(mysql_statements.build_widen_column(self.table, name))
            self._types_by_column[name] = "double"
        else:
            self._columns_with_large_integers.add(name)
            self.execute("COMMIT")  # the next reads must not use the snapshot of that query

    def _get_rejected_kinds(self, column: Column) -> set[ValueKind]:
        return mysql_types.REJECTED_KINDS_BY_TYPE.get(self._types_by_column[column.name], set())

    def _remove_rejected_values(self, column: Column, kinds: set[ValueKind]) -> Column:
        if not (rejected_kinds := kinds & self._get_rejected_kinds(column)):
            return column
        if column.name not in self._reported_columns:
            self._reported_columns.add(column.name)
            self._report_warning(mysql_types.describe_mismatch(self.collection_name, column.name))
        values = [
            ABSENT if mysql_types.classify_value(value) in rejected_kinds else value
            for value in column.values
        ]
        return column._replace(values=values)

    def _insert_records(self, field_columns: list[Column], records: Records) -> None:
        literals_by_column = mysql_statements.format_system_columns(records, quote_string)
        for column in field_columns:
            literals = mysql_statements.format_literals(column.values, quote_string)
            literals_by_column[mysql_statements.quote_name(column.name)] = literals
        if not self._max_packet_bytes:
            [(self._max_packet_bytes,)] = self.execute("SELECT @@max_allowed_packet")
        for statement in mysql_statements.iter_inserts(self.table, literals_by_column):
            if len(statement) + _PACKET_OVERHEAD_BYTES > self._max_packet_bytes:
                raise FatalError(
                    f"{self}: a record needs {len(statement):,} bytes; raise the server's"
                    " max_allowed_packet, or skip it with a lower --max-line or --max-file"
                )
            self._connection.get_connection().query(statement)

    def _refresh_column_types(self) -> None:
        column_types = self._get_column_types(self.collection_name).items()
        self._types_by_column = dict(islice(column_types, len(SYSTEM_COLUMNS), None))

    def _get_column_types(self, table_name: str) -> dict[str, str]:
        """Return the type of each column, without a length such as (20)."""
        rows = self._execute_if_exists(f"SHOW COLUMNS FROM `{table_name}`")
        return {name: column_type.partition("(")[0] for name, column_type, *_ in rows}

    def _execute_if_exists(self, query: str) -> list[Row]:
        """Return the rows of `query`, or [] if its table does not exist."""
        try:
            return self.execute(query)
        except pymysql.ProgrammingError as error:
            if error.args[0] != _NO_SUCH_TABLE_ERROR_CODE:
                raise
            return []
