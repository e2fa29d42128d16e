"""The dataset sha1sum: a manifest for `sha1sum -c`, with paths relative to the base directory."""

import re

from filefeed.core.errors import FatalError
from filefeed.core.path_text import quote_path
from filefeed.core.reporter import Reporter
from filefeed.index.format.deduplication import DATES
from filefeed.index.format.reader import FieldValues
from filefeed.index.format.record import MD5_PADDING, NULL_DIGEST, escape_field, unescape_field

FIELD_NAMES = ("uid", "tstamp", "missing", "storage", "identifier", "sha1", DATES)

_BACKSLASH = ord("\\")
_ROW_WITHOUT_SHA1 = rb"(?m)^\\?(?P<digest>\w{32}%b)  (?P<path>.*)\n" % MD5_PADDING


def render_rows(records: list[FieldValues]) -> list[bytes]:
    """Return a line for each of `records`. That of a missing file is empty."""
    return [
        _render_row(digest, identifier.removeprefix(b"/")) if missing == b"0" else b"\n"
        for _, _, missing, _, identifier, digest, _ in records
    ]


def _render_row(digest: bytes, escaped_path: bytes) -> bytes:
    path = b"./-" if escaped_path == b"-" else escaped_path  # sha1sum reads stdin for "-"
    if _BACKSLASH not in path:
        return b"%b  %b\n" % (digest, path)
    # After a leading backslash, sha1sum has the escapes of an index, except for the double quote.
    path = escape_field(unescape_field(path)).replace(b'\\"', b'"')
    return b"%b%b  %b\n" % (b"\\" if _BACKSLASH in path else b"", digest, path)


def filter_rows(rows: bytes, reporter: Reporter) -> bytes:
    """Remove the empty lines from `rows`, and report and remove those without a digest.

    Raise FatalError if a digest is MD5.
    """

    def report_row(match: re.Match[bytes]) -> bytes:
        path = quote_path(match["path"])
        if match["digest"] != NULL_DIGEST:
            raise FatalError(f"{path}: expected SHA-1, found MD5; index the files without -md5")
        reporter.report_error(f"{path}: the record has no digest; skipped")
        return b""

    if MD5_PADDING in rows:
        rows = re.sub(_ROW_WITHOUT_SHA1, report_row, rows)
    return b"".join([row + b"\n" for row in rows.split(b"\n") if row])
