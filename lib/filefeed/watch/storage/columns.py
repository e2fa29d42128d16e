"""Maps the fields of records to table columns, so that plain SQL can query them."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import filterfalse
from typing import Any, NamedTuple

from filefeed.watch.batch import RESERVED_NAMES
from filefeed.watch.field_table import FieldTable, get_value_types, is_absent

MAX_FIELD_COLUMNS = 150  # an InnoDB row can have about 190 text columns

_INNODB_COLUMNS = "DB_ROW_ID", "DB_TRX_ID", "DB_ROLL_PTR", "FTS_DOC_ID"
_RESERVED_KEYS = {*map(str.upper, RESERVED_NAMES), *_INNODB_COLUMNS}
_NAME_PATTERN = re.compile(r"[\w@$#%&.,+*/:()\[\] -]{1,64}(?<! )")


class Column(NamedTuple):
    """The values of one field in consecutive records."""

    name: str  # as spelled in the table
    values: list[Any]  # each has one of `value_types`, or is ABSENT
    value_types: set[type]  # a subset of int, float and str


class Projection(NamedTuple):
    columns: list[Column]
    is_exact: bool  # the fields can be reconstructed from `columns`


class ColumnMapper:
    """Assigns columns of the table `table_name` to fields, and reports the column limit once."""

    def __init__(self, table_name: str, report_warning: Callable[[str], None]) -> None:
        self._table_name = table_name
        self._report_warning = report_warning
        self._is_limit_reported = False

    def project_fields(self, fields: FieldTable, existing_names: Iterable[str]) -> Projection:
        """Return the columns for `fields`: those among `existing_names`, and those to be added."""
        names_by_key = {_fold_name(name): name for name in existing_names}
        columns_by_name: dict[str, Column] = {}
        is_exact = True
        for field_name in fields.get_names():
            key = _fold_name(field_name)
            if key not in names_by_key and _is_valid_column_name(field_name):
                if len(names_by_key) < MAX_FIELD_COLUMNS:
                    names_by_key[key] = field_name
                elif not self._is_limit_reported:
                    self._is_limit_reported = True
                    self._report_warning(describe_limit(self._table_name, field_name))
            if not (name := names_by_key.get(key)) or name.casefold() != field_name.casefold():
                is_exact = False
                continue
            values, value_types, has_exact_values = fields.get_column(field_name)
            if case_variant := columns_by_name.get(name):
                pairs = zip(case_variant.values, values, strict=True)
                values = [second if is_absent(first) else first for first, second in pairs]
                value_types = get_value_types(values)
            columns_by_name[name] = Column(name, values, value_types)
            is_exact &= has_exact_values and name == field_name
        return Projection(list(columns_by_name.values()), is_exact)


def describe_limit(table_name: str, field_name: str) -> str:
    """Return the warning that `field_name` exceeds the column limit."""
    return (
        f"table {table_name} has reached the limit of {MAX_FIELD_COLUMNS} field columns;"
        f" {field_name} and further fields are stored only in _fields"
    )


def encode_fields(fields: FieldTable) -> list[str]:
    """Return the values of the column _fields: one JSON object per record."""
    return fields.get_json_lines().decode().split("\n")[:-1]


@lru_cache(4 * MAX_FIELD_COLUMNS)
def _fold_name(name: str) -> str:
    """Remove case and accents, as MariaDB does to compare the names of 32 or more columns."""
    characters = unicodedata.normalize("NFKD", name.replace("ß", "s"))
    return "".join(filterfalse(unicodedata.combining, characters)).upper()


def _is_valid_column_name(name: str) -> bool:
    return (
        bool(_NAME_PATTERN.fullmatch(name))
        and max(name) <= "\uffff"
        and _fold_name(name) not in _RESERVED_KEYS
    )
