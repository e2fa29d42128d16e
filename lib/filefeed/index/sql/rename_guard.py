"""SQL that drops the record of a file that was renamed after the indexer read it.

An editor or a newer load has moved the file's row, so the record's path has no row and looks new.
Inserting it would create a second row for the file. The record is dropped if a row with its
content and mtime existed when the file was read, and was written afterwards.

Such a row may instead belong to a copy. The next complete index then lists the row's path, which
rules it out. A record from --diff has the time of its scan, so the row is no longer newer.
"""

from filefeed.index.sql.change_rule import render_newer_row_condition
from filefeed.index.sql.dialects import SqlDialect
from filefeed.index.sql.schema import render_live_metadata_condition

TEMPORARY_TABLES = {
    # The rows that have the content of a new path, and were updated after their creation.
    # crdate: that of the live metadata row, because sys_file has no such column.
    "filefeed_updated_row": """uid {primary_key}, content_id BIGINT, crdate BIGINT,
  identifier_hash CHAR(40){ascii}, UNIQUE (identifier_hash, uid)""",
    # Those of them whose files the index lists at their current paths.
    "filefeed_listed_row": "uid {primary_key}",
    # Of the others, one per key, so that a lookup takes constant time among many equal files.
    "filefeed_renamed_row": """content_id BIGINT, modification_date BIGINT, match_key {text_key},
  creation_date BIGINT, tstamp BIGINT, crdate BIGINT,
  PRIMARY KEY (content_id, modification_date, match_key)""",
}


def render_rename_guard(dialect: SqlDialect) -> str:
    """Return the statements that delete such records from filefeed_change.

    They need filefeed_content, and read no record if it is empty. The subquery for the latest
    tstamp usually spares reading the rows of a content, which may have many copies.
    """
    join = dialect.ordered_join
    # The rename of a directory changes neither the ctime nor the name of a file in it.
    ctime_and_name = dialect.render_concatenation("{alias}.creation_date", "'/'", "{alias}.name")
    directory_renames = _render_record_removal(dialect, ctime_and_name, "1")
    # The rename of a file sets its ctime.
    file_renames = _render_record_removal(dialect, "''", "renamed.creation_date >= staged.tstamp")
    return f"""\
{dialect.insert_ignore} INTO filefeed_updated_row
  SELECT file_row.uid, content.content_id, meta_row.crdate, file_row.identifier_hash
  FROM filefeed_content content
  {join} sys_file file_row
    ON file_row.sha1 = content.sha1 AND file_row.storage + 0 = content.storage
  {join} sys_file_metadata meta_row ON {render_live_metadata_condition("meta_row")}
  WHERE file_row.missing = 0 AND file_row.tstamp >= content.min_tstamp
    AND content.min_tstamp <= (
      SELECT tstamp FROM sys_file WHERE missing = 0 ORDER BY tstamp DESC LIMIT 1)
    AND file_row.tstamp > meta_row.crdate
    AND NOT EXISTS (SELECT 1 FROM filefeed_change pending WHERE pending.uid = file_row.uid);
{dialect.insert_ignore} INTO filefeed_listed_row
  SELECT updated.uid FROM (SELECT 1 AS found FROM filefeed_content LIMIT 1) any_content
  {join} filefeed_stage staged
  {join} filefeed_updated_row updated ON updated.identifier_hash = staged.identifier_hash
  {join} sys_file file_row ON file_row.uid = updated.uid
  WHERE staged.missing = 0 AND file_row.storage + 0 = staged.storage
    AND LOWER(file_row.sha1) = LOWER(staged.sha1);
{directory_renames}{file_renames}"""


def _render_record_removal(dialect: SqlDialect, key_template: str, condition: str) -> str:
    """Return SQL that deletes each record for which a row `renamed` meets `condition`.

    The record and the row must have the same value for `key_template`, an expression of `{alias}`.
    """
    join = dialect.ordered_join
    row_key, record_key = (
        dialect.text_key_template.format(key_template.format(alias=alias))
        for alias in ("file_row", "staged")
    )
    return f"""\
{dialect.insert_ignore} INTO filefeed_renamed_row
  SELECT updated.content_id, file_row.modification_date, {row_key},
    file_row.creation_date, file_row.tstamp, updated.crdate
  FROM filefeed_updated_row updated {join} sys_file file_row ON file_row.uid = updated.uid
  WHERE updated.uid NOT IN (SELECT uid FROM filefeed_listed_row)
  ORDER BY file_row.creation_date DESC, file_row.tstamp DESC, updated.crdate;
DELETE FROM filefeed_change WHERE EXISTS (SELECT 1 FROM filefeed_updated_row) AND uid = 0 AND (
  SELECT 1 FROM filefeed_stage staged
  {join} filefeed_content content
    ON content.sha1 = staged.sha1 AND content.storage = staged.storage
  {join} filefeed_renamed_row renamed ON renamed.content_id = content.content_id
    AND renamed.modification_date = staged.modification_date AND renamed.match_key = {record_key}
  WHERE staged.record_index = filefeed_change.record_index AND {condition}
    AND renamed.crdate <= staged.tstamp AND {render_newer_row_condition("renamed")});
"""
