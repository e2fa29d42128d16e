"""Validate records, and render them as rows of the temporary table filefeed_stage.

The records of a block are processed by column, which avoids most Python calls per record.
"""

import re
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from filefeed.core.path_text import quote_path
from filefeed.core.sql_literals import format_string_literal
from filefeed.index.format import reader
from filefeed.index.format.deduplication import DATES, BlockSummary, summarize_records
from filefeed.index.format.reader import Block, FieldValues
from filefeed.index.format.record import (
    INT32_MAX,
    NULL_DIGEST,
    add_leading_slashes,
    hash_parent_path,
    hash_path,
    is_utf8,
    unescape_field,
)

TEMPORARY_TABLES = {
    "filefeed_stage": """record_index {primary_key}, tstamp INT, missing INT, storage INT, type INT,
  identifier TEXT{utf8}, identifier_hash CHAR(40){ascii}, folder_hash CHAR(40){ascii},
  extension VARCHAR(255){utf8}, mime_type VARCHAR(255){ascii}, name VARCHAR(255){utf8},
  sha1 CHAR(40){ascii}, size BIGINT, creation_date INT, modification_date INT,
  width INT, height INT"""
}

_FIELD_NAMES = (
    "tstamp", "missing", "storage", "type", "identifier", "extension", "mime_type", "name", "sha1",
    "size", DATES, "width", "height",
)  # fmt: skip
_ROW_TEMPLATE = b"(%d,%b,%b,%b,%b,%b,'%b','%b',%b,%b,%b,'%b',%b,%b,%b,%b)"
_INVALID_PATH_COMPONENT = re.compile(rb"/\.{0,2}[/\0]")  # empty, "." or ".."
_MAX_IDENTIFIER_BYTES = 65535
_MAX_NAME_BYTES = 255
_INT64_MAX = 2**63 - 1

type _Column = Sequence[bytes]  # no value contains NUL, so that byte can separate them


class _Columns(NamedTuple):
    """The values of _FIELD_NAMES for one or more records."""

    tstamps: _Column
    missing_flags: _Column
    storages: _Column
    type_codes: _Column
    identifiers: _Column
    extensions: _Column
    mime_types: _Column
    names: _Column
    digests: _Column
    sizes: _Column
    dates: _Column  # the ctime and the mtime
    widths: _Column
    heights: _Column


class StagingRows(NamedTuple):
    """The valid records of a block, and a message for each of the others."""

    rows: list[bytes]  # in the syntax of a VALUES clause
    summary: BlockSummary
    error_messages: list[str]


def render_staging_rows(block: Block, first_record_index: int, dialect_name: str) -> StagingRows:
    """Render the records of `block` that TYPO3 can store, numbered from `first_record_index`."""
    records = reader.extract_fields(block, _FIELD_NAMES)
    columns = _convert_to_columns(records)
    error_messages: list[str] = []
    if records and _validate_columns(columns):
        records, error_messages = _separate_invalid_records(block, records)
        columns = _convert_to_columns(records)
    rows = _render_rows(columns, first_record_index, dialect_name) if records else []
    return StagingRows(rows, summarize_records(records, _FIELD_NAMES), error_messages)


def _convert_to_columns(records: list[FieldValues]) -> _Columns:
    """Transpose `records`, and convert their paths, names and dates to the stored form."""
    columns = _Columns._make(zip(*records, strict=True) if records else [()] * len(_FIELD_NAMES))
    return columns._replace(
        identifiers=add_leading_slashes(_unescape_column(columns.identifiers)),
        extensions=_unescape_column(columns.extensions),
        names=_unescape_column(columns.names),
        dates=b"\0".join(columns.dates).replace(b'"', b"").split(b"\0"),
    )


def _unescape_column(fields: _Column) -> _Column:
    return list(map(unescape_field, fields)) if b"\\" in b"".join(fields) else fields


def _separate_invalid_records(
    block: Block, records: list[FieldValues]
) -> tuple[list[FieldValues], list[str]]:
    """Return the valid ones of the `records` of `block`, and a message for each invalid one."""
    valid_records, error_messages = [], []
    for location, values in zip(reader.get_record_locations(block), records, strict=True):
        columns = _convert_to_columns([values])
        if cause := _validate_columns(columns):
            identifier = quote_path(columns.identifiers[0])
            error_messages.append(f"{location}: {identifier}: {cause}; skipped")
        else:
            valid_records.append(values)
    return valid_records, error_messages


def _validate_columns(columns: _Columns) -> str | None:
    """Return why the TYPO3 tables cannot store a record of `columns`, or None if they can."""
    joined_identifiers = b"\0".join(columns.identifiers) + b"\0"
    if not is_utf8(joined_identifiers + b"\0".join((*columns.names, *columns.extensions))):
        return "the path is not valid UTF-8"
    if max(map(len, columns.identifiers)) > _MAX_IDENTIFIER_BYTES:
        return f"the path is over {_MAX_IDENTIFIER_BYTES:,} bytes"
    mime_types = set(columns.mime_types)
    if max(map(len, (*columns.names, *set(columns.extensions), *mime_types))) > _MAX_NAME_BYTES:
        return f"the name, extension or MIME type is over {_MAX_NAME_BYTES} bytes"
    if _INVALID_PATH_COMPONENT.search(joined_identifiers):
        return 'the identifier has a path component that is empty, "." or ".."'
    if (NULL_DIGEST, b"0") in zip(columns.digests, columns.missing_flags, strict=True):
        return "the record has no digest, because the indexer could not read the file"
    dates = list(map(int, b",".join({*columns.tstamps, *columns.dates}).split(b",")))
    if max(dates) > INT32_MAX or min(dates) < -INT32_MAX - 1:
        return "a date is after 2038 or before 1901"
    int32_values = {*columns.storages, *columns.type_codes, *columns.widths, *columns.heights}
    if max(map(int, int32_values)) > INT32_MAX or max(map(int, columns.sizes)) > _INT64_MAX:
        return "a number is too large for its column"
    if invalid_flags := set(columns.missing_flags) - {b"0", b"1"}:
        return f"expected 0 or 1 in the field missing, found {invalid_flags.pop().decode()}"
    for mime_type in mime_types:
        if not mime_type.isascii():
            return f"expected an ASCII MIME type, found {quote_path(mime_type)}"
    return None


def _render_rows(columns: _Columns, first_record_index: int, dialect_name: str) -> list[bytes]:
    """Return the rows of a VALUES clause for the records in `columns`."""
    # TYPO3 finds a row by its two path hashes. They are recomputed, because the Go indexer hashes
    # a different path, and may use MD5.
    row_values = zip(
        count(first_record_index),
        columns.tstamps,
        columns.missing_flags,
        columns.storages,
        columns.type_codes,
        _format_literals(columns.identifiers, dialect_name),
        map(hash_path, columns.identifiers),
        hash_parent_paths(columns.identifiers),
        _format_literals(columns.extensions, dialect_name),
        _format_literals(columns.mime_types, dialect_name),
        _format_literals(columns.names, dialect_name),
        columns.digests,
        columns.sizes,
        columns.dates,
        columns.widths,
        columns.heights,
    )
    return list(map(_ROW_TEMPLATE.__mod__, row_values))


def hash_parent_paths(identifiers: _Column) -> list[bytes]:
    """Return the folder_hash for each of `identifiers`, hashing each directory once."""
    directories = [identifier[: identifier.rfind(b"/") + 1] for identifier in identifiers]
    hashes = {directory: hash_parent_path(directory) for directory in set(directories)}
    return list(map(hashes.__getitem__, directories))


def _format_literals(texts: _Column, dialect_name: str) -> list[bytes]:
    """Return an SQL string literal for each of `texts`."""
    if format_string_literal(b"".join(texts), dialect_name).startswith(b"'"):  # no hex literals
        return (b"'%b'" % b"'\0'".join(texts)).split(b"\0")
    return [format_string_literal(text, dialect_name) for text in texts]
