"""--dump: convert the rows of the TYPO3 tables in a MySQL database to an index stream."""

import re
from bisect import bisect
from collections.abc import Iterator
from itertools import batched, groupby
from typing import NamedTuple

import pymysql

from filefeed.core.errors import FatalError
from filefeed.core.mysql import Connection, MySqlAddress
from filefeed.core.process_pool import ProcessPool
from filefeed.core.reporter import Reporter
from filefeed.core.stdio import write_stdout
from filefeed.index.format import record
from filefeed.index.sql.schema import DISPLACED_HASH_PREFIX, render_live_metadata_condition
from filefeed.index.sql.staging import hash_parent_paths

_WORKER_COUNT = 2
_ROWS_PER_PAGE = 2000
_VALID_DIGEST = re.compile(rb"[0-9a-f]{40}")


def _render_text(column: str) -> str:
    """Return SQL for the text in `column`, without the NUL bytes that separate values."""
    return f"COALESCE(REPLACE({column}, '\\0', ''), '')"


# The values of _RECORD_TEMPLATE, in order. The two path hashes are computed by the client.
_EXPRESSIONS_BY_FIELD = {
    "uid": "file_row.uid",
    "pid": "file_row.pid",
    "tstamp": "GREATEST(file_row.tstamp, 0)",
    "last_indexed": "file_row.last_indexed",
    "missing": "file_row.missing <> 0",
    "storage": "GREATEST(file_row.storage, 0)",
    "type": "ABS(CAST(file_row.type AS SIGNED))",
    "metadata": "file_row.metadata",
    "identifier": _render_text("file_row.identifier"),
    "identifier_hash": "''",
    "folder_hash": "''",
    "extension": _render_text("file_row.extension"),
    "mime_type": _render_text("file_row.mime_type"),
    "name": _render_text("file_row.name"),
    "sha1": _render_text("file_row.sha1"),
    "size": "GREATEST(file_row.size, 0)",
    "creation_date": "file_row.creation_date",
    "modification_date": "file_row.modification_date",
    "meta_uid": "COALESCE(meta_row.uid, 'UID')",
    "meta_tstamp": "COALESCE(meta_row.tstamp, 0)",
    "crdate": "COALESCE(meta_row.crdate, 0)",
    "sys_language_uid": "COALESCE(meta_row.sys_language_uid, 0)",
    "file": "file_row.uid",
    "title": _render_text("meta_row.title"),
    "width": "GREATEST(COALESCE(meta_row.width, 0), 0)",
    "height": "GREATEST(COALESCE(meta_row.height, 0), 0)",
    "description": _render_text("meta_row.description"),
    "alternative": _render_text("meta_row.alternative"),
}
_RECORD_TEMPLATE = (
    b'file:"%b"' + b',"%b"' * 17 + b"\n"
    b'meta:"%b","0","%b","%b","0","%b","0","","0","0","0","","0","0","0","0","0","0","%b","%b",'
    b'"%b","%b","%b","%b","0"\n'
)
_ESCAPED_FIELDS = (
    "identifier",
    "extension",
    "mime_type",
    "name",
    "title",
    "description",
    "alternative",
)
# For each field, the slice that selects it from the concatenated values of many rows.
_SLICES = {
    field: slice(index, None, len(_EXPRESSIONS_BY_FIELD))
    for index, field in enumerate(_EXPRESSIONS_BY_FIELD)
}

# With split_materialized, MariaDB sorts the groups of _DUPLICATE_ROWS_QUERY, 20 times slower.
_SESSION_SETTINGS = (
    "SET sql_mode = '', sql_big_selects = 1, wait_timeout = 604800"
    " /*M!100304 , optimizer_switch = 'split_materialized=off' */"
)

# Of several rows for one file, selects all except the lowest uid that is not flagged as missing.
_DUPLICATE_ROWS_QUERY = """
    SELECT uid FROM (
      SELECT file_row.uid, ROW_NUMBER() OVER (
        PARTITION BY file_row.storage, file_row.identifier_hash, SHA2(file_row.identifier, 224)
        ORDER BY file_row.missing, file_row.uid) AS row_rank
      FROM (
        SELECT storage, identifier_hash FROM sys_file GROUP BY 1, 2 HAVING COUNT(*) > 1) duplicated
      STRAIGHT_JOIN sys_file file_row ON file_row.storage = duplicated.storage
        AND file_row.identifier_hash = duplicated.identifier_hash) ranked
    WHERE row_rank > 1"""

_LAST_UID_QUERY = f"""
    SELECT MAX(uid) FROM (
      SELECT uid FROM sys_file WHERE uid >= %s ORDER BY uid LIMIT {_ROWS_PER_PAGE}) page"""


class _Page(NamedTuple):
    """The rows for a range of uids. A file has one row per metadata row in the live workspace."""

    packed_values: bytes  # _EXPRESSIONS_BY_FIELD for each row, all separated by NUL
    duplicate_uids: set[int]  # the results of _DUPLICATE_ROWS_QUERY in this range


def dump_index(dsn: bytes, storage: int | None, reporter: Reporter) -> None:
    """Write a record to stdout for each file of `storage` in the database `dsn`.

    If `storage` is None, write the files of all storages.
    """
    address = MySqlAddress(dsn)
    try:
        with (
            address.connect(use_unicode=False) as connection,
            ProcessPool(_serialize_page, _WORKER_COUNT) as pool,
        ):
            for records, record_count in pool.map(_fetch_pages(connection, storage)):
                write_stdout(records)
                reporter.add_progress(record_count, "records")
    except pymysql.Error as error:
        raise FatalError(address.format_error(error)) from None


def _fetch_pages(connection: Connection, storage: int | None) -> Iterator[_Page]:
    """Yield the rows of `storage` in uid order, from a single snapshot."""
    cursor = connection.cursor()
    cursor.execute(_SESSION_SETTINGS)
    cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
    cursor.execute(_DUPLICATE_ROWS_QUERY)
    duplicate_uids = sorted(uid for (uid,) in cursor.fetchall())
    first_uid = 0
    while True:
        cursor.execute(_LAST_UID_QUERY, [first_uid])
        (last_uid,) = cursor.fetchone()
        if last_uid is None:
            return
        if cursor.execute(_render_page_query(storage, first_uid, last_uid)):
            end_index = bisect(duplicate_uids, last_uid)
            page_duplicates = duplicate_uids[bisect(duplicate_uids, first_uid - 1) : end_index]
            yield _Page(b"\0".join([row for (row,) in cursor.fetchall()]), set(page_duplicates))
        first_uid = last_uid + 1


def _render_page_query(storage: int | None, first_uid: int, last_uid: int) -> str:
    """Return the query for the files of `storage` from `first_uid` to `last_uid`.

    PyMySQL takes a microsecond per value, so the query packs each row into one value. The explicit
    collation of the separator converts all parts to UTF-8.
    """
    expressions = ", ".join(_EXPRESSIONS_BY_FIELD.values())
    return f"""
        SELECT CONCAT_WS(_utf8mb4 X'00' COLLATE utf8mb4_bin, {expressions})
        FROM sys_file file_row
        LEFT JOIN sys_file_metadata meta_row ON {render_live_metadata_condition("meta_row")}
        WHERE file_row.uid BETWEEN {first_uid} AND {last_uid} AND file_row.identifier <> ''
          AND file_row.identifier_hash NOT LIKE '{DISPLACED_HASH_PREFIX}%'
          {"" if storage is None else f"AND file_row.storage + 0 = {storage}"}
        ORDER BY file_row.uid"""


def _serialize_page(page: _Page) -> tuple[bytes, int]:
    """Return the records for `page`, and their number."""
    values = page.packed_values.split(b"\0")
    uids = values[_SLICES["uid"]]
    if page.duplicate_uids or len(set(uids)) < len(uids):
        values = _remove_duplicate_rows(values, page.duplicate_uids)
    identifiers = record.add_leading_slashes(values[_SLICES["identifier"]])
    if not identifiers:
        return b"", 0
    values[_SLICES["identifier"]] = identifiers
    values[_SLICES["identifier_hash"]] = map(record.hash_path, identifiers)
    values[_SLICES["folder_hash"]] = hash_parent_paths(identifiers)
    values[_SLICES["sha1"]] = [
        digest if _VALID_DIGEST.fullmatch(digest) else record.NULL_DIGEST
        for digest in map(bytes.lower, values[_SLICES["sha1"]])
    ]
    for field in _ESCAPED_FIELDS:
        texts = b"\0".join(values[_SLICES[field]])
        if (escaped_texts := record.escape_field(texts)) != texts:
            values[_SLICES[field]] = escaped_texts.split(b"\0")
    return _RECORD_TEMPLATE * len(identifiers) % tuple(values), len(identifiers)


def _remove_duplicate_rows(values: list[bytes], duplicate_uids: set[int]) -> list[bytes]:
    """Return `values` without the rows of `duplicate_uids`, and with one metadata row per file."""
    meta_uid_index = _SLICES["meta_uid"].start
    rows = batched(values, len(_EXPRESSIONS_BY_FIELD), strict=True)
    kept_values: list[bytes] = []
    for uid, file_rows in groupby(rows, key=lambda row: int(row[0])):
        if uid not in duplicate_uids:
            # Numeric order, without parsing the "UID" of a file that has no metadata row.
            kept_values += min(
                file_rows, key=lambda row: (len(row[meta_uid_index]), row[meta_uid_index])
            )
    return kept_values
