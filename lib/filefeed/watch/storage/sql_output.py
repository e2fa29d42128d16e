"""--format sql: a script for the mysql client, which many collections can pipe into one table.

The script cannot ask which columns the table has, so the server decides. It keeps the type of
column N in the variable @filefeed_type_N, which is NULL if the column limit left no room. In an
INSERT, each field value is on a line of its own that starts with the marker /*N:KIND*/. Before the
server executes the INSERT, it replaces the markers of the values that it cannot store by #, which
turns the rest of the line into a comment.
"""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import NamedTuple

from msgspec import Struct

from filefeed.core.reporter import Reporter
from filefeed.core.sql_literals import format_string_literal
from filefeed.core.stdio import write_stdout
from filefeed.watch.batch import MAX_RECORD_TIME, RESERVED_NAMES, Records
from filefeed.watch.storage import mysql_statements, mysql_types
from filefeed.watch.storage.columns import MAX_FIELD_COLUMNS, Column, ColumnMapper, describe_limit
from filefeed.watch.storage.mysql_statements import quote_name
from filefeed.watch.storage.mysql_types import ValueKind

_MAX_WAIT_TIMEOUT_SECONDS = 31_536_000  # the maximum of the server variable
_MAX_COLUMNS = MAX_FIELD_COLUMNS + len(RESERVED_NAMES)
_KEEP_LATER_VERSION = b"\nON DUPLICATE KEY UPDATE _id = _id"  # earlier versions are deleted first
_EXECUTE_STATEMENTS = "PREPARE filefeed FROM @filefeed", "EXECUTE filefeed"
# MySQL 8 lacks ADD COLUMN IF NOT EXISTS, so it needs a lock. MariaDB ignores these comments, and
# must: Galera rejects GET_LOCK.
_LOCK_STATEMENT = "/*!80000 DO GET_LOCK('bc-watch', 86400) */"
_UNLOCK_STATEMENT = "/*!80000 DO RELEASE_LOCK('bc-watch') */"


class _ColumnState(Struct):
    """What the script has done for one field column so far."""

    name: str
    index: int
    is_addition_attempted: bool = False
    is_widening_attempted: bool = False
    checked_kinds: set[ValueKind] = set()  # for which the mismatch warning has been written

    @property
    def type_variable(self) -> str:
        return f"@filefeed_type_{self.index}"


class _MarkedColumn(NamedTuple):
    column: Column
    kinds: set[ValueKind]
    state: _ColumnState


class _IdSpan(Struct):
    """Consecutive ids of records that have the same _time."""

    first_id: int
    last_id: int
    time: str


class SqlWriter:
    """Writes the records of the collection `origin` into the table `table_name`."""

    def __init__(self, table_name: str, origin: int, reporter: Reporter) -> None:
        self._table_name = table_name
        self._table = f"`{table_name}`"
        self._origin = origin
        self._column_mapper = ColumnMapper(
            table_name, lambda message: reporter.report_warning(f"--format sql: {message}")
        )
        self._states_by_name: dict[str, _ColumnState] = {}
        self._table_columns_clause = (
            "FROM information_schema.columns"
            f" WHERE table_schema = DATABASE() AND table_name = '{table_name}'"
        )
        definitions = (
            f"{mysql_statements.SYSTEM_COLUMN_DEFINITIONS}, _origin BIGINT NOT NULL,"
            " PRIMARY KEY (_origin, _id)"
        )
        create_table = mysql_statements.build_create_table(self._table, definitions)
        session_settings = f"SET NAMES utf8mb4;\nSET wait_timeout = {_MAX_WAIT_TIMEOUT_SECONDS}"
        write_stdout(f"{session_settings};\n{create_table};\n".encode())

    def write_records(self, records: Records) -> None:
        """Write one transaction. Of two versions of a record, the later _time is kept."""
        projection = self._column_mapper.project_fields(records.fields, self._states_by_name)
        statements: list[str] = []
        columns: list[_MarkedColumn] = []
        for column in projection.columns:
            if kinds := mysql_types.classify_column(column):
                statements += self._iter_schema_statements(column, kinds)
                columns.append(_MarkedColumn(column, kinds, self._states_by_name[column.name]))
        statements.append("BEGIN")
        statements += (
            f"DELETE FROM {self._table} WHERE _origin = {self._origin}"
            f" AND _id BETWEEN {span.first_id} AND {span.last_id} AND _time <= '{span.time}'"
            for span in _find_id_spans(records)
        )
        inserts = self._iter_insert_statements(records, columns)
        write_stdout(b";\n".join([*map(str.encode, statements), *inserts, b"COMMIT;\n"]))

    def _iter_insert_statements(
        self, records: Records, columns: list[_MarkedColumn]
    ) -> Iterator[bytes]:
        quote = _quote_nested if columns else _quote_bytes
        literals_by_column = mysql_statements.format_system_columns(records, quote)
        # The marked values have their own commas, so they are appended to the last column.
        names = [b"`_origin`"]
        value_parts: list[Iterable[bytes]] = [[b"%d" % self._origin] * len(records)]
        for column, kinds, state in columns:
            names += _format_marker(state, ValueKind.NULL), b",", quote_name(column.name)
            value_parts.append(_iter_prefixes(state, column, kinds))
            value_parts.append(mysql_statements.format_literals(column.values, quote))
        last_values = map(b"".join, zip(*value_parts, repeat(b"\n"), strict=False))
        literals_by_column[b"".join([*names, b"\n"])] = list(last_values)
        filters = [text for _, kinds, state in columns for text in _iter_filters(state, kinds)]
        for insert in mysql_statements.iter_inserts(self._table, literals_by_column):
            if columns:
                yield b"SET @filefeed = '%b%b'" % (insert, _KEEP_LATER_VERSION)
                yield from map(str.encode, (f"DO {', '.join(filters)}", *_EXECUTE_STATEMENTS))
            else:
                yield insert + _KEEP_LATER_VERSION

    def _iter_schema_statements(self, column: Column, kinds: set[ValueKind]) -> Iterator[str]:
        """Yield the statements that add or widen `column`, and report rejected values."""
        name = column.name
        if not (state := self._states_by_name.get(name)):
            state = self._states_by_name[name] = _ColumnState(name, len(self._states_by_name))
            yield self._build_type_query(state)
        if not state.is_addition_attempted and mysql_types.has_typed_value(column):
            state.is_addition_attempted, state.checked_kinds = True, set()
            yield from self._iter_add_statements(state, mysql_types.choose_column_type(column))
        if mysql_types.requires_double(kinds) and not state.is_widening_attempted:
            state.is_widening_attempted = True
            yield from self._iter_widen_statements(state)
        if ValueKind.LARGE_INTEGER in kinds:  # another script may have widened the column
            yield self._build_type_query(state)
        if condition := _build_mismatch_condition(state, kinds - state.checked_kinds):
            yield _build_warning(mysql_types.describe_mismatch(self._table_name, name), condition)
        state.checked_kinds |= kinds

    def _iter_add_statements(self, state: _ColumnState, column_type: str) -> Iterator[str]:
        is_absent = f"{state.type_variable} IS NULL"
        is_full = f"(SELECT COUNT(*) {self._table_columns_clause}) >= {_MAX_COLUMNS}"
        add_column = mysql_statements.build_add_column(self._table, state.name, column_type)
        yield _LOCK_STATEMENT
        yield self._build_type_query(state)
        yield from _build_conditional(f"{is_absent} AND NOT {is_full}", add_column)
        yield _UNLOCK_STATEMENT
        yield self._build_type_query(state)
        limit_message = describe_limit(self._table_name, state.name)
        yield _build_warning(limit_message, f"{is_absent} AND {is_full} AND @filefeed_full IS NULL")
        yield f"SET @filefeed_full = IF({is_absent}, TRUE, @filefeed_full)"

    def _iter_widen_statements(self, state: _ColumnState) -> Iterator[str]:
        is_bigint = f"{state.type_variable} = 'bigint'"
        exactness_query = mysql_types.build_exactness_query(self._table, state.name)
        widen_column = mysql_statements.build_widen_column(self._table, state.name)
        yield from _build_conditional(is_bigint, f"{exactness_query} INTO @filefeed_exact")
        yield from _build_conditional(f"{is_bigint} AND @filefeed_exact", widen_column)
        yield self._build_type_query(state)

    def _build_type_query(self, state: _ColumnState) -> str:
        return (
            f"SET {state.type_variable} = (SELECT MAX(data_type) {self._table_columns_clause}"
            " AND LOWER(CONVERT(column_name USING utf8mb4))"
            f" = LOWER({_quote_text(state.name)}) COLLATE utf8mb4_bin)"
        )


def _quote_text(text: str) -> str:
    return _quote_bytes(text.encode()).decode()


def _quote_bytes(utf8_text: bytes) -> bytes:
    return format_string_literal(utf8_text, "mysql")


def _quote_nested(utf8_text: bytes) -> bytes:
    """Return a literal for use inside another literal. It contains no newline or backslash."""
    return format_string_literal(utf8_text, "mysql").replace(b"'", b"''")


def _build_conditional(condition: str, statement: str) -> tuple[str, ...]:
    """Return the statements that execute `statement` if the SQL `condition` is true."""
    return (
        f"SET @filefeed = IF({condition}, {_quote_text(statement)}, 'DO 0')",
        *_EXECUTE_STATEMENTS,
    )


def _build_warning(message: str, condition: str) -> str:
    """Return a query that makes the client print `message` if the SQL `condition` is true."""
    return f"SELECT {_quote_text(f'bc-watch: {message}')} AS warning FROM DUAL WHERE {condition}"


def _build_mismatch_condition(state: _ColumnState, kinds: set[ValueKind]) -> str:
    """Return the SQL condition that the column rejects one of `kinds`, or "" if it cannot."""
    column_types = [
        f"'{column_type}'"
        for column_type, rejected_kinds in mysql_types.REJECTED_KINDS_BY_TYPE.items()
        if kinds & rejected_kinds
    ]
    return f"{state.type_variable} IN ({', '.join(column_types)})" if column_types else ""


def _format_marker(state: _ColumnState, kind: ValueKind) -> bytes:
    return f"\n/*{state.index}:{kind}*/".encode()


def _iter_prefixes(state: _ColumnState, column: Column, kinds: set[ValueKind]) -> Iterator[bytes]:
    """Yield the marker and a comma for each value of `column`."""
    prefixes = {kind: _format_marker(state, kind) + b"," for kind in ValueKind}
    if len(kinds) == 1:  # a NULL can have the marker of any kind
        return repeat(prefixes[min(kinds)])
    return map(prefixes.__getitem__, map(mysql_types.classify_value, column.values))


def _iter_filters(state: _ColumnState, kinds: set[ValueKind]) -> Iterator[str]:
    """Yield the expressions that comment out the values in @filefeed that cannot be stored.

    A replacement has the length of what it replaces; otherwise REPLACE takes quadratic time.
    """
    replacements = [(f"{state.type_variable} IS NULL", f"\n/*{state.index}:", "\n#")]
    for kind in sorted(kinds):
        if condition := _build_mismatch_condition(state, {kind}):
            replacements.append((condition, _format_marker(state, kind).decode(), "\n,NULL#"))
    for condition, old, new in replacements:
        yield f"IF({condition}, @filefeed := REPLACE(@filefeed, '{old}', '{new:{len(old)}}'), 0)"


def _find_id_spans(records: Records) -> list[_IdSpan]:
    """Return the spans that cover `records`, and the ids that were deleted without replacement."""
    ids = records.columns["_id"]
    deleted_ids = sorted(set(records.removed_ids).difference(ids))
    spans = [_IdSpan(record_id, record_id, MAX_RECORD_TIME) for record_id in deleted_ids]
    for record_id, time in zip(ids, records.columns["_time"], strict=True):
        if spans and spans[-1].last_id + 1 == record_id and spans[-1].time == time:
            spans[-1].last_id = record_id
        else:
            spans.append(_IdSpan(record_id, record_id, time))
    return spans
