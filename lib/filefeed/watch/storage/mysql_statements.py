"""Renders the MySQL statements that the MySQL backend and --format sql have in common."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from typing import Any

from more_itertools import constrained_batches

from filefeed.watch.batch import Records
from filefeed.watch.storage.columns import encode_fields

# Converts UTF-8 text to a string literal.
type QuoteFunction = Callable[[bytes], bytes]

MAX_STATEMENT_BYTES = 1 << 19  # half the lowest default of max_allowed_packet
_TEXTS_PER_CHECK = 32  # one call of a QuoteFunction for a group is faster than one per text
TABLE_OPTIONS = "ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin"
SYSTEM_COLUMN_DEFINITIONS = (
    "_id BIGINT NOT NULL, _file TEXT, _txt LONGTEXT, _host TEXT, _time CHAR(27),"
    " _partial BOOLEAN, _raw LONGBLOB, _error TEXT, _fields LONGTEXT"
)


def build_create_table(table: str, definitions: str) -> str:
    return f"CREATE TABLE IF NOT EXISTS {table} ({definitions}) {TABLE_OPTIONS}"


def build_add_column(table: str, column_name: str, column_type: str) -> str:
    """Return the statement that adds a column. On MariaDB, the column may already exist."""
    return f"ALTER TABLE {table} ADD COLUMN /*M! IF NOT EXISTS */ `{column_name}` {column_type}"


def build_widen_column(table: str, column_name: str) -> str:
    return f"ALTER TABLE {table} MODIFY COLUMN `{column_name}` double"


def format_system_columns(records: Records, quote: QuoteFunction) -> dict[bytes, list[bytes]]:
    """Return the literals of the system columns, including _fields, by quoted column name."""
    values_by_name = dict(records.columns)
    if records.fields:
        values_by_name["_fields"] = encode_fields(records.fields)
    return {
        quote_name(name): format_literals(values, quote) for name, values in values_by_name.items()
    }


def quote_name(column_name: str) -> bytes:
    return f"`{column_name}`".encode()


def iter_inserts(table: str, literals_by_column: dict[bytes, list[bytes]]) -> Iterator[bytes]:
    """Yield the INSERT statements. Only one with a single row exceeds MAX_STATEMENT_BYTES."""
    prefix = b"INSERT INTO %b (%b) VALUES\n(" % (table.encode(), b",".join(literals_by_column))
    rows: Iterable[bytes] = map(b",".join, zip(*literals_by_column.values(), strict=True))
    for row_batch in constrained_batches(rows, MAX_STATEMENT_BYTES, strict=False):
        yield b"%b%b)" % (prefix, b"),\n(".join(row_batch))


def format_literals(values: list[Any], quote: QuoteFunction) -> list[bytes]:
    value_types = set(map(type, values))
    if value_types == {int}:
        return [b"%d" % value for value in values]
    if value_types == {str}:
        return _format_texts(values, quote)
    return [_format_literal(value, quote) for value in values]


def _format_texts(texts: list[str], quote: QuoteFunction) -> list[bytes]:
    if texts.count(texts[0]) == len(texts):
        return [quote(texts[0].encode())] * len(texts)
    template = quote(b"%b")
    literals: list[bytes] = []
    for group in batched(map(str.encode, texts), _TEXTS_PER_CHECK, strict=False):
        joined_text = b"".join(group)
        if quote(joined_text) == template % joined_text:  # no text needs an escape
            literals += [template % text for text in group]
        else:
            literals += map(quote, group)
    return literals


def _format_literal(value: object, quote: QuoteFunction) -> bytes:
    if isinstance(value, str):
        return quote(value.encode())
    if value is None or (isinstance(value, float) and not math.isfinite(value)):  # such as ABSENT
        return b"NULL"
    if isinstance(value, bytes):
        return b"0x%b" % value.hex().encode()
    return repr(value).encode()
