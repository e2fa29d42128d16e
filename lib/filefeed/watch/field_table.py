"""The fields of consecutive records: as one dict per record, as columns, and as JSON."""

import math
from contextlib import suppress
from itertools import repeat
from operator import itemgetter
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Struct

# What an interpreter extracts from the text of one record.
type Fields = dict[str, Any]

# The value of a missing field. SQLite stores NaN as NULL, and binds it faster than None.
ABSENT = math.nan

_Int64 = Annotated[int, msgspec.Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
_UNIFORM_LIST_TYPES = {str: list[str], int: list[_Int64]}


class FieldColumn(NamedTuple):
    """The values of one field, converted to the types that SQL has."""

    values: list[Any]  # each has one of `value_types`, or is ABSENT
    value_types: set[type]  # a subset of int, float and str
    is_exact: bool  # no value was changed by the conversion

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle `values` as MessagePack, which is several times faster for many strings."""
        return _decode_column, (msgspec.msgpack.encode(self.values), *self[1:])


class FieldViews(Struct):
    """The results that a FieldTable has computed so far."""

    names: list[str] | None = None
    columns_by_name: dict[str, FieldColumn] = {}
    json_lines: bytes | None = None


class FieldTable:
    """`rows` has one item per record, or none without an interpreter. Each view is cached."""

    def __init__(self, rows: list[Fields]) -> None:
        self._rows = rows
        self.views = FieldViews()

    def __bool__(self) -> bool:
        return bool(self._rows)

    def get_rows(self) -> list[Fields]:
        return self._rows

    def get_names(self) -> list[str]:
        """Return the names of the fields, in order of appearance."""
        if self.views.names is None:
            self.views.names = _collect_names(self.get_rows())
        return self.views.names

    def get_column(self, name: str) -> FieldColumn:
        if name not in self.views.columns_by_name:
            self.views.columns_by_name[name] = _build_column(self.get_rows(), name)
        return self.views.columns_by_name[name]

    def get_json_lines(self) -> bytes:
        """Return one JSON object per record, each followed by a newline."""
        if self.views.json_lines is None:
            self.views.json_lines = msgspec.json.Encoder().encode_lines(self.get_rows())
        return self.views.json_lines


def is_absent(value: object) -> bool:
    """Return whether `value` is ABSENT, or a copy of it. No field has the value NaN."""
    return value != value


def get_value_types(values: list[Any]) -> set[type]:
    """Return the types of those `values` that are not absent."""
    value_types = set(map(type, values))
    if float in value_types:
        return {type(value) for value in values if value == value}  # inlines `is_absent`
    return value_types


def has_type(value: object, annotation: Any) -> bool:
    """Return whether `value` satisfies a msgspec type `annotation`, including its constraints."""
    try:
        msgspec.convert(value, annotation)
    except msgspec.ValidationError:
        return False
    return True


def _collect_names(rows: list[Fields]) -> list[str]:
    """The first few rows usually contain all names."""
    name_count = len(set().union(*rows))
    merged_fields: Fields = {}
    for fields in rows:
        merged_fields |= fields
        if len(merged_fields) == name_count:
            break
    return list(merged_fields)


def _build_column(rows: list[Fields], name: str) -> FieldColumn:
    with suppress(KeyError):  # the fast path: every row has the field, with the same type
        first_type = type(rows[0][name])
        list_type = _UNIFORM_LIST_TYPES[first_type]
        if has_type(values := list(map(itemgetter(name), rows)), list_type):
            return FieldColumn(values, {first_type}, is_exact=True)
    values = list(map(dict.get, rows, repeat(name), repeat(ABSENT)))
    value_types = get_value_types(values)
    if value_types <= {int, float, str} and (
        int not in value_types or has_type(values, list[_Int64 | float | str])
    ):
        return FieldColumn(values, value_types, is_exact=True)
    values = list(map(_convert_to_scalar, values))
    return FieldColumn(values, get_value_types(values), is_exact=False)


def _convert_to_scalar(value: object) -> object:
    """Convert None to ABSENT, a boolean to 0 or 1, and what SQL has no type for to JSON text."""
    if value is None:
        return ABSENT
    if isinstance(value, int) and -(1 << 63) <= value < 1 << 63:
        return int(value)
    return value if isinstance(value, str | float) else msgspec.json.encode(value).decode()


def _decode_column(encoded_values: bytes, value_types: set[type], is_exact: bool) -> FieldColumn:
    return FieldColumn(msgspec.msgpack.decode(encoded_values), value_types, is_exact)
