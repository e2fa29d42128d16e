"""Writes records to standard output."""

from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec

from filefeed.core.reporter import Reporter
from filefeed.core.stdio import write_stdout
from filefeed.watch.batch import Records

type RecordWriter = Callable[[Records], None]

_encoder = msgspec.json.Encoder()


def create_writer(
    output_format: str, collection_name: str, origin: int, reporter: Reporter
) -> RecordWriter:
    """Return the function that writes records in `output_format`, which is json or sql."""
    if output_format == "sql":
        from filefeed.watch.storage.sql_output import SqlWriter

        return SqlWriter(collection_name, origin, reporter).write_records
    return write_json_lines


def write_json_lines(records: Records) -> None:
    """Write one object per record: its system columns that are not NULL, then its fields."""
    rows = map(_define_row_type(tuple(records.columns)), *records.columns.values(), strict=True)
    data = _encoder.encode_lines(rows)
    if records.fields:
        # Splice the encoded objects, which is faster than merging dicts.
        members = records.fields.get_json_lines()[1:-2].split(b"}\n{")
        pairs = zip(data[:-2].split(b"}\n"), members, strict=True)
        data = b"".join([b"%b,%b}\n" % pair if pair[1] else pair[0] + b"}\n" for pair in pairs])
    write_stdout(data)


@cache
def _define_row_type(column_names: tuple[str, ...]) -> Any:
    attributes = [(name, Any, None) for name in column_names]
    return msgspec.defstruct("Row", attributes, omit_defaults=True, gc=False)
