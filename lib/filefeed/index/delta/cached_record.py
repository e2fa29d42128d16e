"""A parsed record of a previous index, and its conversion to the record of a missing file."""

import os
from collections.abc import Callable, Iterable
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from filefeed.index.format import grammar, reader, record
from filefeed.index.format.go_compat import convert_identifier, is_go_record
from filefeed.index.format.reader import FieldValues
from filefeed.index.format.record import ContentFields
from filefeed.index.settings import Settings


class CachedRecord(NamedTuple):
    """Fields of a record, still escaped. Their names and order are those of format/grammar.py."""

    text: bytes  # the whole record
    tstamp: bytes  # the time at which the file was read
    missing: bytes
    storage: bytes
    identifier: bytes
    mime_type: bytes
    sha1: bytes
    size: bytes
    creation_date: bytes  # the ctime
    modification_date: bytes  # the mtime
    meta_tstamp: bytes
    width: bytes
    height: bytes

    def is_missing(self) -> bool:
        return self.missing != b"0"

    def has_digest(self, use_md5: bool) -> bool:
        """Return whether the record has a digest by the hash function that `use_md5` selects."""
        return self.sha1.endswith(record.MD5_PADDING) == use_md5 and self.sha1 != record.NULL_DIGEST

    def get_content_fields(self) -> ContentFields:
        return ContentFields(self.tstamp, self.sha1, self.mime_type, self.width, self.height)


def parse_records(text: bytes) -> list[FieldValues]:
    """Return the values of a CachedRecord for each valid record in `text`."""
    block = reader.Block("", 1, text.replace(b"\r\n", b"\n") if b"\r" in text else text)
    try:
        return reader.extract_fields(block, CachedRecord._fields)
    except reader.MalformedIndexError:
        return grammar.compile_record_regex(CachedRecord._fields, fast_path=False).findall(text)


def get_latest_records(
    records: Iterable[FieldValues], settings: Settings
) -> dict[bytes, CachedRecord]:
    """Return the latest of the `records` of each file in `settings.storage`.

    The keys are unescaped identifiers, converted if the Go indexer wrote them.
    """
    # Equivalent to CachedRecord._make, without a Python call for every file.
    cached_records = map(tuple.__new__, repeat(CachedRecord), records)
    storage = b"%d" % settings.storage
    latest_records = {}
    for cached in sorted(cached_records, key=attrgetter("tstamp")):
        identifier = record.unescape_field(cached.identifier)
        if is_go_record(cached):  # the Go indexer has no storage option
            latest_records[convert_identifier(identifier, settings.base_prefixes)] = cached
        elif cached.storage == storage:
            latest_records[identifier] = cached
    return latest_records


def create_field_getter(*field_names: str) -> Callable[[FieldValues], Any]:
    """Return an `itemgetter` for `field_names` in a result of `parse_records`."""
    return itemgetter(*map(CachedRecord._fields.index, field_names))


get_identifier = create_field_getter("identifier")
get_text = create_field_getter("text")


def serialize_as_missing(identifier: bytes, cached: CachedRecord, current_time: int) -> bytes:
    """Return the text of `cached`, the record of `identifier`, with missing = 1.

    The tstamp is the time at which the file was first found missing, so that this record
    supersedes older ones when indexes are concatenated.
    """
    if cached.is_missing():
        return cached.text
    if is_go_record(cached):
        size, ctime, mtime = map(int, (cached.size, cached.creation_date, cached.modification_date))
        content = cached.get_content_fields()
        text = serialize_missing_file(cached.storage, identifier, size, ctime, mtime, content)
    else:
        text = _flag_as_missing(cached.text)
    return advance_tstamp(text, current_time)


def serialize_missing_file(
    storage: bytes, identifier: bytes, size: int, ctime: int, mtime: int, content: ContentFields
) -> bytes:
    """Return a new record with missing = 1, for a file with these last known values."""
    stat_result = os.stat_result((0, 0, 0, 0, 0, 0, size, 0, mtime, ctime))
    text = record.serialize_record(
        storage=storage,
        folder_hash=record.hash_parent_path(identifier),
        identifier=identifier,
        name=identifier.rpartition(b"/")[2],
        stat_result=stat_result,
        content=content,
    )
    return _flag_as_missing(text)


def advance_tstamp(text: bytes, min_tstamp: int) -> bytes:
    """Return the record `text` with a tstamp of at least `min_tstamp`."""
    uid, pid, tstamp, remaining_fields = text.split(b'","', 3)
    return b'","'.join((uid, pid, b"%d" % max(min_tstamp, int(tstamp)), remaining_fields))


def _flag_as_missing(text: bytes) -> bytes:
    *leading_fields, _, remaining_fields = text.split(b'","', 5)
    return b'","'.join((*leading_fields, b"1", remaining_fields))
