"""SQL that applies the records in filefeed_stage to the TYPO3 tables, in either dialect.

sys_file has no unique key other than uid, so no built-in upsert applies. The statements read the
records that require a change from filefeed_change, with the table aliases of change_detection.py.
"""

from filefeed.index.sql import change_detection, move_detection, rename_guard
from filefeed.index.sql.change_detection import (
    render_change_detection,
    render_changed_records,
    render_same_path_condition,
    render_stage_join,
)
from filefeed.index.sql.dialects import SqlDialect
from filefeed.index.sql.schema import DISPLACED_HASH_PREFIX, render_live_metadata_condition

TEMPORARY_TABLES = {
    **change_detection.TEMPORARY_TABLES,
    **rename_guard.TEMPORARY_TABLES,
    **move_detection.TEMPORARY_TABLES,
    # The rows of filefeed_move, and any other sys_file rows for the same files.
    "filefeed_moved_row": "uid {primary_key}, record_index BIGINT",
}


def _map_staged_columns(*columns: str) -> dict[str, str]:
    """Map each of `columns` to the expression for its value in the staged record."""
    return {column: f"staged.{column}" for column in columns}


# The columns that each kind of update sets, with their values.
_MOVE_VALUES = _map_staged_columns(
    "tstamp", "missing", "type", "identifier", "identifier_hash", "folder_hash", "extension",
    "mime_type", "name", "creation_date",
)  # fmt: skip
_TYPE_VALUES = {
    **_map_staged_columns("type", "mime_type"),
    "last_indexed": "0",  # queues the file for TYPO3's metadata extractors
}
_FILE_VALUES = (
    _MOVE_VALUES | _map_staged_columns("sha1", "size", "modification_date") | _TYPE_VALUES
)
_MISSING_VALUES = {"missing": "1", **_map_staged_columns("tstamp", "creation_date")}
_DIMENSION_VALUES = _map_staged_columns("tstamp", "width", "height")


def render_upsert(dialect: SqlDialect) -> str:
    """Return the statements that flag missing files, apply moves, then update and insert rows."""
    join = dialect.ordered_join
    changed_records = render_changed_records(dialect)

    def render_file_update(values: dict[str, str], condition: str) -> str:
        return dialect.render_update("sys_file", changed_records, "pending.uid", values, condition)

    dimension_update = dialect.render_update(
        "sys_file_metadata",
        changed_records,
        "pending.meta_uid",
        _DIMENSION_VALUES,
        "pending.has_stale_dimensions AND (pending.is_stale OR NOT pending.is_missing)",
    )
    differing_records = render_stage_join(dialect, "filefeed_difference", "difference")
    # If the row has disappeared since the record was staged, the file was deleted or renamed.
    is_not_removed = "(file_row.uid IS NOT NULL OR NOT difference.had_row)"
    return f"""\
{render_change_detection(differing_records, is_not_removed)}
{change_detection.render_md5_check(dialect)}
{render_file_update(_FILE_VALUES, "pending.is_missing AND pending.is_stale")}
{render_file_update(_MISSING_VALUES, "pending.is_missing")}
{move_detection.render_content_search(dialect)}\
{rename_guard.render_rename_guard(dialect)}\
{move_detection.render_move_detection(dialect)}\
{_render_move_updates(dialect)}
{render_file_update(_FILE_VALUES, "pending.is_stale AND NOT pending.is_missing")}
{render_file_update(_TYPE_VALUES, "pending.has_stale_type")}
{dimension_update}
INSERT INTO sys_file (storage, {", ".join(_FILE_VALUES)})
  SELECT staged.storage, {", ".join(_FILE_VALUES.values())}
  FROM {changed_records}
  WHERE pending.uid = 0 ORDER BY pending.record_index;
INSERT INTO sys_file_metadata (pid, tstamp, crdate, file, width, height, l10n_diffsource)
  SELECT 0, staged.tstamp, staged.tstamp, file_row.uid, staged.width, staged.height, ''
  FROM {changed_records}
  {join} sys_file file_row ON {render_same_path_condition("staged")}
  LEFT JOIN sys_file_metadata meta_row ON {render_live_metadata_condition("meta_row")}
  WHERE pending.meta_uid = 0 AND pending.uid IN (0, file_row.uid) AND meta_row.uid IS NULL
  ORDER BY pending.record_index;
"""


def _render_move_updates(dialect: SqlDialect) -> str:
    """Return SQL that gives the moved rows their new paths, and repeats their change detection.

    A row that is flagged as missing at a new path gets another identifier_hash, so that neither
    TYPO3 nor a later load finds it at that path.
    """
    join = dialect.ordered_join
    displaced_rows = f"""filefeed_move moved
  {join} filefeed_change pending ON pending.record_index = moved.record_index
  {join} sys_file displaced ON displaced.uid = pending.uid"""
    displaced_hash = dialect.render_concatenation(f"'{DISPLACED_HASH_PREFIX}'", "pending.uid")
    hash_update = dialect.render_update(
        "sys_file",
        displaced_rows,
        "pending.uid",
        {"identifier_hash": displaced_hash},
        "displaced.missing",
    )
    moved_rows = render_stage_join(dialect, "filefeed_moved_row", "moved")
    path_update = dialect.render_update("sys_file", moved_rows, "moved.uid", _MOVE_VALUES, "1")
    return f"""\
INSERT INTO filefeed_moved_row (uid, record_index)
  SELECT file_row.uid, moved.record_index FROM filefeed_move moved
  {join} sys_file source_row ON source_row.uid = moved.uid
  {join} sys_file file_row ON {render_same_path_condition("source_row")}
    AND LOWER(file_row.sha1) = LOWER(source_row.sha1);
{hash_update}
{path_update}
DELETE FROM filefeed_change WHERE record_index IN (SELECT record_index FROM filefeed_move);
{render_change_detection(render_stage_join(dialect, "filefeed_move", "moved"))}"""
