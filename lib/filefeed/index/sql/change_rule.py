"""The rule that decides whether a load acts on a record.

In the SQL conditions, `staged` is the record, `file_row` is a sys_file row at its path, and
`meta_row` is the live metadata row of `file_row`.
"""

from typing import NamedTuple

from filefeed.index.format.record import MEASURABLE_MIME_TYPES

# TYPO3 fails on a PDF of 0 by 0, so the size of the previous content is preferable to that.
_TYPES_WITH_RELIABLE_ZERO_SIZE = sorted(MEASURABLE_MIME_TYPES - {b"application/pdf"})

# As in TYPO3, a new ctime alone is not a change. A missing record has the last values that the
# index knew, so it updates only a row that is not ahead of them.
IS_STALE = """((staged.missing = 0 OR staged.creation_date >= file_row.creation_date) AND (
    file_row.sha1 <> staged.sha1 OR file_row.size <> staged.size
    OR file_row.modification_date <> staged.modification_date
    OR file_row.missing > staged.missing))"""

# A different MIME type is replaced only if it is unspecific, or is not image/* for an image.
HAS_STALE_TYPE = """(staged.missing = 0 AND (
    (file_row.mime_type IN ('', 'application/octet-stream')
      AND file_row.mime_type <> staged.mime_type)
    OR (staged.type = 2 AND file_row.mime_type NOT LIKE 'image/%')))"""

# As in TYPO3, a modified file is measured again. Dimensions that only TYPO3 can measure are kept.
HAS_STALE_DIMENSIONS = f"""((meta_row.width <> staged.width OR meta_row.height <> staged.height)
    AND ((meta_row.width = 0 AND meta_row.height = 0)
    OR (file_row.modification_date <> staged.modification_date AND staged.width > 0)
    OR (file_row.sha1 <> staged.sha1 AND (staged.width > 0 OR file_row.mime_type <> staged.mime_type
      OR staged.mime_type IN ('{b"', '".join(_TYPES_WITH_RELIABLE_ZERO_SIZE).decode()}')))))"""

# True if the rows differ from the record. The metadata row is absent if `file_row` is.
DIFFERS = f"""CASE WHEN staged.missing THEN file_row.missing = 0 ELSE meta_row.uid IS NULL
    OR {IS_STALE}
    OR {HAS_STALE_TYPE}
    OR {HAS_STALE_DIMENSIONS} END"""


def render_newer_row_condition(alias: str) -> str:
    """Return the condition that the sys_file row `alias` was written after the record `staged`.

    tstamp comes from the clock of the host that wrote the row, which may run ahead. The ctime
    comes from the file system, so a record with a later ctime is never the older one. Within one
    second the ctime decides, except for a missing record, which has no current ctime.
    """
    return f"""({alias}.creation_date >= staged.creation_date AND ({alias}.tstamp > staged.tstamp
    OR ({alias}.tstamp = staged.tstamp AND {alias}.creation_date > staged.creation_date
      AND staged.missing = 0)))"""


class ComparedValues(NamedTuple):
    """The columns that DIFFERS compares, as text. Without a metadata row, `width` is empty."""

    missing: bytes
    sha1: bytes
    size: bytes
    modification_date: bytes
    width: bytes
    height: bytes
    mime_type: bytes


def is_change_required(record: ComparedValues, row: ComparedValues) -> bool:
    """Evaluate DIFFERS in Python, for --diff. `record` is that of an existing file."""
    is_stale = (
        row.missing != b"0"
        or row.sha1 != record.sha1
        or row.size != record.size
        or row.modification_date != record.modification_date
    )
    has_stale_type = row.mime_type != record.mime_type and (
        row.mime_type in (b"", b"application/octet-stream")
        or (record.mime_type.startswith(b"image/") and not row.mime_type.startswith(b"image/"))
    )
    has_stale_dimensions = (row.width, row.height) == (b"0", b"0") != (record.width, record.height)
    return not row.width or is_stale or has_stale_type or has_stale_dimensions
