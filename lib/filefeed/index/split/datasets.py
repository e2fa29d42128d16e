"""The datasets of idx-split.

A row is rendered before its uids are known, with a NUL byte as the placeholder for each uid.
No valid field contains a NUL byte.
"""

import re
from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

from filefeed.core.path_text import decode_with_replacement
from filefeed.core.reporter import Reporter
from filefeed.index.format.deduplication import DATES
from filefeed.index.format.grammar import FieldNames
from filefeed.index.format.reader import FieldValues
from filefeed.index.format.record import is_utf8, unescape_field
from filefeed.index.split import manifest

_JSON_TEMPLATE = (
    b'{"uid":\0,"storage":%b,"identifier":%b,"name":%b,"extension":%b,"mime_type":%b,"type":%b,'
    b'"sha1":"%b","size":%b,"width":%b,"height":%b,"creation_date":%b,"modification_date":%b,'
    b'"tstamp":%b,"missing":%b,"identifier_hash":"%b","folder_hash":"%b"%b}\n'
)
_NEEDS_JSON_ENCODER = re.compile(rb"[^ -\[\]-~]")  # a backslash, or not printable ASCII


class Dataset(NamedTuple):
    """The definition of one output format."""

    field_names: FieldNames  # "uid", then others that include those of summarize_records
    render_rows: Callable[[list[FieldValues]], list[bytes]]  # takes the values of `field_names`
    uids_per_row: int  # 0, 1 for the file uid, or 2 for the metadata uid and then the file uid
    # Takes rendered rows after deduplication, and returns those to write.
    filter_rows: Callable[[bytes, Reporter], bytes] = lambda rows, reporter: rows


def _define_csv_dataset(
    row_template: bytes, column_fields: FieldNames, field_names: FieldNames
) -> Dataset:
    """Return a dataset that reads `field_names`, and fills `row_template` with `column_fields`."""
    get_columns = itemgetter(*map(field_names.index, column_fields))

    def render_rows(records: list[FieldValues]) -> list[bytes]:
        return [row_template % columns for columns in map(get_columns, records)]

    return Dataset(field_names, render_rows, uids_per_row=row_template.count(b"\0"))


_JSON_FIELDS = (
    "uid", "tstamp", "missing", "storage", "type", "identifier", "identifier_hash", "folder_hash",
    "extension", "mime_type", "name", "sha1", "size", DATES, "width", "height",
)  # fmt: skip


def _render_json_rows(records: list[FieldValues]) -> list[bytes]:
    """Return a JSON object for each of `records`, which have the values of _JSON_FIELDS."""
    return [
        _JSON_TEMPLATE % (
            storage, _encode_json_string(identifier), _encode_json_string(name),
            _encode_json_string(extension), _encode_json_string(mime_type), type_code, digest,
            size, width, height, *dates.split(b'","'), tstamp, missing, identifier_hash,
            folder_hash, _render_identifier_hex(identifier),
        )
        for (
            _, tstamp, missing, storage, type_code, identifier, identifier_hash, folder_hash,
            extension, mime_type, name, digest, size, dates, width, height,
        ) in records
    ]  # fmt: skip


def _encode_json_string(field: bytes) -> bytes:
    """Convert the escaped `field` to a JSON string, in which U+FFFD replaces invalid UTF-8."""
    if not _NEEDS_JSON_ENCODER.search(field):
        return b'"%b"' % field
    import json

    return json.dumps(decode_with_replacement(unescape_field(field)), ensure_ascii=False).encode()


def _render_identifier_hex(identifier: bytes) -> bytes:
    """Return the JSON member with the exact bytes of `identifier`; empty if it is valid UTF-8."""
    if is_utf8(identifier):
        return b""
    return b',"identifier_hex":"%b"' % unescape_field(identifier).hex().encode()


DATASETS = {
    "file": _define_csv_dataset(
        b'"\0","%b"\n',
        column_fields=("pid..modification_date",),
        field_names=("uid", "pid..modification_date", "tstamp", "storage", "identifier", DATES),
    ),
    "meta": _define_csv_dataset(
        b'"\0","%b","\0","%b"\n',
        column_fields=("meta_pid..t3_origuid", "title..categories"),
        field_names=(
            "uid", "tstamp", "storage", "identifier", DATES, "meta_pid..t3_origuid",
            "title..categories",
        ),
    ),
    "single": _define_csv_dataset(
        b'"%b","%b","%b"\n',
        column_fields=("pid", "missing..size", "width..height"),
        field_names=(
            "uid", "pid", "tstamp", "missing..size", "storage", "identifier", DATES,
            "width..height",
        ),
    ),
    "json": Dataset(_JSON_FIELDS, _render_json_rows, uids_per_row=1),
    "sha1sum": Dataset(
        manifest.FIELD_NAMES, manifest.render_rows, uids_per_row=0, filter_rows=manifest.filter_rows
    ),
}  # fmt: skip
