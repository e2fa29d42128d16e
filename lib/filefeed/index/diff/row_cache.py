"""A snapshot of the sys_file rows of one storage, spooled to a temporary file.

A row is one line of three parts, which each start with NUL: the identifier, the ComparedValues,
and the metadata uid, file uid, creation_date and tstamp. Commas separate the values of a part.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import NamedTuple

import pymysql

from filefeed.core.errors import FatalError
from filefeed.core.mysql import Connection, MySqlAddress
from filefeed.core.reporter import Reporter
from filefeed.index.delta.extent_index import ExtentIndex
from filefeed.index.settings import Settings
from filefeed.index.sql.change_rule import ComparedValues
from filefeed.index.sql.schema import render_live_metadata_condition

_INITIAL_UIDS_PER_PAGE = 2048
_MAX_PAGE_BYTES = 1 << 19  # half of the lowest default of max_allowed_packet
_WAIT_WARNING_SECONDS = 10
_UNFLAGGED = ord("0")  # the first byte of the values of a row without the missing flag

_ROW_END = rb"\0[^\0]*+\0[^\n]*+\n"
# One row. Its only group is the file name.
_ROW = re.compile(rb"\0(?:[^\0/]*+/)*+([^\0]*+)" + _ROW_END)
# Consecutive rows of one directory, which is the only group.
_DIRECTORY_RUN = re.compile(
    rb"\0((?:[^\0/]*+/)*+)[^\0]*+%b(?:\0\1[^\0/]*+%b)*+" % (_ROW_END, _ROW_END)
)


# The three parts of a row.
type RowText = tuple[bytes, bytes, bytes]


class Row(NamedTuple):
    """A sys_file row, with the dimensions of its live metadata row."""

    values: ComparedValues
    creation_date: int
    tstamp: int


class RowCache(ExtentIndex):
    """The rows that a load can find by their path. A thread reads them from one snapshot."""

    def __init__(self, address: MySqlAddress, settings: Settings) -> None:
        super().__init__(settings)
        self._address = address
        self._settings = settings
        self._query_count = 0
        self._error: Exception | None = None

    def start_reading(self) -> None:
        """Take the snapshot, and start to read it in the background."""
        self._spool_file = self.enter_context(TemporaryFile())  # noqa: SIM115
        try:
            connection = self._address.connect(use_unicode=False)
            for statement in (
                f"SET sql_mode = '', sql_big_selects = 1, group_concat_max_len = {_MAX_PAGE_BYTES}",
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
                "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
            ):
                connection.query(statement)
        except pymysql.Error as error:
            raise FatalError(self._address.format_error(error)) from None
        self._thread = threading.Thread(target=self._spool_rows, args=[connection], daemon=True)
        self._thread.start()

    def wait_for_rows(self, reporter: Reporter) -> None:
        """Wait until all rows are read. No lookup is valid before this returns."""
        has_warned = False
        while self._thread.is_alive():
            previous_query_count = self._query_count
            self._thread.join(_WAIT_WARNING_SECONDS)
            is_stalled = self._thread.is_alive() and self._query_count == previous_query_count
            if is_stalled and not has_warned:
                reporter.report_warning(f"{self._address}: waiting for the rows of sys_file")
                has_warned = True
        if isinstance(self._error, pymysql.Error):
            raise FatalError(self._address.format_error(self._error))
        if self._error:
            raise self._error

    def read_file_names(self, directory_path: bytes) -> set[bytes]:
        """Return the names that have a row without the missing flag in `directory_path`."""
        # No record can have an identifier with an empty, "." or ".." component.
        if re.search(rb"/\.{0,2}/", directory_path):
            return set()
        name_offset = len(directory_path)
        names = {
            identifier[name_offset:]
            for text in self._iter_directory_texts(directory_path)
            for identifier, values, _ in _iter_rows(text)
            if values[0] == _UNFLAGGED
        }
        return names - {b"", b".", b".."}

    def _find_records(self, text: bytes) -> Iterator[tuple[bytes, re.Match[bytes]]]:
        return ((match[1], match) for match in _ROW.finditer(text))

    def _spool_rows(self, connection: Connection) -> None:
        """Copy the rows to the temporary file, and close `connection`. Runs in the thread."""
        try:
            with connection:
                for page in self._fetch_pages(connection):
                    fd, offset = self._spool_file.fileno(), self._spool_file.tell()
                    self._spool_file.write(page)
                    for match in _DIRECTORY_RUN.finditer(page):
                        self._add_extent(match[1], fd, offset, match)
            self._spool_file.flush()
        except Exception as error:
            self._error = error

    def _fetch_pages(self, connection: Connection) -> Iterator[bytes]:
        """Yield the rows of consecutive ranges of uids."""
        cursor = connection.cursor()
        first_uid, uid_count = 0, _INITIAL_UIDS_PER_PAGE
        while first_uid is not None:
            cursor.execute(_render_page_query(self._settings, first_uid, first_uid + uid_count))
            page, next_uid = cursor.fetchone()
            self._query_count += 1
            if page and len(page) >= _MAX_PAGE_BYTES:  # the server has truncated it
                if uid_count == 1:
                    raise FatalError(
                        f"{self._address}: file {first_uid} has too many metadata rows"
                    )
                uid_count //= 2
                continue
            yield page or b""
            first_uid = next_uid


def _iter_rows(text: bytes) -> Iterator[RowText]:
    parts = text.split(b"\0")
    return zip(parts[1::3], parts[2::3], parts[3::3], strict=True)


def split_rows(text: bytes) -> dict[bytes, list[RowText]]:
    """Return the rows in `text` by identifier, without parsing their values."""
    rows_by_identifier = defaultdict(list)
    for row_text in _iter_rows(text):
        rows_by_identifier[row_text[0]].append(row_text)
    return rows_by_identifier


def parse_rows(row_texts: list[RowText]) -> list[Row]:
    """Parse `row_texts`. Of several for one sys_file row, use that with the lowest metadata uid."""
    ranked_rows = []
    for _, values_text, numbers_text in row_texts:
        meta_uid, file_uid, creation_date, tstamp = map(int, numbers_text.split(b","))
        # The usual collations ignore letter case, so the load does too.
        values = ComparedValues(*values_text.lower().split(b",", len(ComparedValues._fields) - 1))
        ranked_rows.append((meta_uid, file_uid, Row(values, creation_date, tstamp)))
    return list({file_uid: row for _, file_uid, row in sorted(ranked_rows, reverse=True)}.values())


def _render_page_query(settings: Settings, first_uid: int, end_uid: int) -> str:
    """Return the query for the rows from `first_uid` up to `end_uid`, and for the next uid.

    The rows are concatenated into one value, because PyMySQL takes microseconds per row.
    """
    identifier = "CONVERT(file_row.identifier USING utf8mb4)"
    if settings.lowercase:
        identifier = f"LOWER({identifier})"
    return f"""
        SELECT GROUP_CONCAT(CONCAT(
            X'00', CAST({identifier} AS BINARY),
            X'00', REPLACE(CONCAT_WS(_binary ',', file_row.missing <> 0, file_row.sha1,
              file_row.size, file_row.modification_date, COALESCE(meta_row.width, ''),
              COALESCE(meta_row.height, ''), file_row.mime_type), X'00', ''),
            X'00', CONCAT_WS(_binary ',', COALESCE(meta_row.uid, 0), file_row.uid,
              file_row.creation_date, file_row.tstamp), X'0A') SEPARATOR ''),
          (SELECT uid FROM sys_file WHERE uid >= {end_uid} AND storage + 0 = {settings.storage}
            ORDER BY uid LIMIT 1)
        FROM sys_file file_row
        LEFT JOIN sys_file_metadata meta_row ON {render_live_metadata_condition("meta_row")}
        WHERE file_row.uid >= {first_uid} AND file_row.uid < {end_uid}
          AND file_row.storage + 0 = {settings.storage}
          AND CAST(file_row.identifier_hash AS BINARY) = SHA1({identifier})
          AND INSTR(CAST(file_row.identifier AS BINARY), X'00') = 0"""
