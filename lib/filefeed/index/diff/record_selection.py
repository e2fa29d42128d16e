"""Compare records with rows, and serialize those that a load would act on.

Each output record has a tstamp of at least `start_time`, when the traversal began. The scan has
confirmed the record since then, and a load lets a row prevail over an older record.
"""

import re

from filefeed.index.delta.cached_record import (
    CachedRecord,
    advance_tstamp,
    create_field_getter,
    parse_records,
    serialize_as_missing,
    serialize_missing_file,
)
from filefeed.index.diff.row_cache import Row, parse_rows, split_rows
from filefeed.index.format.reader import FieldValues
from filefeed.index.format.record import NULL_DIGEST, ContentFields
from filefeed.index.settings import Settings
from filefeed.index.sql.change_rule import ComparedValues, is_change_required

_get_compared_values = create_field_getter(*ComparedValues._fields)


def select_changed_records(
    start_time: int,
    records: dict[bytes, bytes],
    parsed_records: dict[bytes, FieldValues],
    row_text: bytes,
) -> bytes:
    """Return those `records` of existing files that would change a row in `row_text`, or add one.

    `parsed_records` has the values of those `records` that the caller has already parsed.
    """
    rows_by_identifier = split_rows(row_text)
    changed_records = []
    for identifier, text in records.items():
        if row_texts := rows_by_identifier.get(identifier):
            values = _get_compared_values(parsed_records.get(identifier) or parse_records(text)[0])
            if len(row_texts) == 1 and row_texts[0][1] == b",".join(values):
                continue
            record_values = ComparedValues(*values)
            if not any(
                is_change_required(record_values, row.values) for row in parse_rows(row_texts)
            ):
                continue
        changed_records.append(advance_tstamp(text, start_time))
    return b"".join(changed_records)


def serialize_missing_rows(
    settings: Settings,
    start_time: int,
    identifiers: list[bytes],
    cached_records: dict[bytes, CachedRecord],
    row_text: bytes,
) -> bytes:
    """Return a record with missing = 1 for each of `identifiers` that has an unflagged row.

    Move detection needs the last state of the file. That is in `cached_records` if a load was
    skipped, and in `row_text` if an editor has changed the file since the previous scan.
    """
    rows_by_identifier = split_rows(row_text)
    records = []
    for identifier in identifiers:
        rows = parse_rows(rows_by_identifier.get(identifier, []))
        unflagged_rows = [row for row in rows if row.values.missing == b"0"]
        if not unflagged_rows:
            continue
        row = max(unflagged_rows, key=_get_row_times)
        cached = cached_records.get(identifier)
        if cached and _get_record_times(cached) >= _get_row_times(row):
            text = serialize_as_missing(identifier, cached, start_time)
            records.append(advance_tstamp(text, start_time))
        else:
            records.append(_serialize_missing_row(settings.storage, identifier, row, start_time))
    return b"".join(records)


def _get_row_times(row: Row) -> tuple[int, ...]:
    return row.creation_date, row.tstamp, int(row.values.modification_date)


def _get_record_times(cached: CachedRecord) -> tuple[int, ...]:
    return tuple(map(int, (cached.creation_date, cached.tstamp, cached.modification_date)))


def _serialize_missing_row(storage: int, identifier: bytes, row: Row, tstamp: int) -> bytes:
    """Convert `row` to a record with missing = 1. Values that no record can hold are replaced."""
    values = row.values
    content = ContentFields(
        read_time=b"%d" % tstamp,
        digest=values.sha1 if re.fullmatch(rb"[0-9a-f]{40}", values.sha1) else NULL_DIGEST,
        mime_type=values.mime_type if re.fullmatch(rb"[\w/.+-]*", values.mime_type) else b"",
        width=values.width if values.width.isdigit() else b"0",
        height=values.height if values.height.isdigit() else b"0",
    )
    size, mtime = max(int(values.size), 0), int(values.modification_date)
    return serialize_missing_file(
        b"%d" % storage, identifier, size, row.creation_date, mtime, content
    )
