"""The types of field columns in MySQL, and the values that each represents exactly.

A later value must not change a stored one, or how it compares. So a column keeps its type, except
that BIGINT becomes DOUBLE if that is exact for all its values. A value that does not fit the type
is NULL in the column, and remains in _fields.
"""

from collections import Counter
from enum import StrEnum
from typing import Annotated

import msgspec

from filefeed.watch.field_table import has_type, is_absent
from filefeed.watch.storage.columns import Column

_MAX_EXACT_INTEGER = 1 << 53  # in a DOUBLE
_ExactInteger = Annotated[int, msgspec.Meta(ge=-_MAX_EXACT_INTEGER, le=_MAX_EXACT_INTEGER)]


class ValueKind(StrEnum):
    INTEGER = "i"
    LARGE_INTEGER = "l"  # one that a DOUBLE would round
    REAL = "r"
    TEXT = "t"
    NULL = "n"


REJECTED_KINDS_BY_TYPE = {
    "bigint": {ValueKind.REAL, ValueKind.TEXT},
    "double": {ValueKind.LARGE_INTEGER, ValueKind.TEXT},
}
_PLACEHOLDERS = "", "-"  # logs write these for a missing value of any type
_KINDS_BY_VALUE_TYPE = {int: ValueKind.INTEGER, float: ValueKind.REAL, str: ValueKind.TEXT}


def classify_value(value: object) -> ValueKind:
    if isinstance(value, int) and abs(value) > _MAX_EXACT_INTEGER:
        return ValueKind.LARGE_INTEGER
    return ValueKind.NULL if is_absent(value) else _KINDS_BY_VALUE_TYPE[type(value)]


def classify_column(column: Column) -> set[ValueKind]:
    """Return the kinds of the values of `column`, without NULL."""
    if int in column.value_types and not has_type(column.values, list[_ExactInteger | float | str]):
        return set(map(classify_value, column.values)) - {ValueKind.NULL}
    return {_KINDS_BY_VALUE_TYPE[value_type] for value_type in column.value_types}


def _is_typed(value: object) -> bool:
    return not (is_absent(value) or value in _PLACEHOLDERS)


def has_typed_value(column: Column) -> bool:
    """Return whether `column` has a value from which to choose its type."""
    return any(map(_is_typed, column.values))


def choose_column_type(column: Column) -> str:
    """Return the type for a new `column`: the one that fits most of its values."""
    counts = Counter(map(classify_value, filter(_is_typed, column.values)))
    if 2 * counts[ValueKind.TEXT] > counts.total():
        return "longtext"
    return "double" if counts[ValueKind.REAL] > counts[ValueKind.LARGE_INTEGER] else "bigint"


def requires_double(kinds: set[ValueKind]) -> bool:
    """Return whether a BIGINT column should become DOUBLE to store values of `kinds`."""
    return ValueKind.REAL in kinds and ValueKind.LARGE_INTEGER not in kinds


def build_exactness_query(table: str, column_name: str) -> str:
    """Return a query for whether DOUBLE represents all values of a BIGINT column exactly."""
    condition = f"`{column_name}` NOT BETWEEN -{_MAX_EXACT_INTEGER} AND {_MAX_EXACT_INTEGER}"
    return f"SELECT NOT EXISTS (SELECT 1 FROM {table} WHERE {condition})"


def describe_mismatch(table_name: str, column_name: str) -> str:
    """Return the warning that a column does not accept some values."""
    return (
        f"the type of the column {column_name} of table {table_name} does not fit some values,"
        " which are stored only in _fields; see filefeed-collection(5)"
    )
