"""Records on standard output, as CSV for a spreadsheet."""

import csv
import io
import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from types import NoneType
from typing import Any

import msgspec

from filefeed.core.stdio import write_stdout
from filefeed.watch.batch import SYSTEM_COLUMNS, Records
from filefeed.watch.field_table import Fields

_RECORD_COLUMNS = [name for name in SYSTEM_COLUMNS if name != "_fields"]
# Leading apostrophes are part of the pattern, so that the escape is reversible.
_match_formula = re.compile(r"['\s]*[=+\-@].", re.DOTALL).match


class CsvWriter:
    """Writes a header row, and then records, with a column for each of `field_names`.

    The last column, _fields, has the other fields of a record as a JSON object.
    """

    def __init__(self, field_names: Sequence[str]) -> None:
        self._field_names = field_names
        self._field_name_set = frozenset(field_names)
        write_stdout("\N{BYTE ORDER MARK}".encode())  # without it, Excel does not assume UTF-8
        _write_rows([map(_format_cell, [*_RECORD_COLUMNS, *field_names, "_fields"])])

    def write_records(self, records: Records) -> None:
        null_column = [None] * len(records)
        all_fields: list[Fields] = records.fields.get_rows() or [{}] * len(records)
        columns = [records.columns.get(name, null_column) for name in _RECORD_COLUMNS]
        columns += ([fields.get(name) for fields in all_fields] for name in self._field_names)
        columns.append(list(map(self._select_other_fields, all_fields)))
        _write_rows(zip(*map(_format_column, columns), strict=True))

    def _select_other_fields(self, fields: Fields) -> Fields | None:
        if self._field_name_set.issuperset(fields):
            return None
        return {name: value for name, value in fields.items() if name not in self._field_name_set}


def _write_rows(rows: Iterable[Iterable[object]]) -> None:
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_STRINGS).writerows(rows)
    write_stdout(buffer.getvalue().encode())


def _format_column(values: list[Any]) -> Iterable[object]:
    """Apply `_format_cell` to `values`, unless it would change none of them."""
    value_types = set(map(type, values)) - {NoneType}
    if value_types <= {int, float} or (
        value_types == {str} and not any(map(_match_formula, filter(None, set(values))))
    ):
        return values
    return map(_format_cell, values)


def _format_cell(value: object) -> object:
    """Return a number or None unchanged, and any other `value` as text that is not a formula."""
    if isinstance(value, str):
        return f"'{value}" if _match_formula(value) else value
    if value is None or type(value) in (int, float):
        return value
    if isinstance(value, bytes):
        return _format_cell(b64encode(value).decode())
    return msgspec.json.encode(value).decode()
